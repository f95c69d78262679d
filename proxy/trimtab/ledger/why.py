"""Splits a bill into causes that add up, each with advice. The command, the page, `simulate` and `run` all ask here.

Amounts come from the totals, so they cover the whole period. The places and tools that the advice names come from a
sample of its requests.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

from trimtab.ledger.totals import UNITS, Totals, amount, percent, plural
from trimtab.telemetry.plain_text import printable
from trimtab.telemetry.record import CAUSES, RequestRecord, ToolUse, Unit

# Advice that would save less of the bill than this is not worth a reader's time.
LEAST_SHARE = 0.01
# A tool is named for its results from this share of them.
LEAST_RESULTS_SHARE = 0.2

TITLES = {
    "output": "what the model wrote",
    "new_input": "text read for the first time",
    "system": "the system prompt, read again from the cache",
    "tools": "tool definitions, read again from the cache",
    "history": "earlier steps, read again from the cache",
    "uncached": "text sent again with no cache",
    "expired": "text written again after a pause",
    "prefix_changed": "text written again after the client changed something before it",
    "breaks": "text written again after trimtab's cuts",
    "rereads": "text fetched again after trimtab's cuts",
    "overflow": "text read afresh because the server cut a prompt that was over the window",  # only in `simulate`
}
NOT_CUT = {
    "waiting": "a cut is waiting for the user's next request, since one in mid-task would cost more than it saves",
    "no_break_pays": "no cut would have paid for the cache that it breaks",
    "too_short": "it was too short to have anything old",
    "unknown_field": "its calls or results carry a field that trimtab does not know, so it leaves them alone",
    "": "its policy makes no cuts, or its requests could not be edited",
}


class Cause(NamedTuple):
    name: str
    amount: float
    advice: str  # one sentence
    saves: float = 0.0  # if the advice is taken; 0 where it names no particular change

    @property
    def title(self) -> str:
        return TITLES[self.name]


class Uncut(NamedTuple):
    conversation: str
    reason: str  # a key of NOT_CUT
    requests: int
    paid: float

    @property
    def sentence(self) -> str:
        return NOT_CUT.get(self.reason, self.reason)


class Why(NamedTuple):
    unit: Unit  # dollars, unless no request had a price
    causes: list[Cause]  # dearest first
    uncut: list[Uncut]
    unexplained: float  # paid for requests that an earlier release recorded, with no causes
    has_other_units: bool  # some requests are left out, since they have no price

    @property
    def spent(self) -> float:
        return sum(cause.amount for cause in self.causes)

    @property
    def dearest_to_change(self) -> Cause | None:
        return next((cause for cause in self.causes if cause.saves > LEAST_SHARE * self.spent), None)

    def share_of(self, cause: Cause) -> str:
        return percent(cause.amount / self.spent)

    def remarks(self) -> list[str]:
        """What the causes leave out."""
        remarks = {
            f"An earlier release recorded {amount(self.unexplained, self.unit)} with no causes, which is left out.": (
                self.unexplained
            ),
            "Requests to local models, and to models with no known price, are left out.": self.has_other_units,
            "No price is known, so this is the prompt bill in plain input tokens.": self.causes and self.unit == "cost",
            "A local server sends no bill, so these are the tokens that it read afresh.": self.unit == "prefill",
        }
        return [remark for remark, applies in remarks.items() if applies]

    def as_json(self) -> dict[str, Any]:
        """With no price the dollars are 0, and the same figures stand under the unit's name."""

        def figures(name: str, value: float) -> dict[str, float]:
            return {f"{name}usd": 0.0} | {f"{name}{self.unit}": round(value, 8)}

        causes = [
            {"cause": one.name, **figures("", one.amount), "advice": one.advice, **figures("saves_", one.saves)}
            for one in self.causes
        ]
        uncut = [
            {"conversation": one.conversation, "reason": one.reason or "policy", "requests": one.requests}
            | figures("spent_", one.paid)
            for one in self.uncut
        ]
        rest = {"causes": causes, "not_cut": uncut} | figures("unexplained_", self.unexplained)
        return figures("spent_", self.spent) | rest


