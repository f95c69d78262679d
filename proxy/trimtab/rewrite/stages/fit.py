"""Fits the prompt to its limit, in one bounded pass that gives up the least valuable text first."""

import sys
from collections.abc import Callable

from trimtab.conversation.model import Conversation
from trimtab.conversation.steps import Kind
from trimtab.conversation.tokens import count_tokens
from trimtab.rewrite.chat import chat_limit, is_chat
from trimtab.rewrite.context_tools.definitions import note_cut, withdraw_own_tools
from trimtab.rewrite.limits import ENOUGH_SHARE, TARGET_SHARE
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.shorten import REASON, USEFUL_CUT_TOKENS, cut_requests, drop_attached, drop_retrieved
from trimtab.rewrite.stages.clear import clear, clear_to_fit, mend_pointers, result_in
from trimtab.rewrite.stages.collapse import collapse_steps, has_reader, last_step_to_collapse, restate_recap
from trimtab.rewrite.stages.fit_chat import fit_chat, make_room_in_chat
from trimtab.rewrite.stages.prune import prune_to_fit
from trimtab.rewrite.state import FoldState, Form, Slot
from trimtab.rewrite.step import Step
from trimtab.rewrite.write.marks import CUT_MARK_TOKENS, without_refs
from trimtab.rewrite.write.recap import fair_share
from trimtab.rewrite.write.result import bare_result, cut_result

# Allowances, not measured: the most of the room that the tools, and a request that has to be cut, may take.
TOOLS_SHARE = 0.7
REQUEST_SHARE = 0.8
# Under this, our tools would take the room of the result that the model has just asked for.
TINY_WINDOW_TOKENS = 700

Resort = tuple[str, Callable[[], None]]


class Fit:
    name = "fit"

    def apply(self, step: Step) -> None:
        state = step.state
        limit = chat_limit(step) if is_chat(state) else step.limit
        if limit is not None and state.tokens > limit:
            before, window = state.tokens, step.limits.of_window(0 if is_chat(state) else state.fixed_tokens)
            (fit_chat if is_chat(state) else _fit_run)(step)
            state.report.overflowed |= window is not None and before > window and state.tokens != before


def make_room(step: Step, tokens: int) -> None:
    """Frees `tokens` for something that is to be attached, if older steps can give them. The newest is left whole."""
    before = step.state.tokens
    if is_chat(step.state):
        make_room_in_chat(step, tokens)
    else:
        _Fitting(step).make_headroom(tokens)
    window = step.limits.of_window(0)
    step.state.report.overflowed |= window is not None and before + tokens > window and step.state.tokens != before


def _fit_run(step: Step) -> None:
    """Fits an agent's run. It stays past the wall only when the parts that we never cut are."""
    state, settings, attempt, fitting = step.state, step.settings, step.attempt, _Fitting(step)
    fitting.make_headroom(0)
    for stage, resort in fitting.mild_resorts():
        if state.tokens > fitting.limit:
            attempt(stage, resort)
    for stage, resort in fitting.resorts_before_refusal():
        if state.tokens > fitting.wall:
            attempt(stage, resort)
    if state.can_fetch and not has_reader(state):
        attempt("own_tools", lambda: _hide_refs(state, settings))


