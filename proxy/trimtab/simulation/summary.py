"""A comparison's figures and words, the same on the terminal, in JSON and in the report."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from trimtab.ledger.totals import amount
from trimtab.ledger.why import Why
from trimtab.policy.presets import PRESETS
from trimtab.simulation.comparison import DIRECT, Comparison, Sums, ratio
from trimtab.telemetry.plain_text import counted, excerpt
from trimtab.traces.stand_ins import has_stand_in_tools

DEFAULT_PRESET = "balanced"
MODELS_NAMED, MODEL_CHARS = 3, 60


class Row(NamedTuple):
    label: str
    cells: list[str]
    is_headline: bool = False


def verdict_of(comparison: Comparison) -> str:
    """One sentence on the team's policy if one was named, and otherwise on the default preset."""
    totals, name = comparison.sums(), _leading_column(comparison)
    direct, ours = totals[DIRECT], totals[name]
    through = f"Through trimtab ({name})"
    if direct.usd is None or ours.usd is None:
        return f"{through}, these prompts would have cost {_difference(ours.cost, direct.cost)}."
    priced = counted(comparison.requests - comparison.unpriced().total(), "request")
    cost = f"would have cost {_dollars(direct.usd)} uncut" if comparison.shortened() else f"cost {_dollars(direct.usd)}"
    return (
        f"At list prices, {priced} {cost}. "
        f"{through} that would have been {_dollars(ours.usd)}, or {_difference(ours.usd, direct.usd)}."
    )


def why_of(comparison: Comparison) -> tuple[str, Why]:
    """The logs' own bill by cause, and its heading."""
    why = comparison.why(_leading_column(comparison))
    has_filler = any(has_stand_in_tools(run.first.conversation.toolset) for run in comparison.runs)
    remark = " (`system` includes the tools that the logs leave out)" * has_filler
    return f"Where the {amount(why.spent, why.unit)} went{remark}:", why


def _leading_column(comparison: Comparison) -> str:
    last = comparison.columns[-1].name
    return DEFAULT_PRESET if last in PRESETS else last


def _difference(figure: float, direct: float) -> str:
    share = ratio(figure, direct) - 1
    return f"{abs(share):.1%} {'more' if share > 0 else 'less'}" if round(share, 3) else "the same"


def _dollars(usd: float) -> str:
    return f"${usd:,.2f}" if usd >= 0.1 else f"${usd:.4f}"


def heading_of(comparison: Comparison) -> str:
    window = f", window {comparison.window:,}" if comparison.window else ""
    return f"{counted(len(comparison.runs), 'run')}, {counted(comparison.requests, 'request')}{window}"


def rows_of(comparison: Comparison) -> list[Row]:
    direct, *others = totals = list(comparison.sums().values())

    def row(label: str, figure: Callable[[Sums], float]) -> Row:
        return Row(label, [_amount(figure(column)) for column in totals])

    def changes(figure: Callable[[Sums], float]) -> list[str]:
        return ["", *(change(figure(column), figure(direct)) for column in others)]

    dollars = Row("dollars", [_dollars(column.usd or 0) for column in totals], is_headline=True)
    return [
        *([] if direct.usd is None else [dollars]),
        row("tokens", lambda column: column.tokens),
        Row("  against direct", changes(lambda column: column.tokens)),
        row("cost with caching", lambda column: column.cost),
        Row("  against direct", changes(lambda column: column.cost), is_headline=True),
        row("largest prompt", lambda column: column.largest_prompt),
        row("cache breaks", lambda column: column.breaks),
        row("re-reads", lambda column: column.rereads),
        row("cut to fit", lambda column: column.fitted),
        row("overflows", lambda column: column.overflows),
    ]


def _amount(figure: float) -> str:
    """Short enough for six columns on a narrow terminal."""
    return f"{figure / 1e6:,.2f}M" if figure >= 1e6 else f"{figure:,.0f}"


def change(figure: float, direct: float) -> str:
    percent = round(100 * (ratio(figure, direct) - 1), 1)
    return f"{percent:+.1f}%" if percent else "0%"


