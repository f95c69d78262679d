"""Keeps each team's index level with the store, whichever replica wrote to it."""

import asyncio
import logging
from collections.abc import Sequence

from trimtab.conversation.cache import ENTRY_BYTES, BoundedCache
from trimtab.notes.index import NoteIndex, note_terms
from trimtab.notes.notes import Note, current_time
from trimtab.notes.records import decoded
from trimtab.store.base import Store

INDEX_BYTES = 512 << 20
PAGE_NOTES = 128

log = logging.getLogger("trimtab.notes")


class Mirror:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._indexes: BoundedCache[str, NoteIndex] = BoundedCache(INDEX_BYTES)
        self._updates: dict[str, asyncio.Task[NoteIndex]] = {}

    async def index(self, team: str) -> NoteIndex:
        """Holds every write that was acknowledged before this call, and no note that has expired."""
        revision = await self._store.note_revision(team)
        if not revision:
            self._indexes.discard(team)
            return NoteIndex()
        index = self._indexes.get(team)
        # An update that is already under way may have begun before that revision. The next one cannot have.
        for _ in range(2):
            if index is not None and index.revision == revision:
                break
            # Shielded: a request that gives up must not undo a load that others wait for.
            index = await asyncio.shield(self._update(team))
        assert index is not None
        index.expire(current_time())
        return index

    def _update(self, team: str) -> "asyncio.Task[NoteIndex]":
        if team not in self._updates:
            self._updates[team] = task = asyncio.create_task(self._catch_up(team))
            # Its failure is each waiter's to report, and there may be none left.
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return self._updates[team]

    async def _catch_up(self, team: str) -> NoteIndex:
        try:
            index = self._indexes.get(team) or NoteIndex()
            changes = await self._store.note_changes(team, index.revision)
            if changes.whole:
                index = NoteIndex()
            ids = list(dict.fromkeys(changes.ids))
            for start in range(0, len(ids), PAGE_NOTES):
                page = ids[start : start + PAGE_NOTES]
                notes = await asyncio.to_thread(_analysed, await self._store.read_notes(team, page))
                # Only the event loop changes an index, so readers need no lock.
                for note_id in page:
                    index.remove(note_id)
                for note, terms in notes:
                    index.put(note, terms)
            index.revision = changes.revision
            # A team that outgrows the cache has it alone, and is bounded by its quota: reloading it would cost more.
            self._indexes.put(team, index, min(index.size, INDEX_BYTES - ENTRY_BYTES))
            return index
        finally:
            del self._updates[team]


def _analysed(bodies: Sequence[bytes | None]) -> list[tuple[Note, list[str]]]:
    notes = []
    for body in filter(None, bodies):
        try:
            note = decoded(body)
            notes.append((note, note_terms(note)))
        except (ValueError, KeyError, TypeError):
            log.error("a stored note is damaged, and was skipped")
    return notes