class _Fitting:
    def __init__(self, step: Step) -> None:
        self._step, self._state, self._limits = step, step.state, step.limits
        self._conversation, self._settings = step.conversation, step.settings
        self.wall = sys.maxsize if step.limits.wall is None else step.limits.wall

    @property
    def limit(self) -> int:
        return self._beside(self._state.briefing_tokens, self._state.tool_tokens)

    def make_headroom(self, wanted: int) -> None:
        state, conversation, settings, attempt = self._state, self._conversation, self._settings, self._step.attempt
        briefing = state.briefing_tokens
        allowance = int(TOOLS_SHARE * (self._beside(briefing, 0) - briefing))
        earlier = [
            i for i, slot in enumerate(state.slots) if slot.kind is Kind.REQUEST and slot.step < state.request_step
        ]
        attempt("cut", lambda: drop_retrieved(self._step, earlier))
        attempt("clear", lambda: clear_to_fit(state, self._mark(TARGET_SHARE), conversation, settings))
        if 0 < allowance < state.tool_tokens:
            attempt("prune", lambda: prune_to_fit(state, allowance, conversation, settings, keep_core=True))
        if state.tokens + wanted > self._mark(ENOUGH_SHARE):
            attempt("clear", lambda: _clear_refetched(state, self.limit, conversation, settings))
            attempt("window", lambda: self._collapse(_last_to_collapse(state, self._mark(TARGET_SHARE), self.limit)))

    def mild_resorts(self) -> list[Resort]:
        """The ways to reach the limit, in order. They leave the newest step and all that the user said last."""
        state, conversation, settings = self._state, self._conversation, self._settings
        return [
            ("window", lambda: self._collapse(state.step - 1)),
            ("clear", lambda: _clear_all_read(state, conversation, settings)),
            ("cut", lambda: self._cut_results(self.limit, USEFUL_CUT_TOKENS)),
            ("notes", lambda: drop_attached(self._step, range(len(state.slots)))),
            ("window", lambda: self._collapse(state.step - 1, keep_answer=False)),
        ]

    def resorts_before_refusal(self) -> list[Resort]:
        state, conversation, settings, wall = self._state, self._conversation, self._settings, self.wall
        return [
            ("prune", lambda: prune_to_fit(state, state.tool_tokens - (state.tokens - wall), conversation, settings)),
            ("own_tools", lambda: withdraw_own_tools(state, conversation) if wall < TINY_WINDOW_TOKENS else None),
            (
                "window",
                lambda: self._collapse(state.step, keep_answer=False) if _turn_is_too_large(state, wall) else None,
            ),
            ("cut", lambda: self._cut_requests() if state.fixed_tokens > wall else None),
            ("cut", lambda: self._cut_results(wall, CUT_MARK_TOKENS)),
            ("window", lambda: _shrink_recap(state, wall, settings)),
            ("cut", self._cut_requests),
            ("window", lambda: self._collapse(state.step, keep_answer=False) if _step_is_large(state) else None),
            ("window", lambda: _shrink_recap(state, wall, settings)),
            ("own_tools", lambda: withdraw_own_tools(state, conversation)),
        ]

    def _beside(self, briefing: int, tools: int) -> int:
        limit = self._limits.beside(briefing, tools)
        assert limit is not None
        return limit

    def _mark(self, share: float) -> int:
        fixed, limit = self._state.fixed_tokens, self.limit
        return min(limit, fixed + int(share * (limit - fixed)))

    def _collapse(self, last: int, keep_answer: bool = True) -> None:
        collapse_steps(
            self._state, last, self.limit, self._conversation, self._settings, "overflow", REASON, keep_answer
        )

    def _cut_results(self, limit: int, least: int) -> None:
        _cut_middles(self._state, limit, least, self._conversation, self._settings)

    def _cut_requests(self) -> None:
        """Cuts the user's later messages, far enough to leave room for the reply and for work on them."""
        state = self._state
        first = next((slot for slot in state.slots if slot.kind is Kind.TASK), None)

        def is_later(slot: Slot) -> bool:
            return slot.kind in (Kind.REQUEST, Kind.TASK) and slot.ref != (first and first.ref)

        later = [index for index, slot in enumerate(state.slots) if is_later(slot)]
        if any(state.slots[index].own_tokens > CUT_MARK_TOKENS for index in later):
            note_cut(state, self._conversation, self._settings, "overflow")  # our tools take room too
        rest = state.tokens - sum(state.slots[index].own_tokens for index in later)
        limit = self._limits.of_window(rest) or self.wall
        target = min(limit, rest + int(REQUEST_SHARE * (limit - rest)))
        cut_requests(self._step, later, state.tokens - target, CUT_MARK_TOKENS)


def _is_result(slot: Slot) -> bool:
    return slot.kind is Kind.RESULT


