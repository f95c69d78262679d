"""The ledger's rows: reading a large one, and what recording adds to a request."""

import asyncio
import random
import statistics
import sys
import time
from collections import defaultdict

from tests.bench.contestants import ROOT, clean_environment
from tests.bench.figures import Figure
from tests.bench.prompts import Run, question
from tests.support.ledger import entry, file
from tests.support.redis_server import RedisServer
from trimtab.conversation.decision import Decision
from trimtab.ledger.layout import Bounds
from trimtab.ledger.writer import BATCH_REQUESTS, FLUSH_SECONDS
from trimtab.store.open import open_store
from trimtab.telemetry.record import CAUSES

SMALL, LARGE = 10_000, 1_000_000
STEPS, USERS, MODELS, DAYS = 25, 20, ("claude-opus-5-5", "gpt-5.6", "gpt-4o"), 29
ROOMY = Bounds(days=30, megabytes=4096)
_VIEWS = ("/trimtab/", "/trimtab/?since=30d", "/trimtab/?since=30d&sort=cost&by=user", "/trimtab/?sort=saving")
_MONTH = ("--since", "30d", "--json")


async def reading(arena):
    """stats, why, status and the page on a ledger of 1,000,000 requests, beside one of 10,000"""
    figures = []
    for name in ("SQLite", "Redis"):
        urls = [_store_url(arena, name, size) for size in (LARGE, SMALL)]
        for url, size in zip(urls, (LARGE, SMALL), strict=True):
            await _fill(url, arena.scaled(size))
        servers = [await arena.trimtab("--store", url, policy=f"record_megabytes: {ROOMY.megabytes}") for url in urls]
        for by in ("team", "user", "conversation"):
            times = await _medians(
                [lambda url=url, by=by: _command(url, "stats", "--by", by, *_MONTH) for url in urls], 3
            )
            figures.append(Figure(f"stats --by {by}, {name}", "ms", *times, "10,000", 3))
        for words in (("why", *_MONTH), ("status",)):
            times = await _medians([lambda url=url, words=words: _command(url, *words) for url in urls], 3)
            figures.append(Figure(f"{words[0]}, {name}", "ms", *times, "10,000", 3))
        for target in (*_VIEWS, "/api/context/requests"):
            times = await _medians([lambda server=server, target=target: server.get(target) for server in servers], 15)
            figures.append(Figure(f"GET {target}, {name}", "ms", *times, "10,000", 3))
    return figures


def _store_url(arena, name, label):
    if name == "Redis":
        return arena.enter_context(RedisServer(arena.folder)).url
    return f"sqlite://{arena.folder}/{label}.db"


async def _fill(url, requests):
    """Conversations of 25 steps, half of them in shadow, spread evenly over 29 days."""
    dice, store = random.Random(1), open_store(url)
    cuts = [Decision(3, "clear", "r7ab", "stale, and clearing pays", 900)]
    for start in range(0, requests, BATCH_REQUESTS):
        batch = []
        for number in range(start, min(start + BATCH_REQUESTS, requests)):
            run = number // STEPS
            labels = {"conversation": f"run-{run}", "user": f"user-{run % USERS}", "model": MODELS[run % len(MODELS)]}
            figures = {
                "sent_usd": (usd := dice.random()),
                "decisions": cuts * (number % 5 == 0),
                "step": number % STEPS,
            }
            figures |= {"causes": dict.fromkeys(CAUSES[:5], usd / 5), "not_cut": "waiting"}
            side = {"mode": "shadow" if run % 2 else "enforce", "rollout": 0.5}
            batch.append(entry(DAYS * 86_400 * (1 - number / requests), **labels, **figures, **side))
        await file(store, batch, ROOMY)
    await store.close()


async def _command(url, *words):
    command = (sys.executable, "-m", "trimtab", *words, "--store", url)
    child = await asyncio.create_subprocess_exec(*command, cwd=ROOT, env=clean_environment(), stdout=-1)
    printed, _ = await child.communicate()
    assert child.returncode == 0 and (b"_usd" in printed or b"spent" in printed)


async def _medians(calls, repeats):
    times = [[] for _ in calls]
    for _ in range(repeats):
        for call, taken in zip(calls, times, strict=True):
            began = time.perf_counter()
            await call()
            taken.append((time.perf_counter() - began) * 1e3)
    return [statistics.median(taken) for taken in times]


async def recording(arena):
    """a request's CPU with the ledger, beside `record: off`"""
    figures = []
    for name in ("SQLite", "Redis"):
        policies = {"on": "", "off": "record: off"}
        servers = [
            await arena.trimtab("--store", _store_url(arena, name, label), policy=policy)
            for label, policy in policies.items()
        ]
        for shape, bodies_of in (("an agent's step", _steps), ("a one-line question", _questions)):
            spent, requests = defaultdict(float), 0
            for turn in range(arena.scaled(6) + 1):
                bodies = bodies_of(turn, arena.scaled(400))
                # Both serve at once, so that a busy machine slows them alike.
                costs = await asyncio.gather(*(_cpu_of(server, bodies) for server in servers))
                requests += len(bodies) if turn else 0  # the first turn warms them up
                for server, cost in zip(servers, costs, strict=True):
                    spent[server] += cost if turn else 0
            costs = [spent[server] / requests * 1e3 for server in servers]
            figures.append(Figure(f"CPU for {shape}, {name}", "ms", *costs, "record: off", 1.1))
    return figures


def _steps(turn, count):
    runs = [Run(f"{turn}-{seed}", 0) for seed in range(-(-count // 40))]
    return [run.next_body() for _ in range(min(count, 40)) for run in runs]


def _questions(turn, count):
    return [question(f"{turn}-{number}") for number in range(count)]


async def _cpu_of(server, bodies):
    before = server.cpu_seconds()
    for body in bodies:
        await server.ask(body)
    await asyncio.sleep(FLUSH_SECONDS + 0.1 if len(bodies) > 1 else 0)
    return server.cpu_seconds() - before
