"""Collapses the oldest whole steps of a run into one recap, which is attached to the task."""

from collections.abc import Sequence
from dataclasses import replace

from trimtab.conversation.model import Conversation, Entry, Message, Role
from trimtab.conversation.steps import Kind
from trimtab.conversation.stretches import trace_step
from trimtab.conversation.tokens import count_tokens
from trimtab.recognise.todos import writes_todo_list
from trimtab.rewrite.chat import collapse_before, exchange_starts, is_chat
from trimtab.rewrite.context_tools.definitions import READERS, note_cut
from trimtab.rewrite.cost import gain_of_break
from trimtab.rewrite.excerpt.select import key_line
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.stages.clear import mend_pointers
from trimtab.rewrite.state import FoldState, Slot
from trimtab.rewrite.step import Step
from trimtab.rewrite.write.marks import ref_of, shortened
from trimtab.rewrite.write.recap import FENCE_TOKENS, Quote, Recap, fit_quotes

# Caps on the recap's extracts. On 321 steps of coding runs in 7,000 tokens, the findings and the remark each took 1.5%
# of the prefill. The remark kept what one more step quoted; the findings, none, and are there for their references.
FINDINGS = 12
FINDING_TOKENS = 48
REMARK_TOKENS = 80
RECAP_GUESS_TOKENS = 200  # an allowance for a recap that is not yet written


class Collapse:
    """Collapses the steps beyond `history.keep_last`."""

    name = "window"

    def apply(self, step: Step) -> None:
        _collapse_by_policy(step)


def _collapse_by_policy(step: Step) -> None:
    state, settings = step.state, step.settings
    keep = settings.policy.history.keep_last
    if isinstance(keep, str) or not state.report.may_break:
        return
    last = state.step - max(keep, 1)
    staying, leaving = _sort_out(state, last, True, step.limit)
    if not leaving:
        return
    if not settings.breaks_always:
        saved = sum(slot.tokens for slot in leaving) - RECAP_GUESS_TOKENS
        cached = sum(slot.tokens for slot in state.slots[state.reach(max(len(staying) - 1, 0)) : state.intact])
        if gain_of_break(state, saved, max(cached - saved, 0)) <= 0:
            return
    reason = "older than the steps that the policy keeps"
    if not is_chat(state):
        collapse_steps(state, last, step.limit, step.conversation, settings, "window", reason)
    elif starts := [index for index in exchange_starts(state) if state.slots[index].step <= last]:
        collapse_before(step, starts[-1], "window", reason)


