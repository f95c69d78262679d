"""Caches that are bounded in bytes, and safe to share between threads."""

import mmap
import threading
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

ENTRY_BYTES = 400
# Sessions that need up to this many times a cache's size, beyond it, leave its residents in place.
IDLE_TURNOVERS = 6


class BoundedCache(Generic[Key, Value]):
    """Drops the least recently used entries once their stated sizes pass `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0
        self._entries: OrderedDict[Key, tuple[Value, int, Key]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Key) -> Value | None:
        # Lookups take no lock: each step is atomic, and one runs for every message of every request.
        try:
            value, _, own_key = self._entries[key]
            self._entries.move_to_end(own_key)  # found by identity, so a long key is compared only once
        except KeyError:
            return None
        return value

    def put(self, key: Key, value: Value, size: int) -> None:
        size += ENTRY_BYTES
        with self._lock:
            self._remove(key)
            if size > self._max_bytes:
                self._evicted(key, value, size)
                return
            self._entries[key] = (value, size, key)
            self._bytes += size
            while self._bytes > self._max_bytes:
                value, size, key = self._entries.popitem(last=False)[1]
                self._bytes -= size
                self._evicted(key, value, size)

    def discard(self, key: Key) -> None:
        with self._lock:
            self._remove(key)

    def _evicted(self, key: Key, value: Value, size: int) -> None:
        pass

    def _remove(self, key: Key) -> None:
        if entry := self._entries.pop(key, None):
            self._bytes -= entry[1]


class SessionCache(BoundedCache[Key, Value]):
    """For entries that sessions use in turn.

    If such entries do not all fit, plain LRU evicts each just before its next use, and nothing ever hits. So only a
    part of this cache is LRU. What leaves that part moves to the resident part while there is room, and stays there
    for as long as it is used: the sessions that do not fit then evict only each other.
    """

    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes // 4)
        self._resident: OrderedDict[Key, _Resident[Key, Value]] = OrderedDict()
        self._room = max_bytes - max_bytes // 4
        self._turnover = 0  # the bytes that have left the LRU part: the clock by which a resident ages
        self._max_idle = IDLE_TURNOVERS * max_bytes

    def get(self, key: Key) -> Value | None:
        if (resident := self._resident.get(key)) is None:
            return super().get(key)
        resident.used_at = self._turnover
        with suppress(KeyError):  # another thread evicted it
            self._resident.move_to_end(resident.key)
        return resident.value

    def _evicted(self, key: Key, value: Value, size: int) -> None:
        self._turnover += size
        while self._room < size and self._resident:
            _, oldest = self._resident.popitem(last=False)
            if self._turnover - oldest.used_at < self._max_idle:
                self._resident[oldest.key] = oldest
                self._resident.move_to_end(oldest.key, last=False)
                return
            self._room += oldest.size
        if size <= self._room:
            self._resident[key] = _Resident(key, value, size, self._turnover)
            self._room -= size

    def _remove(self, key: Key) -> None:
        super()._remove(key)
        if resident := self._resident.pop(key, None):
            self._room += resident.size


@dataclass(slots=True)
class _Resident(Generic[Key, Value]):
    key: Key
    value: Value
    size: int
    used_at: int


class CountTable:
    """A number for each text, in eight bytes and without the text. When it is full, a new one replaces one at random.

    A text is known by Python's keyed hash of it: 40 bits are stored, and the rest choose the place.
    """

    _WAYS = 4
    _COUNT_BITS = 24

    def __init__(self, max_bytes: int) -> None:
        self._buckets = max(max_bytes // (8 * self._WAYS), 1)
        # Anonymous memory costs nothing until it is written to.
        self._slots = memoryview(mmap.mmap(-1, 8 * self._WAYS * self._buckets)).cast("Q")
        self._writes = 0

    def get(self, text: str) -> int | None:
        start, tag = self._place(text)
        for slot in self._slots[start : start + self._WAYS]:
            if slot >> self._COUNT_BITS == tag:
                return slot - (tag << self._COUNT_BITS)
        return None

    def put(self, text: str, count: int) -> None:
        if count < 1 << self._COUNT_BITS:
            start, tag = self._place(text)
            self._writes += 1
            empty = (at for at in range(start, start + self._WAYS) if not self._slots[at])
            self._slots[next(empty, start + self._writes % self._WAYS)] = tag << self._COUNT_BITS | count

    def _place(self, text: str) -> tuple[int, int]:
        bits = hash(text) % (1 << 64)
        return bits % self._buckets * self._WAYS, bits >> self._COUNT_BITS or 1


class ReadOnlyCache(BoundedCache[Key, Value]):
    """A view of another cache that keeps nothing."""

    def __init__(self, cache: BoundedCache[Key, Value]) -> None:
        super().__init__(0)
        self._cache = cache

    def get(self, key: Key) -> Value | None:
        return self._cache.get(key)
