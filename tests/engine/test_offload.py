import asyncio
import threading

import pytest

from trimtab.engine.gate import Gate
from trimtab.engine.offload import HEAVY_CHARS, LIGHT_CHARS, Threads, Workload, computed, parsed

HANG_SECONDS = 30


@pytest.fixture
def threads():
    threads = Threads(Gate("heavy", 1, HANG_SECONDS, lambda gate: None))
    yield threads
    threads.close()


@pytest.mark.parametrize(
    "start",
    [
        pytest.param(lambda work: parsed(work, 1 << 20), id="large parses"),
        pytest.param(lambda work: parsed(work, 8 << 20), id="huge parses"),
        pytest.param(lambda work: computed(work, HEAVY_CHARS), id="medium work"),
        pytest.param(lambda work: computed(work, HEAVY_CHARS + 1), id="heavy work"),
    ],
)
async def test_light_work_passes_a_burst_of_longer_work(threads, start):
    release = threading.Event()
    with Workload(threads).current():
        burst = [asyncio.create_task(start(release.wait)) for _ in range(12)]
        try:
            await asyncio.sleep(0)
            assert await asyncio.wait_for(computed(lambda: "light", LIGHT_CHARS), HANG_SECONDS) == "light"
            assert not any(task.done() for task in burst)
        finally:
            release.set()
        assert await asyncio.gather(*burst) == [True] * 12


async def test_heavy_work_that_fails_gives_up_its_turn(threads):
    with Workload(threads).current(), pytest.raises(ZeroDivisionError):
        await computed(lambda: 1 / 0, HEAVY_CHARS + 1)
    assert threads.heavy_turns.used == 0
