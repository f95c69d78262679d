"""A view of a store for dry runs: reads reach the store, and writes reach nothing."""

from collections.abc import Mapping
from typing import Any, cast

from trimtab.store.base import DRAFT_SECONDS, Store


class _ReadOnly:
    def __init__(self, store: Store) -> None:
        self._store = store

    def __getattr__(self, name: str) -> Any:
        if name not in ("address", "read", "counters"):
            raise AttributeError(name)
        return getattr(self._store, name)

    async def write(
        self, drafts: Mapping[str, bytes], pins: Mapping[str, bytes], draft_seconds: int = DRAFT_SECONDS
    ) -> dict[str, bytes]:
        return dict(pins)

    async def add(self, key: str, counts: Mapping[str, int]) -> None:
        pass


def read_only(store: Store) -> Store:
    """Covers drafts, pins and counters. Notes go through the notebook, which a dry run only reads."""
    return cast(Store, _ReadOnly(store))
