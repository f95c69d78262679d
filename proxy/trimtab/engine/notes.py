"""What the notebook gives to one request's prompt, and what the request writes back."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from itertools import accumulate

from msgspec import structs

from trimtab.conversation.model import Conversation, Role
from trimtab.conversation.steps import Kind
from trimtab.conversation.tokens import count_tokens
from trimtab.notes.notebook import Notebook
from trimtab.notes.notes import Draft, Note, Saved, Scope
from trimtab.notes.records import is_anothers
from trimtab.policy.schema import Policy
from trimtab.rewrite.choices import Attachment, Choice
from trimtab.rewrite.history import History
from trimtab.rewrite.state import FoldState
from trimtab.telemetry.record import RequestRecord


def episode_key(history_id: str) -> str:
    return f"episode:{history_id}"


class Notes:
    def __init__(self, notebook: Notebook, owner: Scope, policy: Policy, record: RequestRecord) -> None:
        self._notebook, self._owner, self._policy, self._record = notebook, owner, policy, record

    async def select(
        self, history: History, request: str, state: FoldState, shown: Sequence[Attachment], limit: int | None
    ) -> tuple[Attachment, ...]:
        """The notes to attach to `request`, beside those that the prompt already shows."""
        if not self._policy.notes.enabled:
            return ()
        with self._record.failing_open("notes"):
            # An episode adds nothing while the calls that it tells of are still in the prompt.
            unfolded = next(
                ((s.members or (s,))[0].step for s in state.slots if s.kind is Kind.RESULT or s.members), state.step + 1
            )
            notes = await self._notebook.select(
                self._reading_scope(history),
                request,
                self._policy.notes,
                present=[(note.id, note.kind, count_tokens(note.text)) for note in shown],
                skip_keys={episode_key(history_id) for history_id in history.lineage[unfolded:]},
                room=self._room(history.conversation, state, request, limit),
            )
            return tuple(map(_attachment, notes))
        return ()

    async def task_state(self, history: History, state: FoldState) -> tuple[Attachment, ...] | None:
        """The constraints and plan steps for the recap; None if it shows them already."""
        if self._policy.notes.enabled:
            with self._record.failing_open("notes"):
                stored = map(_attachment, await self._notebook.state(self._reading_scope(history)))
                attached = {note.id: count_tokens(note.text) for slot in state.slots for note in slot.notes}
                room = self._policy.notes.max_tokens - sum(attached.values())
                others = [note for note in stored if note.id not in attached]
                sizes = accumulate(count_tokens(note.text) for note in others)
                notes = tuple(note for note, size in zip(others, sizes, strict=True) if size <= room)
                return None if notes == state.recap.task_state else notes
        return None

    async def withdrawn(self, shown: Set[str], choices: Iterable[Choice]) -> frozenset[str]:
        """Those of the notes shown or chosen that have been deleted since, or that another key's request was given."""
        ids = {*shown, *(note.id for choice in choices for note in (*choice.notes, *(choice.task_state or ())))}
        foreign = frozenset(note_id for note_id in ids if is_anothers(note_id, self._owner.sender))
        if ids:
            with self._record.failing_open("notes"):
                return foreign | await self._notebook.withdrawn(self._owner.team, ids)
        return foreign

    async def save(self, draft: Draft, history_id: str) -> Saved:
        return await self._notebook.add_from_prompt(self._owner, history_id, draft, self._policy)

    @property
    def keeps_episodes(self) -> bool:
        return self._policy.notes.enabled and self._policy.record != "off"

    def _reading_scope(self, history: History) -> Scope:
        return replace(self._owner, lineage=frozenset(history.lineage))

    def _room(self, conversation: Conversation, state: FoldState, request: str, limit: int | None) -> int | None:
        """Half of what the fixed parts leave. They are judged by length: counting them is the fold's work."""
        limit = min(filter(None, (limit, self._policy.budget.max_tokens)), default=None)
        if limit is None:
            return None
        fixed = state.fixed_tokens
        if state.step < 0:
            system = sum(len(message.text) for message in conversation.messages if message.role is Role.SYSTEM)
            fixed = system // 4 + min(conversation.toolset.tokens, limit // 2)
        return max(limit - fixed - len(request) // 4, 0) // 2


def without(choice: Choice, ids: Set[str]) -> Choice:
    return structs.replace(
        choice,
        notes=tuple(note for note in choice.notes if note.id not in ids),
        task_state=choice.task_state and tuple(note for note in choice.task_state if note.id not in ids),
    )


def _attachment(note: Note) -> Attachment:
    return Attachment(note.id, note.kind, note.rendered().encode(errors="replace").decode())
