"""`trimtab show`: one recorded request, and what was cut from it."""

import argparse
import json

from rich.console import Console
from rich.table import Table

from trimtab.cli.ledger_access import add_ledger_flags, read_ledger
from trimtab.cli.options import CommandError
from trimtab.cli.plain_text import printable
from trimtab.cli.terminal import report_console
from trimtab.ledger.entry import Cut, Entry, iso_time
from trimtab.ledger.reader import Found, LedgerReader, Viewer
from trimtab.ledger.wording import deed_of, facts_of, headline_of, subject_of

SHOWN_LINES = 12
SHOWN_CHARS = 200


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="from the header X-Trimtab-Request-Id, the log or the page")
    add_ledger_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    async def read(reader: LedgerReader, viewer: Viewer) -> tuple[Found, list[Entry]]:
        if (found := await reader.request(viewer, arguments.id.strip().removeprefix("id="))) is None:
            raise CommandError(
                f"the ledger has no request {printable(arguments.id)[:40]!r}. "
                "Check --store, and the policy's `record`, `record_days` and `record_megabytes`"
            )
        return found, [] if arguments.json else await reader.earlier_cuts(found.entry)

    found, earlier = read_ledger(arguments, read)
    if arguments.json:
        print(json.dumps(found.as_json()))
    else:
        _print(report_console(), found, earlier)
    return 0


def _print(console: Console, found: Found, earlier: list[Entry]) -> None:
    entry = found.entry
    console.print(f"{headline_of(entry)}\n")
    facts = Table("", "", box=None, pad_edge=False, show_header=False)
    for name, value in {"Request": f"{entry.id} at {_time(entry)}", **facts_of(entry)}.items():
        facts.add_row(name, printable(value))
    console.print(facts)
    console.print("\nDecisions at this request:" if entry.decisions else "\nNothing new was cut at this request.")
    changes = {change.subject: change for change in found.prompts.changes} if found.prompts else {}
    for cut in entry.decisions:
        console.print(f"  {_line(cut)}", soft_wrap=True)
        if change := changes.pop(cut.subject, None):
            console.print(f"    {printable(change.source)}", soft_wrap=True)
            console.print("\n".join([*_quoted("-", change.before), *_quoted("+", change.after)]), soft_wrap=True)
    if entry.decisions_left_out:
        console.print(f"  and {entry.decisions_left_out:,} smaller ones")
    for request in earlier:
        console.print(f"\nEarlier, at {_time(request)}, in {request.id}:")
        console.print("\n".join(f"  {_line(cut)}" for cut in request.decisions), soft_wrap=True)
    if found.prompts:
        console.print("\n--json prints both prompts, and each cut's text, whole.")
    else:
        console.print("\nNo text was kept. The policy `record: prompts` keeps it, with secrets masked.")


def _time(entry: Entry) -> str:
    return f"{iso_time(entry.time)[:19].replace('T', ' ')} UTC"


def _line(cut: Cut) -> str:
    subject = f", {subject_of(cut)}" if cut.subject else ""
    return printable(f"{deed_of(cut.stage)}{subject}: {cut.reason} ({-cut.tokens:+,} tokens)")


def _quoted(sign: str, text: str) -> list[str]:
    lines = text.splitlines()
    shown = [printable(line[:SHOWN_CHARS]) + "…" * (len(line) > SHOWN_CHARS) for line in lines[:SHOWN_LINES]]
    rest = [f"… {len(lines) - SHOWN_LINES:,} more lines"] if len(lines) > SHOWN_LINES else []
    return [f"    {sign} {line}" for line in (*shown, *rest)]
