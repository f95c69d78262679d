"""`trimtab status`: one line on the newest conversation. A status line runs it often, so it imports little."""

import argparse
import asyncio
import json
import logging
import sys

from trimtab.cli.options import CommandError, add_store
from trimtab.ledger.status import status_line
from trimtab.store.base import StoreError, StoreUnavailable
from trimtab.store.open import open_store


def configure(parser: argparse.ArgumentParser) -> None:
    add_store(parser)
    about = "this conversation, and not the newest; - reads `session_id` from JSON on stdin, as Claude Code gives it"
    parser.add_argument("--conversation", default="", metavar="ID", help=about)


def run(arguments: argparse.Namespace) -> int:
    conversation = _session_on_stdin() if arguments.conversation == "-" else arguments.conversation
    logging.getLogger("trimtab.store").addHandler(logging.NullHandler())  # the error below says it once
    try:
        print(asyncio.run(_read(arguments.store, conversation)))
    except (StoreError, StoreUnavailable) as error:
        raise CommandError(str(error)) from None
    return 0


async def _read(url: str | None, conversation: str) -> str:
    store = open_store(url, create=False, migrate=False)
    try:
        await store.check()
        return await status_line(store.ledger, conversation)
    finally:
        await store.close()


def _session_on_stdin() -> str:
    try:
        session = json.load(sys.stdin.buffer)["session_id"]
    except (ValueError, LookupError, TypeError, RecursionError):
        session = None
    if not isinstance(session, str) or not session:
        raise CommandError("--conversation - wants a JSON object with a `session_id` on standard input")
    return session
