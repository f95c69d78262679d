"""The rows under load: a herd, many streams and conversations on one worker, and replicas on one Redis."""

import asyncio
import time
from itertools import count

import aiohttp

from tests.bench.contestants import BadReply
from tests.bench.figures import Figure
from tests.bench.prompts import Run, question
from tests.support.redis_server import RedisServer

HERD = 12
HERD_BYTES = 1_000_000
LIGHT_BYTES = 30_000
STREAMS = 500
CONVERSATIONS = 20_000
CONVERSATION_BYTES = 8000
CLIENTS = 8
FAIL_OPENS = "trimtab_fail_opens_total"


async def herd(arena):
    """12 unseen histories of 1 MB at once, as after a restart, and light requests beside them"""
    server = await arena.trimtab(policy="guard: {window: 128000}")
    await server.ask(Run("warm", LIGHT_BYTES).body())
    bodies = [Run(seed, arena.scaled(HERD_BYTES)).body() for seed in range(HERD)]
    began, seeds, waits = time.perf_counter(), count(), []
    heavy = asyncio.gather(*(_fails(server, body) for body in bodies))
    while not heavy.done():
        waits.append(await server.ask(Run(f"light-{next(seeds)}", LIGHT_BYTES, LIGHT_BYTES).body()))
        await asyncio.wait([heavy], timeout=0.5)
    whole = time.perf_counter() - began
    return [
        Figure("errors, and stages that failed open", "", sum(await heavy) + await server.count(FAIL_OPENS), target=0),
        Figure("the slowest light request", "s", max(waits), whole, "the whole herd", 1 / 10),
        Figure("memory after the herd", "MB", server.megabytes()),
    ]


async def endurance(arena):
    """500 slow streams at once, then 20,000 distinct conversations"""
    server, streams = await arena.trimtab(), arena.scaled(STREAMS)
    slow = [question(number, chunks=arena.scaled(40), pause_ms=250) for number in range(streams)]
    failed = sum(await asyncio.gather(*(_fails(server, body) for body in slow)))
    after_streams, quarter, sizes = server.megabytes(), arena.scaled(CONVERSATIONS // 4), []

    async def client(seeds):
        return sum([await _fails(server, Run(seed, CONVERSATION_BYTES).body()) for seed in seeds])

    for start in range(0, 4 * quarter, quarter):
        seeds = iter(range(start, start + quarter))
        failed += sum(await asyncio.gather(*(client(seeds) for _ in range(CLIENTS))))
        sizes.append(server.megabytes())
    return [
        Figure("errors, and stages that failed open", "", failed + await server.count(FAIL_OPENS), target=0),
        Figure(f"memory after {streams} streams", "MB", after_streams),
        Figure(f"memory after {quarter:,} conversations", "MB", sizes[0]),
        Figure(f"memory after {4 * quarter:,} conversations", "MB", sizes[3], sizes[1], f"after {2 * quarter:,}", 1.05),
    ]


async def _fails(server, body):
    try:
        await server.ask(body)
    except (BadReply, aiohttp.ClientError, TimeoutError):
        return True
    return False


async def replicas(arena):
    """runs of 40 steps on one Redis, kept on one replica and dealt out among three"""
    redis, figures, steps = arena.enter_context(RedisServer(arena.folder)), [], 40
    servers = [await arena.trimtab("--store", redis.url) for _ in range(3)]
    for name, serving in (("sticky", servers[:1]), ("round robin", servers)):
        runs = [Run(f"{name}-{seed}", 0) for seed in range(arena.scaled(30))]
        cpu, before = sum(server.cpu_seconds() for server in serving), redis.command("INFO")
        for step in range(steps):
            for run in runs:
                await serving[step % len(serving)].ask(run.next_body())
        cpu, after = sum(server.cpu_seconds() for server in serving) - cpu, redis.command("INFO")
        requests = steps * len(runs)
        figures.append(Figure(f"CPU a step, {name}", "ms", cpu / requests * 1e3))

    def spent(*keys):
        return sum(after[key] - before[key] for key in keys) / requests

    return [
        *figures,
        Figure("Redis's CPU a step", "ms", spent("used_cpu_user", "used_cpu_sys") * 1e3),
        Figure("Redis's memory a step", "B", spent("used_memory")),
        Figure("stages that failed open", "", sum([await server.count(FAIL_OPENS) for server in servers]), target=0),
    ]
