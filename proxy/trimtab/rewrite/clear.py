"""Old results give way to a mark and a digest, in batches that repay the cache they break."""

from collections.abc import Iterable, Sequence

from trimtab.conversation.model import Conversation
from trimtab.conversation.ranking import terms
from trimtab.conversation.steps import Kind
from trimtab.rewrite import marks
from trimtab.rewrite.arrive import call_key, with_pointers
from trimtab.rewrite.cost import best_break
from trimtab.rewrite.digest import digest, names_in
from trimtab.rewrite.own_tools import cut_adds_tools, note_cut
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.state import FoldState, Form, Slot

# With less than this in results there is no pressure, and clearing only makes a model run its commands again.
PRESSURE_TOKENS = 3000
MARK_TOKENS = 22
DIGEST_TOKENS = (30, 800)
RECENT_TURNS = 10
# Starts further back than this are not weighed again on every step, which keeps a long history linear.
BREAK_REACH_SLOTS = 400


def clear_when_it_pays(state: FoldState, conversation: Conversation, settings: Settings) -> None:
    if settings.policy.results.keep_last == "off" or not (settings.read_price or settings.breaks_always):
        return
    reach = range(max(len(state.slots) - BREAK_REACH_SLOTS, 0), len(state.slots))
    results = [index for index in reach if state.slots[index].kind is Kind.RESULT]
    stale = _stale(state, results, settings)
    if not stale:
        return
    if settings.breaks_always:
        clear(state, stale, conversation, settings, "clear", "older than the results that the policy keeps")
        return
    if sum(state.slots[index].original.tokens for index in results) < PRESSURE_TOKENS:
        return
    borrowed = _borrowed(state, results, set(stale))
    savings = {
        index: _saving(state.slots[index], settings) - borrowed.get(state.slots[index].ref, 0) for index in stale
    }
    savings = {index: saving for index, saving in savings.items() if saving > 0}
    start = best_break(state, savings, settings, cut_adds_tools(state, conversation, settings)) if savings else None
    if start is not None:
        batch = [index for index in savings if index >= start]
        clear(state, batch, conversation, settings, "clear", "keeping it would cost more than the break")


def clear_to_fit(state: FoldState, target: int, conversation: Conversation, settings: Settings) -> None:
    """Oldest first, but last those that were fetched again or that match the current request."""
    request = next((slot for slot in reversed(state.slots) if slot.kind in (Kind.TASK, Kind.REQUEST)), None)
    wanted = set(terms(request.body[:2000])) if request else set()

    def matches_request(slot: Slot) -> bool:
        about = f"{slot.call.arguments[:500] if slot.call else ''} {slot.body[:1000]}"
        return len(wanted.intersection(terms(about))) * 3 >= max(len(wanted), 1)

    results = [
        (slot.refetched, matches_request(slot), index)
        for index, slot in enumerate(state.slots)
        if slot.step < state.step and _clearable(slot, settings)
    ]
    batch, excess = [], state.tokens - target
    for refetched, _, index in sorted(results):
        if excess <= 0 or refetched:
            break
        batch.append(index)
        excess -= _saving(state.slots[index], settings)
    if batch:
        clear(state, sorted(batch), conversation, settings, "overflow", "the prompt would not fit")


def clear(
    state: FoldState, batch: Sequence[int], conversation: Conversation, settings: Settings, cause: str, reason: str
) -> None:
    visible, topical = set(_lasting_names(state)), _topical_names(state)
    gone = set()
    # Newest first: where two results show one name, the later one keeps it.
    for index in reversed(batch):
        slot = state.slots[index]
        lines = digest(slot.compacted, _digest_tokens(slot, settings), visible, topical)
        stub = _stub(slot, lines)
        if stub.tokens < slot.tokens:
            visible |= names_in(lines)
            gone.add(slot.ref)
            state.put(index, stub, cause)
            state.record("clear", slot.ref, reason, slot.tokens - stub.tokens)
            if slot.call:
                state.cleared_calls.add(call_key(slot.call))
    state.names = frozenset(visible)
    if gone:
        mend_pointers(state, gone, batch[0], cause)
        note_cut(state, conversation, settings, cause)


