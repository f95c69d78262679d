"""Seeded agent runs, through the proxy and direct, against providers that keep their rules."""

import math
import os
import random
from typing import NamedTuple

import pytest

from tests.support.edge import outcomes
from tests.support.histories import SYSTEM, TASK, prose, user
from tests.support.providers import MODELS
from tests.support.providers_runs import REF, ROUTES, breaks_in, direct, recall_of, records_in, through_proxy

SEEDS = range(20 if os.environ.get("HYPOTHESIS_PROFILE") == "long" else 2)
POLICIES = ("", "extends: aggressive", "cache: {breaks: always}\nresults: {keep_last: 2}")


class Turn(NamedTuple):
    pause: int  # seconds before its request
    calls: list
    recall: str  # "", or whether it comes "first" or "beside" the calls
    thinks: bool


def generated_run(pick):
    turns = []
    for request in range(pick.randint(3, 4)):
        steps = pick.randint(3, 8)
        for step in range(steps + 1):
            count = 0 if step == steps else pick.choice([1, 1, 1, 2, 3])
            paths = [f"part_{request}_{step}_{n}_{pick.choice([5, 40, 90, 200])}" for n in range(count)]
            pause = pick.choice([0, 60, 400, 4000]) if not step or pick.random() < 0.05 else 5
            recall = pick.choices(["", "first", "beside"], [8, 1, 1])[0]
            turns.append(Turn(pause, [("read_file", {"path": path}) for path in paths], recall, pick.random() < 0.8))
    return turns


def read_file(name, arguments):
    return prose(arguments["path"], int(arguments["path"].rpartition("_")[2]))


def model_at(number, turn, pick):
    """It recalls only where the prompt shows a reference, so going direct it gives the same replies at once."""
    wishes = [turn.recall]

    def answer(prompt):
        reply = {"calls": turn.calls, "text": "" if turn.calls else f"Answer {number}."}
        reply["reasoning"] = f"Thought {number}." if turn.thinks else ""
        refs = REF.findall(prompt.text) if "context_recall" in prompt.tools else []
        if not (refs and wishes and wishes.pop()):
            return reply
        recall = recall_of(pick.choice(refs), **pick.choice([{}, {"search": "amber basin"}, {"lines": "2-9"}]))
        if turn.recall == "beside":
            return reply | {"calls": [*turn.calls[:1], recall, *turn.calls[1:]]}
        return {"calls": [recall]}

    return answer


async def play(turns, provider, agent, pick):
    agent.history.append(user(TASK))
    for number, turn in enumerate(turns):
        provider.wait(turn.pause)
        provider.otherwise = model_at(number, turn, pick)
        assert (await agent.step()).calls == turn.calls
        if not turn.calls:
            agent.history.append(user(f"Now look at export {number}."))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ROUTES)
async def test_nothing_is_refused_and_the_books_agree_with_the_provider(start, log, name, seed):
    pick, route = random.Random(f"{name} {seed}"), ROUTES[name]
    turns, policy = generated_run(pick), pick.choice(POLICIES) if seed else ""
    options = {"stream": bool(seed % 2), "run_tool": read_file, "system": f"{SYSTEM}\n{prose('rule', 120)}"}
    provider, proxy, agent = await through_proxy(start, route, policy, **options)
    await play(turns, provider, agent, pick)
    alone, agent = await direct(start, route, **options)
    await play(turns, alone, agent, pick)

    assert provider.refused == provider.unoffered == []
    await outcomes(proxy, len(turns))
    metrics = await proxy.metrics()
    assert metrics.by("stage", "fail_opens_total") == {}
    books = metrics.by("side", "bill_usd_total")
    # A gateway's usage does not say how much was written for an hour, so that part is forecast.
    assert books["sent"] == pytest.approx(provider.usd, rel=1e-3 if name.startswith("gateway") else 1e-6)
    # Where the cache holds whole intervals, each request's model is off by a part of one, either way.
    model = MODELS[route.model.rpartition("/")[2]]
    rounding = math.sqrt(len(turns)) * (model.interval or 0) * model.input / 1e6
    assert books["direct"] == pytest.approx(alone.usd, rel=0.03, abs=rounding)

    rounds = [record for record in records_in(log) for _ in range(record.calls)]
    assert all(rounds[at].breaks for at in breaks_in(provider.prompts))
    assert metrics.by("reason", "cache_breaks_total").keys() <= {"clear"}
    assert metrics.total("cache_breaks_total") == len(breaks_in(provider.prompts))
