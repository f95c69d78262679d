"""`trimtab show`: one recorded request and what was cut from it, or a list of requests to choose from."""

import argparse
import json

from rich.console import Console
from rich.table import Table

from trimtab.cli.ledger_access import add_ledger_flags, read_ledger
from trimtab.cli.options import CommandError
from trimtab.cli.terminal import report_console
from trimtab.conversation.decision import Decision
from trimtab.ledger.changes import by_decision
from trimtab.ledger.reader import LedgerReader, Recorded, Viewer
from trimtab.ledger.times import parse_time
from trimtab.ledger.wording import (
    NO_TEXT,
    SHORTENED,
    change_of,
    cuts_of,
    deed_of,
    facts_of,
    headline_of,
    outcome_of,
    subject_of,
)
from trimtab.store.ledger_rows import END_OF_TIME
from trimtab.telemetry.plain_text import counted, printable
from trimtab.telemetry.record import RequestRecord, iso_time

SHOWN_LINES = 12
SHOWN_CHARS = 200
LISTED_REQUESTS = 20
SEARCHED_REQUESTS = 2_000


def configure(parser: argparse.ArgumentParser) -> None:
    about = "a request's id (default: list the newest requests that made a cut or failed)"
    parser.add_argument("id", nargs="?", metavar="ID", help=about)
    about = "with no ID: list those before this age, such as 2h, or date or time in UTC"
    parser.add_argument("--before", metavar="TIME", help=about)
    parser.add_argument("--conversation", default="", metavar="NAME", help="with no ID: list only this conversation's")
    add_ledger_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.id is None:
        _list(arguments)
        return 0

    async def read(reader: LedgerReader, viewer: Viewer) -> tuple[Recorded, list[RequestRecord]]:
        if (found := await reader.request(viewer, arguments.id.strip().removeprefix("id="))) is None:
            raise CommandError(
                f"the ledger has no request {printable(arguments.id)[:40]!r}. "
                "`trimtab show` lists some. Check --store, and the policy's `record`, `record_days` "
                "and `record_megabytes`"
            )
        return found, [] if arguments.json else await reader.earlier_cuts(found.entry)

    found, earlier = read_ledger(arguments, read)
    if arguments.json:
        print(json.dumps(found.as_json()))
    else:
        _print(report_console(), found, earlier)
    return 0


def _list(arguments: argparse.Namespace) -> None:
    async def read(reader: LedgerReader, viewer: Viewer) -> list[RequestRecord]:
        until = parse_time(arguments.before, "--before") if arguments.before else END_OF_TIME
        viewer = viewer.narrowed(conversation=arguments.conversation)
        return (await reader.requests(viewer, SEARCHED_REQUESTS, until=until))[0]

    entries = read_ledger(arguments, read)
    notable = [entry for entry in entries if cuts_of(entry) or entry.failed]
    listed, console = notable[:LISTED_REQUESTS], report_console()
    if arguments.json:
        print(json.dumps({"requests": [entry.as_json() for entry in listed]}))
    elif not entries:
        console.print("No such requests are recorded. Send some with `trimtab run -- claude`, or check --store.")
    elif not listed:
        searched = counted(len(entries), "request")
        console.print(f"Nothing was cut or failed in the last {searched}. The newest is {entries[0].id}.")
    else:
        table = Table(box=None, pad_edge=False)
        table.add_column("request", no_wrap=True)  # whole on any terminal, to be copied
        for heading in ("time, in UTC", "model", "what happened"):
            table.add_column(heading, overflow="fold")
        for entry in listed:
            events = [*cuts_of(entry).values(), *[outcome_of(entry)] * entry.failed]
            happened = "in shadow: " * (entry.mode == "shadow") + ", ".join(events)
            table.add_row(entry.id, _time(entry)[:19], printable(entry.model), printable(happened))
        console.print(table)
        older = " --before lists older ones." * (len(notable) > len(listed) or len(entries) >= SEARCHED_REQUESTS)
        console.print(f"\n`trimtab show ID` gives each cut and its reason.{older}")


def _print(console: Console, found: Recorded, earlier: list[RequestRecord]) -> None:
    entry = found.entry
    console.print(f"{headline_of(entry)}\n")
    facts = Table("", "", box=None, pad_edge=False, show_header=False)
    for name, value in {"Request": f"{entry.id} at {_time(entry)}", **facts_of(entry)}.items():
        facts.add_row(name, printable(value))
    console.print(facts)
    console.print("\nDecisions at this request:" if entry.decisions else "\nNothing new was cut at this request.")
    changes = by_decision([cut.subject for cut in entry.decisions], found.prompts.changes if found.prompts else [])
    for place, cut in enumerate(entry.decisions):
        console.print(f"  {_line(cut)}", soft_wrap=True)
        if change := changes.get(place):
            if change.source not in ("", subject_of(cut)):
                console.print(f"    {printable(change.source)}", soft_wrap=True)
            console.print("\n".join([*_quoted("-", change.before), *_quoted("+", change.after)]), soft_wrap=True)
    if entry.decisions_left_out:
        console.print(f"  and {entry.decisions_left_out:,} smaller ones")
    for request in earlier:
        console.print(f"\nEarlier, at {_time(request)}, in {request.id}:")
        console.print("\n".join(f"  {_line(cut)}" for cut in request.decisions), soft_wrap=True)
    if found.no_text:
        console.print(f"\n{NO_TEXT[found.no_text]}")
    elif found.prompts and found.prompts.is_whole:
        console.print("\n--json prints both prompts, and each cut's text, whole.")
    else:
        console.print(f"\n{SHORTENED} --json prints all that is kept.")


def _time(entry: RequestRecord) -> str:
    return f"{iso_time(entry.time)[:19].replace('T', ' ')} UTC"


def _line(cut: Decision) -> str:
    subject = f", {subject_of(cut)}" if cut.subject else ""
    change = f" ({change_of(cut)})" if cut.tokens else ""
    return printable(f"{deed_of(cut)}{subject}: {cut.reason}{change}")


def _quoted(sign: str, text: str) -> list[str]:
    lines = text.splitlines()
    shown = [printable(line[:SHOWN_CHARS]) + "…" * (len(line) > SHOWN_CHARS) for line in lines[:SHOWN_LINES]]
    rest = [f"… {len(lines) - SHOWN_LINES:,} more lines"] if len(lines) > SHOWN_LINES else []
    return [f"    {sign} {line}" for line in (*shown, *rest)]
