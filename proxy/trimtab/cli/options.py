"""Flags that several commands share. Each has a TRIMTAB_* variable."""

import argparse
import os
from pathlib import Path
from typing import Any

from trimtab.errors import UserError

DEFAULT_UPSTREAM = "http://127.0.0.1:11434"


class CommandError(UserError):
    """What a command itself finds wrong with its arguments or its surroundings."""


def add_flag(parser: argparse.ArgumentParser, flag: str, default: Any, help: str, **options: Any) -> None:
    variable = "TRIMTAB_" + flag.removeprefix("--").replace("-", "_").upper()
    parser.add_argument(flag, default=os.environ.get(variable) or default, help=f"{help} [{variable}]", **options)


def add_upstream(parser: argparse.ArgumentParser) -> None:
    add_flag(parser, "--upstream", DEFAULT_UPSTREAM, "the model server (default: the local Ollama)", metavar="URL")


def add_upstream_proxy(parser: argparse.ArgumentParser) -> None:
    purpose = "reach upstreams through this HTTP proxy; `env` reads HTTPS_PROXY, HTTP_PROXY and NO_PROXY"
    add_flag(parser, "--upstream-proxy", None, purpose, metavar="URL|env")


def add_policies(parser: argparse.ArgumentParser) -> None:
    add_flag(parser, "--policies", None, "a folder of <team>.yaml files", metavar="DIR", type=Path)


def add_store(parser: argparse.ArgumentParser) -> None:
    add_flag(
        parser,
        "--store",
        None,
        "sqlite:///…, redis://…, redis+sentinel://… or redis+cluster://… (default: SQLite under XDG_STATE_HOME)",
        metavar="URL",
    )
