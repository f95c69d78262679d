"""The one kind of cache that trimtab uses: bounded in bytes, and safe to share between threads."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

ENTRY_BYTES = 400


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
                return
            self._entries[key] = (value, size, key)
            self._bytes += size
            while self._bytes > self._max_bytes:
                self._bytes -= self._entries.popitem(last=False)[1][1]

    def discard(self, key: Key) -> None:
        with self._lock:
            self._remove(key)

    def _remove(self, key: Key) -> None:
        if entry := self._entries.pop(key, None):
            self._bytes -= entry[1]


class ReadOnlyCache(BoundedCache[Key, Value]):
    """A view of another cache that keeps nothing."""

    def __init__(self, cache: BoundedCache[Key, Value]) -> None:
        super().__init__(0)
        self._cache = cache

    def get(self, key: Key) -> Value | None:
        return self._cache.get(key)
