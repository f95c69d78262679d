"""Fits a plain chat. Retrieved context goes first, then the oldest exchanges; the newest turns are the last to go."""

import sys
from collections.abc import Callable, Sequence

from trimtab.conversation.model import Role
from trimtab.conversation.steps import Kind
from trimtab.conversation.tokens import count_tokens
from trimtab.rewrite.chat import chat_limit, collapse_before, exchange_starts
from trimtab.rewrite.limits import ENOUGH_SHARE, TARGET_SHARE
from trimtab.rewrite.shorten import REASON, USEFUL_CUT_TOKENS, cut_requests, drop_attached, drop_retrieved
from trimtab.rewrite.stages.collapse import restate_recap
from trimtab.rewrite.state import Slot
from trimtab.rewrite.step import Step
from trimtab.rewrite.write.marks import CUT_MARK_TOKENS

WHOLE_EXCHANGES = 2
# A message with more than this share of the limit is a paste: it may be cut, where others stay whole or go whole.
PASTE_SHARE = 0.25


def fit_chat(step: Step) -> None:
    fitting = _Fitting(step)
    # Until its first answer, a request without tools may as well be an agent's.
    if step.state.step:
        step.attempt("cut", fitting.cut_oversized_request)
        fitting.make_headroom(0)
        for stage, resort in fitting.mild_resorts():
            if step.state.tokens > fitting.limit:
                step.attempt(stage, resort)
    for stage, resort in fitting.resorts_before_refusal():
        if step.state.tokens > fitting.wall:
            step.attempt(stage, resort)


def make_room_in_chat(step: Step, tokens: int) -> None:
    """Frees `tokens` if older exchanges and pastes can give them."""
    fitting = _Fitting(step)
    fitting.make_headroom(tokens)
    if step.state.tokens + tokens > fitting.limit:
        step.attempt("cut", lambda: fitting.cut_earlier_pastes(tokens))


