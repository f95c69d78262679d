"""What pure functions remember of their results: caches that an engine owns, within one budget.

A function declares a `Memo`, which holds nothing. It leads to the caches of the engine that is serving the request.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import IntEnum, auto
from typing import Any, Generic

from trimtab.conversation.cache import BoundedCache, CountTable, Key, SessionCache, Value

DEFAULT_MIB = 320


class Use(IntEnum):
    HISTORIES = auto()
    JOURNALS = auto()
    JOURNAL_COPIES = auto()
    SYSTEM_PROMPTS = auto()
    WRITTEN_MESSAGES = auto()
    MESSAGES = auto()
    TOOL_LISTS = auto()
    WRITTEN_TOOLS = auto()
    TOOL_INDEXES = auto()
    TOOL_RELATEDNESS = auto()
    SHOWN_LINES = auto()
    LINE_FEATURES = auto()
    LINE_INDEXES = auto()
    FILE_READS = auto()


# In hundredths of the budget. Counting is the only dear part of a miss, so the counts are kept apart from their texts,
# and outlast them: the default has room for 800,000.
_FOR_TOKEN_COUNTS = 2
# On a recorded Claude Code session of 190,000 tokens, these hold 1.3, 2.7 and 0.9 MB, and save 20, 24 and 2 ms a step.
_FOR_SESSIONS = {Use.JOURNALS: 48, Use.HISTORIES: 25, Use.WRITTEN_MESSAGES: 4}
_FOR_RECENT_WORK = {
    Use.JOURNAL_COPIES: 3,
    Use.SYSTEM_PROMPTS: 0.25,
    Use.MESSAGES: 4,
    Use.TOOL_LISTS: 2,
    Use.WRITTEN_TOOLS: 0.75,
    Use.TOOL_INDEXES: 5,
    Use.TOOL_RELATEDNESS: 0.25,
    Use.SHOWN_LINES: 3,
    Use.LINE_FEATURES: 1.5,
    Use.LINE_INDEXES: 0.75,
    Use.FILE_READS: 0.5,
}


class Caches:
    def __init__(self, mib: int = DEFAULT_MIB) -> None:
        hundredth = (mib << 20) / 100
        self.token_counts = CountTable(int(_FOR_TOKEN_COUNTS * hundredth))
        self.by_use: dict[Use, BoundedCache[Any, Any]] = {
            **{use: SessionCache(int(share * hundredth)) for use, share in _FOR_SESSIONS.items()},
            **{use: BoundedCache(int(share * hundredth)) for use, share in _FOR_RECENT_WORK.items()},
        }

    @contextmanager
    def current(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


# The default serves a command that starts no server.
_current: ContextVar[Caches] = ContextVar("caches", default=Caches())  # noqa: B039


def current_caches() -> Caches:
    return _current.get()


class Memo(Generic[Key, Value]):
    def __init__(self, use: Use) -> None:
        self._use = use

    def get(self, key: Key) -> Value | None:
        found: Value | None = _current.get().by_use[self._use].get(key)
        return found

    def put(self, key: Key, value: Value, size: int) -> None:
        _current.get().by_use[self._use].put(key, value, size)
