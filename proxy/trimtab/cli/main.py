"""Finds the command, and turns its failures into one line with no traceback."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from trimtab import __version__
from trimtab.errors import UserError

COMMANDS = {
    "run": "run an agent through a proxy of its own, and say what that saved",
    "serve": "run the proxy",
    "stats": "say what was saved, by team, model, user, conversation or day",
    "why": "split the bill into its causes, each with advice",
    "status": "print one line on the newest conversation, for a status line",
    "show": "list the requests that were cut, or show one with each cut's reason",
    "simulate": "replay traces with no model, and compare what each preset saves",
    "inspect": "show one request's layers before and after, and each decision",
    "doctor": "check the upstream, its models' windows, the store and the policies",
    "check": "validate policy files",
    "notes": "add, list, search, remove, import and export notes",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="trimtab", description="Lower an agent's model bill and guard its window.")
    parser.add_argument("--version", action="version", version=f"trimtab {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        # Importing only the chosen command keeps every start quick.
        if words[:1] == [name]:
            module = import_module(f"trimtab.cli.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(words or ["--help"])
    try:
        return int(arguments.run(arguments))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (UserError, OSError) as error:
        print(f"trimtab: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
