"""The rows on long histories: what a known one costs, how the cost grows, and who waits for it."""

import asyncio
import sqlite3
import statistics
from collections import defaultdict
from contextlib import closing
from itertools import count, pairwise

from tests.bench.contestants import PAUSABLE
from tests.bench.figures import Figure, percentile
from tests.bench.prompts import STEP_BYTES, Run, question

DIALECTS = ("openai", "ollama", "responses", "messages")
KNOWN_BYTES = 400_000
SIZES = {"200 KB": 200_000, "2 MB": 2_000_000, "20 MB": 20_000_000}
UNSEEN_BYTES = 1_000_000
TIMED_MODEL = "gpt-5.6"  # its cache has a known lifetime, so a pause makes a break free
# For 10 times the size. Linear work gives 10, give or take the noise, and quadratic work 100.
NOT_QUADRATIC = 25
WINDOW = "guard: {window: 32768}"
SHAPES = {"": ("", STEP_BYTES), ", in a window": (WINDOW, STEP_BYTES), ", small steps": ("", 200)}


async def known(arena):
    """one new step on a known history of 400 KB, beside a bare pass-through"""
    servers, figures = [await arena.trimtab(), await arena.bare()], []
    for dialect in DIALECTS:
        spent, steps = defaultdict(float), 0
        for seed in range(arena.scaled(12)):
            run = Run(f"{dialect}-{seed}", arena.scaled(KNOWN_BYTES - 10 * STEP_BYTES))
            first, bodies = run.body(dialect), [run.next_body(dialect) for _ in range(20)]
            steps += len(bodies)
            for server in servers:
                await server.ask(first, dialect)
                spent[server] += await _cpu_of(server, bodies, dialect)
        costs = [spent[server] / steps * 1e3 for server in servers]
        figures.append(Figure(f"CPU a request, {dialect}", "ms", *costs, "bare"))
    return figures


async def _cpu_of(server, bodies, dialect):
    await asyncio.sleep(0.01)
    before = server.cpu_seconds()
    for body in bodies:
        await server.ask(body, dialect)
    await asyncio.sleep(0.01)
    return server.cpu_seconds() - before


async def unseen(arena):
    """CPU for a history of 1 MB that was never seen, beside Headroom, which also counts and shortens all of it"""
    servers, spent = [await arena.trimtab(), await arena.headroom()], defaultdict(list)
    for server in servers:
        await server.ask(Run("warm", 10_000).body())
    for seed in range(arena.scaled(5)):
        body = Run(seed, arena.scaled(UNSEEN_BYTES)).body()
        for server in servers:
            spent[server].append(await _cpu_of(server, [body], "openai") * 1e3)
    costs = [statistics.median(spent[server]) for server in servers]
    return [Figure("CPU a history", "ms", *costs, "Headroom", 1)]