def mend_pointers(state: FoldState, gone: set[str], start: int, cause: str) -> None:
    """No pointer outlives its target: the newest copy gets its text back, and older bare pointers are cleared."""
    orphans = [index for index in range(start, len(state.slots)) if gone.intersection(state.slots[index].points_at)]
    newest = {state.slots[index].compacted: index for index in orphans}
    for index in orphans:
        slot = state.slots[index]
        if newest[slot.compacted] == index or slot.step == state.step:
            mended = with_pointers(state, index, slot)
        else:
            mended = _stub(slot, "")
            gone.add(slot.ref)
        state.put(index, mended, cause)
        state.record("compact", slot.ref, "the result that it pointed at left the window", slot.tokens - mended.tokens)
    # A copy that got its text back may no longer read as a later pointer quotes it.
    if changed := {state.slots[index].ref for index in orphans}:
        for index in range(orphans[0] + 1, len(state.slots)):
            slot = state.slots[index]
            if changed.intersection(slot.points_at):
                mended = with_pointers(state, index, slot)
                if mended.body != slot.body:
                    changed.add(slot.ref)
                    state.put(index, mended, cause)
                    state.record("compact", slot.ref, "its target changed", slot.tokens - mended.tokens)


def _stub(slot: Slot, lines: str) -> Slot:
    mark = marks.cleared(slot.call.name if slot.call else "", slot.original.tokens, slot.ref, lines)
    return slot.shown_as(mark, Form.CLEARED)


def _stale(state: FoldState, results: Sequence[int], settings: Settings) -> list[int]:
    policy = settings.policy.results
    if isinstance(policy.keep_last, int):
        results, newest = results[: max(len(results) - policy.keep_last, 0)], state.step - 1
    else:
        newest = state.step - max(policy.min_age, 1)
    slots = state.slots
    return [i for i in results if slots[i].step <= newest and not slots[i].refetched and _clearable(slots[i], settings)]


def _clearable(slot: Slot, settings: Settings) -> bool:
    return (
        slot.kind is Kind.RESULT
        and slot.form is not Form.CLEARED
        and not slot.never_clear
        and bool(slot.ref)
        and _text_tokens(slot) > settings.policy.results.min_tokens
    )


def _text_tokens(slot: Slot) -> int:
    """Images, notes and the user's words stay, so they are no saving."""
    if slot.original.media or slot.follow_up:
        return len(slot.body) // 4
    return slot.tokens


def _digest_tokens(slot: Slot, settings: Settings) -> int:
    share = settings.policy.results.digest_share
    least, most = DIGEST_TOKENS
    return min(max(int(_text_tokens(slot) * share), least), most) if share else 0


def _saving(slot: Slot, settings: Settings) -> int:
    return _text_tokens(slot) - _digest_tokens(slot, settings) - MARK_TOKENS


def _borrowed(state: FoldState, results: Iterable[int], leaving: set[int]) -> dict[str, int]:
    """By target, about how many tokens its newest copy would get back."""
    copies = [state.slots[index] for index in results if state.slots[index].points_at and index not in leaving]
    return {ref: (len(slot.compacted) - len(slot.body)) // 4 for slot in copies for ref in slot.points_at}


def _lasting_names(state: FoldState) -> frozenset[str]:
    lasting = [
        slot for slot in state.slots[state.named_until :] if slot.kind is not Kind.RESULT or slot.form is Form.CLEARED
    ]
    state.names |= names_in("\n".join(map(_said, lasting)))
    state.named_until = len(state.slots)
    return state.names


def _topical_names(state: FoldState) -> set[str]:
    task = [slot for slot in state.slots[:4] if slot.kind is Kind.TASK]
    recent = [slot for slot in state.slots[-4 * RECENT_TURNS :] if slot.kind in (Kind.TURN, Kind.REQUEST)]
    return names_in("\n".join(_said(slot)[:8000] for slot in [*task, *recent[-RECENT_TURNS:]]))


def _said(slot: Slot) -> str:
    message = slot.entry.message
    return "\n".join([message.text, *(call.arguments.replace("\\n", "\n") for call in message.calls)])