def _last_to_collapse(state: FoldState, target: int, limit: int) -> int:
    """The last step to collapse. A result that was fetched again stays for as long as the prompt fits with it."""
    last = last_step_to_collapse(state, target)
    refetched = [slot.step for slot in state.slots if slot.refetched and slot.form is Form.WHOLE and slot.step <= last]
    if refetched and last_step_to_collapse(state, (target + limit) // 2) < refetched[-1]:
        return refetched[-1] - 1
    return last


def _clear_refetched(state: FoldState, limit: int, conversation: Conversation, settings: Settings) -> None:
    """Clears all but the newest of several fetches of one thing."""
    fetches = [(i, slot) for i, slot in enumerate(state.slots) if slot.refetched and slot.form is not Form.CLEARED]
    newest = {slot.call[:2]: index for index, slot in fetches if slot.call}
    older = [i for i, slot in fetches if i not in newest.values() and slot.step < state.step and not slot.never_clear]
    if older and state.tokens > limit:
        clear(state, older, conversation, settings, "overflow", REASON)


def _clear_all_read(state: FoldState, conversation: Conversation, settings: Settings) -> None:
    """Clears every result that the model has read, so that none crowds out the answer to a recall."""
    gone = set()
    for index, slot in enumerate(state.slots[: len(state.slots) - state.report.unread]):
        if slot.kind is Kind.RESULT and slot.ref and not slot.never_clear:
            mark = bare_result(result_in(state, slot))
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
    least: int,
    conversation: Conversation,
    settings: Settings,
) -> None:
    sizes = {
        i: count_tokens(slot.body)
        for i, slot in enumerate(state.slots)
        if _is_result(slot) and slot.form is not Form.CLEARED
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
                shorter = slot.shown_as(cut_result(result_in(state, slot), cap), Form.CUT)
                if shorter.tokens < slot.tokens:
                    state.put(index, shorter, "overflow")
                    state.record("cut", slot.ref, "too large for the window", slot.tokens - shorter.tokens)
                    gone.add(slot.ref)
        mend_pointers(state, gone, 0, "overflow")
        if state.tokens <= limit or not gone:
            return
        sizes = {index: count_tokens(state.slots[index].body) for index in sizes}


def _turn_is_too_large(state: FoldState, limit: int) -> bool:
    """Whether the model's turn crowds out its results or the user's words. It takes no mark, so it goes whole."""
    turns = sum(slot.tokens for slot in state.slots if slot.kind is Kind.TURN)
    marks = CUT_MARK_TOKENS * (1 + sum(slot.kind is Kind.RESULT for slot in state.slots))
    room = limit - state.fixed_tokens - marks
    return _step_is_large(state) and turns > (room if room >= 0 else room + state.request_tokens)


def _step_is_large(state: FoldState) -> bool:
    """Whether the newest step is worth collapsing. Where even a small one has no room, a refusal helps more."""
    sizes = [
        min(s.tokens, CUT_MARK_TOKENS) if _is_result(s) else s.tokens
        for s in state.slots
        if s.step == state.step and s.kind in (Kind.TURN, Kind.RESULT)
    ]
    return sum(sizes) > USEFUL_CUT_TOKENS


def _hide_refs(state: FoldState, settings: Settings) -> None:
    """Takes the references out of the marks, after the tools that follow them were withdrawn."""
    for index, slot in enumerate(state.slots):
        refs = slot.points_at if slot.form is Form.WHOLE else (slot.ref,)
        if (body := without_refs(slot.body, refs)) != slot.body:
            state.put(index, slot.shown_as(body, slot.form, slot.points_at), "overflow")
    shown = next((slot.recap for slot in state.slots if slot.recap), "")
    if f"ref={state.recap.ref}" in shown:
        restate_recap(state, state.recap, count_tokens(shown.partition("\n")[2]), settings, "overflow")


def _shrink_recap(state: FoldState, limit: int, settings: Settings) -> None:
    size = sum(count_tokens(slot.recap) for slot in state.slots if slot.recap)
    restate_recap(state, state.recap, max(size - (state.tokens - limit) - 2 * CUT_MARK_TOKENS, 0), settings, "overflow")
