"""`trimtab why`: the bill by cause, dearest first, each with advice."""

import argparse
import json

from trimtab.cli.ledger_access import add_ledger_flags, read_ledger
from trimtab.cli.options import CommandError
from trimtab.cli.terminal import report_console
from trimtab.ledger.reader import LedgerReader, Viewer
from trimtab.ledger.times import parse_time
from trimtab.ledger.totals import amount
from trimtab.ledger.why import Why
from trimtab.ledger.why_query import read_why
from trimtab.ledger.why_text import lines_of
from trimtab.telemetry.plain_text import printable
from trimtab.telemetry.record import iso_time

USUAL_PERIOD = "7d"


def configure(parser: argparse.ArgumentParser) -> None:
    about = "only this conversation, as `trimtab stats --by conversation` names it"
    parser.add_argument("conversation", nargs="?", default="", metavar="CONVERSATION", help=about)
    about = f"an age such as 24h, or a date or time in UTC (default: {USUAL_PERIOD}, or all of a conversation)"
    parser.add_argument("--since", help=about)
    add_ledger_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    since, why = read_ledger(arguments, lambda reader, viewer: _read(reader, viewer, arguments))
    if arguments.json:
        print(json.dumps(why.as_json() | {"since": iso_time(since)}))
        return 0
    console = report_console()
    scope = f" in {printable(arguments.conversation)}" if arguments.conversation else ""
    scope += f" since {iso_time(since)[:16].replace('T', ' ')} UTC" if since else ""
    if why.causes:
        lines = [f"{amount(why.spent, why.unit)} spent{scope}, by cause:", "", *lines_of(why, console.width)]
    else:
        lines = why.remarks() or [f"Nothing was billed{scope}. Try `trimtab run -- claude`, or check --store."]
    console.print("\n".join(lines), soft_wrap=True)
    return 0


async def _read(reader: LedgerReader, viewer: Viewer, arguments: argparse.Namespace) -> tuple[int, Why]:
    name = arguments.conversation
    since = parse_time(arguments.since or ("0" if name else USUAL_PERIOD), "--since")
    viewer = viewer.narrowed(conversation=name)
    if name and not (await reader.requests(viewer, 1))[0]:
        advice = "`trimtab stats --by conversation` lists them"
        raise CommandError(printable(f"the ledger has no request of a conversation named {name}: {advice}"))
    if name:
        return since, await read_why(reader, viewer, since)
    summary = await reader.summary(viewer, since)  # it starts on a whole minute or hour, as in `stats`
    return summary.since, await read_why(reader, viewer, summary.since, summary.totals)
