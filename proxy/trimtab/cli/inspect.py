"""`trimtab inspect`: one request's layers before and after the rewrite, and each decision with its reason."""

import argparse
import asyncio
import json
import logging
import os
from collections import deque
from typing import Any

from trimtab.cli.doctor import KEY_VARIABLE
from trimtab.cli.options import CommandError, add_flag, add_upstream_proxy
from trimtab.cli.terminal import report_console
from trimtab.cli.trace_options import add_trace_options, chosen_team, trace_files
from trimtab.dialects import codec
from trimtab.engine.caller import Caller, Route
from trimtab.engine.inspect import inspect_request
from trimtab.inspection.engine import engine_for
from trimtab.inspection.view import show
from trimtab.policy.presets import PRESETS, preset
from trimtab.policy.teams import Team
from trimtab.telemetry.plain_text import excerpt, warn
from trimtab.traces.records import Record, parsed, read_records
from trimtab.traces.runs import request_ends
from trimtab.upstream.profile import ModelProfile

MODEL_CHARS = 60


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="a request, or a trace for its last one; - is stdin")
    add_trace_options(parser)
    parser.add_argument("--preset", choices=PRESETS, help="use this preset in place of the team's policy")
    add_flag(parser, "--upstream", None, "ask this server for the window, unless --window gives it", metavar="URL")
    add_upstream_proxy(parser)
    add_flag(
        parser, "--store", None, "read notes and earlier choices from this store, and write nothing", metavar="URL"
    )
    parser.add_argument("--user", default="", metavar="NAME", help="with --store: see this user's notes too")
    parser.add_argument("--conversation", default="", metavar="ID", help="with --store: see this conversation's too")
    parser.epilog = f"If the --upstream server needs an API key, put it in {KEY_VARIABLE}."


def run(arguments: argparse.Namespace) -> int:
    path, *others = trace_files([arguments.file] if arguments.file else [], arguments.example, "inspect")
    if others:
        raise CommandError("name a file or --example, not both")
    team = chosen_team(arguments)
    if arguments.preset:
        team = Team(team.name, preset(arguments.preset))
    [(count, record)] = deque(enumerate(read_records(path, warn), 1), maxlen=1)
    # The command reports a failure of the store itself, once.
    logging.getLogger("trimtab.store").addHandler(logging.NullHandler())
    inspection = asyncio.run(_inspect(arguments, team, record))
    if arguments.json:
        # Decoded first: the request is raw JSON, which may hold codes that drive a terminal.
        print(json.dumps(json.loads(codec.dumps(inspection)), indent=2))
        return 0
    last_step = len(request_ends(record.request.conversation.messages)) - 1
    origin = f"{record.place}" + (f" (the last of {count:,} records)" if count > 1 else "")
    about = [
        f"step {last_step}",
        record.dialect.path,
        excerpt(record.request.model, MODEL_CHARS),
        f"preset {arguments.preset}" if arguments.preset else f"team {team.name}",
    ]
    show(report_console(), [origin, ", ".join(filter(None, about))], inspection, record.request.conversation)
    return 0


async def _inspect(arguments: argparse.Namespace, team: Team, record: Record) -> dict[str, Any]:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    auth = [(b"authorization", b"Bearer " + os.fsencode(key))] if key else []
    route = Route(team.name, record.dialect.path, record.dialect.path)
    caller = Caller(team, route, arguments.user, arguments.conversation, False, auth, auth)
    is_stated = arguments.window or arguments.local or not arguments.upstream
    upstream = ModelProfile(arguments.window, local=arguments.local) if is_stated else arguments.upstream
    async with engine_for(upstream, arguments.upstream_proxy, arguments.store, auth) as engine:
        return await inspect_request(engine, caller, _last_request_in(record), record.dialect.name)


def _last_request_in(record: Record) -> bytes:
    """A whole run ends in the model's turn, which is a reply and no part of a request."""
    request, end = record.request, request_ends(record.request.conversation.messages)[-1]
    body = codec.loads(request.body)
    key = "messages" if "messages" in body else "input"
    while len(request.conversation.messages) > end:
        body[key].pop()
        request = parsed(body, record.dialect, record.place)
    return request.body
