"""`trimtab stats`: what was saved, from the ledger."""

import argparse
import json
from typing import Any, NamedTuple

from rich.table import Table

from trimtab.cli.ledger_access import add_ledger_flags, read_ledger
from trimtab.cli.options import CommandError
from trimtab.cli.terminal import report_console
from trimtab.ledger.comparison import LEAST_CONVERSATIONS, MEASURES, TOO_FEW, Comparison
from trimtab.ledger.reader import MOST_RANKED, LedgerReader, Viewer
from trimtab.ledger.summary import BY_USER, Summary
from trimtab.ledger.times import parse_time
from trimtab.ledger.totals import Totals, amount, percent, plural, ranked
from trimtab.ledger.wording import NOT_KEPT, gaps_of
from trimtab.telemetry.plain_text import printable
from trimtab.telemetry.record import iso_time

_KINDS = {"usd": "", "cost": "no known price", "prefill": "prefill"}


class Report(NamedTuple):
    summary: Summary
    rows: list[tuple[str, Totals, dict[str, Any]]]  # the name, the totals, and both as JSON
    more: bool
    gaps: list[str]  # what the ledger could not keep


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--since", default="7d", help="an age such as 24h, or a date or time in UTC (default: 7d)")
    groupings = ("team", "model", "user", "agent", "project", "conversation", "day")
    parser.add_argument("--by", default="team", choices=groupings, help="what each row is (default: team)")
    about = "which conversations come first: the newest, the dearest, or those that saved most (default: time)"
    parser.add_argument("--sort", default="time", choices=("time", "cost", "saving"), help=about)
    parser.add_argument("--limit", type=int, default=200, help="how many conversations (default: 200)")
    add_ledger_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    if not 0 < arguments.limit <= 1_000_000:
        raise CommandError("--limit takes a number from 1 to 1,000,000")
    if arguments.sort != "time" and (arguments.by != "conversation" or arguments.limit >= MOST_RANKED):
        raise CommandError(f"--sort goes with --by conversation, and a --limit under {MOST_RANKED:,}")
    report = read_ledger(arguments, lambda reader, viewer: _report(reader, viewer, arguments))
    if arguments.json:
        answer = {
            "since": iso_time(report.summary.since),
            "rows": [row for _, _, row in report.rows],
            "more": report.more,
            "total": report.summary.totals.as_json(),
            "not_kept": report.summary.unsplit.as_json() if report.summary.unsplit.counts else None,
            "gaps": report.gaps,
            "rollout": [comparison.as_json() for comparison in report.summary.comparisons],
        }
        print(json.dumps(answer))
    else:
        _print(report, arguments.by)
    return 0


async def _report(reader: LedgerReader, viewer: Viewer, arguments: argparse.Namespace) -> Report:
    since, by = parse_time(arguments.since, "--since"), arguments.by
    summary = await reader.summary(viewer, since, by_user=by in BY_USER)
    gaps, start, limit = gaps_of(summary, since), summary.since, arguments.limit
    if by != "conversation":
        groups = sorted(summary.groups[by].items()) if by == "day" else ranked(summary.groups[by])
        return Report(summary, [(name, one, {by: name} | one.as_json()) for name, one in groups], False, gaps)
    if arguments.sort == "time":
        found, older = await reader.conversations(viewer, limit, start)
        more = older is not None
    else:
        top = await reader.top_conversations(viewer, arguments.sort, limit + 1, start)
        found, more = top[:limit], len(top) > limit
    if (evicted := await reader.evicted_until(viewer, "conversations")) > start:
        gaps.append(f"Conversations that ended by {iso_time(evicted)[:16]}Z are no longer kept, but are in the total.")
    if beyond := sum(one.beyond_period for one in found):
        gaps.append(f"For {plural(beyond, 'conversation')} the figures include requests from before the period.")
    return Report(summary, [(one.conversation, one.totals, one.as_json()) for one in found], more, gaps)


def _print(report: Report, by: str) -> None:
    console, totals = report_console(), report.summary.totals
    since = f"since {iso_time(report.summary.since)[:16].replace('T', ' ')} UTC"
    if not (report.rows or totals.counts):
        console.print(f"No requests are recorded {since}. Send some with `trimtab run -- claude`, or check --store.")
        return
    console.print("\n".join(totals.sentences()), soft_wrap=True)
    console.print(f"{plural(totals.count('requests'), 'request')} {since}.", soft_wrap=True)
    if estimated := totals.count("estimated"):
        console.print(f"The upstream reported no usage for {estimated:,} of them, so their figures are estimates.")
    console.print()
    console.print(_table(report, by))
    if report.more:
        console.print("There are more conversations: raise --limit to see them.")
    for gap in report.gaps:
        console.print(gap, soft_wrap=True)
    for comparison in report.summary.comparisons:
        console.print(f"\n{comparison.heading()}, in team {printable(comparison.team)}", soft_wrap=True)
        console.print(_compared(comparison))
        if comparison.differences[0].interval is None:
            console.print(f"There are {TOO_FEW}: each side needs {LEAST_CONVERSATIONS} conversations.")


def _table(report: Report, by: str) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(by, overflow="fold")
    for heading in ("requests", "direct", "through trimtab", "saved", "share"):
        table.add_column(heading, justify="right")
    table.add_column("")
    unsplit = [(NOT_KEPT, report.summary.unsplit)] if report.summary.unsplit.counts else []
    for name, totals in [*((name, totals) for name, totals, _ in report.rows), *unsplit]:
        lead = [printable(name) or "(none)", f"{totals.count('requests'):,}"]
        for bill in totals.bills():
            amounts = [amount(value, bill.unit) for value in (bill.direct, bill.sent, bill.saved)]
            rescued = bill.unit == "prefill" and f"{plural(totals.rescued(bill.shadow), 'prompt')} rescued"
            remarks = filter(None, [bill.shadow and "shadow: would have been", _KINDS[bill.unit], rescued])
            table.add_row(*lead, *amounts, percent(bill.share), ", ".join(map(str, remarks)))
            lead = ["", ""]
        if lead[0]:
            table.add_row(*lead)
    return table


def _compared(comparison: Comparison) -> Table:
    table = Table("per conversation", box=None, pad_edge=False)
    for heading in ("enforced", "shadow", "difference, 95% interval"):
        table.add_column(heading, justify="right")
    table.add_column("")
    for found in comparison.differences:
        table.add_row(MEASURES[found.measure], *found.cells(), found.verdict)
    return table
