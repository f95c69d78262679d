"""What happened to one request: the only input of the metrics and of the log line."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from trimtab.dialects.base import ProxyError, Usage
from trimtab.memory.stores.base import StoreUnavailable
from trimtab.telemetry.failures import log_failure

Outcome = Literal[
    "unchanged", "rewritten", "shadow", "bypassed", "refused", "rejected", "upstream_error", "broken", "disconnected"
]
GuardAction = Literal["", "fit", "refuse", "grow", "retry"]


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
    cost_direct: float = 0.0
    cost_sent: float = 0.0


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
    # The prompt bill in plain input tokens, our own calls included.
    cost_direct: float = 0.0
    cost_sent: float = 0.0
    breaks: list[str] = field(default_factory=list)  # their reasons
    overflow: GuardAction = ""
    repeats: int = 0  # new calls that repeat one whose result was cleared
    own_calls: list[str] = field(default_factory=list)  # the name of our tool, once for each call
    failed_stages: list[str] = field(default_factory=list)  # each failed open
    usages: list[Usage] = field(default_factory=list)  # one for each upstream call
    overhead_seconds: float = 0.0  # from the whole body to the first upstream call
    first_byte_seconds: float | None = None
    total_seconds: float = 0.0
    began: float = field(default_factory=time.perf_counter)

    def body_arrived(self) -> None:
        self.began = time.perf_counter()

    def parsed(self, model: str, shadow: bool) -> None:
        self.model, self.shadow = model, shadow

    def planned(self, figures: Figures, rewritten: bool) -> None:
        self.outcome = "shadow" if self.shadow else "rewritten" if rewritten else "unchanged"
        self.received, self.sent, self.window = figures.received, figures.sent, figures.window
        self.layers, self.removed, self.breaks = figures.layers, figures.removed, list(figures.breaks)
        self.overflow, self.repeats = figures.overflow, figures.repeats
        self.cost_direct += figures.cost_direct
        self.cost_sent += figures.cost_sent
        self.overhead_seconds = time.perf_counter() - self.began

    def bypassed(self) -> None:
        self.outcome = "bypassed"

    def refused(self) -> None:
        self.overflow = "refuse"

    def retried(self, rejected: Figures, figures: Figures) -> None:
        """The retry takes the place of the rejected request, which is not billed."""
        self.overflow, self.outcome = "retry", "rewritten"
        if self.own_calls:  # a later round
            self.extra += figures.sent - rejected.sent
            return
        self.sent, self.window, self.received = figures.sent, figures.window, max(self.received, figures.received)
        self.layers, self.removed, self.breaks = figures.layers, figures.removed, list(figures.breaks)
        self.cost_sent = figures.cost_sent

    def answered(self, usage: Usage, hidden: bool) -> None:
        """`hidden`: the client never gets this reply, so its output is a cost of ours."""
        self.usages.append(usage)
        self.cost_sent += (usage.completion or 0) if hidden else 0

    def went_round(self, figures: Figures) -> None:
        self.extra += figures.sent
        self.cost_sent += figures.cost_sent
        self.breaks += figures.breaks

    def called(self, tool: str) -> None:
        self.own_calls.append(tool)

    def side_call(self, tokens: int, cost: float, usage: Usage) -> None:
        self.extra += tokens
        self.cost_sent += cost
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
