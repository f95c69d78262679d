"""Every metric family, and what a request adds to each. docs/reference.md is written from their help texts."""

from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import TypeVar, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from trimtab.conversation.layers import LAYERS
from trimtab.telemetry.exposition import CONTENT_TYPE, Exposition
from trimtab.telemetry.labels import ModelLabels, safe_label
from trimtab.telemetry.record import Outcome, RequestRecord

_OVERFLOW_ACTIONS = ("fit", "refuse", "grow", "retry")
_BREAK_REASONS = ("clear", "window", "tools", "overflow", "notes", "drift", "thinking")
_LIMITS = ("small_bodies", "large_bodies", "heavy_work")
_OVERHEAD_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_FIRST_BYTE_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600)  # a local model can take minutes
_WHO = ("team", "model")

Family = TypeVar("Family", Counter, Gauge, Histogram)


def _among(values: Collection[str]) -> str:
    return ", ".join(values) + "."


def _add(counter: Counter, amount: float | None, *labels: str) -> None:
    # Some amounts are the upstream's word. One that is negative, NaN or absurd would spoil the total for good.
    if amount is not None and 0 <= amount < 2**40:
        _series(counter, labels).inc(amount)


@lru_cache(maxsize=4096)
def _series(family: Family, labels: tuple[str, ...]) -> Family:
    """`labels` checks and locks each time, which takes longer than the counting."""
    return family.labels(*labels)


class _Savings:
    """What rewriting did or, in a set of its own, what it would have done in shadow mode."""

    def __init__(self, registry: CollectorRegistry, *, shadow: bool) -> None:
        def counter(name: str, help: str, *labels: str) -> Counter:
            if shadow:
                name, help = "shadow_" + name.removeprefix("team_"), f"Had shadow requests been rewritten: {help}"
            return Counter(f"trimtab_{name}_total", help, (*_WHO, *labels), registry=registry)

        self.tokens = counter("prompt_tokens", "Prompt tokens: received, and sent with trimtab's own calls.", "side")
        self.cost = counter("prompt_cost", "The prompt bill in plain input tokens: direct, and sent.", "side")
        self.removed = counter(
            "removed_tokens", "Prompt tokens left out by compact, clear, window, prune or cut.", "policy"
        )
        self.layers = counter("layer_tokens", f"Prompt tokens sent as {_among(LAYERS)}", "layer")
        self.breaks = counter("team_cache_breaks", "Deliberate breaks of the upstream's cache.", "reason")
        self.overflows = counter("team_overflows", "Times that the guard had to act.", "action")
        self.oversized = counter("oversized_requests", "Requests that were too large for the window as they came.")

    def add_tokens(self, who: tuple[str, str], received: int, sent: int) -> None:
        _add(self.tokens, received, *who, "received")
        _add(self.tokens, sent, *who, "sent")

    def add_cost(self, who: tuple[str, str], direct: float, sent: float) -> None:
        _add(self.cost, direct, *who, "direct")
        _add(self.cost, sent, *who, "sent")

    def add(self, who: tuple[str, str], record: RequestRecord) -> None:
        if record.overflow:
            _add(self.overflows, 1, *who, record.overflow)
        if record.oversized:
            _add(self.oversized, 1, *who)
        if record.outcome in ("refused", "rejected") or record.overflow == "refuse":
            self.add_tokens(who, 0, record.tokens_extra)  # turning a prompt away is not a saving
            return
        self.add_tokens(who, record.tokens_received, record.tokens_sent + record.tokens_extra)
        if record.billed:
            self.add_cost(who, record.direct_cost, record.sent_cost)
        for policy, tokens in record.removed.items():
            _add(self.removed, tokens, *who, policy)
        for layer, tokens in record.layers.items():
            _add(self.layers, tokens, *who, layer)
        for reason in record.breaks:
            _add(self.breaks, 1, *who, reason)


