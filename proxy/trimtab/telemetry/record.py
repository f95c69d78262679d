"""What happened to one request: the only input of the metrics and of the log line."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from trimtab.dialects.base import ProxyError, Usage
from trimtab.rewrite.state import Decision
from trimtab.store.base import StoreUnavailable
from trimtab.telemetry.failures import log_failure

Outcome = Literal[
    "unchanged", "rewritten", "shadow", "bypassed", "refused", "rejected", "upstream_error", "broken", "disconnected"
]
GuardAction = Literal["", "fit", "refuse", "grow", "retry"]


class Charge(NamedTuple):
    """What one upstream call adds to the two bills."""

    direct: float = 0.0  # for the prompt, in plain input tokens
    sent: float = 0.0
    usd_direct: float | None = None  # with the output; None if the model's price is unknown
    usd_sent: float | None = None


@dataclass(frozen=True, slots=True)
class Figures:
    """Of one planned prompt, in the model's tokens."""

    received: int
    sent: int
    window: int | None
    layers: Mapping[str, int]
    overflow: GuardAction = ""
    removed: Mapping[str, int] = field(default_factory=dict)
    breaks: Sequence[str] = ()
    repeats: int = 0
    forecast: Charge = field(default_factory=Charge)  # stands until the upstream reports its usage
    local: bool = False
    step: int = 0
    idle_seconds: float | None = None
    decisions: Sequence[Decision] = ()
    dropped_thinking: int = 0


