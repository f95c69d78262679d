"""The rows that run beside CliffCompaction, Headroom and LiteLLM."""

import asyncio
import json
import shlex
import statistics
import sys
from collections import defaultdict
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

import trimtab
from tests.bench.contestants import TRIMTAB, clean_environment
from tests.bench.figures import Figure, percentile
from tests.bench.prompts import TOOLS, question

# With each peer's target, and which runs it replays. All of them would keep Headroom busy for a quarter of an hour.
PEERS = (("CliffCompaction", "cliff", 1 / 2, 1), ("Headroom", "headroom", 1 / 20, 4))
REQUESTS = 1500
CHUNKS = 400


async def steps(arena):
    """CPU a step on recorded Codex runs, beside CliffCompaction and Headroom"""
    figures = []
    for name, peer, target, every in PEERS:
        every = round(every / arena.scale)
        costs = [await _cpu_a_step(arena, command, every) for command in (TRIMTAB, arena.peer(peer))]
        figures.append(
            Figure(f"CPU a step, one run in {every}" if every > 1 else "CPU a step", "ms", *costs, name, target)
        )
    return figures


async def _cpu_a_step(arena, command, every):
    options = ["--model", "gpt-5.6", "--every", str(every), "--start", shlex.join(command)]
    referee = await asyncio.create_subprocess_exec(
        sys.executable,
        arena.kit / "referee/bill.py",
        "codex",
        *options,
        stdout=asyncio.subprocess.PIPE,
        env=clean_environment(),
    )
    printed, _ = await referee.communicate()
    if referee.returncode:
        raise RuntimeError(f"the referee failed on {command[:2]}")
    return cpu_in(json.loads(printed), command)


def cpu_in(figures, command):
    """A proxy that failed has skipped steps, so its figure is no yardstick."""
    if not figures["steps"] or figures["faults"].get("run died"):
        raise RuntimeError(f"{command[:2]} did not serve every step: {figures}")
    return figures["cpu_ms"]


async def forwarding(arena):
    """added latency and CPU a streamed chunk, beside LiteLLM"""
    ours, theirs = await arena.trimtab(), await arena.litellm()
    times = defaultdict(list)
    for number in range(-50, arena.scaled(REQUESTS)):
        for server in (arena.upstream, ours, theirs):
            seconds = await server.ask(question(number))
            times[server] += [seconds * 1e3] if number >= 0 else []
            await asyncio.sleep(0.005)  # What one does after its reply must not be charged to the next.
    figures = []
    for name, share in (("p50", 0.5), ("p99", 0.99)):
        added = [percentile(times[server], share) - percentile(times[arena.upstream], 0.5) for server in (ours, theirs)]
        figures.append(Figure(f"added latency, {name}", "ms", *added, "LiteLLM"))
    # With one of our tools on offer, every event is parsed, in case it calls that tool.
    watchful = await arena.trimtab(policy="own_tools: [remember]")
    for name, server, fields in (("", ours, {}), (", our tools on offer", watchful, {"tools": TOOLS})):
        costs = await _chunk_costs(arena, (server, theirs), fields)
        figures.append(Figure(f"CPU a streamed chunk{name}", "µs", *costs, "LiteLLM"))
    return figures


async def _chunk_costs(arena, servers, fields):
    costs = defaultdict(list)
    for number in range(arena.scaled(9)):
        for server in servers:
            bodies = [question(number, chunks, pause_ms=2, **fields) for chunks in (1, 1 + CHUNKS)]
            short, long = [await _cpu_of(server, body) for body in bodies]
            costs[server].append((long - short) / CHUNKS * 1e6)
    return [statistics.median(costs[server]) for server in servers]


async def _cpu_of(server, body):
    before = server.cpu_seconds()
    await server.ask(body)
    await asyncio.sleep(0.1)
    return server.cpu_seconds() - before


async def footprint(arena):
    """start to ready, idle memory and install size, beside LiteLLM"""
    ours, theirs = [], []
    for _ in range(arena.scaled(3)):
        ours.append(await arena.trimtab())
        theirs.append(await arena.litellm())
    for server in (*ours, *theirs):
        await server.ask(question(0))
    await asyncio.sleep(1)

    def medians(read):
        return [statistics.median(map(read, servers)) for servers in (ours, theirs)]

    return [
        Figure("start to ready", "s", *medians(lambda server: server.start_seconds), "LiteLLM", 1 / 5),
        Figure("idle memory", "MB", *medians(lambda server: server.megabytes()), "LiteLLM", 1 / 2),
        Figure("install size", "MB", installed_megabytes(), _peer_megabytes(theirs[0]), "LiteLLM", 1 / 5),
    ]


def installed_megabytes():
    """trimtab and all that it requires, with their bytecode. This environment's other packages are left out."""
    files, seen, wanted = set(Path(trimtab.__file__).parent.rglob("*")), set(), [Requirement("trimtab")]
    while wanted:
        requirement = wanted.pop()
        if (key := (requirement.name, *requirement.extras)) not in seen:
            seen.add(key)
            package = metadata.distribution(requirement.name)
            files |= {Path(file.locate()).resolve() for file in package.files}
            extras = [{"extra": extra} for extra in ("", *requirement.extras)]
            needs = map(Requirement, package.requires or ())
            wanted += [need for need in needs if not need.marker or any(map(need.marker.evaluate, extras))]
    return _megabytes(files)


def _peer_megabytes(server):
    environment = Path(server.command()[0]).parents[1]
    return _megabytes(environment.glob("lib/*/site-packages/**/*"))


def _megabytes(paths):
    return sum(path.stat().st_size for path in paths if path.is_file()) / 1e6
