"""Collapses the oldest exchanges of a plain chat, so that what is left still starts with a question and its answer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from trimtab.conversation.asking import instructions_in
from trimtab.conversation.model import Role
from trimtab.conversation.steps import Kind
from trimtab.rewrite.context_tools.definitions import note_cut
from trimtab.rewrite.stages.clear import mend_pointers
from trimtab.rewrite.state import FoldState, Slot
from trimtab.rewrite.step import Step
from trimtab.rewrite.write.chat_recap import ChatRecap, fit_instructions
from trimtab.rewrite.write.marks import middle_cut, ref_of, shortened
from trimtab.rewrite.write.pastes import without_retrieved

# Shares of the limit. They are allowances, not tunings: a recap is as small as its contents.
OPENING_SHARE = 0.2  # an opening up to this size stays whole, since it may be a role or a task
INSTRUCTIONS_SHARE = 0.125
LIMIT_WITHOUT_WINDOW = 16_000
LONG_OPENING_TOKENS = 96
FIRST_ANSWER_TOKENS = 48


class Shape(NamedTuple):
    """What `stages/detect_chat.py` has made of the history so far."""

    is_chat: bool = False
    observed_at: int = -2  # the latest step with an observation


def is_chat(state: FoldState) -> bool:
    return state.memo(Shape).is_chat


def chat_limit(step: Step) -> int | None:
    """The size that a chat should fit in. Its opening can go, so it is no fixed part."""
    system = sum(slot.tokens for slot in step.state.slots if slot.kind is Kind.SYSTEM)
    return step.limits.beside(system + step.state.request_tokens, 0)


def exchange_starts(state: FoldState) -> list[int]:
    """The slots at which the user speaks after an answer."""
    starts, answered = [], False
    for index, slot in enumerate(state.slots):
        if slot.kind is not Kind.SYSTEM:
            if answered and slot.step and slot.original.role is Role.USER:
                starts.append(index)
            answered = slot.kind is Kind.TURN
    return starts


def collapse_before(step: Step, start: int, cause: str, reason: str) -> None:
    """Collapses all before the exchange at slot `start`, whose question takes the recap so that roles alternate."""
    state, limit, before = step.state, chat_limit(step) or LIMIT_WITHOUT_WINDOW, step.state.tokens
    staying = [slot for slot in state.slots[:start] if slot.kind is Kind.SYSTEM]
    leaving = [slot for slot in state.slots[:start] if slot.kind is not Kind.SYSTEM]
    recap, host = _absorbed(step, leaving, limit), state.slots[start]
    host = host.attaching(host.notes, recap.render(limit // 3, extractive=True, refs=False))
    state.set_slots([*staying, host, *state.slots[start + 1 :]], cause)
    state.opening_tokens -= sum(slot.own_tokens for slot in leaving if slot.kind is Kind.TASK)
    state.recap, state.report.folded = recap, True
    state.record("window", recap.ref, reason, before - state.tokens)
    mend_pointers(state, {slot.ref for slot in leaving}, len(staying), cause)
    note_cut(state, step.conversation, step.settings, cause)


def _absorbed(step: Step, leaving: Sequence[Slot], limit: int) -> ChatRecap:
    recap = step.state.recap
    if not isinstance(recap, ChatRecap):
        recap = ChatRecap(opening=_opening(leaving, limit))
    sources = [slot.entry.source for slot in leaving if slot.entry.source is not None]
    span = range(recap.span.start if recap.span else sources[0], sources[-1] + 1)
    said = (slot.original.text for slot in leaving if slot.kind in (Kind.TASK, Kind.REQUEST))
    rules = [*recap.standing, *(rule for text in said for rule in instructions_in(text))]
    distinct = list(dict.fromkeys(reversed(rules)))[::-1]
    standing = fit_instructions(distinct, int(INSTRUCTIONS_SHARE * limit))
    return replace(
        recap,
        ref=ref_of(step.conversation.messages, span.start, span.stop - 1),
        span=span,
        steps=recap.steps + sum(slot.kind is Kind.TURN and slot.step > 0 for slot in leaving),
        standing=tuple(standing),
        instructions_dropped=recap.instructions_dropped + len(distinct) - len(standing),
    )


def _opening(leaving: Sequence[Slot], limit: int) -> str:
    """The first question, with the start of its answer so that it does not look open."""
    asked = without_retrieved("\n\n".join(slot.original.text for slot in leaving if slot.kind is Kind.TASK), "")
    answer = next((slot.body.strip() for slot in leaving if slot.kind is Kind.TURN and slot.step), "")
    if not (asked.strip() and answer):
        return ""
    if middle_cut(asked, int(OPENING_SHARE * limit), "") != asked:
        asked = middle_cut(asked, LONG_OPENING_TOKENS, "")
    return f"User: {asked}\nAssistant: {shortened(answer, FIRST_ANSWER_TOKENS)}"
