"""The bills of the same runs, direct and under each policy, and their totals."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trimtab.providers.provider import Provider
from trimtab.simulation.replay import Fit
from trimtab.traces.runs import Run

DIRECT = "direct"
# A model that read less than this share of what the log holds was sent a shorter prompt. Tokenizers differ by less.
SHORTENED = 0.75


class Billed(NamedTuple):
    layers: dict[str, int]
    tokens: int
    cached: int
    broke: bool  # the prompt does not extend the one before it in its run
    fit: Fit
    window: int | None
    cost: float  # of the prompt, in plain input tokens
    usd: float | None  # of the prompt; None if the model's price is unknown


class Recorded(NamedTuple):
    """One request's dollars by the log."""

    prompt_usd: float | None  # None where it has no usage
    output_usd: float
    prompt_tokens: int = 0


class Totals(NamedTuple):
    tokens: int
    cached_tokens: int
    cost: float
    usd: float | None  # with the output, of the requests whose model has a price
    largest_prompt: int
    breaks: int
    fitted: int
    overflows: int


@dataclass(slots=True)
class Column:
    name: str
    runs: list[list[Billed]] = field(default_factory=list)
    failures: Counter[str] = field(default_factory=Counter)  # requests, by stage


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

    def note(self, model: str, provider: Provider, recorded: Recorded) -> None:
        self.models[-1].append(model)
        self.providers[provider] += 1
        self.recorded[-1].append(recorded)

    @property
    def requests(self) -> int:
        return sum(len(run.steps) for run in self.runs)

    def unpriced(self) -> Counter[str]:
        """The requests of each model that has no price."""
        runs = zip(self.models, self.columns[0].runs, strict=True)
        return Counter(model for run in runs for model, step in zip(*run, strict=True) if step.usd is None)

    def totals(self, run: int | None = None) -> dict[str, Totals]:
        """By column: of one run, or of all."""
        chosen = range(len(self.runs)) if run is None else [run]
        return {
            column.name: _totals_of(
                [step for index in chosen for step in column.runs[index]],
                sum(self._usd(column, index) for index in chosen),
            )
            for column in self.columns
        }

    def whole_requests(self, run: int) -> int:
        """How many requests came before the first whose recorded prompt shrank while the log's did not.

        From there on, something cut the prompts on their way, as in a session under `trimtab run`. Their usage has a
        saving in it already, and to scale by it would count that twice.
        """
        read, logged = 0, 0
        for place, (real, step) in enumerate(zip(self.recorded[run], self.columns[0].runs[run], strict=True)):
            if real.prompt_usd:
                if real.prompt_tokens < min(read, SHORTENED * step.tokens) and step.tokens >= logged:
                    return place
                read, logged = real.prompt_tokens, step.tokens
        return len(self.recorded[run])

    def shortened(self) -> list[int]:
        """The runs whose prompts were cut before the model read them."""
        return [run for run, recorded in enumerate(self.recorded) if self.whole_requests(run) < len(recorded)]

    def paid(self, run: int) -> float:
        """By the recorded usage alone."""
        return sum((real.prompt_usd or 0) + real.output_usd for real in self.recorded[run])

    def _usd(self, column: Column, run: int) -> float:
        """The replay gives a column's share of the direct bill, and the log's usage gives that bill's size.

        A model counts more tokens than a log shows, since it has its own tokenizer and reads its own hidden thinking.
        """
        recorded = self.recorded[run]
        pairs = zip(recorded[: self.whole_requests(run)], self.columns[0].runs[run], strict=False)
        known = [(real.prompt_usd, step.usd) for real, step in pairs if real.prompt_usd and step.usd]
        scale = ratio(sum(real for real, _ in known), sum(modelled for _, modelled in known))
        return scale * sum(step.usd or 0 for step in column.runs[run]) + sum(real.output_usd for real in recorded)


def ratio(part: float, direct: float) -> float:
    return part / direct if direct else 1.0


def _totals_of(steps: Sequence[Billed], usd: float) -> Totals:
    return Totals(
        tokens=sum(step.tokens for step in steps),
        cached_tokens=sum(step.cached for step in steps),
        cost=round(sum(step.cost for step in steps), 2),
        usd=round(usd, 6) if any(step.usd is not None for step in steps) else None,
        largest_prompt=max(step.tokens for step in steps),
        breaks=sum(step.broke for step in steps),
        fitted=sum(step.fit is Fit.FITTED for step in steps),
        overflows=sum(step.fit is Fit.OVERFLOWS for step in steps),
    )
