"""The store in this process's memory, for a replay: nothing reaches a disk, and time is whatever its clock says."""

import secrets
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from trimtab.store.base import (
    COUNTER_SECONDS,
    DRAFT_SECONDS,
    NOTE_CHANGES_KEPT,
    PIN_SECONDS,
    Changes,
    NoteRow,
    Quota,
)


@dataclass(slots=True)
class _Notes:
    """One team's. A family is a note and all those that it replaced, which are withdrawn together."""

    rows: dict[str, NoteRow] = field(default_factory=dict)  # oldest first
    by_slot: dict[str, str] = field(default_factory=dict)
    families: dict[str, set[str]] = field(default_factory=dict)
    withdrawn: set[str] = field(default_factory=set)
    counts: Counter[bool] = field(default_factory=Counter)  # by whether they are automatic
    sizes: Counter[bool] = field(default_factory=Counter)
    changes: deque[tuple[str, list[str]]] = field(default_factory=lambda: deque(maxlen=NOTE_CHANGES_KEPT))

    def put(self, row: NoteRow, people: Quota) -> list[str]:
        """The ids that changed; none if the row would pass the quota."""
        replaced = [self.rows[old] for old in {row.id, self.by_slot.get(row.slot)} if old in self.rows and old]
        freed = [len(old.body) for old in replaced if not old.automatic]
        if not row.automatic and self.is_over(False, people, 1 - len(freed), len(row.body) - sum(freed)):
            return []
        family = {row.id}.union(*(self.remove(old.id) for old in replaced))
        self.rows[row.id], self.families[row.id] = row, family
        self.withdrawn.discard(row.id)
        if row.slot:
            self.by_slot[row.slot] = row.id
        self.counts[row.automatic] += 1
        self.sizes[row.automatic] += len(row.body)
        return [*(old.id for old in replaced), row.id]

    def remove(self, note_id: str) -> set[str]:
        """Returns the note's family."""
        row = self.rows.pop(note_id)
        self.by_slot.pop(row.slot, None)
        self.counts[row.automatic] -= 1
        self.sizes[row.automatic] -= len(row.body)
        return self.families.pop(note_id)

    def is_over(self, automatic: bool, quota: Quota, more_notes: int = 0, more_size: int = 0) -> bool:
        return self.counts[automatic] + more_notes > quota.notes or self.sizes[automatic] + more_size > quota.size

    def record(self, ids: list[str]) -> None:
        self.changes.append((secrets.token_hex(8), ids))


class InMemoryStore:
    """What expires is no longer served, but is freed only with the store."""

    address = "memory"

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._pins: dict[str, tuple[float, bytes]] = {}  # each with the time at which it expires
        self._counters: dict[str, tuple[float, Counter[str]]] = {}
        self._notes: defaultdict[str, _Notes] = defaultdict(_Notes)

    async def check(self) -> None:
        pass

    async def close(self) -> None:
        pass

    async def read(self, keys: Sequence[str]) -> list[bytes | None]:
        now = self._clock()
        return [found[1] if (found := self._pins.get(key)) and found[0] > now else None for key in keys]

    async def write(
        self, drafts: Mapping[str, bytes], pins: Mapping[str, bytes], draft_seconds: int = DRAFT_SECONDS
    ) -> dict[str, bytes]:
        now = self._clock()
        self._pins |= {key: (now + draft_seconds, value) for key, value in drafts.items()}
        for key, value in pins.items():
            if key not in self._pins or self._pins[key][0] <= now:
                self._pins[key] = now + PIN_SECONDS, value
        return {key: self._pins[key][1] for key in pins}

    async def add(self, key: str, counts: Mapping[str, int]) -> None:
        if counts:
            totals = Counter(await self.counters(key))
            totals.update(counts)
            self._counters[key] = self._clock() + COUNTER_SECONDS, totals

    async def counters(self, key: str) -> dict[str, int]:
        return dict(found[1]) if (found := self._counters.get(key)) and found[0] > self._clock() else {}

    async def put_notes(self, team: str, rows: Sequence[NoteRow], people: Quota, automatic: Quota) -> int:
        notes, changed, stored = self._notes[team], list[str](), 0
        while stored < len(rows) and (ids := notes.put(rows[stored], people)):
            changed += ids
            stored += 1
        while notes.is_over(True, automatic):
            changed.append(next(row.id for row in notes.rows.values() if row.automatic))
            notes.remove(changed[-1])
        if changed:
            notes.record(changed)
        return stored

    async def delete_note(self, team: str, note_id: str) -> bool:
        notes = self._notes[team]
        if found := note_id in notes.rows:
            notes.withdrawn |= notes.remove(note_id) - notes.rows.keys()
            notes.record([note_id])
        return found

    async def read_notes(self, team: str, ids: Sequence[str]) -> list[bytes | None]:
        return [row.body if (row := self._notes[team].rows.get(note_id)) else None for note_id in ids]

    async def withdrawn_notes(self, team: str, ids: Sequence[str]) -> frozenset[str]:
        return frozenset(self._notes[team].withdrawn.intersection(ids))

    async def note_revision(self, team: str) -> str:
        changes = self._notes[team].changes
        return changes[-1][0] if changes else ""

    async def note_changes(self, team: str, since: str) -> Changes:
        notes, latest, changed = self._notes[team], await self.note_revision(team), list[str]()
        for revision, ids in reversed(notes.changes):
            if revision == since:
                return Changes(latest, changed, whole=False)
            changed[:0] = ids
        return Changes(latest, list(notes.rows), whole=True)
