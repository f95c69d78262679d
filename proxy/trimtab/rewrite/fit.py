"""The guard's own stage: one bounded pass that gives up the least valuable text first, until the prompt fits."""

from collections.abc import Callable

from trimtab.conversation.model import Conversation
from trimtab.conversation.steps import Kind
from trimtab.conversation.tokens import count_tokens
from trimtab.rewrite.block import fair_share
from trimtab.rewrite.clear import clear, clear_to_fit, mend_pointers
from trimtab.rewrite.marks import CUT_MARK_TOKENS, cleared, middle_cut
from trimtab.rewrite.own_tools import note_cut, withdraw_own_tools
from trimtab.rewrite.prune import prune_to_fit
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.state import FoldState, Form, Slot
from trimtab.rewrite.window import block_room, fold_steps, last_step_to_fold, restate_block

# Shares of the room beside the fixed parts. A forced break goes well down, so that many steps pass before the next.
TARGET_SHARE = 0.4
ENOUGH_SHARE = 0.65
TOOLS_SHARE = 0.5
USEFUL_CUT_TOKENS = 160
REASON = "the prompt would not fit"

Attempt = Callable[[str, Callable[[], None]], None]


def fit(state: FoldState, limit: int, conversation: Conversation, settings: Settings, attempt: Attempt) -> None:
    """Leaves the prompt over `limit` only when the parts that we never cut are."""

    def mark(share: float) -> int:
        fixed = state.fixed_tokens
        return min(limit, fixed + int(share * (limit - fixed)))

    def fold(last: int, keep_answer: bool = True) -> None:
        fold_steps(state, last, block_room(state, limit), conversation, settings, "overflow", REASON, keep_answer)

    def cut(wanted: Callable[[Slot], bool], least: int) -> None:
        _cut_middles(state, limit, wanted, least, conversation, settings)

    def is_result(slot: Slot) -> bool:
        return slot.kind is Kind.RESULT

    attempt("clear", lambda: clear_to_fit(state, mark(TARGET_SHARE), conversation, settings))
    briefing = state.fixed_tokens - state.tool_tokens
    if state.tool_tokens > (allowance := int(TOOLS_SHARE * (limit - briefing))):
        attempt("prune", lambda: prune_to_fit(state, allowance, conversation, settings))
    if state.tokens > mark(ENOUGH_SHARE):
        attempt("clear", lambda: _clear_refetched(state, limit, conversation, settings))
        attempt("window", lambda: fold(_last_to_fold(state, mark(TARGET_SHARE), limit)))

    first_task = next((slot.entry.source for slot in state.slots if slot.kind is Kind.TASK), None)
    last_resorts: list[tuple[str, Callable[[], None]]] = [
        ("window", lambda: fold(state.step - 1)),
        ("clear", lambda: _clear_all_read(state, conversation, settings)),
        ("cut", lambda: cut(is_result, USEFUL_CUT_TOKENS)),
        ("notes", lambda: _drop_notes(state)),
        ("prune", lambda: prune_to_fit(state, state.tool_tokens - (state.tokens - limit), conversation, settings)),
        ("window", lambda: fold(state.step - 1, keep_answer=False)),
        ("window", lambda: fold(state.step, keep_answer=False) if _turn_is_too_large(state, limit) else None),
        ("cut", lambda: cut(is_result, CUT_MARK_TOKENS)),
        ("window", lambda: _shrink_block(state, limit, settings)),
        (
            "cut",
            lambda: cut(
                lambda s: s.kind in (Kind.REQUEST, Kind.TASK) and s.entry.source != first_task, CUT_MARK_TOKENS
            ),
        ),
        ("window", lambda: fold(state.step, keep_answer=False) if state.slots[-1].kind is not Kind.TURN else None),
        ("window", lambda: _shrink_block(state, limit, settings)),
        ("own_tools", lambda: withdraw_own_tools(state, conversation)),
    ]
    for stage, resort in last_resorts:
        if state.tokens <= limit:
            return
        attempt(stage, resort)