def explain(totals: Totals, sample: Iterable[RequestRecord], conversations: Iterable[tuple[str, Totals]] = ()) -> Why:
    units = [unit for unit in UNITS if _paid(totals, unit)]
    unit = units[0] if units else "usd"
    amounts = {name: spent for name in CAUSES if (spent := totals.counts.get(f"{name}_{unit}", 0)) > 0}
    adviser = _Adviser(totals, unit, [record for record in sample if record.unit == unit])
    causes = sorted((adviser.on(name, spent) for name, spent in amounts.items()), key=lambda cause: -cause.amount)
    unexplained = _paid(totals, unit) - sum(amounts.values())
    uncut = [found for name, own in conversations if (found := _uncut(name, own, unit))]
    is_whole = unexplained < 1e-4 * _paid(totals, unit)  # sums of floats differ in their last digits
    return Why(unit, causes, uncut, 0.0 if is_whole else unexplained, len(units) > 1)


def _paid(totals: Totals, unit: Unit) -> float:
    return sum(bill.paid for bill in totals.bills() if bill.unit == unit)


def _uncut(name: str, totals: Totals, unit: Unit) -> Uncut | None:
    """Each reason is weighed by the tokens of its requests, so that a few short ones do not speak for the rest."""
    counts = totals.counts
    if counts.get("cut") or not any(f"{cause}_{each}" in counts for cause in CAUSES for each in UNITS):
        return None
    weights = {key.removeprefix("not_cut_"): tokens for key, tokens in counts.items() if key.startswith("not_cut_")}
    if len(weights) > 1:
        weights.pop("too_short", None)  # every conversation starts so
    return Uncut(name, max(weights, key=weights.__getitem__, default=""), totals.count("requests"), _paid(totals, unit))


