"""The bills of the same runs, direct and under each policy, and their sums."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trimtab.ledger.totals import Totals, amount, plural
from trimtab.ledger.why import Cause, Why, explain
from trimtab.providers.provider import Provider
from trimtab.simulation.replay import Fit
from trimtab.store.ledger_rows import add_counts
from trimtab.telemetry.record import RequestRecord
from trimtab.traces.runs import Run

DIRECT = "direct"


class Billed(NamedTuple):
    """Sizes are in the model's tokens, where the log's usage shows them."""

    layers: dict[str, int]
    tokens: int
    cached: int
    broke: bool  # the prompt does not extend the one before it in its run
    fit: Fit
    window: int | None
    counted: int  # the prompt by our own count
    cost: float  # of the prompt and of what is read again, in plain input tokens by our own count
    token_usd: float | None  # None if the model's price is unknown
    reread: bool = False  # the reply needed something that had been cut

    @property
    def usd(self) -> float:
        return self.cost * (self.token_usd or 0)


class Recorded(NamedTuple):
    """One request by the log."""

    record: RequestRecord
    prompt_usd: float | None  # None where it has no usage
    other_usd: float  # its output, and what the provider did on its own
    is_whole: bool  # nothing had cut its prompt on the way


class Sums(NamedTuple):
    """One column of the report."""

    tokens: int
    cached_tokens: int
    cost: float
    usd: float | None  # with the output, of the requests whose model has a price
    largest_prompt: int
    breaks: int
    rereads: int
    fitted: int
    overflows: int


@dataclass(slots=True)
class Column:
    name: str
    runs: list[list[Billed]] = field(default_factory=list)
    totals: list[Totals] = field(default_factory=list)  # of each run, as the ledger would have them
    failures: Counter[str] = field(default_factory=Counter)  # requests, by stage

    def add(self, billed: Billed, record: RequestRecord) -> None:
        self.runs[-1].append(billed)
        add_counts(self.totals[-1].counts, record.counts())
        self.failures.update(record.failed_stages)


@dataclass(slots=True)
class Comparison:
    runs: list[Run]
    columns: Sequence[Column]  # direct comes first
    window: int | None
    recorded: list[list[Recorded]] = field(default_factory=list)
    models: list[list[str]] = field(default_factory=list)
    providers: Counter[Provider] = field(default_factory=Counter)  # requests, by provider

    def begin(self, run: Run) -> None:
        self.runs.append(run)
        self.recorded.append([])
        self.models.append([])
        for column in self.columns:
            column.runs.append([])
            column.totals.append(Totals())

    def note(self, model: str, provider: Provider, recorded: Recorded) -> None:
        recorded.record.conversation = str(len(self.runs))
        self.models[-1].append(model)
        self.providers[provider] += 1
        self.recorded[-1].append(recorded)

    @property
    def requests(self) -> int:
        return sum(len(run.steps) for run in self.runs)

    def unpriced(self) -> Counter[str]:
        """The requests of each model that has no price."""
        runs = zip(self.models, self.columns[0].runs, strict=True)
        return Counter(model for run in runs for model, step in zip(*run, strict=True) if step.token_usd is None)

    def sums(self, run: int | None = None) -> dict[str, Sums]:
        """By column: of one run, or of all."""
        chosen = range(len(self.runs)) if run is None else [run]
        direct = [step for index in chosen for step in self.columns[0].runs[index]]
        # The replay's own bill, on the scale of the sizes. Only the dollars weigh each run by its recorded usage.
        scale = ratio(sum(step.tokens for step in direct), sum(step.counted for step in direct))
        return {
            column.name: _sums_of(
                [step for index in chosen for step in column.runs[index]],
                scale * sum(step.cost for index in chosen for step in column.runs[index]),
                sum(self._usd(column, index) for index in chosen),
            )
            for column in self.columns
        }

    def why(self, column: str) -> Why:
        """Of the bill that the logs show. The runs that it lists are those that this column left uncut."""
        totals, records = Totals(), [one.record for run in self.recorded for one in run]
        for record in records:
            add_counts(totals.counts, record.counts())
        own = next(each for each in self.columns if each.name == column).totals
        runs = [(run.name or f"run {index + 1}", own[index]) for index, run in enumerate(self.runs)]
        why = explain(totals, records, runs)
        # A column's own totals go by our count, so the log's dollars replace theirs.
        paid = {name: self.paid(index) for index, (name, _) in enumerate(runs)} if why.unit == "usd" else {}
        uncut = [one._replace(paid=paid.get(one.conversation, one.paid)) for one in why.uncut]
        causes = sorted([*why.causes, *self._overflow(why)], key=lambda cause: -cause.amount)
        return why._replace(causes=causes, uncut=sorted(uncut, key=lambda one: -one.paid))

    def _overflow(self, why: Why) -> list[Cause]:
        """The logs' requests are billed as if they fitted. A local server reads more, since its cut keeps moving."""
        direct = self.sums()[DIRECT]
        if why.unit != "prefill" or not direct.overflows or (extra := direct.cost - why.spent) <= 0:
            return []
        advice = f"{plural(direct.overflows, 'prompt')} did not fit: let trimtab fit them, or raise the window"
        return [Cause("overflow", extra, f"{advice}, to save up to {amount(extra, why.unit)}.", extra)]

    def shortened(self) -> list[int]:
        """The runs whose prompts were cut before the model read them."""
        return [run for run, recorded in enumerate(self.recorded) if not recorded[-1].is_whole]

    def paid(self, run: int) -> float:
        """By the recorded usage alone."""
        return sum(one.record.sent_usd or 0 for one in self.recorded[run])

    def _usd(self, column: Column, run: int) -> float:
        """The replay gives a column's share of the direct bill, and the log's usage gives that bill's size."""
        recorded = self.recorded[run]
        pairs = zip(recorded, self.columns[0].runs[run], strict=True)
        known = [(real.prompt_usd, step.usd) for real, step in pairs if real.prompt_usd and real.is_whole and step.usd]
        scale = ratio(sum(real for real, _ in known), sum(modelled for _, modelled in known))
        return scale * sum(step.usd for step in column.runs[run]) + sum(real.other_usd for real in recorded)


def ratio(part: float, direct: float) -> float:
    return part / direct if direct else 1.0


def _sums_of(steps: Sequence[Billed], cost: float, usd: float) -> Sums:
    return Sums(
        tokens=sum(step.tokens for step in steps),
        cached_tokens=sum(step.cached for step in steps),
        cost=round(cost, 2),
        usd=round(usd, 6) if any(step.token_usd is not None for step in steps) else None,
        largest_prompt=max(step.tokens for step in steps),
        breaks=sum(step.broke for step in steps),
        rereads=sum(step.reread for step in steps),
        fitted=sum(step.fit is Fit.FITTED for step in steps),
        overflows=sum(step.fit is Fit.OVERFLOWS for step in steps),
    )
