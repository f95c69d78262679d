"""Lets long work in a thread stand back for the event loop, and stop when nobody waits for it.

Python has no thread priorities: the loop waits for the global lock anew after every system call, and so gets far
less than half of the time. Long loops call `give_way`, which does nothing outside `paced`.
"""

import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

Result = TypeVar("Result")

# Work that is shorter than this never waits.
HEAD_START_SECONDS = 0.03
# However busy the others are, the work takes at most this many times as long.
MAX_SLOWDOWN = 3
_LOOK_SECONDS = 0.0003
_PAUSE_SECONDS = 0.001
_BUSY_SECONDS = 0.00005


class Abandoned(BaseException):
    """Ends work whose client has left. It is no `Exception`, so that no stage takes it for a fault to skip."""


class _Pace:
    def __init__(self, unwanted: threading.Event) -> None:
        self._unwanted = unwanted
        self._began, self._paused = time.thread_time(), 0.0
        self._next_look = time.perf_counter() + HEAD_START_SECONDS
        self._others = _others_cpu()

    def give_way(self) -> None:
        if time.perf_counter() < self._next_look:
            return
        if self._unwanted.is_set():
            raise Abandoned
        allowed = (time.thread_time() - self._began) * (MAX_SLOWDOWN - 1)
        while self._others_ran() and self._paused < allowed:
            before = time.perf_counter()
            time.sleep(_PAUSE_SECONDS)
            self._paused += time.perf_counter() - before
        self._next_look = time.perf_counter() + _LOOK_SECONDS

    def _others_ran(self) -> bool:
        before, self._others = self._others, _others_cpu()
        return self._others - before > _BUSY_SECONDS


_pace: ContextVar[_Pace | None] = ContextVar("pace", default=None)


def paced(work: Callable[[], Result], unwanted: threading.Event) -> Result:
    """Runs `work` in this thread. Once `unwanted` is set, its next `give_way` raises `Abandoned`."""
    token = _pace.set(_Pace(unwanted))
    try:
        return work()
    finally:
        _pace.reset(token)


def give_way() -> None:
    if pace := _pace.get():
        pace.give_way()


def _others_cpu() -> float:
    return time.process_time() - time.thread_time()
