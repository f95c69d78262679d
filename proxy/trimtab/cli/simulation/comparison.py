"""Sends the same runs direct and under each policy, and bills each way."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trimtab.cli.simulation.bill import Block, PrefixCache, blocks_of, extends, truncated
from trimtab.cli.simulation.replay import Fit, Sender
from trimtab.cli.traces.runs import Run

DIRECT = "direct"


class Prices(NamedTuple):
    """Of a cached token and a fresh one, where a token with no caching costs 1."""

    read: float
    write: float


class Billed(NamedTuple):
    layers: dict[str, int]
    tokens: int
    cached: int
    broke: bool  # the prompt does not extend the one before it in its run
    fit: Fit
    window: int | None


class Totals(NamedTuple):
    tokens: int
    cached_tokens: int
    cost: float
    largest_prompt: int
    breaks: int
    fitted: int
    overflows: int


@dataclass(slots=True)
class Column:
    name: str
    runs: list[list[Billed]] = field(default_factory=list)
    failures: Counter[str] = field(default_factory=Counter)  # requests, by stage


@dataclass(frozen=True, slots=True)
class Comparison:
    runs: Sequence[Run]
    columns: Sequence[Column]  # direct comes first
    prices: Prices
    window: int | None

    @property
    def requests(self) -> int:
        return sum(len(run.steps) for run in self.runs)

    def totals(self, run: int | None = None) -> dict[str, Totals]:
        """By column: of one run, or of all."""
        chosen = slice(None) if run is None else slice(run, run + 1)
        return {
            column.name: _totals_of([step for steps in column.runs[chosen] for step in steps], self.prices)
            for column in self.columns
        }


def billed_columns(
    runs: Sequence[Run], senders: Mapping[str, Sender], local: bool, advance: Callable[[], None]
) -> list[Column]:
    """Run by run, so that every column finds a run's results still in the rewrite's caches."""
    columns = [Column(name) for name in senders]
    caches: defaultdict[tuple[str, str], PrefixCache] = defaultdict(PrefixCache)
    for run in runs:
        for column in columns:
            billed: list[Billed] = []
            before: Sequence[Block] = ()
            for step, sent in zip(run.steps, senders[column.name].replay(run), strict=True):
                blocks = blocks_of(sent.prompt)
                tokens, cache = sum(sent.layers.values()), caches[column.name, step.source.model]
                if local and sent.window and tokens > sent.window:
                    # Only what the server reads afresh costs anything, and its cut moves the prompt's start.
                    blocks = truncated(blocks, sent.window)
                    cached = tokens - (sum(block.tokens for block in blocks) - cache.read(blocks))
                else:
                    cached = cache.read(blocks)
                broke, before = not extends(blocks, before), blocks
                billed.append(Billed(sent.layers, tokens, cached, broke, sent.fit, sent.window))
                column.failures.update(set(sent.failed_stages))
                advance()
            column.runs.append(billed)
    return columns


def ratio(part: float, direct: float) -> float:
    return part / direct if direct else 1.0


def _totals_of(steps: Sequence[Billed], prices: Prices) -> Totals:
    tokens, cached = sum(step.tokens for step in steps), sum(step.cached for step in steps)
    return Totals(
        tokens=tokens,
        cached_tokens=cached,
        cost=round(cached * prices.read + (tokens - cached) * prices.write, 2),
        largest_prompt=max(step.tokens for step in steps),
        breaks=sum(step.broke for step in steps),
        fitted=sum(step.fit is Fit.FITTED for step in steps),
        overflows=sum(step.fit is Fit.OVERFLOWS for step in steps),
    )
