"""The one rule for where a request's computing runs: on the event loop, in a thread, or in turn with heavy work."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import TypeVar

from trimtab.conversation.pacing import paced
from trimtab.engine.gate import Gate

Result = TypeVar("Result")

# Text that is new to the process takes about a microsecond a character to count and rewrite (the row `growth` of the
# benchmark). So the loop is held for some 25 ms at most, and work of more than a quarter of a second takes turns.
# Each class of sizes has its own threads, so that no work waits behind work that is many times as long.
INLINE_CHARS = 24_000
LIGHT_CHARS = 64_000
HEAVY_CHARS = 256_000
# Parsing this many bytes takes about as long as one new character does.
PARSED_BYTES_A_CHAR = 64
# Past this size, a body that was never seen holds the loop for some 25 ms while it is parsed.
LARGE_PARSE_BYTES = 512 << 10
# Past this size, even a pass over a history that is known holds the loop for milliseconds. Under it, the way to a
# thread and back costs more than the pass.
LARGE_BODY_BYTES = 2 << 20
_LIGHT_THREADS = 4


class Threads:
    """One proxy's threads for prompts. They are not the loop's default ones, so notes never wait for them."""

    def __init__(self, heavy_turns: Gate) -> None:
        self.heavy_turns = heavy_turns
        self.heavy = ThreadPoolExecutor(heavy_turns.capacity, "trimtab-heavy")
        self.medium = ThreadPoolExecutor(1, "trimtab-medium")
        self.light = ThreadPoolExecutor(_LIGHT_THREADS, "trimtab-light")
        # A burst of large bodies is parsed before any of it is known to be heavy, so it keeps off the light threads.
        self.parsing = ThreadPoolExecutor(1, "trimtab-parsing")

    def close(self) -> None:
        for pool in (self.heavy, self.medium, self.light, self.parsing):
            pool.shutdown(cancel_futures=True)  # the wait is short: work stops when its request is cancelled


@dataclass(slots=True)
class Workload:
    """What the rule knows of the request that is being served."""

    threads: Threads
    body_bytes: int = 0
    had_turn: bool = False

    @contextmanager
    def current(self) -> Iterator[None]:
        token = _workload.set(self)
        try:
            yield
        finally:
            _workload.reset(token)


_workload: ContextVar[Workload | None] = ContextVar("workload", default=None)


async def parsed(work: Callable[[], Result], body_bytes: int) -> Result:
    """Runs `work`, which parses a body."""
    workload, chars = _workload.get(), body_bytes // PARSED_BYTES_A_CHAR
    if workload and body_bytes > LARGE_PARSE_BYTES and chars <= LIGHT_CHARS:
        return await _in_thread(workload.threads.parsing, work)
    return await computed(work, chars)


async def computed(work: Callable[[], Result], new_chars: int = 0) -> Result:
    """Runs `work`, which reads `new_chars` of text for the first time. If the caller is cancelled, the work stops.

    Raises `Overloaded` if heavy work gets no turn. Outside a server nobody else waits, so all work runs at once.
    """
    workload = _workload.get()
    if workload is None or (new_chars <= INLINE_CHARS and workload.body_bytes <= LARGE_BODY_BYTES):
        return work()
    threads = workload.threads
    if new_chars <= HEAVY_CHARS:
        return await _in_thread(threads.light if new_chars <= LIGHT_CHARS else threads.medium, work)
    await threads.heavy_turns.enter(1, returning=workload.had_turn)
    workload.had_turn = True
    try:
        return await _in_thread(threads.heavy, work)
    finally:
        # Work that was cancelled may hold its thread a little longer. The pool's size bounds it all the same.
        threads.heavy_turns.leave(1)


async def _in_thread(pool: ThreadPoolExecutor, work: Callable[[], Result]) -> Result:
    unwanted = threading.Event()
    try:
        return await asyncio.get_running_loop().run_in_executor(pool, copy_context().run, paced, work, unwanted)
    finally:
        unwanted.set()
