"""Runs trimtab beside its yardsticks, and prints each ratio with its target. Exits with 1 if a target is missed.

`forwarding`, `known` and `blocking` have no target. A few milliseconds of latency, the CPU of one chunk and a 99th
percentile move more between runs than any change worth catching moves them.
"""

import argparse
import asyncio
import os
import sys
from pathlib import Path

import psutil
import pytest

from tests.bench import chats, histories, ledger, load, peers, selection
from tests.bench.contestants import ROOT, Arena
from tests.bench.figures import Figure


async def notes(arena):
    """choosing notes from 10,000, beside 1,000"""
    found = await asyncio.to_thread(selection.measure)
    return [Figure("time to choose", "ms", found["select_ms_10000"], found["select_ms_1000"], "1,000 notes", 3)]


NOISY_SHARE = 0.03
NEED_THE_KIT = (peers.steps, peers.forwarding, peers.footprint, histories.unseen)
_OURS = (
    histories.known,
    histories.restart,
    histories.crowd,
    histories.journal,
    histories.growth,
    histories.blocking,
    load.herd,
    load.endurance,
    load.replicas,
    notes,
)
_LEDGER = (ledger.reading, ledger.recording)
ROWS = {row.__name__: row for row in (*NEED_THE_KIT, *_OURS, *_LEDGER, chats.chats)}


def parse(words):
    listing = "\n".join(f"  {name:12}{row.__doc__}" for name, row in ROWS.items())
    parser = argparse.ArgumentParser(
        prog="python -m tests.bench",
        description=__doc__,
        epilog=f"rows:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="the rows to run (default: all)")
    parser.add_argument(
        "--kit",
        type=Path,
        default=os.environ.get("TRIMTAB_BENCH_KIT", ROOT.parent / "shared"),
        help="the folder with peers/start and referee/bill.py (default: $TRIMTAB_BENCH_KIT, or ../shared)",
    )
    parser.add_argument("--scale", type=float, default=1, help="a share of the full load; under 1, nothing is judged")
    options = parser.parse_args(words)
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"no row is called {unknown[0]!r}. The rows are: {', '.join(ROWS)}")
    if not 0 < options.scale <= 1:
        parser.error("--scale takes a number above 0, up to 1")
    return options


async def run(row, kit, scale):
    async with Arena(kit, scale) as arena:
        figures = await row(arena)
    return figures if scale == 1 else [figure._replace(target=None) for figure in figures]


def stolen_share(before, after):
    stolen = getattr(after, "steal", 0) - getattr(before, "steal", 0)
    return stolen / max(stolen + after.user - before.user + after.system - before.system, 1)


def main(words=None):
    options, missed = parse(words), False
    kit = options.kit.resolve()
    has_kit = (kit / "peers/start").exists() and (kit / "referee/bill.py").exists()
    for name in options.rows or ROWS:
        print(f"{name}: {ROWS[name].__doc__}", flush=True)
        if ROWS[name] in NEED_THE_KIT and not has_kit:
            print(f"  left out: {kit} holds no peers/start and referee/bill.py. Name the folder with --kit")
            continue
        before = psutil.cpu_times()
        try:
            figures = asyncio.run(run(ROWS[name], kit, options.scale))
        except pytest.skip.Exception as lack:
            print(f"  left out: {lack}")
            continue
        print("\n".join(figure.line() for figure in figures), flush=True)
        if (share := stolen_share(before, psutil.cpu_times())) >= NOISY_SHARE:
            print(f"  noisy: the host held back {share:.0%} of the CPU time that this machine asked for", flush=True)
        missed |= any(figure.missed for figure in figures)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
