"""What happened to one request: the one input of the metrics, the log line and the ledger.

The ledger stores the record as it is, so the fields' names and defaults are a stored format. `trimtab status` reads
it on every redraw of a status line, so this module imports little.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from msgspec import Struct, structs, to_builtins

from trimtab.conversation.decision import Decision
from trimtab.store.base import StoreUnavailable
from trimtab.store.ledger_rows import SECOND, Counts
from trimtab.telemetry.failures import log_failure

if TYPE_CHECKING:
    from trimtab.dialects.base import ProxyError, Usage

Outcome = Literal[
    "unchanged", "rewritten", "shadow", "bypassed", "refused", "rejected", "upstream_error", "broken", "disconnected",
    "kept_warm",
]  # fmt: skip
GuardAction = Literal["", "fit", "refuse", "grow", "retry"]
# Dollars; the prompt bill of a model with no known price, in plain input tokens; what a local server had to read.
Unit = Literal["usd", "cost", "prefill"]

FAILED = frozenset({"refused", "rejected", "upstream_error", "broken"})
CAUSES = (
    "output", "new_input", "system", "tools", "history", "uncached", "expired", "prefix_changed", "breaks", "rereads",
)  # fmt: skip
MISSES = ("uncached", "expired", "prefix_changed")
_USAGE_KINDS = ("prompt", "completion", "cache_read", "cache_write")
_UNSETTLED = ("forecast", "charges", "began")


class Charge(NamedTuple):
    """What one upstream call adds to the two bills. Amounts are in plain input tokens, unless they are dollars."""

    direct: float = 0.0  # for the prompt
    sent: float = 0.0
    direct_usd: float | None = None  # with the output; None if the model's price is unknown
    sent_usd: float | None = None
    causes: Mapping[str, float] = {}  # of the side that was paid
    avoidable: float = 0.0
    cuts_saved: float = 0.0
    token_usd: float = 0.0  # the price of a plain input token
    beside_usd: float = 0.0  # for the input of the provider's own searches and passes
    surprising: bool = False  # the cache did not do what its rule says


class ToolUse(Struct, array_like=True, omit_defaults=True, gc=False):
    """What a conversation has done with its tools so far."""

    results: dict[str, int] = {}  # the tools whose results take most room, each with its percentage of the history
    idle: int = 0  # how many of the tools on offer it has never called
    idle_percent: int = 0  # of the tokens of all on offer
    idle_servers: dict[str, int] = {}  # the largest MCP servers that it has never called, likewise
    used_servers: list[str] = []


class Figures(Struct, kw_only=True, omit_defaults=True):
    """The part of a record that a planned prompt gives, in the model's tokens."""

    tokens_received: int = 0
    tokens_sent: int = 0  # in the first upstream round
    window: int | None = None
    layers: Mapping[str, int] = {}  # tokens sent
    removed: Mapping[str, int] = {}  # by stage: compact, clear, window, prune, cut
    overflow: GuardAction = ""
    breaks: Sequence[str] = []  # their reasons
    repeats: int = 0  # new calls that repeat one whose result was cleared
    local: bool = False  # a self-hosted server, whose bill is its prefill
    step: int = 0  # how many times the model had answered before this request
    idle_seconds: float | None = None  # since the conversation's previous request
    decisions: Sequence[Decision] = []  # of this request alone
    dropped_thinking: int = 0  # how many turns lost their signed thinking
    not_cut: str = ""  # why: waiting, no_break_pays, too_short or unknown_field
    changed: str = ""  # the place where the client changed what it had sent before
    tool_use: ToolUse | None = None
    forecast: Charge | None = None  # stands until the upstream reports its usage