class _Fitting:
    def __init__(self, step: Step) -> None:
        self._step, self._state = step, step.state
        self.wall = sys.maxsize if step.limits.wall is None else step.limits.wall

    @property
    def limit(self) -> int:
        return chat_limit(self._step) or 0

    def cut_oversized_request(self) -> None:
        """Cuts a request that could never be whole, far enough to leave the last exchanges in, if they are short."""
        state, starts = self._state, exchange_starts(self._state)
        system = sum(slot.tokens for slot in state.slots if slot.kind is Kind.SYSTEM)
        if system + state.request_tokens + CUT_MARK_TOKENS > self.wall:
            recent = state.slots[starts[-WHOLE_EXCHANGES - 1] if len(starts) > WHOLE_EXCHANGES else 0 :]
            earlier = sum(slot.tokens for slot in recent if slot.kind is not Kind.SYSTEM) - state.request_tokens
            room = (self._step.limits.beside(system, 0) or 0) - system
            room -= min(earlier + USEFUL_CUT_TOKENS, room // 3)
            cut_requests(self._step, self._requests(newest=True), state.request_tokens - room, CUT_MARK_TOKENS)

    def make_headroom(self, wanted: int) -> None:
        step, state = self._step, self._state
        if state.tokens + wanted <= self.limit:
            return
        step.attempt("cut", lambda: drop_retrieved(step, self._requests(newest=False)))
        if state.tokens + wanted > self._mark(ENOUGH_SHARE):
            step.attempt("window", lambda: self._collapse_oldest(self._mark(TARGET_SHARE) - wanted))

    def mild_resorts(self) -> list[tuple[str, Callable[[], None]]]:
        step = self._step
        return [
            ("window", lambda: drop_attached(step, self._requests(newest=False))),
            ("cut", lambda: self.cut_earlier_pastes(0)),
            ("window", lambda: self._keep_exchanges(WHOLE_EXCHANGES)),
            ("window", self._drop_opening),
            ("window", lambda: self._keep_exchanges(1)),
            ("window", self._drop_opening),
            ("window", lambda: self._keep_exchanges(0)),
            ("window", self._drop_opening),
            ("notes", lambda: drop_attached(step, self._requests(newest=True))),
        ]

    def resorts_before_refusal(self) -> list[tuple[str, Callable[[], None]]]:
        return [("window", lambda: self._shrink_recap(self.wall, 0)), ("cut", self._cut_request)]

    def cut_earlier_pastes(self, wanted: int) -> None:
        pastes = [index for index in self._requests(newest=False) if self._is_paste(self._state.slots[index])]
        excess = self._state.tokens + wanted - self._mark(ENOUGH_SHARE)
        cut_requests(self._step, pastes, excess, USEFUL_CUT_TOKENS)

    def _cut_request(self) -> None:
        """A chat's only message is never cut: its sender should hear that it does not fit."""
        state, newest = self._state, self._requests(newest=True)
        if state.step or len(newest) > 1:
            limit = self._step.limits.of_window(state.tokens - sum(state.slots[i].own_tokens for i in newest))
            cut_requests(self._step, newest, state.tokens - (limit or self.wall), CUT_MARK_TOKENS)

    def _collapse_oldest(self, target: int) -> None:
        """Whole exchanges go until the prompt is down to `target`. A paste that need not go whole is cut."""
        step, state = self._step, self._state
        starts = exchange_starts(state)[: -WHOLE_EXCHANGES or None]
        # What was brought back for old questions is no reason to lose an exchange, and the cache breaks anyway.
        for index in range(starts[-1] if starts else 0):
            if (slot := state.slots[index]).passages:
                state.put(index, slot.bringing_back(""), "overflow")
                state.record("window", slot.ref, REASON, slot.tokens - state.slots[index].tokens)
        excess, first = state.tokens - target, 0
        for start in starts:
            exchange = [slot for slot in state.slots[first:start] if slot.kind is not Kind.SYSTEM]
            spare = sum(slot.own_tokens - USEFUL_CUT_TOKENS for slot in exchange if self._is_paste(slot))
            if excess <= spare:
                break
            excess, first = excess - sum(slot.own_tokens for slot in exchange), start
        if first:
            collapse_before(step, first, "overflow", REASON)
        if excess > 0 and first != (starts[-1] if starts else 0):
            paste = next(index for index in self._requests(newest=False) if self._is_paste(state.slots[index]))
            cut_requests(step, [paste], excess, USEFUL_CUT_TOKENS)

    def _keep_exchanges(self, count: int) -> None:
        """Collapses all but the newest question and `count` exchanges before it."""
        if len(starts := exchange_starts(self._state)) > count:
            collapse_before(self._step, starts[-count - 1], "overflow", REASON)

    def _drop_opening(self) -> None:
        rules = getattr(self._state.recap, "standing", ())
        self._shrink_recap(self.limit, sum(count_tokens(rule.text) + 2 for rule in rules))

    def _shrink_recap(self, limit: int, least: int) -> None:
        state = self._state
        size = sum(count_tokens(slot.recap) for slot in state.slots if slot.recap)
        room = max(size - (state.tokens - limit) - 2 * CUT_MARK_TOKENS, least)
        restate_recap(state, state.recap, room, self._step.settings, "overflow")

    def _requests(self, newest: bool) -> Sequence[int]:
        """The user's messages: those of the newest step, or all the others."""
        state = self._state
        said = ((index, slot) for index, slot in enumerate(state.slots) if slot.original.role is Role.USER)
        return [index for index, slot in said if (slot.step == state.step) == newest]

    def _is_paste(self, slot: Slot) -> bool:
        limit = self._step.limits.beside(0, 0) or 0
        return slot.original.role is Role.USER and count_tokens(slot.body) > max(PASTE_SHARE * limit, USEFUL_CUT_TOKENS)

    def _mark(self, share: float) -> int:
        state = self._state
        fixed = state.request_tokens + sum(slot.tokens for slot in state.slots if slot.kind is Kind.SYSTEM)
        return min(self.limit, fixed + int(share * (self.limit - fixed)))
