"""`trimtab simulate`: replays traces with no model, and compares what each preset would send and cost."""

import argparse
import asyncio
import json
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

from msgspec import structs
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from trimtab.cli.options import CommandError
from trimtab.cli.terminal import report_console
from trimtab.cli.trace_options import add_trace_options, chosen_team, trace_files, typed_as
from trimtab.ledger.why_text import lines_of
from trimtab.policy.presets import PRESETS, preset
from trimtab.policy.schema import Policy, Price
from trimtab.policy.teams import DEFAULT, Team
from trimtab.simulation.columns import PolicyFor, Replay
from trimtab.simulation.comparison import Comparison
from trimtab.simulation.report import report_of
from trimtab.simulation.summary import as_json, heading_of, remarks_on, rows_of, verdict_of, why_of
from trimtab.telemetry.plain_text import counted, printable, warn
from trimtab.traces.finding import named_records, own_records
from trimtab.traces.records import Record
from trimtab.traces.runs import runs_of
from trimtab.upstream.profile import ModelProfile

OWN_REQUESTS = 1_000
EXAMPLE_MODEL = "gpt-5.6"


def configure(parser: argparse.ArgumentParser) -> None:
    about = "a log, a trace or a folder of them; - is stdin (default: your coding agents' newest logs)"
    parser.add_argument("files", nargs="*", metavar="FILE", help=about)
    about = f"with no FILE: read logs until they hold this many requests (default: {OWN_REQUESTS})"
    parser.add_argument("--requests", type=int, default=OWN_REQUESTS, metavar="N", help=about)
    parser.add_argument("--model", default="", metavar="NAME", help="bill every request as one to this model")
    add_trace_options(parser)
    price = typed_as(Price)
    parser.add_argument("--read-price", type=price, metavar="X", help="of a cached token (default: the model's)")
    parser.add_argument("--write-price", type=price, metavar="X", help="of a fresh token (default: the model's)")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a report that plots each run")
    parser.epilog = "--policies or --team adds that team's policy as a column, and takes the prices from it."


def run(arguments: argparse.Namespace) -> int:
    paths = trace_files(arguments.files, arguments.example, "simulate") if arguments.files or arguments.example else []
    if arguments.html:
        _check_report_path(arguments.html, paths)
    warnings: list[str] = []
    try:
        comparison = _compare(arguments, paths, warnings.append)
        for column in comparison.columns:
            for stage, requests in column.failures.items():
                warnings.append(f"{column.name}: the {stage} stage failed on {counted(requests, 'request')}")
    finally:
        for warning in warnings:
            warn(warning)
    if arguments.json:
        print(json.dumps(as_json(comparison, warnings), indent=2))
    else:
        _print_table(comparison)
    if arguments.html:
        arguments.html.write_text(report_of(comparison, warnings), encoding="utf-8")
        warn(f"wrote {arguments.html}")
    return 0


def _check_report_path(report: Path, traces: list[str]) -> None:
    """Before the replay, which can take minutes. `--html *.jsonl` would write over the first trace."""
    if report.is_dir() or not report.parent.is_dir():
        raise CommandError(printable(f"--html {report}: name a file in a folder that exists"))
    is_named = report.resolve() in {Path(trace).resolve() for trace in traces}
    if report.is_file() and (is_named or report.suffix.lower() in (".json", ".jsonl", ".ndjson", ".gz")):
        raise CommandError(printable(f"--html {report}: this would write over a trace"))


def _compare(arguments: argparse.Namespace, paths: list[str], note: Callable[[str], None]) -> Comparison:
    is_bare_example = arguments.example and not arguments.files and not arguments.local
    model = arguments.model or (EXAMPLE_MODEL if is_bare_example else "")
    server = ModelProfile(arguments.window, local=arguments.local, truncates=arguments.local)
    replay = Replay(_policies(arguments), server, model)
    records: Iterator[Record] = (record for path in paths for record in named_records(path, note))
    with _progress() as progress:
        reading = progress.add_task("reading", total=None)
        runs = runs_of(progress.track(records if paths else own_records(arguments.requests, note), task_id=reading))
        progress.remove_task(reading)
        replaying = progress.add_task("replaying", total=sum(len(run.steps) for run in runs))
        asyncio.run(replay.compare(runs, lambda: progress.advance(replaying)))
    return replay.comparison


def _policies(arguments: argparse.Namespace) -> dict[str, PolicyFor]:
    """By column. All describe the provider as the team's policy and the flags do, or their bills would not compare."""
    is_named = arguments.policies or arguments.team
    team = chosen_team(arguments) if is_named else Team(DEFAULT, Policy())
    stated = {key: price for key in ("read_price", "write_price") if (price := getattr(arguments, key)) is not None}

    def priced(policy: Policy | None, model: str) -> Policy:
        own = team.policy_for(model)
        terms = {key: getattr(own.cache, key) for key in ("rule", "read_price", "write_price")} | stated
        policy = policy or own
        return structs.replace(policy, prices=own.prices, cache=structs.replace(policy.cache, **terms))

    columns = {name: preset(name) for name in PRESETS} | ({f"team {team.name}": None} if is_named else {})
    return {name: cache(partial(priced, policy)) for name, policy in columns.items()}


def _progress() -> Progress:
    columns = (TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    return Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())


def _print_table(comparison: Comparison) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column(no_wrap=True)
    for column in comparison.columns:
        table.add_column(printable(column.name), justify="right", overflow="fold")
    for label, cells, is_headline in rows_of(comparison):
        table.add_row(label, *cells, style="bold" if is_headline else None)
    console = report_console()
    console.print(printable(verdict_of(comparison)), style="bold", end="\n\n")
    console.print(heading_of(comparison))
    console.print(table)
    console.print("\n".join(remarks_on(comparison)), style="dim")
    heading, why = why_of(comparison)
    console.print(f"\n{heading}\n", style="bold")
    console.print("\n".join(lines_of(why, console.width)), soft_wrap=True)