def _last_to_fold(state: FoldState, target: int, limit: int) -> int:
    """A result that was fetched again holds the window open for as long as the prompt fits with it."""
    last = last_step_to_fold(state, target)
    refetched = [slot.step for slot in state.slots if slot.refetched and slot.form is Form.WHOLE and slot.step <= last]
    if refetched and last_step_to_fold(state, (target + limit) // 2) < refetched[-1]:
        return refetched[-1] - 1
    return last


def _clear_refetched(state: FoldState, limit: int, conversation: Conversation, settings: Settings) -> None:
    """Of several fetches of one thing, only the newest has a claim to stay."""
    fetches = [(i, slot) for i, slot in enumerate(state.slots) if slot.refetched and slot.form is not Form.CLEARED]
    newest = {slot.call[:2]: index for index, slot in fetches if slot.call}
    older = [i for i, slot in fetches if i not in newest.values() and slot.step < state.step and not slot.never_clear]
    if older and state.tokens > limit:
        clear(state, older, conversation, settings, "overflow", REASON)


def _clear_all_read(state: FoldState, conversation: Conversation, settings: Settings) -> None:
    """After a hidden turn the step's own results have been read, and must not crowd out the answer to a recall."""
    gone = set()
    for index, slot in enumerate(state.slots[: len(state.slots) - state.report.unread]):
        if slot.kind is Kind.RESULT and slot.ref and not slot.never_clear:
            mark = cleared(slot.call.name if slot.call else "", slot.original.tokens, slot.ref, "")
            if (bare := slot.shown_as(mark, Form.CLEARED)).tokens < slot.tokens:
                state.put(index, bare, "overflow")
                state.record("clear", slot.ref, REASON, slot.tokens - bare.tokens)
                gone.add(slot.ref)
    if gone:
        mend_pointers(state, gone, 0, "overflow")
        note_cut(state, conversation, settings, "overflow")


def _cut_middles(
    state: FoldState,
    limit: int,
    wanted: Callable[[Slot], bool],
    least: int,
    conversation: Conversation,
    settings: Settings,
) -> None:
    sizes = {
        i: count_tokens(slot.body)
        for i, slot in enumerate(state.slots)
        if wanted(slot) and slot.form is not Form.CLEARED
    }
    if max(sizes.values(), default=0) <= least:
        return
    note_cut(state, conversation, settings, "overflow")
    # A cut seldom counts exactly as planned, and a copy that pointed at the cut text grows, so two more go round.
    for _ in range(3):
        cap = max(fair_share(list(sizes.values()), sum(sizes.values()) - (state.tokens - limit) - len(sizes)), least)
        gone = set()
        for index, size in sizes.items():
            slot = state.slots[index]
            if size > cap:
                shorter = slot.shown_as(middle_cut(slot.compacted, cap, slot.ref), Form.CUT)
                if shorter.tokens < slot.tokens:
                    state.put(index, shorter, "overflow")
                    state.record("cut", slot.ref, "too large for the window", slot.tokens - shorter.tokens)
                    gone.add(slot.ref)
        mend_pointers(state, gone, 0, "overflow")
        if state.tokens <= limit or not gone:
            return
        sizes = {index: count_tokens(state.slots[index].body) for index in sizes}


def _turn_is_too_large(state: FoldState, limit: int) -> bool:
    """The model's text takes no mark, so a turn that crowds out its results or the user's words can only go whole."""
    turns = sum(slot.tokens for slot in state.slots if slot.kind is Kind.TURN)
    requests = sum(slot.original.tokens for slot in state.slots if slot.kind is Kind.REQUEST)
    marks = CUT_MARK_TOKENS * (1 + sum(slot.kind is Kind.RESULT for slot in state.slots))
    room = limit - state.fixed_tokens - marks
    return state.slots[-1].kind is not Kind.TURN and turns + (requests if requests <= room else 0) > room


def _drop_notes(state: FoldState) -> None:
    for index, slot in enumerate(state.slots):
        if slot.notes:
            state.put(index, slot.attaching((), slot.block), "overflow")
            state.record("notes", slot.ref, "no room for its notes", slot.tokens - state.slots[index].tokens)


def _shrink_block(state: FoldState, limit: int, settings: Settings) -> None:
    size = sum(count_tokens(slot.block) for slot in state.slots if slot.block)
    restate_block(state, state.block, max(size - (state.tokens - limit) - 2 * CUT_MARK_TOKENS, 0), settings, "overflow")
