"""One request as the ledger keeps it. It holds no text of the prompt."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct, structs, to_builtins

from trimtab.ledger.labels import Labels, label
from trimtab.rewrite.state import Decision
from trimtab.store.ledger_rows import SECOND, Counts
from trimtab.telemetry.record import RequestRecord

MAX_DECISIONS = 200
FAILED = frozenset({"refused", "rejected", "upstream_error", "broken"})

# A decision's subject is kept only in these shapes, which are ours. Any other might quote the prompt.
_OUR_SUBJECT = re.compile(
    r"(?:r\d+(?:-\d+)?[a-z]{2} ?)+|tools|results|all"
    r"|\d+ (?:turns|tools (?:added|pruned))|(?:context_[a-z_]{1,20}(?:, )?)+"
)


class Cut(Struct, gc=False):
    """A decision of the rewrite. `tokens` were removed, and are negative where some were added."""

    step: int
    stage: str
    subject: str
    reason: str
    tokens: int


class Entry(Struct, kw_only=True, omit_defaults=True, gc=False):
    """In shadow mode the `sent` figures are what would have been, and the `direct` ones what was."""

    id: str
    time: int
    team: str
    user: str = ""
    conversation: str = ""
    thread: str = ""
    model: str = ""
    dialect: str = ""
    mode: Literal["enforce", "shadow"] = "enforce"
    rollout: float | None = None  # the share, where chance chose the mode
    local: bool = False
    outcome: str = "unchanged"
    status: int = 200
    error: str = ""
    step: int = 0
    idle_seconds: float | None = None
    window: int | None = None
    tokens_received: int = 0
    tokens_sent: int = 0
    tokens_extra: int = 0
    direct_usd: float | None = None
    sent_usd: float | None = None
    direct_cost: float = 0.0  # the prompt bill in plain input tokens; on a local server, the prefill
    sent_cost: float = 0.0
    usage: dict[str, int] = {}  # as the upstream reported it, over all rounds
    layers: dict[str, int] = {}
    removed: dict[str, int] = {}
    breaks: list[str] = []
    overflow: str = ""
    own_calls: list[str] = []
    repeats: int = 0
    failed_stages: list[str] = []
    decisions: list[Cut] = []
    decisions_left_out: int = 0
    overhead_seconds: float = 0.0
    total_seconds: float = 0.0

    @property
    def failed(self) -> bool:
        return self.outcome in FAILED or self.status >= 400

    @property
    def rescued(self) -> bool:
        """It was too large for the window as it came, and was made to fit."""
        oversized = bool(self.overflow) or (self.window is not None and self.tokens_received > self.window)
        return oversized and self.overflow != "refuse" and not self.failed

    def counts(self) -> Counts:
        """What it adds to every total. Dollars, unpriced tokens and prefill are never added to each other."""
        counts: Counts = {"requests": 1}
        if self.failed:
            counts["errors"] = 1
        # A request that was turned away cost nothing either way, so it is no saving.
        if self.usage or not self.failed:
            unit = "prefill" if self.local else "cost"
            direct, sent = self.direct_cost, self.sent_cost
            if self.direct_usd is not None and self.sent_usd is not None:
                unit, direct, sent = "usd", self.direct_usd, self.sent_usd
            # In shadow mode, a prompt that would have been refused went on.
            counts[f"direct_{unit}"], counts[f"sent_{unit}"] = direct, direct if self.overflow == "refuse" else sent
            if not self.usage:
                counts["estimated"] = 1
        if self.breaks:
            counts["breaks"] = len(self.breaks)
        if self.rescued:
            counts["rescued"] = 1
        return counts if self.mode == "enforce" else {f"shadow_{name}": count for name, count in counts.items()}

    def as_json(self) -> dict[str, Any]:
        return structs.asdict(self) | {"time": iso_time(self.time), "decisions": to_builtins(self.decisions)}


def iso_time(time: int) -> str:
    whole = datetime.fromtimestamp(time // SECOND, UTC).replace(microsecond=time % SECOND)
    return whole.isoformat(timespec="microseconds").replace("+00:00", "Z")


def entry_of(record: RequestRecord, time: int, labels: Labels, rollout: float | None) -> Entry:
    decisions = record.decisions
    if len(decisions) > MAX_DECISIONS:
        decisions = sorted(decisions, key=lambda decision: -abs(decision.tokens))[:MAX_DECISIONS]
    return Entry(
        id=record.id,
        time=time,
        team=record.team,
        user=labels.user,
        conversation=labels.conversation,
        thread=labels.thread,
        model=label(record.model),
        dialect=record.route,
        mode="shadow" if record.shadow else "enforce",
        rollout=rollout,
        local=record.local,
        outcome=record.outcome,
        status=record.status,
        error=record.error,
        step=record.step,
        idle_seconds=record.idle_seconds,
        window=record.window,
        tokens_received=record.received,
        tokens_sent=record.sent,
        tokens_extra=record.extra,
        direct_usd=_believable(record.usd_direct),
        sent_usd=_believable(record.usd_sent),
        direct_cost=_believable(record.cost_direct) or 0.0,
        sent_cost=_believable(record.cost_sent) or 0.0,
        usage=_usage(record),
        layers=_nonzero(record.layers),
        removed=_nonzero(record.removed),
        breaks=list(record.breaks),
        overflow=record.overflow,
        own_calls=record.own_calls,
        repeats=record.repeats,
        failed_stages=record.failed_stages,
        decisions=[_cut(decision) for decision in decisions],
        decisions_left_out=len(record.decisions) - len(decisions),
        overhead_seconds=record.overhead_seconds,
        total_seconds=record.total_seconds,
    )


def _cut(decision: Decision) -> Cut:
    subject = decision.subject if _OUR_SUBJECT.fullmatch(decision.subject) else ""
    return Cut(decision.step, decision.stage, subject, decision.reason, decision.tokens)


def _believable(amount: float | None) -> float | None:
    """Amounts follow the upstream's word. One that is negative, NaN or absurd would spoil a total for good."""
    return amount if amount is not None and 0 <= amount < 2**40 else None


def _nonzero(tokens: Mapping[str, int]) -> dict[str, int]:
    return {name: count for name, count in tokens.items() if count}


def _usage(record: RequestRecord) -> dict[str, int]:
    total: dict[str, int] = {}
    for usage in record.usages:
        for kind in ("prompt", "completion", "cache_read", "cache_write"):
            if _believable(count := getattr(usage, kind)) is not None:
                total[kind] = total.get(kind, 0) + count
    return total
