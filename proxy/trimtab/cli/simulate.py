"""`trimtab simulate`: replays traces with no model, and compares what each preset would send and cost."""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path

from msgspec import structs
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from trimtab.cli.options import CommandError
from trimtab.cli.plain_text import counted, printable, warn
from trimtab.cli.simulation.comparison import DIRECT, Comparison, Prices, billed_columns
from trimtab.cli.simulation.replay import Direct, Proxied, Sender
from trimtab.cli.simulation.report import report_of
from trimtab.cli.simulation.summary import as_json, heading_of, remarks_on, rows_of
from trimtab.cli.terminal import report_console
from trimtab.cli.trace_options import add_trace_options, chosen_team, trace_files, typed_as
from trimtab.cli.traces.records import read_records
from trimtab.cli.traces.runs import runs_of
from trimtab.policy.presets import PRESETS, preset
from trimtab.policy.schema import Policy, Price
from trimtab.policy.teams import Team
from trimtab.rewrite.providers.models import Route, describe


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", metavar="FILE", help="JSON or JSON Lines, gzipped or not; - is stdin")
    add_trace_options(parser)
    price = typed_as(Price)
    parser.add_argument("--read-price", type=price, metavar="X", help="of a cached token (default: 0.1; 0 if --local)")
    parser.add_argument("--write-price", type=price, metavar="X", help="of a fresh token (default: 1)")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a report that plots each run")
    parser.epilog = "--policies or --team adds that team's policy as a column, and takes the prices from it."


def run(arguments: argparse.Namespace) -> int:
    paths = trace_files(arguments.files, arguments.example, "simulate")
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
    team = chosen_team(arguments) if arguments.policies or arguments.team else None
    stated = {"read_price": arguments.read_price, "write_price": arguments.write_price}
    stated = {key: price for key, price in stated.items() if price is not None}
    settings = describe("", Route(arguments.local), None, _priced(team.policy if team else Policy(), stated).cache)
    prices = Prices(settings.read_price, settings.write_price)
    senders: dict[str, Sender] = {DIRECT: Direct(arguments.window)}
    for name in PRESETS:
        policy = _priced(preset(name), {"read_price": prices.read, "write_price": prices.write})
        senders[name] = Proxied(Team(name, policy).policy_for, arguments.window, arguments.local)
    if team:
        senders[f"team {team.name}"] = Proxied(
            lambda model: _priced(team.policy_for(model), stated), arguments.window, arguments.local
        )
    with _progress() as progress:
        reading = progress.add_task("reading", total=None)
        records = (record for path in paths for record in read_records(path, note))
        runs = runs_of(progress.track(records, task_id=reading))
        progress.remove_task(reading)
        replaying = progress.add_task("replaying", total=len(senders) * sum(len(run.steps) for run in runs))
        columns = billed_columns(runs, senders, arguments.local, lambda: progress.advance(replaying))
    return Comparison(runs, columns, prices, arguments.window)


def _priced(policy: Policy, prices: dict[str, float]) -> Policy:
    return structs.replace(policy, cache=structs.replace(policy.cache, **prices))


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
    console.print(heading_of(comparison), style="bold")
    console.print(table)
    console.print("\n".join(remarks_on(comparison)), style="dim")
