"""One step of the fold: the stages, in their order. Each decides from what came before it alone."""

from collections.abc import Callable
from dataclasses import replace

from msgspec import structs

from trimtab.conversation.model import Conversation, Offer
from trimtab.conversation.steps import parts_of, request_in
from trimtab.rewrite.arrive import arrive, attach_notes, compact_arrivals
from trimtab.rewrite.choices import Choice, HiddenTurn
from trimtab.rewrite.clear import clear_when_it_pays
from trimtab.rewrite.fit import fit
from trimtab.rewrite.hidden import add_hidden_turn
from trimtab.rewrite.own_tools import offer_from_the_start
from trimtab.rewrite.prune import grow_tools, open_tools
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.state import FoldState
from trimtab.rewrite.window import block_room, restate_block, window_by_policy

WORKING_ROOM_TOKENS = 256


class Fold:
    """Changes `state` in place, so that a long history is walked in linear time."""

    def __init__(self, state: FoldState, conversation: Conversation, settings: Settings) -> None:
        self.state, self._conversation, self._settings = state, conversation, settings

    def advance(self, end: int, choice: Choice) -> None:
        state, conversation, settings = self.state, self._conversation, self._settings
        parts = parts_of(conversation, state.end, end)
        request = request_in(conversation, parts)
        state.begin_request()
        state.step, state.end, state.habits = state.step + 1, end, choice.habits or state.habits
        arrive(state, conversation, parts, settings)
        self._attempt("compact", lambda: compact_arrivals(state, len(parts), settings))
        if choice.notes:
            self._attempt("notes", lambda: attach_notes(state, choice.notes))
        if not state.step:
            self._open(request)
        self._attempt("prune", lambda: grow_tools(state, request, choice.chosen_tools, conversation, settings))
        self._attempt("clear", lambda: clear_when_it_pays(state, conversation, settings))
        self._attempt("window", lambda: window_by_policy(state, conversation, settings, self._limit(choice.limit)))
        self._guard(choice.limit)
        if state.block.steps and (choice.summary or choice.task_state is not None):
            self._attempt("window", lambda: self._enrich_block(choice))
            self._guard(choice.limit)
        for turn in choice.hidden:
            self._hide(turn)

    def _open(self, request: str) -> None:
        state, conversation, settings = self.state, self._conversation, self._settings
        state.received += conversation.toolset.tokens
        state.set_offers(tuple(Offer(tool, index) for index, tool in enumerate(conversation.toolset.tools)), "tools")
        if state.offers:
            self._attempt("prune", lambda: open_tools(state, request, conversation, settings))
            self._attempt("own_tools", lambda: offer_from_the_start(state, conversation, settings))

    def _hide(self, turn: HiddenTurn) -> None:
        self.state.begin_request()
        bounded = structs.replace(turn, limit=self._limit(turn.limit))
        self._attempt("own_tools", lambda: add_hidden_turn(self.state, bounded, self._conversation, self._settings))
        self._guard(turn.limit)

    def _enrich_block(self, choice: Choice) -> None:
        block, limit = self.state.block, self._limit(choice.limit)
        if choice.summary:
            block = replace(block, summary=choice.summary, summarised_until=block.span.stop)
        if choice.task_state is not None:
            block = replace(block, task_state=choice.task_state)
        restate_block(
            self.state, block, None if limit is None else block_room(self.state, limit), self._settings, "window"
        )

    def _guard(self, window_limit: int | None) -> None:
        limit = self._limit(window_limit)
        if limit is not None and self.state.tokens > limit:
            overflowed = self.state.report.overflowed or (window_limit is not None and self.state.tokens > window_limit)
            self._attempt("fit", lambda: fit(self.state, limit, self._conversation, self._settings, self._attempt))
            self.state.report.overflowed = overflowed

    def _limit(self, window_limit: int | None) -> int | None:
        budget = self._settings.policy.budget.max_tokens
        if budget is None:
            return window_limit
        # A budget is a wish. Where the fixed parts use it up, the agent still needs room to work in.
        briefing = self.state.fixed_tokens - self.state.tool_tokens
        if briefing + min(WORKING_ROOM_TOKENS, budget // 8) > budget:
            budget = self.state.fixed_tokens + max(budget // 2, WORKING_ROOM_TOKENS)
        return budget if window_limit is None else min(budget, window_limit)

    def _attempt(self, stage: str, action: Callable[[], None]) -> None:
        """Every single change leaves the state valid, so a stage that fails midway is simply left there."""
        try:
            action()
        except Exception as error:
            self.state.failures.append((stage, error))