class _Adviser:
    def __init__(self, totals: Totals, unit: Unit, sample: Sequence[RequestRecord]) -> None:
        self._counts, self._unit, self._sample = totals.counts, unit, sample

    def on(self, cause: str, spent: float) -> Cause:
        advise = {
            "output": self._output,
            "new_input": self._new_input,
            "system": self._system,
            "tools": self._tools,
            "history": self._history,
            "uncached": self._uncached,
            "expired": self._expired,
            "prefix_changed": self._prefix_changed,
        }.get(cause, self._cuts)
        advice, saves = advise(spent)
        return Cause(cause, spent, printable(advice), saves)

    def _output(self, spent: float) -> tuple[str, float]:
        return f"Ask for a lower reasoning effort, or shorter answers: {self._each_tenth(spent)}.", 0

    def _system(self, spent: float) -> tuple[str, float]:
        return f"Shorten the system prompt and the instruction files in it: {self._each_tenth(spent)}.", 0

    def _history(self, spent: float) -> tuple[str, float]:
        return f"Start a new conversation for each new task, so that less is carried: {self._each_tenth(spent)}.", 0

    def _new_input(self, spent: float) -> tuple[str, float]:
        uses = self._tool_uses("new_input")
        tool, share = _largest((use.results, weight) for use, weight in uses)
        if share < LEAST_RESULTS_SHARE:
            return f"Give the model less to read: {self._each_tenth(spent)}.", 0
        # A result is paid for when it arrives, and again at each later step.
        saves = share / 2 * (spent + self._total("history"))
        results = f"The results of `{tool}`" if tool else "The results of the agent's commands"
        advice = f"{results} are {percent(share)} of what conversations add: half as much would save about"
        return f"{advice} {self._said(saves)}.", saves

    def _tools(self, spent: float) -> tuple[str, float]:
        uses = self._tool_uses("tools")
        used = {server for use, _ in uses for server in use.used_servers}
        server, share = _largest(
            ({name: size for name, size in use.idle_servers.items() if name not in used}, weight)
            for use, weight in uses
        )
        if share:
            advice = f"No tool of the MCP server `{server}` was ever called: turn it off"
        elif share := sum(use.idle_percent / 100 * weight for use, weight in uses):
            idle = max(uses, key=lambda found: found[0].idle_percent * found[1])[0].idle
            advice = f"A conversation left {plural(idle, 'tool')} uncalled: remove those that the agent does not need"
        else:
            return f"Offer fewer tools, or shorten their descriptions: {self._each_tenth(spent)}.", 0
        return f"{advice}, to save up to {self._said(share * spent)}.", share * spent

    def _uncached(self, spent: float) -> tuple[str, float]:
        if not (saves := self._total("avoidable_uncached")):
            return "These prompts are too short for the provider's cache, or the model has none: nothing to change.", 0
        hit = {(one.conversation, one.model) for one in self._sample if one.usage.get("cache_read")}
        weights = Counter[bool]()
        for record in self._with("uncached"):
            weights[(record.conversation, record.model) in hit] += 1
        if weights[True] > weights[False] or self._unit == "prefill":
            advice = "The cache missed for no visible reason: keep a conversation to one key, server and set of options"
        else:
            advice = "The provider's cache is off: set `cache.mark: auto`, or have the client or its gateway turn it on"
        return f"{advice}, to save up to {self._said(saves)}.", saves

    def _expired(self, spent: float) -> tuple[str, float]:
        pauses = [record.idle_seconds for record in self._with("expired") if record.idle_seconds]
        usual = f" of about {_minutes(median(pauses))}" if pauses else ""
        advice = f"Pauses{usual} outlasted the cache: start anew after a long one, or set `cache.keep_warm`"
        saves = self._total("avoidable_expired")
        return f"{advice}, to save up to {self._said(saves)}.", saves

    def _prefix_changed(self, spent: float) -> tuple[str, float]:
        place, _ = _largest(({one.changed: 100}, one.causes["prefix_changed"]) for one in self._with("prefix_changed"))
        advice = f"The client keeps changing {place or 'text that it has sent before'}: hold it still, or move"
        saves = self._total("avoidable_prefix_changed")
        return f"{advice} what changes into the newest message, to save about {self._said(saves)}.", saves

    def _cuts(self, spent: float) -> tuple[str, float]:
        saved, cost = self._total("cuts_saved"), self._total("breaks") + self._total("rereads")
        figures = f"The cuts cost {self._said(cost)} in all, and have saved {self._said(saved)} so far"
        if saved >= cost:
            return f"{figures}: nothing to change.", 0
        loss = (cost - saved) * spent / cost
        return f"{figures}: unless the window forced them, `extends: lossless` saves the difference.", loss

    def _with(self, cause: str) -> list[RequestRecord]:
        return [record for record in self._sample if cause in record.causes]

    def _tool_uses(self, cause: str) -> list[tuple[ToolUse, float]]:
        """Each thread's as of its latest request, with that thread's share of this cause."""
        latest: dict[tuple[str, ...], ToolUse] = {}
        weights: dict[tuple[str, ...], float] = {}
        for record in sorted(self._sample, key=lambda record: (record.step, record.time)):
            thread = (record.team, record.user, record.conversation, record.thread)
            weights[thread] = weights.get(thread, 0) + record.causes.get(cause, 0)
            if record.tool_use:
                latest[thread] = record.tool_use
        whole = sum(weights.values())
        return [(use, weights[thread] / whole) for thread, use in latest.items()] if whole else []

    def _total(self, name: str) -> float:
        return self._counts.get(f"{name}_{self._unit}", 0)

    def _each_tenth(self, spent: float) -> str:
        return f"each tenth less saves {self._said(spent / 10)}"

    def _said(self, value: float) -> str:
        return amount(value, self._unit)


def _largest(weighed: Iterable[tuple[Mapping[str, int], float]]) -> tuple[str, float]:
    """The name with the largest weighted sum of percentages, and that sum as a share."""
    sums: dict[str, float] = {}
    for percentages, weight in weighed:
        for name, percentage in percentages.items():
            sums[name] = sums.get(name, 0) + percentage / 100 * weight
    return max(sums.items(), key=lambda item: item[1], default=("", 0.0))


def _minutes(seconds: float) -> str:
    return plural(round(seconds / 60), "minute") if seconds < 5400 else plural(round(seconds / 3600), "hour")