class Metrics:
    """`shared_dir` is PROMETHEUS_MULTIPROC_DIR when there are several workers, and None otherwise."""

    def __init__(self, shared_dir: Path | None) -> None:
        registry = CollectorRegistry()
        self._exposition = Exposition(registry, shared_dir)
        self._models = ModelLabels(shared_dir / "models.txt" if shared_dir else None)
        self._seen: set[tuple[str, str]] = set()
        self._broken_teams: set[str] = set()

        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(f"trimtab_{name}_total", help, labels, registry=registry)

        def histogram(name: str, help: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(f"trimtab_{name}_seconds", help, labels, registry=registry, buckets=buckets)

        self._requests = counter("requests", f"Prompts, by outcome: {_among(get_args(Outcome))}", *_WHO, "outcome")
        self._real = _Savings(registry, shadow=False)
        self._shadow = _Savings(registry, shadow=True)
        self._overflows = counter(
            "overflows", f"The guard's actions over all teams: {_among(_OVERFLOW_ACTIONS)}", "action"
        )
        self._breaks = counter("cache_breaks", f"Cache breaks over all teams, for {_among(_BREAK_REASONS)}", "reason")
        self._reported = counter(
            "upstream_tokens",
            "Reported tokens: completion, and prompt, which includes cache_read and cache_write.",
            *_WHO,
            "kind",
        )
        self._bill = counter(
            "bill_usd",
            "The bill in US dollars, output included: direct, and sent. The mode is enforce or shadow.",
            *_WHO,
            "mode",
            "side",
        )
        self._causes = counter(
            "cause_usd", "What was paid in US dollars, by the causes of `trimtab why`.", *_WHO, "cause"
        )
        self._prefill = counter(
            "prefill_tokens", "Tokens that a local server reads afresh: direct, and sent.", *_WHO, "mode", "side"
        )
        self._retries = counter(
            "upstream_retries",
            "Second tries, for usage, breakpoints, late_tools, thinking, rewrite or busy.",
            *_WHO,
            "cause",
        )
        self._thinking = counter("dropped_thinking", "Turns whose signed thinking was left out after a break.", *_WHO)
        self._own_calls = counter("own_tool_calls", "Calls of trimtab's own tools, such as recalls.", *_WHO, "tool")
        self._repeats = counter(
            "repeated_calls", "Calls that repeat one whose result was cleared: a sign of cutting too much.", *_WHO
        )
        self._unguarded = counter("unguarded_prompts", "Prompts passed through with no guard.", "team", "route")
        self._fail_opens = counter("fail_opens", "Stages that failed and were skipped.", "stage")
        self._team_fail_opens = counter("team_fail_opens", "Stages skipped within a chat request.", *_WHO, "stage")
        self._store_errors = counter("store_errors", "Store operations that failed or timed out.", "operation")
        self._overhead = histogram("overhead", "From the whole body to the first upstream call.", _OVERHEAD_BUCKETS)
        self._team_overhead = histogram("team_overhead", "Overhead, by team and model.", _OVERHEAD_BUCKETS, *_WHO)
        self._first_token = histogram("first_token", "Time to the reply's first byte.", _FIRST_BYTE_BUCKETS, *_WHO)
        self._in_flight = Gauge(
            "trimtab_requests_in_flight", "Requests being served.", registry=registry, multiprocess_mode="livesum"
        )
        self._policy_broken = Gauge(
            "trimtab_policy_broken",
            "1 while a team's policy file does not load.",
            ("team",),
            registry=registry,
            multiprocess_mode="livemostrecent",
        )
        self._fill = Gauge(
            "trimtab_admission_fill_ratio",
            f"The share of a limit in use on the fullest worker: {_among(_LIMITS)}",
            ("limit",),
            registry=registry,
            multiprocess_mode="livemax",
        )
        self._queued = Gauge(
            "trimtab_admission_queued",
            "Requests that wait at a limit.",
            ("limit",),
            registry=registry,
            multiprocess_mode="livesum",
        )
        self._turned_away = counter("admission_refusals", "Requests that got a 503 after waiting at a limit.", "limit")
        # rate() cannot see the step from no series to 1, so rare events start at 0.
        for limit in _LIMITS:
            self._turned_away.labels(limit)
            self.admission(limit, 0, 0)
        for action in _OVERFLOW_ACTIONS:
            self._overflows.labels(action)
        for reason in _BREAK_REASONS:
            self._breaks.labels(reason)

    def observe(self, record: RequestRecord) -> None:
        """Counts one finished request, its `failed_stages` included."""
        who = self._who(record)
        _add(self._requests, 1, *who, record.outcome)
        if record.shadow:
            self._observe_shadow(who, record)
        else:
            self._observe_enforced(who, record)
        if record.billed:
            mode = "shadow" if record.shadow else "enforce"
            _add(self._bill, record.direct_usd, *who, mode, "direct")
            _add(self._bill, record.sent_usd, *who, mode, "sent")
            for cause, usd in record.causes.items() if record.unit == "usd" else ():
                _add(self._causes, usd, *who, cause)
            if record.local:
                _add(self._prefill, record.direct_cost, *who, mode, "direct")
                _add(self._prefill, record.sent_cost, *who, mode, "sent")
        for kind, tokens in record.usage.items():
            _add(self._reported, tokens, *who, kind)
        for stage in record.failed_stages:
            self.failed_open(stage)
            _add(self._team_fail_opens, 1, *who, stage)
        if record.outcome != "rejected":
            self._overhead.observe(record.overhead_seconds)
            _series(self._team_overhead, who).observe(record.overhead_seconds)
        if record.first_byte_seconds is not None and record.status < 400:
            _series(self._first_token, who).observe(record.first_byte_seconds)

    def passed_through(self, team: str, route: str) -> None:
        """A prompt went on unguarded. `route` must come from a fixed set, never from the client's path."""
        _add(self._unguarded, 1, safe_label(team), route)

    def store_error(self, operation: str) -> None:
        _add(self._store_errors, 1, operation)

    def failed_open(self, stage: str) -> None:
        """For a failure that is in no record's `failed_stages`."""
        _add(self._fail_opens, 1, stage)

    def policy_problems(self, teams: Collection[str]) -> None:
        """`teams`: all whose file is broken now."""
        broken = {safe_label(team) for team in teams}
        for team in broken | self._broken_teams:
            self._policy_broken.labels(team).set(team in broken)
        self._broken_teams = broken

    def admission(self, limit: str, fill: float, queued: int) -> None:
        _series(self._fill, (limit,)).set(fill)
        _series(self._queued, (limit,)).set(queued)

    def turned_away(self, limit: str) -> None:
        _add(self._turned_away, 1, limit)

    def in_flight(self, change: int) -> None:
        self._in_flight.inc(change)

    def render(self) -> tuple[bytes, str]:
        """The body and its content type. Reads files and grows with the series: call it in a thread."""
        return self._exposition.render(), CONTENT_TYPE

    def _who(self, record: RequestRecord) -> tuple[str, str]:
        # A mistyped name gets an error from the upstream, and must not take a real model's place.
        claim = 200 <= record.status < 300 or record.outcome == "refused"
        who = safe_label(record.team), self._models.label(record.model, claim=claim)
        if who not in self._seen:
            self._seen.add(who)
            for outcome in get_args(Outcome):
                self._requests.labels(*who, outcome)
            self._repeats.labels(*who)
        return who

    def _observe_enforced(self, who: tuple[str, str], record: RequestRecord) -> None:
        self._real.add(who, record)
        if record.overflow:
            _add(self._overflows, 1, record.overflow)
        if record.outcome != "refused":
            for reason in record.breaks:
                _add(self._breaks, 1, reason)
        for cause in record.retries:
            _add(self._retries, 1, *who, cause)
        if record.dropped_thinking:
            _add(self._thinking, record.dropped_thinking, *who)
        for tool in record.own_calls:
            _add(self._own_calls, 1, *who, tool)
        if record.repeats:
            _add(self._repeats, record.repeats, *who)

    def _observe_shadow(self, who: tuple[str, str], record: RequestRecord) -> None:
        self._shadow.add(who, record)
        if record.outcome == "rejected":
            return
        # What really happened: the original went on, and saved nothing.
        self._real.add_tokens(who, record.tokens_received, record.tokens_received)
        if record.billed:
            self._real.add_cost(who, record.direct_cost, record.direct_cost)
