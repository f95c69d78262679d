"""A comparison's figures and words, the same on the terminal, in JSON and in the report."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from trimtab.cli.plain_text import counted
from trimtab.cli.simulation.comparison import DIRECT, Comparison, Totals, ratio


class Row(NamedTuple):
    label: str
    cells: list[str]
    is_headline: bool = False


def heading_of(comparison: Comparison) -> str:
    window = f", window {comparison.window:,}" if comparison.window else ""
    return f"{counted(len(comparison.runs), 'run')}, {counted(comparison.requests, 'request')}{window}"


def rows_of(comparison: Comparison) -> list[Row]:
    direct, *others = totals = list(comparison.totals().values())

    def row(label: str, figure: Callable[[Totals], float]) -> Row:
        return Row(label, [_amount(figure(column)) for column in totals])

    def changes(figure: Callable[[Totals], float]) -> list[str]:
        return ["", *(change(figure(column), figure(direct)) for column in others)]

    return [
        row("tokens", lambda column: column.tokens),
        Row("  against direct", changes(lambda column: column.tokens)),
        row("cost with caching", lambda column: column.cost),
        Row("  against direct", changes(lambda column: column.cost), is_headline=True),
        row("largest prompt", lambda column: column.largest_prompt),
        row("cache breaks", lambda column: column.breaks),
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
    read, write = comparison.prices
    remarks = [f"Cost is in prompt tokens: a cached one counts {read:g}, a fresh one {write:g}."]
    if any(totals.overflows for totals in comparison.totals().values()):
        remarks.append("Direct, an overflow is a prompt over the window, which the server cuts or rejects.")
        remarks.append("trimtab also keeps room for the reply, and refuses what it cannot fit.")
        remarks.append("With --local an overflow is billed as Ollama would cut it, and otherwise as if it had fitted.")
    if not any(step.window for column in comparison.columns for run in column.runs for step in run):
        remarks.append("No window is set. Add --window N to see what would overflow.")
    remarks.append("Replies are recorded: a live model may fetch back what was cut, and that is not billed here.")
    return remarks


def as_json(comparison: Comparison, warnings: list[str]) -> dict[str, Any]:
    return {
        "requests": comparison.requests,
        "window": comparison.window,
        "read_price": comparison.prices.read,
        "write_price": comparison.prices.write,
        "totals": _with_ratios(comparison.totals()),
        "runs": [
            {
                "name": run.name,
                "file": run.first.place.file,
                "line": run.first.place.line,
                "requests": len(run.steps),
                "totals": _with_ratios(comparison.totals(index)),
            }
            for index, run in enumerate(comparison.runs)
        ],
        "warnings": warnings,
    }


def _with_ratios(totals: Mapping[str, Totals]) -> dict[str, dict[str, float]]:
    direct = totals[DIRECT]
    return {
        name: column._asdict()
        | {
            "tokens_ratio": round(ratio(column.tokens, direct.tokens), 4),
            "cost_ratio": round(ratio(column.cost, direct.cost), 4),
        }
        for name, column in totals.items()
    }
