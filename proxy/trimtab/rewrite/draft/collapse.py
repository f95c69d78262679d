"""Collapses the oldest steps of a run, or the oldest exchanges of a chat, into the one recap."""

from collections.abc import Sequence
from itertools import groupby

from trimtab.conversation.model import Role
from trimtab.conversation.steps import Kind
from trimtab.conversation.tokens import count_tokens
from trimtab.rewrite import edits, rules
from trimtab.rewrite.context_tools.definitions import has_reader
from trimtab.rewrite.draft.recap_contents import LIMIT_WITHOUT_WINDOW, recap_of
from trimtab.rewrite.facts import Facts
from trimtab.rewrite.view import Collapsed, Slot, View
from trimtab.rewrite.write.recap import FENCE_TOKENS, Recap

RECAP_GUESS_TOKENS = 200  # an allowance for a recap that is not yet written


def collapse_steps(last: int, view: View, facts: Facts, keep_answer: bool = True) -> list[edits.Recap]:
    """Of a run, up to step `last`; none if nothing can go. `keep_answer` leaves the task's answer in its place."""
    limit = facts.limit(view)
    if not (going := steps_to_collapse(last, view, limit, keep_answer)):
        return []
    recap = recap_of(view, facts, Collapsed(tuple(view.slots[index] for index in going), False, limit))
    text = _text_of(recap, recap_room(recap, view, facts), facts, facts.can_fetch)
    # The task shows it: some chat templates refuse a second user or system message in a row, and what the user said
    # in collapsed steps must never read as newer than the latest request.
    tasks = [index for index, slot in enumerate(view.slots) if slot.kind is Kind.TASK and not slot.locked]
    host = tasks[-1] - sum(index < tasks[-1] for index in going) if tasks else going[0]
    return [edits.Recap(_spans(going), host, text, recap.ref, limit, new_host=not tasks)]


def collapse_exchanges(start: int, view: View, facts: Facts) -> list[edits.Recap]:
    """Of a chat, all before slot `start`. The question there shows the recap, so that roles still alternate."""
    limit = facts.limit(view) or LIMIT_WITHOUT_WINDOW
    going = [index for index, slot in enumerate(view.slots[:start]) if slot.kind is not Kind.SYSTEM]
    recap = recap_of(view, facts, Collapsed(tuple(view.slots[index] for index in going), True, limit))
    text = recap.render(limit // 3, extractive=True, refs=False)
    return [edits.Recap(_spans(going), start - len(going), text, recap.ref, limit)]


def restate(room: int | None, view: View, facts: Facts) -> list[edits.Recap]:
    """Shows the recap anew, after its contents or its room changed; none if it would read the same."""
    host = next((index for index, slot in enumerate(view.slots) if slot.recap), None)
    if host is None:
        return []
    recap = recap_of(view, facts)
    text = _text_of(recap, room, facts, has_reader(view))
    return [] if text == view.slots[host].recap else [edits.Recap((), host, text, recap.ref)]


def recap_tokens(view: View) -> int:
    return sum(count_tokens(slot.recap) for slot in view.slots if slot.recap)


def recap_room(recap: Recap, view: View, facts: Facts) -> int | None:
    """The tokens that the recap may take: a third of the room, or up to two for quotes that must stay whole."""
    if (limit := facts.limit(view)) is None:
        return None
    free = max(limit - view.fixed_tokens, 0)
    quotes = [*recap.kept_results, *(recap.instructions if recap.holds_request else ())]
    whole = sum(quote.tokens + 4 for quote in quotes) + FENCE_TOKENS * len(recap.kept_results)
    return max(free // 3, min(whole + RECAP_GUESS_TOKENS, 2 * free // 3)) if whole else free // 3


def exchange_starts(view: View) -> list[int]:
    """The slots at which the user speaks after an answer."""
    starts, answered = [], False
    for index, slot in enumerate(view.slots):
        if slot.kind is not Kind.SYSTEM:
            if answered and slot.step and slot.original.role is Role.USER:
                starts.append(index)
            answered = slot.kind is Kind.TURN
    return starts


def steps_to_collapse(last: int, view: View, limit: int | None, keep_answer: bool) -> list[int]:
    """The slots up to step `last` that need not keep their places."""
    slots, count = view.slots, view.end_of_step(last)
    requests = [index for index, slot in enumerate(slots) if slot.kind is Kind.REQUEST]
    staying = {index for index in requests if slots[index].step == view.request_step}
    if keep_answer and requests and requests[0] < count:
        # The task must not look unanswered beside a later request, and after a client's own compaction the first
        # answer is the task. A request stays after it: strict templates refuse two turns in a row.
        step = max((slot.step for slot in slots[: requests[0]] if slot.kind is Kind.TURN), default=0)
        staying.update(index for index, slot in enumerate(slots[: requests[0]]) if slot.step == step)
        staying.update([] if requests[-1] < count else [max(index for index in requests if index < count)])
    held = _steps_in_force(slots[:count], None if limit is None else (limit - view.fixed_tokens) // 3 * keep_answer)
    staying.update(i for i, slot in enumerate(slots[:count]) if slot.step in held and slot.kind is not Kind.REQUEST)

    def stays(index: int, slot: Slot) -> bool:
        is_hidden_turn = slot.entry.source is None and slot.kind is not Kind.TASK
        fixed = slot.kind in (Kind.SYSTEM, Kind.TASK) or rules.must_stay(slot)
        return fixed or (index in staying if slot.step else not is_hidden_turn)

    return [index for index, slot in enumerate(slots[:count]) if not stays(index, slot)]


def _steps_in_force(slots: Sequence[Slot], room: int | None) -> set[int]:
    """The steps that keep their places: those that the upstream needs back, then as far as they fit those with rules,
    and those that loaded a tool, which the model would lose with them.
    """
    held = {slot.step for slot in slots if rules.must_stay(slot)}
    ruling = {slot.step for slot in slots if slot.is_instruction or (slot.lasting and not slot.entry.drop_media)}
    loading = {slot.step for slot in slots if slot.kind is Kind.RESULT and slot.original.tool_names}
    for step in (*sorted(ruling - held, reverse=True), *sorted(loading - ruling - held, reverse=True)):
        size = sum(slot.tokens for slot in slots if slot.step == step)
        if room is None or size <= room:
            held.add(step)
            room = room and room - size
    return held


def _text_of(recap: Recap, room: int | None, facts: Facts, refs: bool) -> str:
    return recap.render(room, extractive=facts.policy.history.summary != "off", refs=refs)


def _spans(indices: Sequence[int]) -> tuple[tuple[int, int], ...]:
    runs = ([index for _, index in run] for _, run in groupby(enumerate(indices), lambda pair: pair[1] - pair[0]))
    return tuple((run[0], run[-1] + 1) for run in runs)
