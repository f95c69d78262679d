"""Flags that `simulate` and `inspect` share."""

import argparse
from collections.abc import Callable
from pathlib import Path

from msgspec.inspect import type_info

from trimtab.cli.options import CommandError, add_flag, add_policies
from trimtab.policy.document import Scalar
from trimtab.policy.folder import PolicyFolder
from trimtab.policy.problems import Mistake, PolicyError
from trimtab.policy.schema import Size
from trimtab.policy.teams import DEFAULT, Team
from trimtab.policy.values import read_value
from trimtab.telemetry.plain_text import printable

EXAMPLE = Path(__file__).parents[1] / "traces" / "example.jsonl"


def add_trace_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--example", action="store_true", help="use the made-up trace that ships with trimtab")
    parser.add_argument("--window", type=typed_as(Size), metavar="N", help="the model's window, as in 32768 or 32k")
    parser.add_argument("--local", action="store_true", help="a self-hosted server, where cached tokens are free")
    add_policies(parser)
    add_flag(parser, "--team", None, "the team in --policies whose policy to use (default: default)", metavar="NAME")
    parser.add_argument("--json", action="store_true", help="print JSON")


def typed_as(kind: object) -> Callable[[str], object]:
    """Reads a flag's number as a policy file's is read."""

    def read(text: str) -> object:
        try:
            return read_value(Scalar(0, text.strip(), False), type_info(kind))
        except Mistake as mistake:
            raise argparse.ArgumentTypeError(str(mistake)) from None

    return read


def trace_files(named: list[str], example: bool, command: str) -> list[str]:
    if not named and not example:
        raise CommandError(f"name a trace file, or `-` for standard input, or try: trimtab {command} --example")
    return [*named, str(EXAMPLE)] if example else named


def chosen_team(arguments: argparse.Namespace) -> Team:
    try:
        teams = PolicyFolder(arguments.policies).teams
    except PolicyError as error:
        raise CommandError(str(error)) from None
    if team := teams.get(arguments.team or DEFAULT):
        return team
    advice = f"the teams are {', '.join(teams.names)}" if arguments.policies else "name its folder with --policies"
    raise CommandError(printable(f"no team is named {arguments.team}: {advice}"))