@dataclass(slots=True)
class RequestRecord:
    """Only its own methods write it."""

    route: str  # the dialect's name
    team: str  # always a configured name
    model: str = ""  # the client's text
    outcome: Outcome = "unchanged"
    status: int = 0
    error: str = ""  # what the client was told, in words of our own
    shadow: bool = False  # the figures below are what would have happened
    window: int | None = None
    received: int = 0  # prompt tokens, counted like `sent`
    sent: int = 0  # of the first upstream round
    extra: int = 0  # prompt tokens of hidden rounds, retries and side calls
    removed: Mapping[str, int] = field(default_factory=dict)  # by stage: compact, clear, window, prune, cut
    layers: Mapping[str, int] = field(default_factory=dict)  # tokens sent
    charges: list[Charge] = field(default_factory=list)  # one for each upstream call that was answered
    pending: Charge | None = None  # the forecast for a call that has not been answered
    local: bool = False  # a self-hosted server, whose bill is its prefill
    step: int = 0  # how many times the model had answered before this request
    idle_seconds: float | None = None  # since the conversation's previous request
    decisions: list[Decision] = field(default_factory=list)  # of this request alone
    dropped_thinking: int = 0  # how many turns lost their signed thinking
    retries: list[str] = field(default_factory=list)  # what the upstream objected to, once for each second try
    breaks: list[str] = field(default_factory=list)  # their reasons
    overflow: GuardAction = ""
    repeats: int = 0  # new calls that repeat one whose result was cleared
    own_calls: list[str] = field(default_factory=list)  # the name of our tool, once for each call
    failed_stages: list[str] = field(default_factory=list)  # each failed open
    usages: list[Usage] = field(default_factory=list)  # one for each upstream call
    overhead_seconds: float = 0.0  # from the whole body to the first upstream call
    first_byte_seconds: float | None = None
    total_seconds: float = 0.0
    id: str = ""  # names it in its reply, the log and the ledger
    began: float = field(default_factory=time.perf_counter)

    @property
    def cost_direct(self) -> float:
        """The prompt bill in plain input tokens."""
        return sum(charge.direct for charge in self._charges)

    @property
    def cost_sent(self) -> float:
        """The same, with our own calls."""
        return sum(charge.sent for charge in self._charges)

    @property
    def usd_direct(self) -> float | None:
        return _total([charge.usd_direct for charge in self._charges])

    @property
    def usd_sent(self) -> float | None:
        return _total([charge.usd_sent for charge in self._charges])

    @property
    def _charges(self) -> list[Charge]:
        return [*self.charges, self.pending] if self.pending else self.charges

    def body_arrived(self) -> None:
        self.began = time.perf_counter()

    def parsed(self, model: str, shadow: bool) -> None:
        self.model, self.shadow = model, shadow

    def planned(self, figures: Figures, rewritten: bool) -> None:
        self.outcome = "shadow" if self.shadow else "rewritten" if rewritten else "unchanged"
        self.received, self.sent, self.window = figures.received, figures.sent, figures.window
        self.layers, self.removed, self.breaks = figures.layers, figures.removed, list(figures.breaks)
        self.overflow, self.repeats = figures.overflow, figures.repeats
        self.pending, self.local, self.step = figures.forecast, figures.local, figures.step
        self.idle_seconds, self.decisions = figures.idle_seconds, list(figures.decisions)
        self.dropped_thinking = figures.dropped_thinking
        self.overhead_seconds = time.perf_counter() - self.began

    def bypassed(self) -> None:
        self.outcome = "bypassed"

    def refused(self) -> None:
        self.overflow = "refuse"

    def retried(self, rejected: Figures, figures: Figures, objection: str, rewritten: bool) -> None:
        """The retry takes the place of the rejected request, which is not billed."""
        self.pending, self.decisions = figures.forecast, list(figures.decisions)
        self.dropped_thinking += figures.dropped_thinking - rejected.dropped_thinking
        if objection == "overflow":
            self.overflow = "retry"
        else:
            self.retries.append(objection)
        if self.own_calls:  # a later round
            self.extra += figures.sent - rejected.sent
            self.breaks += () if rejected.breaks else figures.breaks
            return
        self.outcome = "rewritten" if rewritten else "unchanged"
        self.sent, self.window, self.received = figures.sent, figures.window, max(self.received, figures.received)
        self.layers, self.removed, self.breaks = figures.layers, figures.removed, list(figures.breaks)

    def answered(self, usage: Usage, charge: Charge) -> None:
        self.usages.append(usage)
        self.charges.append(charge)
        self.pending = None

    def went_round(self, figures: Figures) -> None:
        self.extra += figures.sent
        self.pending, self.decisions = figures.forecast, list(figures.decisions)
        self.breaks += figures.breaks
        self.dropped_thinking += figures.dropped_thinking

    def called(self, tool: str) -> None:
        self.own_calls.append(tool)

    def side_call(self, tokens: int, charge: Charge, usage: Usage) -> None:
        self.extra += tokens
        self.charges.append(charge)
        self.usages.append(usage)

    def first_byte(self) -> None:
        if self.first_byte_seconds is None:
            self.first_byte_seconds = time.perf_counter() - self.began

    def cut_short(self, outcome: Literal["upstream_error", "broken", "disconnected"]) -> None:
        self.outcome = outcome

    def errored(self, error: ProxyError, reply_began: bool) -> None:
        self.error = error.message if error.status >= 500 else error.code
        if reply_began:
            self.outcome = "broken"
        elif self.overflow == "refuse" and error.status == 400:
            self.outcome = "refused"
        else:
            self.outcome = "upstream_error" if error.code.startswith("upstream") else "rejected"

    def closed(self, status: int) -> None:
        self.status, self.total_seconds = status, time.perf_counter() - self.began

    def failed(self, stage: str, error: Exception) -> None:
        """Notes a stage that failed open. The store logs its own outage once, so it gets no line here."""
        is_store = isinstance(error, StoreUnavailable)
        if (stage := "store" if is_store else stage) not in self.failed_stages:
            self.failed_stages.append(stage)
            if not is_store:
                log_failure(stage, error)

    @contextmanager
    def failing_open(self, stage: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failed(stage, error)


def _total(amounts: Sequence[float | None]) -> float | None:
    """None unless every part is known."""
    return sum(filter(None, amounts), 0.0) if amounts and None not in amounts else None