def remarks_on(comparison: Comparison) -> list[str]:
    prices = {(provider.read_price, provider.write_price) for provider in comparison.providers}
    (read, write), *others = prices
    rule = "each at its model's price" if others else f"a cached one counts {read:g}, a fresh one {write:g}"
    remarks = [f"Cost is in prompt tokens: {rule}.", *_on_dollars(comparison), *lacks_of(comparison)]
    if any(totals.overflows for totals in comparison.sums().values()):
        remarks.append("Direct, an overflow is a prompt over the window, which the server cuts or rejects.")
        remarks.append("trimtab also keeps room for the reply, and refuses what it cannot fit.")
        remarks.append("With --local an overflow is billed as Ollama would cut it, and otherwise as if it had fitted.")
    if not any(step.window for column in comparison.columns for run in column.runs for step in run):
        remarks.append("No window is set. Add --window N to see what would overflow.")
    remarks.append("Where a recorded reply quotes something that was cut, the cost of reading it again is included.")
    return remarks


def _on_dollars(comparison: Comparison) -> Iterator[str]:
    unpriced = comparison.unpriced()
    if unpriced.total() < comparison.requests:
        is_recorded = any(step.prompt_usd for run in comparison.recorded for step in run)
        source = "the usage that the logs recorded" if is_recorded else "our own count of tokens"
        yield f"Dollars include the output, and go by {source}. A subscription is not billed by the token."
    if runs := comparison.shortened():
        paid, uncut = sum(map(comparison.paid, runs)), sum(comparison.sums(run)[DIRECT].usd or 0 for run in runs)
        yield (
            f"The prompts of {counted(len(runs), 'run')} were already cut, by trimtab or by the agent, and so cost "
            f"{_dollars(paid)}. Direct counts them uncut, at about {_dollars(uncut)}."
        )
    if unpriced and any(provider.read_price for provider in comparison.providers):
        names = ", ".join(excerpt(model, MODEL_CHARS) or "no model" for model, _ in unpriced.most_common(MODELS_NAMED))
        advice = "name a model with --model, or set `prices` in a policy"
        yield f"No price is known for {counted(unpriced.total(), 'request')} ({names}): {advice}."


def lacks_of(comparison: Comparison) -> list[str]:
    """What the logs leave out, and what the replay does about it."""
    sources = {id(step.source): step.source for run in comparison.runs for step in run.steps}.values()
    lacks = [f"Not in {source.format} logs: {lack}." for source in sources for lack in source.lacks]
    if untimed := sum(step.turn.at is None for run in comparison.runs for step in run.steps):
        lacks.append(f"No time is logged for {counted(untimed, 'request')}, so no pause lets the cache expire there.")
    return list(dict.fromkeys(lacks))


def as_json(comparison: Comparison, warnings: list[str]) -> dict[str, Any]:
    [(provider, _)] = comparison.providers.most_common(1)
    shortened = set(comparison.shortened())
    return {
        "summary": verdict_of(comparison),
        "requests": comparison.requests,
        "window": comparison.window,
        "read_price": provider.read_price,
        "write_price": provider.write_price,
        "totals": _with_ratios(comparison.sums()),
        "runs": [
            {
                "name": run.name,
                "file": run.first.place.file,
                "line": run.first.place.line,
                "format": run.first.format,
                "models": sorted(set(comparison.models[index])),
                "requests": len(run.steps),
                "totals": _with_ratios(comparison.sums(index)),
                "already_cut": index in shortened,
            }
            for index, run in enumerate(comparison.runs)
        ],
        "why": why_of(comparison)[1].as_json(),
        "lacks": lacks_of(comparison),
        "unpriced": comparison.unpriced(),
        "warnings": warnings,
    }


def _with_ratios(totals: Mapping[str, Sums]) -> dict[str, dict[str, float | None]]:
    direct = totals[DIRECT]
    return {
        name: column._asdict()
        | {
            "tokens_ratio": round(ratio(column.tokens, direct.tokens), 4),
            "cost_ratio": round(ratio(column.cost, direct.cost), 4),
        }
        for name, column in totals.items()
    }
