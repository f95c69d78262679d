import asyncio
import threading

import pytest

from trimtab.memory.stores.runner import Runner


async def test_calls_run_in_order_off_the_loop_and_survive_a_failure():
    runner, made = Runner("test"), []
    calls = [runner.submit(lambda: made.append(1)), runner.submit(lambda: 1 / 0), runner.submit(lambda: made.append(2))]
    thread = await runner.submit(threading.current_thread)
    assert made == [1, 2]
    assert thread is not threading.current_thread()
    with pytest.raises(ZeroDivisionError):
        await calls[1]
    runner.stop()
    await asyncio.to_thread(thread.join, 30)
    assert not thread.is_alive()


async def test_a_cancelled_call_is_dropped_whether_it_waits_or_runs():
    runner, started, release, made, errors = Runner("test"), threading.Event(), threading.Event(), [], []
    asyncio.get_running_loop().set_exception_handler(lambda loop, context: errors.append(context))
    running = runner.submit(lambda: started.set() or release.wait(30))
    waiting = runner.submit(lambda: made.append(1))
    await asyncio.to_thread(started.wait, 30)
    running.cancel()
    waiting.cancel()
    release.set()
    assert await runner.submit(lambda: "next") == "next"
    assert not made
    assert not errors
    runner.stop()
