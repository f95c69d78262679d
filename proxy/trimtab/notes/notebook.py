"""A team's notes: written through the filter to the store, read from an index that mirrors it."""

import asyncio
import builtins
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from trimtab.notes import selection
from trimtab.notes.index import View
from trimtab.notes.mirror import Mirror
from trimtab.notes.notes import KINDS, MODEL_SOURCE, NOTE_ID, Draft, Note, NoteError, Saved, Scope, current_time
from trimtab.notes.records import encoded, filtered, new_id
from trimtab.policy.schema import NotesPolicy, Policy
from trimtab.store.base import Quota, Store

PEOPLE_QUOTA = Quota(notes=50_000, size=64 << 20)
AUTOMATIC_QUOTA = Quota(notes=5_000, size=8 << 20)


class Notebook:
    """Every method may raise StoreUnavailable."""

    def __init__(self, store: Store, *, people: Quota = PEOPLE_QUOTA, automatic: Quota = AUTOMATIC_QUOTA) -> None:
        self._store = store
        self._mirror = Mirror(store)
        self._people = people
        self._automatic = automatic

    async def add(
        self, scope: Scope, draft: Draft, *, allow_contacts: bool = False, automatic: bool = False, days: int = 0
    ) -> Saved:
        """Returns once the note is stored, for `days` if they are given. Raises NoteError."""
        now = current_time()
        fields: dict[str, Any] = asdict(draft) | {"created": draft.created or now}
        fields |= {"sender": scope.sender if automatic else "", "expires": now + timedelta(days) if days else None}
        note = Note(
            id=new_id(fields["sender"]), user=scope.user, conversation=scope.conversation, automatic=automatic, **fields
        )
        saved = await asyncio.to_thread(filtered, note, allow_contacts=allow_contacts)
        if saved.note.key and scope.conversation and saved.note.kind in ("constraint", "plan"):
            earlier = [old for old in (await self._view(scope)).under_key(saved.note.key) if old.conversation]
            first = min((old.first_created or old.created for old in earlier), default=None)
            saved = replace(saved, note=replace(saved.note, first_created=first))
        if not await self.put(scope.team, [saved]):
            raise NoteError(409, self.full_message())
        return saved

    async def add_from_prompt(self, asker: Scope, history_id: str, draft: Draft, policy: Policy) -> Saved:
        """Stores an episode, or a note by the model, for the key that sent the prompt. Raises NoteError."""
        by_model = draft.source == MODEL_SOURCE
        scope = _audience(asker, history_id, policy.notes.share, by_model)
        days = 0 if by_model else policy.record_days
        return await self.add(scope, draft, allow_contacts=policy.notes.allow_contacts, automatic=True, days=days)

    async def delete_expired(self, team: str) -> None:
        """Readers stop seeing a note when it expires. This takes it out of the store."""
        for note_id in tuple((await self._mirror.index(team)).expired):
            await self._store.delete_note(team, note_id)

    async def put(self, team: str, notes: Sequence[Saved]) -> int:
        """Stores filtered notes as they are, in one write, until the team is full. Returns how many were stored."""
        return await self._store.put_notes(team, [encoded(each.note) for each in notes], self._people, self._automatic)

    def full_message(self) -> str:
        return f"a team holds at most {self._people.notes:,} notes and {self._people.size:,} bytes: delete some first"

    async def list(self, scope: Scope) -> builtins.list[Note]:
        """Oldest first."""
        return await asyncio.to_thread(_by_age, (await self._view(scope)).notes())

    async def everything(self, team: str) -> builtins.list[Note]:
        """The notes of every user and conversation, oldest first. For the operator, never for a route."""
        return await asyncio.to_thread(_by_age, (await self._mirror.index(team)).notes())

    async def search(self, scope: Scope, query: str, limit: int) -> builtins.list[Note]:
        return selection.search(await self._view(scope), selection.query_terms(query), limit, datetime.now(UTC))

    async def delete(self, scope: Scope, id: str) -> bool:
        """False for a note that the scope does not see, as for one that does not exist."""
        return (await self._view(scope)).sees(id) and await self._store.delete_note(scope.team, id)

    async def withdrawn(self, team: str, ids: Collection[str]) -> frozenset[str]:
        """Which of these notes were deleted on purpose, or were replaced by one that was."""
        wanted = [note_id for note_id in ids if NOTE_ID.fullmatch(note_id)]
        return await self._store.withdrawn_notes(team, wanted) if wanted else frozenset()

    async def summary(self, scope: Scope) -> dict[str, Any]:
        return await asyncio.to_thread(self._summarised, (await self._view(scope)).notes())

    async def state(self, scope: Scope) -> builtins.list[Note]:
        """The constraints and plan steps that were written for this conversation, in a stable order."""
        return selection.task_state(await self._view(scope))

    async def select(
        self,
        scope: Scope,
        query: str,
        policy: NotesPolicy,
        *,
        present: Sequence[tuple[str, str, int]],
        skip_keys: Collection[str] = (),
        room: int | None = None,
    ) -> builtins.list[Note]:
        """The notes to attach to a message. `present` is the (id, kind, tokens) of those already in the prompt."""
        if not policy.enabled or not policy.top:
            return []
        view = await self._view(scope)
        if not view.shelves:
            return []
        now = datetime.now(UTC)
        return selection.select(view, query, policy, now, present=present, skip_keys=skip_keys, room=room)

    async def _view(self, scope: Scope) -> View:
        return (await self._mirror.index(scope.team)).view(scope)

    def _summarised(self, notes: Sequence[Note]) -> dict[str, Any]:
        owners = Counter("conversation" if note.conversation else "user" if note.user else "team" for note in notes)
        return {
            "notes": len(notes),
            "by_kind": dict.fromkeys(KINDS, 0) | Counter(note.kind for note in notes),
            "by_scope": {owner: owners[owner] for owner in ("team", "user", "conversation")},
            "automatic": sum(note.automatic for note in notes),
            "newest": max(note.created for note in notes).isoformat() if notes else None,
            "max_notes": self._people.notes,
        }


def _audience(asker: Scope, history_id: str, share: str, by_model: bool) -> Scope:
    """Who will see a note made from a prompt. A policy may share the model's notes between keys, never an episode."""
    if by_model or asker.sender:
        if share == "team":
            return Scope(asker.team, sender="" if by_model else asker.sender)
        if share == "user" and asker.user:
            return Scope(asker.team, asker.user, sender=asker.sender)
    # With no key or no label, only the histories that extend this one see it.
    conversation = asker.conversation if asker.sender else ""
    return Scope(asker.team, asker.user, conversation or history_id, sender=asker.sender)


def _by_age(notes: Sequence[Note]) -> list[Note]:
    return sorted(notes, key=lambda note: (note.created, note.id))
