"""What the notebook gives to a prompt."""

from collections.abc import Iterable, Sequence, Set
from itertools import accumulate

from msgspec import structs

from trimtab.conversation.model import Role
from trimtab.conversation.steps import Kind
from trimtab.conversation.tokens import count_tokens
from trimtab.engine.job import Job
from trimtab.memory.notes import Note
from trimtab.rewrite.choices import Attachment, Choice
from trimtab.rewrite.history import History
from trimtab.rewrite.state import FoldState


def episode_key(history_id: str) -> str:
    return f"episode:{history_id}"


async def notes_for(
    job: Job, history: History, request: str, state: FoldState, shown: Sequence[Attachment], limit: int | None
) -> tuple[Attachment, ...]:
    if not job.policy.notes.enabled:
        return ()
    with job.failing_open("notes"):
        # An episode adds nothing while the calls that it tells of are still in the prompt.
        unfolded = next((slot.step for slot in state.slots if slot.kind is Kind.RESULT), state.step + 1)
        notes = await job.runtime.notebook.select(
            job.reading_scope(history.lineage),
            request,
            job.policy.notes,
            present=[(note.id, note.kind, count_tokens(note.text)) for note in shown],
            skip_keys={episode_key(history_id) for history_id in history.lineage[unfolded:]},
            room=_room(job, state, request, limit),
        )
        return tuple(map(_attachment, notes))
    return ()


async def task_state(job: Job, history: History, state: FoldState) -> tuple[Attachment, ...] | None:
    """The constraints and plan steps for the recap; None if it shows them already."""
    if job.policy.notes.enabled:
        with job.failing_open("notes"):
            stored = map(_attachment, await job.runtime.notebook.state(job.reading_scope(history.lineage)))
            attached = {note.id: count_tokens(note.text) for slot in state.slots for note in slot.notes}
            room = job.policy.notes.max_tokens - sum(attached.values())
            others = [note for note in stored if note.id not in attached]
            sizes = accumulate(count_tokens(note.text) for note in others)
            notes = tuple(note for note, size in zip(others, sizes, strict=True) if size <= room)
            return None if notes == state.recap.task_state else notes
    return None


async def withdrawn(job: Job, shown: Set[str], choices: Iterable[Choice]) -> frozenset[str]:
    ids = {*shown, *(note.id for choice in choices for note in (*choice.notes, *(choice.task_state or ())))}
    if ids:
        with job.failing_open("notes"):
            return await job.runtime.notebook.withdrawn(job.caller.team.name, ids)
    return frozenset()


def without(choice: Choice, ids: Set[str]) -> Choice:
    return structs.replace(
        choice,
        notes=tuple(note for note in choice.notes if note.id not in ids),
        task_state=choice.task_state and tuple(note for note in choice.task_state if note.id not in ids),
    )


def _room(job: Job, state: FoldState, request: str, limit: int | None) -> int | None:
    """Half of what the fixed parts leave. They are judged by length: counting them is the fold's work."""
    limit = min(filter(None, (limit, job.policy.budget.max_tokens)), default=None)
    if limit is None:
        return None
    fixed = state.fixed_tokens
    if state.step < 0:
        conversation = job.request.conversation
        briefing = sum(len(message.text) for message in conversation.messages if message.role is Role.SYSTEM)
        fixed = briefing // 4 + min(conversation.toolset.tokens, limit // 2)
    return max(limit - fixed - len(request) // 4, 0) // 2


def _attachment(note: Note) -> Attachment:
    return Attachment(note.id, note.kind, note.rendered().encode(errors="replace").decode())
