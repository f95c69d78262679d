"""One step of the fold: the stages, in their order. Each decides from what came before it alone."""

from collections.abc import Callable
from dataclasses import replace

from trimtab.conversation.model import Conversation, Offer
from trimtab.conversation.steps import parts_of, request_in
from trimtab.rewrite.arrive import arrive, attach_notes, compact_arrivals
from trimtab.rewrite.choices import Choice, HiddenTurn
from trimtab.rewrite.context_tools.definitions import offer_from_the_start
from trimtab.rewrite.context_tools.turns import add_hidden_turn
from trimtab.rewrite.limits import Limits
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.stages.clear import clear_when_it_pays
from trimtab.rewrite.stages.collapse import recap_room, restate_recap, window_by_policy
from trimtab.rewrite.stages.fit import fit
from trimtab.rewrite.stages.prune import grow_tools, open_tools
from trimtab.rewrite.state import FoldState


class Fold:
    """Changes `state` in place, so that a long history is walked in linear time."""

    def __init__(self, state: FoldState, conversation: Conversation, settings: Settings) -> None:
        self.state, self._conversation, self._settings = state, conversation, settings

    def advance(self, end: int, choice: Choice) -> None:
        state, conversation, settings = self.state, self._conversation, self._settings
        parts = parts_of(conversation, state.end, end)
        request = request_in(conversation, parts)
        state.begin_request()
        state.step, state.end, state.stats = state.step + 1, end, choice.stats or state.stats
        arrive(state, conversation, parts, settings)
        self._attempt("compact", lambda: compact_arrivals(state, len(parts), settings))
        if choice.notes:
            self._attempt("notes", lambda: attach_notes(state, choice.notes))
        if not state.step:
            self._open(request)
        self._attempt("prune", lambda: grow_tools(state, request, choice.chosen_tools, conversation, settings))
        self._attempt("clear", lambda: clear_when_it_pays(state, conversation, settings))
        limits = self._limits(choice)
        self._attempt("window", lambda: window_by_policy(state, conversation, settings, self._limit(limits)))
        self._guard(limits)
        if state.recap.steps and (choice.summary or choice.task_state is not None):
            self._attempt("window", lambda: self._enrich_recap(choice))
            self._guard(limits)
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
        state, limits = self.state, self._limits(turn)
        state.begin_request()
        limit = self._limit(limits)
        self._attempt("own_tools", lambda: add_hidden_turn(state, turn, limit, self._conversation, self._settings))
        self._guard(limits)

    def _enrich_recap(self, choice: Choice) -> None:
        state, recap = self.state, self.state.recap
        if choice.summary:
            recap = replace(recap, summary=choice.summary, summarised_until=recap.span.stop)
        if choice.task_state is not None:
            recap = replace(recap, task_state=choice.task_state)
        restate_recap(
            state, recap, recap_room(state, recap, self._limit(self._limits(choice))), self._settings, "window"
        )

    def _guard(self, limits: Limits) -> None:
        state, limit = self.state, self._limit(limits)
        if limit is not None and state.tokens > limit:
            before, window = state.tokens, limits.of_window(state.fixed_tokens)
            self._attempt("fit", lambda: fit(state, limits, self._conversation, self._settings, self._attempt))
            state.report.overflowed |= window is not None and before > window and state.tokens != before

    def _limits(self, chosen: Choice | HiddenTurn) -> Limits:
        return Limits(chosen.limit, chosen.slack, self._settings.policy.budget.max_tokens)

    def _limit(self, limits: Limits) -> int | None:
        return limits.beside(self.state.briefing_tokens, self.state.tool_tokens)

    def _attempt(self, stage: str, action: Callable[[], None]) -> None:
        """Every single change leaves the state valid, so a stage that fails midway is simply left there."""
        try:
            action()
        except Exception as error:
            self.state.failures.append((stage, error))