async def restart(arena):
    """CPU for a history of 1 MB on a new worker that finds its journal, beside one that has never seen it"""
    figures = []
    for name, pauses in (("no pauses", False), ("a pause every 10 steps", True)):
        store, run = ("--store", f"sqlite:///{arena.folder}/{pauses}.db"), Run(pauses, 0, model=TIMED_MODEL)
        first = await arena.trimtab(*store, command=PAUSABLE)
        for number in range(arena.scaled(UNSEEN_BYTES // STEP_BYTES)):
            if pauses and number % 10 == 9:
                first.skip_an_hour()
                run.ask_again()
            await first.ask(run.next_body())
        body, costs = run.next_body(), []
        for options in (store, ()):
            server = await arena.trimtab(*options)
            await server.ask(Run("warm", 60_000, model=TIMED_MODEL).body())
            costs.append(await _cpu_of(server, [body], "openai") * 1e3)
        figures.append(Figure(f"CPU, {name}", "ms", *costs, "unseen", 1 / 4))
    return figures


async def journal(arena):
    """what the store holds of one run of 500 steps, beside its history"""
    path, run = arena.folder / "journal.db", Run("journal", 0, model=TIMED_MODEL)
    server = await arena.trimtab("--store", f"sqlite:///{path}")
    for _ in range(arena.scaled(500)):
        await server.ask(run.next_body())
    with closing(sqlite3.connect(path)) as database:
        query = "SELECT sum(length(key) + length(value)) FROM pins WHERE CAST(key AS TEXT) LIKE 'j:%'"
        (stored,) = database.execute(query).fetchone()
    return [Figure("the journal's keys and values", "KB", stored / 1e3, len(run.body()) / 1e3, "history")]


async def crowd(arena):
    """CPU a step among 200 sessions of 400 KB that take turns, beside one session alone"""
    server, runs = await arena.trimtab(), [Run(seed, arena.scaled(KNOWN_BYTES)) for seed in range(arena.scaled(200))]
    await server.ask(runs[0].body())
    alone = await _cpu_of(server, [runs[0].next_body() for _ in range(20)], "openai") / 20
    for run in runs:
        await server.ask(run.next_body())
    among = sum([await _cpu_of(server, [run.next_body()], "openai") for run in runs * 2]) / (2 * len(runs))
    return [Figure("CPU a step", "ms", among * 1e3, alone * 1e3, "alone", 3)]


async def growth(arena):
    """time and memory for histories of 200 KB, 2 MB and 20 MB, each beside the size before"""
    figures = []
    for shape, (policy, step_bytes) in SHAPES.items():
        costs = {name: await _costs(arena, policy, arena.scaled(size), step_bytes) for name, size in SIZES.items()}
        for measure, unit in (("unknown", "ms"), ("known", "ms"), ("memory", "MB")):
            for smaller, larger in pairwise(SIZES):
                pair = costs[larger][measure], costs[smaller][measure]
                figures.append(Figure(f"{measure}, {larger}{shape}", unit, *pair, smaller, NOT_QUADRATIC))
    return figures


async def _costs(arena, policy, size, step_bytes):
    """On a new server, whose peak memory is then this size's alone."""
    server = await arena.trimtab(policy=policy)
    await server.ask(Run("warm", 10_000).body())
    idle, unknown, known, peaks = server.megabytes(), [], [], []
    for seed in range(1 if size > SIZES["2 MB"] else arena.scaled(3)):
        run = Run(seed, size, step_bytes)
        asking = asyncio.create_task(server.ask(run.body()))
        while not seed and not asking.done():
            await asyncio.sleep(0.005)
            peaks.append(server.megabytes())
        unknown.append(await asking)
        known += [await server.ask(run.next_body()) for _ in range(3)]
    times = {"unknown": statistics.median(unknown) * 1e3, "known": statistics.median(known) * 1e3}
    return times | {"memory": max(peaks) - idle}


async def blocking(arena):
    """small requests while an unknown history of 20 MB is read, counted and rewritten"""
    figures, numbers = [], count()
    for shape, (policy, step_bytes) in SHAPES.items():
        server = await arena.trimtab(policy=policy)
        await server.ask(question(next(numbers)))
        body = Run(0, arena.scaled(SIZES["20 MB"]), step_bytes).body()
        quiet = await _small_requests(server, numbers, asyncio.sleep(4 * arena.scale))
        busy = await _small_requests(server, numbers, server.ask(body))
        quiet += await _small_requests(server, numbers, asyncio.sleep(4 * arena.scale))
        pair = [percentile(times, 0.99) * 1e3 for times in (busy, quiet)]
        figures.append(Figure(f"p99{shape}", "ms", *pair, "quiet"))
        figures.append(Figure(f"slowest{shape}", "ms", max(busy) * 1e3, max(quiet) * 1e3, "quiet"))
    return figures


async def _small_requests(server, numbers, meanwhile):
    """Sent on a fixed beat, whether or not the last was answered, so that a stall counts for all whom it delays."""
    other, asked = asyncio.ensure_future(meanwhile), []
    while not other.done():
        asked.append(asyncio.create_task(server.ask(question(next(numbers)))))
        await asyncio.sleep(0.01)
    await other
    return await asyncio.gather(*asked)
