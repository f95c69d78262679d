"""What the notebook gives to one request's prompt, and what the request writes back."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from trimtab.conversation.model import Conversation, Role
from trimtab.conversation.steps import Kind
from trimtab.conversation.tokens import count_tokens
from trimtab.engine.journal.chain import Chain
from trimtab.notes.notebook import Notebook
from trimtab.notes.notes import Draft, Note, Saved, Scope
from trimtab.notes.records import is_anothers
from trimtab.policy.schema import Policy
from trimtab.rewrite import edits
from trimtab.rewrite.view import View
from trimtab.telemetry.record import RequestRecord


def episode_key(history_id: str) -> str:
    return f"episode:{history_id}"


class Notes:
    def __init__(self, notebook: Notebook, owner: Scope, policy: Policy, record: RequestRecord) -> None:
        self._notebook, self._owner, self._policy, self._record = notebook, owner, policy, record

    async def select(
        self, chain: Chain, request: str, view: View, shown: Sequence[edits.Note], limit: int | None
    ) -> tuple[edits.Note, ...]:
        """The notes to attach to `request`, beside those that the prompt already shows."""
        if not self._policy.notes.enabled:
            return ()
        with self._record.failing_open("notes"):
            # An episode adds nothing while the calls that it tells of are still in the prompt.
            unfolded = next(
                ((s.members or (s,))[0].step for s in view.slots if s.kind is Kind.RESULT or s.members), view.step + 1
            )
            notes = await self._notebook.select(
                self._reading_scope(chain),
                request,
                self._policy.notes,
                present=[(note.id, note.kind, count_tokens(note.text)) for note in shown],
                skip_keys={episode_key(history_id) for history_id in chain.lineage[unfolded:]},
                room=self._room(chain.conversation, view, request, limit),
            )
            return tuple(map(_attachment, notes))
        return ()

    async def task_state(self, chain: Chain, view: View) -> tuple[edits.Note, ...]:
        """The constraints and plan steps for the recap."""
        if self._policy.notes.enabled:
            with self._record.failing_open("notes"):
                stored = map(_attachment, await self._notebook.state(self._reading_scope(chain)))
                attached = {note.id: count_tokens(note.text) for slot in view.slots for note in slot.notes}
                room = self._policy.notes.max_tokens - sum(attached.values())
                others = [note for note in stored if note.id not in attached]
                sizes = accumulate(count_tokens(note.text) for note in others)
                return tuple(note for note, size in zip(others, sizes, strict=True) if size <= room)
        return view.enriched.task_state

    async def withdrawn(self, shown: Sequence[edits.Note]) -> frozenset[str]:
        """Those of these notes that have been deleted since, or that another key's request was given."""
        ids = {note.id for note in shown}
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

    def _reading_scope(self, chain: Chain) -> Scope:
        return replace(self._owner, lineage=frozenset(chain.lineage))

    def _room(self, conversation: Conversation, view: View, request: str, limit: int | None) -> int | None:
        """Half of what the fixed parts leave. They are judged by length: they are not counted yet."""
        limit = min(filter(None, (limit, self._policy.budget.max_tokens)), default=None)
        if limit is None:
            return None
        fixed = view.fixed_tokens
        if view.step < 0:
            system = sum(len(message.text) for message in conversation.messages if message.role is Role.SYSTEM)
            fixed = system // 4 + min(conversation.toolset.tokens, limit // 2)
        return max(limit - fixed - len(request) // 4, 0) // 2


def _attachment(note: Note) -> edits.Note:
    return edits.Note(note.id, note.kind, note.rendered())
