"""What happened to one request: the only input of the metrics and of the log line."""

from dataclasses import dataclass, field
from typing import Literal

from trimtab.dialects.base import Usage

Outcome = Literal[
    "unchanged", "rewritten", "shadow", "bypassed", "refused", "rejected", "upstream_error", "broken", "disconnected"
]


@dataclass(slots=True)
class RequestRecord:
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
    removed: dict[str, int] = field(default_factory=dict)  # by stage: compact, clear, window, prune, cut
    layers: dict[str, int] = field(default_factory=dict)  # tokens sent
    # The prompt bill in fresh-token units, with caching modelled alike on both sides and our own calls included.
    cost_direct: float = 0.0
    cost_sent: float = 0.0
    breaks: list[str] = field(default_factory=list)  # reasons: clear, window, tools, overflow, notes
    overflow: Literal["", "fit", "refuse", "grow", "retry"] = ""
    repeats: int = 0  # new calls that repeat one whose result was cleared
    own_calls: list[str] = field(default_factory=list)  # the name of our tool, once for each call
    failed_stages: list[str] = field(default_factory=list)  # each failed open
    usages: list[Usage] = field(default_factory=list)  # one for each upstream call
    overhead_seconds: float = 0.0  # from the whole body to the first upstream call
    first_byte_seconds: float | None = None
    total_seconds: float = 0.0

    def forget_plan(self) -> None:
        """For a plan that was partly booked, and then not sent."""
        self.received, self.sent, self.cost_direct, self.cost_sent = 0, 0, 0.0, 0.0
        self.removed, self.layers, self.breaks, self.overflow = {}, {}, [], ""