def recap_room(state: FoldState, recap: Recap, limit: int | None) -> int | None:
    """The tokens that the recap may take: a third of the room, or up to two for quotes that must stay whole."""
    if limit is None:
        return None
    free = max(limit - state.fixed_tokens, 0)
    quotes = [*recap.kept_results, *(recap.instructions if recap.holds_request else ())]
    whole = sum(quote.tokens + 4 for quote in quotes) + FENCE_TOKENS * len(recap.kept_results)
    return max(free // 3, min(whole + RECAP_GUESS_TOKENS, 2 * free // 3)) if whole else free // 3


def last_step_to_collapse(state: FoldState, target: int) -> int:
    """The fewest old steps whose going brings the prompt down to `target`. Never the newest."""
    excess = state.tokens - target
    for slot in state.slots:
        if slot.step and slot.kind in (Kind.TURN, Kind.RESULT):
            excess -= slot.tokens
            if excess <= 0:
                return min(slot.step, state.step - 1)
    return state.step - 1


def collapse_steps(
    state: FoldState,
    last: int,
    limit: int | None,
    conversation: Conversation,
    settings: Settings,
    cause: str,
    reason: str,
    keep_answer: bool = True,
) -> None:
    """Collapses the steps up to `last`. `keep_answer` leaves the task's answer in its place."""
    staying, leaving = _sort_out(state, last, keep_answer, limit)
    if not leaving:
        return
    before, rest = state.tokens, state.slots[len(staying) + len(leaving) :]
    recap = _absorbed(state.recap, leaving, conversation, limit, state.can_fetch)
    state.set_slots(
        _hosted(staying, _text_of(recap, recap_room(state, recap, limit), settings, state.can_fetch)) + rest, cause
    )
    state.recap, state.report.folded = recap, True
    state.record("window", recap.ref, reason, before - state.tokens)
    mend_pointers(state, {slot.ref for slot in leaving}, len(staying), cause)
    note_cut(state, conversation, settings, cause)


def restate_recap(state: FoldState, recap: Recap, room: int | None, settings: Settings, cause: str) -> None:
    """Shows the recap anew, after its contents or its room changed."""
    state.recap, before, refs = recap, state.tokens, has_reader(state)
    for index, slot in enumerate(state.slots):
        if slot.recap and slot.recap != (text := _text_of(recap, room, settings, refs)):
            state.put(index, slot.attaching(slot.notes, text), cause)
            state.record("window", recap.ref, "the recap was written anew", before - state.tokens)


def has_reader(state: FoldState) -> bool:
    """Whether a tool that follows references is on offer now."""
    return any(job in READERS for job in state.own)


def _text_of(recap: Recap, room: int | None, settings: Settings, refs: bool) -> str:
    return recap.render(room, extractive=settings.policy.history.summary != "off", refs=refs)


def _sort_out(state: FoldState, last: int, keep_answer: bool, limit: int | None) -> tuple[list[Slot], list[Slot]]:
    """The slots up to step `last`: those that stay in their places, and those that are collapsed."""
    slots = state.slots
    count = next((index for index, slot in enumerate(slots) if slot.step > last), len(slots))
    requests = [index for index, slot in enumerate(slots) if slot.kind is Kind.REQUEST]
    pinned = {index for index in requests if slots[index].step == state.request_step}
    if keep_answer and requests and requests[0] < count:
        # The task must not look unanswered beside a later request, and after a client's own compaction the first
        # answer is the task. A request stays after it: strict templates refuse two turns in a row.
        step = max((slot.step for slot in slots[: requests[0]] if slot.kind is Kind.TURN), default=0)
        answer = [i for i, slot in enumerate(slots[: requests[0]]) if slot.step == step]
        pinned |= {*answer, *([] if requests[-1] < count else [_last_before(requests, count)])}
    held = _steps_in_force(slots[:count], None if limit is None else (limit - state.fixed_tokens) // 3 * keep_answer)
    pinned |= {i for i, slot in enumerate(slots[:count]) if slot.step in held and slot.kind is not Kind.REQUEST}
    staying: list[Slot] = []
    leaving: list[Slot] = []
    for index, slot in enumerate(slots[:count]):
        stays = not slot.step or slot.kind is Kind.SYSTEM or index in pinned
        if slot.entry.source is None and not slot.step:
            stays = slot.kind is Kind.TASK  # a recap's own message stays; a hidden turn does not
        (staying if stays else leaving).append(slot)
    return staying, leaving


def _steps_in_force(slots: Sequence[Slot], room: int | None) -> set[int]:
    """The steps that keep their places: those that the upstream needs back, then as far as they fit those with rules,
    and those that loaded a tool, which the model would lose with them.
    """
    held = {slot.step for slot in slots if slot.original.indispensable or slot.original.foreign}
    rules = {slot.step for slot in slots if slot.is_instruction or (slot.lasting and not slot.entry.drop_media)}
    loading = {slot.step for slot in slots if slot.kind is Kind.RESULT and slot.original.tool_names}
    for step in (*sorted(rules - held, reverse=True), *sorted(loading - rules - held, reverse=True)):
        size = sum(slot.tokens for slot in slots if slot.step == step)
        if room is None or size <= room:
            held.add(step)
            room = room and room - size
    return held


def _last_before(indices: Sequence[int], end: int) -> int:
    return max(index for index in indices if index < end)


def _hosted(staying: list[Slot], text: str) -> list[Slot]:
    """Attaches the recap to the task. Some chat templates refuse a second user or system message in a row."""
    slots = [slot.attaching(slot.notes, "") if slot.recap else slot for slot in staying]
    # On the task, so that what the user said in collapsed steps never reads as newer than the latest request.
    tasks = [index for index, slot in enumerate(slots) if slot.kind is Kind.TASK]
    if not tasks:
        own, place = Message(Role.USER), sum(not slot.step for slot in slots)
        slots.insert(place, Slot(Entry(own), own.tokens, own, Kind.TASK, 0, ""))
        tasks = [place]
    host = tasks[-1]
    slots[host] = slots[host].attaching(slots[host].notes, text)
    return slots


def _absorbed(
    recap: Recap, leaving: Sequence[Slot], conversation: Conversation, limit: int | None, refs: bool
) -> Recap:
    leaving = [member for slot in leaving for member in slot.members or (slot,)]
    theirs = [slot for slot in leaving if slot.entry.source is not None]
    sources = [slot.entry.source for slot in leaving if slot.entry.source is not None]
    sources += [recap.span.start, recap.span.stop - 1] if recap.span else []
    span = range(min(sources, default=0), max(sources, default=0) + 1)
    results = [slot for slot in theirs if slot.kind is Kind.RESULT]
    turns = [slot for slot in theirs if slot.kind is Kind.TURN]
    said = [
        _quote(slot, slot.compacted if slot.kind is Kind.REQUEST else slot.follow_up.strip())
        for slot in theirs
        if slot.kind is Kind.REQUEST or slot.follow_up
    ]
    instructions = (*recap.instructions, *said)
    kept = {
        quote.text: quote
        for quote in (*recap.kept_results, *(_quote(s, text) for s in results for text in _lasting_of(s)))
    }
    # What could never be shown again is forgotten, so that an endless chat does not grow the state.
    remembered = instructions if limit is None else tuple(fit_quotes(instructions, max(limit, 2000), refs))
    todos = [_quote(s, call.arguments) for s in turns for call in s.original.calls if writes_todo_list(*call[:2])]
    findings = [*recap.findings, *filter(None, map(_finding, results))]
    remarks = [slot for slot in turns if slot.body.strip()]
    return replace(
        recap,
        ref=ref_of(conversation.messages, span.start, span.stop - 1),
        span=span,
        steps=recap.steps + len(turns) or 1,
        instructions=remembered,
        holds_request=recap.holds_request or any(slot.follow_up for slot in theirs),
        instructions_dropped=recap.instructions_dropped + len(instructions) - len(remembered),
        kept_results=tuple(kept.values())[-64:],
        todo=todos[-1] if todos else recap.todo,
        episode=recap.episode.extended([trace_step(s.call, s.compacted, s.original.failed) for s in results]),
        findings=tuple(
            findings if len(findings) <= FINDINGS else findings[: FINDINGS // 3] + findings[-FINDINGS * 2 // 3 :]
        ),
        remark=_quote(remarks[-1], shortened(remarks[-1].body.strip(), REMARK_TOKENS)) if remarks else recap.remark,
    )


def _lasting_of(slot: Slot) -> Sequence[str]:
    return [slot.compacted] if slot.never_clear else () if slot.entry.drop_media else slot.lasting


def _finding(slot: Slot) -> Quote | None:
    line = key_line(slot.compacted)
    return _quote(slot, shortened(line, FINDING_TOKENS)) if line else None


def _quote(slot: Slot, text: str) -> Quote:
    return Quote(slot.ref, text, count_tokens(text))
