"""Opens the ledger for a command that reads it, whether or not a proxy is running."""

import argparse
import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from trimtab.cli.options import CommandError, add_store
from trimtab.ledger.labels import user_label
from trimtab.ledger.reader import LedgerReader, Viewer
from trimtab.ledger.times import BadTime
from trimtab.store.base import StoreError, StoreUnavailable
from trimtab.store.open import open_store
from trimtab.telemetry.plain_text import warn

Result = TypeVar("Result")


def add_ledger_flags(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    parser.add_argument("--team", metavar="NAME", help="only this team's requests (default: all)")
    parser.add_argument("--user", default="", metavar="NAME", help="only this user's requests")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def read_ledger(arguments: argparse.Namespace, read: Callable[[LedgerReader, Viewer], Awaitable[Result]]) -> Result:
    async def opened() -> Result:
        store = open_store(arguments.store, create=False, migrate=False)
        try:
            await store.check()
            reader = LedgerReader(store.ledger)
            teams = await reader.teams()
            if arguments.team and teams and arguments.team not in teams:
                warn(f"the ledger has no team {arguments.team}, only {', '.join(teams)}")
            teams = [arguments.team] if arguments.team else teams
            return await read(reader, Viewer(teams, user_label(arguments.user)))
        finally:
            await store.close()

    # The command reports a failure of the store itself, once.
    logging.getLogger("trimtab.store").addHandler(logging.NullHandler())
    try:
        return asyncio.run(opened())
    except (StoreError, StoreUnavailable, BadTime) as error:
        raise CommandError(str(error)) from None
