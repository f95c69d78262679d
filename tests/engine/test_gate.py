import asyncio
import random

import pytest

from trimtab.engine.gate import Gate, Overloaded


def gate_of(capacity, seconds=30):
    return Gate("test", capacity, seconds, lambda gate: None)


async def waiting(gate, *amounts, **options):
    tasks = [asyncio.create_task(gate.enter(amount, **options)) for amount in amounts]
    await asyncio.sleep(0)
    return tasks


async def test_a_large_amount_is_not_overtaken_and_one_over_the_capacity_goes_in_alone():
    gate = gate_of(10)
    await gate.enter(6)
    huge, small = await waiting(gate, 25, 1)
    assert (gate.used, gate.queued) == (6, 2)
    gate.leave(6)
    await huge
    assert (gate.used, small.done()) == (25, False)
    gate.leave(25)
    await small


async def test_one_that_gives_up_lets_the_next_in():
    gate = gate_of(10)
    await gate.enter(6)
    large, small = await waiting(gate, 8, 1)
    large.cancel()
    await small
    assert (gate.used, gate.queued) == (7, 0)


async def test_only_one_that_is_half_served_waits_past_the_limit():
    gate = gate_of(1, seconds=0.01)
    await gate.enter(1)
    [returning] = await waiting(gate, 1, returning=True)
    with pytest.raises(Overloaded):
        await gate.enter(1)
    gate.leave(1)
    await returning


@pytest.mark.parametrize("seed", range(20))
async def test_whatever_is_cancelled_when_the_capacity_holds_and_nothing_leaks(seed):
    chance, seen = random.Random(seed), []
    gate = Gate("test", 10, 30, lambda gate: seen.append(gate.used))

    async def visit(amount):
        await gate.enter(amount)
        try:
            await asyncio.sleep(0)
        finally:
            gate.leave(amount)

    visits = [asyncio.create_task(visit(chance.randint(1, 10))) for _ in range(40)]
    while unfinished := [task for task in visits if not task.done()]:
        await asyncio.sleep(0)
        chance.choice(unfinished[:4]).cancel()
    assert 0 < max(seen) <= 10 and (gate.used, gate.queued) == (0, 0)