class RequestRecord(Figures, kw_only=True, omit_defaults=True):
    """In shadow mode the `sent` figures are what would have been, and the `direct` ones what was."""

    id: str = ""  # names it in its reply, the log and the ledger
    time: int = 0  # of its arrival, in microseconds since 1970
    team: str = ""  # always a configured name
    user: str = ""
    conversation: str = ""
    thread: str = ""
    agent: str = ""
    project: str = ""
    traceparent: str = ""
    model: str = ""  # the client's text
    dialect: str = ""
    mode: Literal["enforce", "shadow"] = "enforce"
    rollout: float | None = None  # the share, where chance chose the mode
    outcome: Outcome = "unchanged"
    status: int = 200
    error: str = ""  # what the client was told, in words of our own
    tokens_extra: int = 0  # prompt tokens of hidden rounds, retries and side calls
    calls: int = 0  # how many calls the upstream answered
    usage: dict[str, int] = {}  # as the upstream reported it, over all calls
    retries: list[str] = []  # what the upstream objected to, once for each second try
    own_calls: list[str] = []  # the name of our tool, once for each call
    failed_stages: list[str] = []  # each failed open
    decisions_left_out: int = 0
    next_id: str = ""  # its id in another trimtab that it went on to
    counted_next: bool = False  # that one writes to the same ledger
    overhead_seconds: float = 0.0  # from the whole body to the first upstream call
    first_byte_seconds: float | None = None
    total_seconds: float = 0.0
    # `closed` settles these from the charges. The last three are in the record's `unit`.
    direct_cost: float = 0.0  # the prompt bill in plain input tokens; on a local server, the prefill
    sent_cost: float = 0.0
    direct_usd: float | None = None
    sent_usd: float | None = None
    causes: dict[str, float] = {}  # they add up to what was paid
    avoidable: float = 0.0  # how much less its cache miss would have cost as a hit
    cuts_saved: float = 0.0  # what the tokens that we left out would have cost
    charges: list[Charge] = []  # one for each upstream call that was answered
    began: float = 0.0

    @property
    def shadow(self) -> bool:
        return self.mode == "shadow"

    @property
    def failed(self) -> bool:
        return self.outcome in FAILED or self.status >= 400

    @property
    def hung_up(self) -> bool:
        return self.outcome == "disconnected"

    @property
    def billed(self) -> bool:
        """A request that was turned away cost nothing either way, so it is no saving."""
        return bool(self.usage) or not self.failed

    @property
    def oversized(self) -> bool:
        """One fit leaves room for many steps, each of which would have been truncated too."""
        return bool(self.overflow) or (self.window is not None and self.tokens_received > self.window)

    @property
    def rescued(self) -> bool:
        return self.oversized and self.overflow != "refuse" and not self.failed

    @property
    def unit(self) -> Unit:
        return (
            "usd" if self.direct_usd is not None and self.sent_usd is not None else "prefill" if self.local else "cost"
        )

    def counts(self) -> Counts:
        """What it adds to every total. Dollars, unpriced tokens and prefill are never added to each other."""
        unit, mode = self.unit, "shadow_" * self.shadow
        direct, sent = (
            (self.direct_usd or 0, self.sent_usd or 0) if unit == "usd" else (self.direct_cost, self.sent_cost)
        )
        if self.counted_next:  # what we sent is that one's direct side, so only our saving is left to add
            return {f"direct_{unit}": direct - sent if self.billed and not self.shadow else 0}
        counts: Counts = {"requests": 1, "errors": self.failed, "breaks": len(self.breaks), "rescued": self.rescued}
        if self.billed:
            # In shadow mode, a prompt that would have been refused went on.
            sent = direct if self.overflow == "refuse" and self.shadow else sent
            counts |= {f"direct_{unit}": direct, f"sent_{unit}": sent, "estimated": not self.usage}
        counts = {mode + name: +count for name, count in counts.items() if count}
        if self.billed:
            counts |= {f"{cause}_{unit}": amount for cause, amount in self.causes.items()}
            if self.avoidable and (miss := next((miss for miss in MISSES if miss in self.causes), None)):
                counts[f"avoidable_{miss}_{unit}"] = self.avoidable
            if self.cuts_saved and not self.shadow:
                counts[f"cuts_saved_{unit}"] = self.cuts_saved
            if self.was_cut:
                counts["cut"] = 1
            elif self.not_cut:
                counts[f"not_cut_{self.not_cut}"] = self.tokens_received
        return counts

    @property
    def was_cut(self) -> bool:
        """Compaction loses nothing, so it is no cut."""
        return any(tokens > 0 for stage, tokens in self.removed.items() if stage != "compact")

    def as_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in structs.asdict(self).items() if name not in _UNSETTLED}
        tool_use = self.tool_use and structs.asdict(self.tool_use)
        return fields | {"time": iso_time(self.time), "decisions": to_builtins(self.decisions), "tool_use": tool_use}

    def body_arrived(self) -> None:
        self.began = time.perf_counter()

    def parsed(self, model: str, shadow: bool) -> None:
        self.model, self.mode = model, "shadow" if shadow else "enforce"

    def planned(self, figures: Figures, rewritten: bool) -> None:
        self.outcome = "shadow" if self.shadow else "rewritten" if rewritten else "unchanged"
        for name in Figures.__struct_fields__:
            setattr(self, name, getattr(figures, name))
        self.overhead_seconds = self._elapsed()

    def bypassed(self) -> None:
        self.outcome = "bypassed"

    def refused(self) -> None:
        self.overflow = "refuse"

    def retried(self, rejected: Figures, figures: Figures, objection: str, rewritten: bool) -> None:
        """The retry takes the place of the rejected request, which is not billed."""
        self.forecast, self.decisions = figures.forecast, figures.decisions
        self.dropped_thinking += figures.dropped_thinking - rejected.dropped_thinking
        if objection == "overflow":
            self.overflow = "retry"
        else:
            self.retries.append(objection)
        if self.own_calls:  # a later round
            self.tokens_extra += figures.tokens_sent - rejected.tokens_sent
            self.breaks = [*self.breaks, *(() if rejected.breaks else figures.breaks)]
            return
        self.outcome = "rewritten" if rewritten else "unchanged"
        self.tokens_sent, self.window = figures.tokens_sent, figures.window
        self.tokens_received = max(self.tokens_received, figures.tokens_received)
        self.layers, self.removed, self.breaks = figures.layers, figures.removed, figures.breaks

    def answered(self, usage: "Usage", charge: Charge) -> None:
        self._add(usage, charge)
        self.forecast = None

    def went_round(self, figures: Figures) -> None:
        self.tokens_extra += figures.tokens_sent
        self.forecast, self.decisions = figures.forecast, figures.decisions
        self.breaks = [*self.breaks, *figures.breaks]
        self.dropped_thinking += figures.dropped_thinking

    def called(self, tool: str) -> None:
        self.own_calls.append(tool)

    def side_call(self, tokens: int, charge: Charge, usage: "Usage") -> None:
        self.tokens_extra += tokens
        self._add(usage, charge)

    def first_byte(self) -> None:
        if self.first_byte_seconds is None:
            self.first_byte_seconds = self._elapsed()

    def cut_short(self, outcome: Literal["upstream_error", "broken", "disconnected"]) -> None:
        self.outcome = outcome

    def errored(self, error: "ProxyError", reply_began: bool) -> None:
        self.error = error.message if error.status >= 500 else error.code
        if reply_began:
            self.outcome = "broken"
        elif self.overflow == "refuse" and error.status == 400:
            self.outcome = "refused"
        else:
            self.outcome = "upstream_error" if error.code.startswith("upstream") else "rejected"

    def closed(self, status: int) -> None:
        """Settles the bill. A call that was never answered counts as forecast, unless it was turned away."""
        self.status, self.total_seconds = status, self._elapsed()
        charges = [*self.charges, self.forecast] if self.forecast and not self.failed else self.charges
        charges = list(filter(_is_believable, charges))
        self.forecast, self.charges, self.began = None, [], 0.0
        self.direct_cost, self.sent_cost = sum(one.direct for one in charges), sum(one.sent for one in charges)
        is_priced = bool(charges) and all(one.sent_usd is not None for one in charges)
        causes = dict.fromkeys(CAUSES, 0.0)
        for charge in charges:
            price = charge.token_usd if is_priced else 1
            self.avoidable += charge.avoidable * price
            self.cuts_saved += charge.cuts_saved * price
            for cause, cost in charge.causes.items():
                causes[cause] += cost * price
        if is_priced:
            self.direct_usd = sum(one.direct_usd or 0 for one in charges)
            self.sent_usd = sum(one.sent_usd or 0 for one in charges)
            causes["new_input"] += sum(one.beside_usd for one in charges)
            causes["output"] = ((self.direct_usd if self.shadow else self.sent_usd) or 0) - sum(causes.values())
        self.causes = {cause: amount for cause, amount in causes.items() if amount > 1e-12}

    def stage_failed(self, stage: str, error: Exception) -> None:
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
            self.stage_failed(stage, error)

    def _add(self, usage: "Usage", charge: Charge) -> None:
        self.calls += 1
        self.charges.append(charge)
        for kind in _USAGE_KINDS:
            if (count := getattr(usage, kind)) is not None and 0 <= count < 2**40:
                self.usage[kind] = self.usage.get(kind, 0) + count

    def _elapsed(self) -> float:
        return time.perf_counter() - self.began if self.began else 0.0


def iso_time(microseconds: int) -> str:
    whole = datetime.fromtimestamp(microseconds // SECOND, UTC).replace(microsecond=microseconds % SECOND)
    return whole.isoformat(timespec="microseconds").replace("+00:00", "Z")


def _is_believable(charge: Charge) -> bool:
    """Amounts follow the upstream's word. One that is negative, NaN or absurd would spoil a total for good."""
    return all(0 <= (amount or 0) < 2**40 for amount in charge[:4])
