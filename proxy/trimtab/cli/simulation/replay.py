"""What the proxy would send for each request of a run. It runs the proxy's fold, with memory in place of the store."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol

from trimtab.cli.traces.runs import Run, Source, Step
from trimtab.conversation.cache import BoundedCache
from trimtab.conversation.checks import BrokenPromise, check_promises
from trimtab.conversation.layers import layers_received
from trimtab.conversation.model import Conversation, Prompt, Role, digest_of
from trimtab.engine.calibration import Calibration
from trimtab.engine.room import Room, room_in, window_of
from trimtab.policy.schema import Policy
from trimtab.rewrite.agent_stats import agent_of, lessons_of, resends_history, stats_from
from trimtab.rewrite.choices import Choice
from trimtab.rewrite.history import Checkpoints, History
from trimtab.rewrite.providers.models import Route, describe
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.state import FoldState
from trimtab.upstream.profile import ModelProfile

CHECKPOINT_BYTES = 256 << 20


class Fit(StrEnum):
    FITS = "fits"
    FITTED = "fitted"  # the guard cut it down to the window
    OVERFLOWS = "overflows"  # the proxy refuses it, or the server cuts or refuses it


class Sent(NamedTuple):
    prompt: Prompt
    layers: dict[str, int]
    fit: Fit
    window: int | None
    failed_stages: tuple[str, ...] = ()


class Sender(Protocol):
    def replay(self, run: Run) -> Iterator[Sent]: ...


@dataclass(frozen=True, slots=True)
class Direct:
    window: int | None

    def replay(self, run: Run) -> Iterator[Sent]:
        for step in run.steps:
            conversation, window = step.conversation, self.window or step.source.num_ctx
            fit = Fit.OVERFLOWS if window and conversation.tokens > window else Fit.FITS
            yield Sent(Prompt.unchanged(conversation), layers_received(conversation), fit, window)


class Proxied:
    """One proxy that starts with an empty store, in front of a server that counts tokens as we do."""

    def __init__(self, policy_for: Callable[[str], Policy], window: int | None, local: bool) -> None:
        self._policy_for, self._window, self._local = policy_for, window, local
        self._counters: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._calibrations: defaultdict[str, Calibration] = defaultdict(Calibration)

    def replay(self, run: Run) -> Iterator[Sent]:
        checkpoints: Checkpoints = BoundedCache(CHECKPOINT_BYTES)
        pins: dict[str, Choice] = {}
        for step in run.steps:
            yield self._send(step, checkpoints, pins)

    def _send(self, step: Step, checkpoints: Checkpoints, pins: dict[str, Choice]) -> Sent:
        source, conversation, policy = step.source, step.conversation, self._policy_for(step.source.model)
        real_window = self._window or source.num_ctx
        window = window_of(policy.guard, ModelProfile(real_window), growing=False)
        room = room_in(window, policy.guard, source.reply_allowance) if window else None
        state, failed = None, list[str]()
        if source.editable:
            history = self._history_of(source, conversation, policy, window, checkpoints)
            state = self._fold(history, *self._limits(source.model, policy, room), pins)
            failed = [stage for stage, _ in history.failures]
            try:
                check_promises(conversation, state.prompt())
            except BrokenPromise:
                state, failed = None, [*failed, "rewrite"]
        prompt = state.prompt() if state else Prompt.unchanged(conversation)
        tokens = state.tokens if state else conversation.tokens
        if _is_too_large(tokens, policy, room.most if room else real_window):
            fit = Fit.OVERFLOWS
        else:
            fit = Fit.FITTED if state and state.report.overflowed else Fit.FITS
            self._learn(step, conversation, state, tokens)
        layers = state.layers() if state else layers_received(conversation)
        return Sent(prompt, layers, fit, window or real_window, tuple(failed))

    def _history_of(
        self, source: Source, conversation: Conversation, policy: Policy, window: int | None, checkpoints: Checkpoints
    ) -> History:
        may_continue = source.stored and not any(message.role is Role.RESULT for message in conversation.messages)
        at_risk = may_continue and not resends_history(stats_from(self._counters[agent_of(conversation)]))
        settings = Settings(
            policy, describe("", Route(self._local), None, policy.cache), can_answer=self._local or not at_risk
        )
        terms = repr((window, settings.can_answer, conversation.choices))
        seed = digest_of(source.model, terms, conversation.toolset.digest).hex()
        return History(conversation, settings, seed, checkpoints)

    def _limits(self, model: str, policy: Policy, room: Room | None) -> tuple[int | None, int]:
        if room is None or policy.guard.on_overflow == "refuse":
            return None, 0
        limit = self._calibrations[model].capacity(room.wanted)
        return limit, room.most - limit

    def _fold(self, history: History, limit: int | None, slack: int, pins: dict[str, Choice]) -> FoldState:
        conversation = history.conversation
        start, checkpoint = history.checkpoint_before(history.newest)
        stats = None if checkpoint else stats_from(self._counters[agent_of(conversation)])
        choices = {
            step: pins.setdefault(history.key(step), Choice(limit, stats=None if step else stats, slack=slack))
            for step in range(start + 1, history.newest)
        }
        history.settle(checkpoint, choices)
        choice = Choice(limit, tuple(sorted(conversation.chosen_tools)), None if history.newest else stats, slack=slack)
        state = history.decide(choice)
        history.keep(choice, state)
        pins[history.key(history.newest)] = choice
        return state

    def _learn(self, step: Step, conversation: Conversation, state: FoldState | None, tokens: int) -> None:
        model = step.source.model
        self._calibrations[model] = self._calibrations[model].with_report(tokens, tokens, trusted=True)
        if state:
            called = [call.name for call in step.reply.calls] if step.reply else []
            self._counters[agent_of(conversation)].update(lessons_of(state, conversation, called))


def _is_too_large(tokens: int, policy: Policy, most: int | None) -> bool:
    budget = policy.budget.max_tokens if policy.guard.on_overflow == "refuse" else None
    return any(limit is not None and tokens > limit for limit in (most, budget))
