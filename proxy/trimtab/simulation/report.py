"""The HTML report: one file, with no script and nothing to fetch."""

from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files

from trimtab.ledger.totals import amount
from trimtab.page.axes import CHART_STYLE
from trimtab.page.context_chart import Point, ceiling_of, context_chart, context_legend
from trimtab.simulation.comparison import DIRECT, Billed, Comparison, Sums
from trimtab.simulation.replay import Fit
from trimtab.simulation.summary import change, heading_of, remarks_on, rows_of, verdict_of, why_of
from trimtab.telemetry.plain_text import counted, printable

OPEN_RUNS = 10
CHART_HEIGHT = 190

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>trimtab simulate</title>"""


def report_of(comparison: Comparison, warnings: Sequence[str]) -> str:
    style = CHART_STYLE + (files(__package__) / "report.css").read_text()
    parts = [
        _HEAD,
        f"<style>\n{style}</style>",
        "<h1>trimtab simulate</h1>",
        f"<p><b>{_text(verdict_of(comparison))}</b></p>",
        f"<p>{heading_of(comparison)}</p>",
        *_table(comparison),
        *(f"<p>{_text(remark)}</p>" for remark in remarks_on(comparison)),
        *(f'<p class="warning">{_text(warning)}</p>' for warning in warnings),
        *_causes(comparison),
        "<h2>Context size by layer, in tokens</h2>",
        context_legend([point for column in comparison.columns for run in column.runs for point in _points(run)]),
        *(part for index in range(len(comparison.runs)) for part in _run(comparison, index)),
        "</html>\n",
    ]
    return "\n".join(parts)


def _text(text: str) -> str:
    return escape(printable(text))


def _table(comparison: Comparison) -> Iterator[str]:
    names = "".join(f'<th scope="col">{_text(column.name)}</th>' for column in comparison.columns)
    yield f'<div class="totals"><table><thead><tr><th></th>{names}</tr></thead><tbody>'
    for label, cells, is_headline in rows_of(comparison):
        opening = '<tr class="headline">' if is_headline else "<tr>"
        yield f'{opening}<th scope="row">{label}</th>{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'
    yield "</tbody></table></div>"


def _causes(comparison: Comparison) -> Iterator[str]:
    heading, why = why_of(comparison)
    yield f"<h2>{_text(heading)}</h2><ul>"
    for cause in why.causes:
        figure = f"{amount(cause.amount, why.unit)}, {why.share_of(cause)}"
        yield f"<li><b>{_text(figure)}: {_text(cause.title)}.</b> {_text(cause.advice)}</li>"
    yield "</ul>"
    yield from (f"<p>{_text(f'{one.conversation} was not cut: {one.sentence}.')}</p>" for one in why.uncut)


def _points(steps: Sequence[Billed]) -> list[Point]:
    return [Point(s.tokens, s.layers, s.cached, s.window, s.broke, s.fit is Fit.OVERFLOWS) for s in steps]


def _run(comparison: Comparison, index: int) -> Iterator[str]:
    run, totals = comparison.runs[index], comparison.sums(index)
    ceiling = ceiling_of([point for column in comparison.columns for point in _points(column.runs[index])])
    about = f"{counted(len(run.steps), 'request')}, from {run.first.place}"
    yield "<details open>" if index < OPEN_RUNS else "<details>"
    yield f"<summary><b>{_text(run.name) or f'Run {index + 1}'}</b> <span>{_text(about)}</span></summary>"
    yield f'<p>{_text(run.task)}</p><div class="charts">'
    for column in comparison.columns:
        caption = _caption(totals[column.name], None if column.name == DIRECT else totals[DIRECT])
        yield f"<figure><figcaption><b>{_text(column.name)}</b>{caption}</figcaption>"
        yield f"{context_chart(_points(column.runs[index]), ceiling, CHART_HEIGHT)}</figure>"
    yield "</div></details>"


def _caption(totals: Sums, direct: Sums | None) -> str:
    if direct is None:
        return f"tokens {totals.tokens:,}, cost {totals.cost:,.0f}"
    return f"tokens {change(totals.tokens, direct.tokens)}, cost {change(totals.cost, direct.cost)}"
