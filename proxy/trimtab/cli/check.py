"""`trimtab check`: validates a policy folder, or one file of it."""

import argparse
import os
import sys
from pathlib import Path

from trimtab.cli.options import CommandError
from trimtab.policy.listing import SUFFIXES, Listing, read_file, read_folder, team_name
from trimtab.policy.problems import PolicyError
from trimtab.policy.reference import json_schema
from trimtab.policy.resolve import Snapshot, resolve
from trimtab.policy.schema import Policy


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", type=Path, metavar="DIR", help="a folder of <team>.yaml files, or a file [TRIMTAB_POLICIES]"
    )
    parser.add_argument("--schema", action="store_true", help="print the JSON Schema of a policy file, for editors")


def run(arguments: argparse.Namespace) -> int:
    if arguments.schema:
        sys.stdout.write(json_schema())
        return 0
    configured = os.environ.get("TRIMTAB_POLICIES")
    if not arguments.paths and not configured:
        raise CommandError("name a policy folder or file, as in: trimtab check policies")
    return max(_check(path) for path in arguments.paths or [Path(configured or "")])


def _check(path: Path) -> int:
    try:
        listing = read_folder(path) if path.is_dir() else _with_neighbours(path)
    except PolicyError as error:
        print(error, file=sys.stderr)
        return 1
    if not listing:
        raise CommandError(f"{path} holds no .yaml or .yml file (subfolders are not read)")
    snapshot = resolve(listing, Snapshot())
    files = {team_name(file): file for file in (listing if path.is_dir() else [path])}
    for name, file in files.items():
        if name in snapshot.errors:
            print(snapshot.errors[name], file=sys.stderr)
        else:
            policy = snapshot.good[name].policy
            access = "needs an API key" if policy.api_keys_sha256 else "open"
            print(f"{file}: ok (team {name}, {_mode_of(policy)}, {access})")
    for file in sorted(path.glob("*")) if path.is_dir() else ():
        if file.suffix.lower() == ".txt" and Path(file.stem).suffix.lower() in SUFFIXES:  # as Notepad saves it
            print(f"{file}: not read, since its name ends in .txt", file=sys.stderr)
    return int(any(name in snapshot.errors for name in files))


def _mode_of(policy: Policy) -> str:
    if policy.rollout == 1:
        return policy.mode
    if policy.mode == "shadow":
        return "shadow for all, since `mode: shadow` beats `rollout`"
    return f"enforce for {100 * policy.rollout:g}% of conversations"


def _with_neighbours(file: Path) -> Listing:
    """A file may extend another in its folder, or clash with one."""
    if not file.exists():
        raise CommandError(f"{file}: no such file or folder")
    return read_folder(file.parent) | {file: read_file(file)}
