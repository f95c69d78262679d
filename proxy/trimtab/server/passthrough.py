"""Every request that we do not rewrite goes on as it is, in both directions, without being held in memory."""

import re
from collections.abc import AsyncIterator

from trimtab.engine.backend import Backend
from trimtab.engine.caller import Caller
from trimtab.server.client import Client, Headers
from trimtab.server.runtime import Runtime
from trimtab.telemetry.logs import logger
from trimtab.upstream.client import UpstreamError, UpstreamResponse

_PROMPT_ROUTE = re.compile(r"/(chat/completions|completions?|responses|messages|chat|generate)/?\Z")
_FIXES = {
    "completions": "call /v1/chat/completions instead",
    "misplaced": "end the base URL with /v1 for an OpenAI client, and with the port or the team for any other",
    "unreadable": "send a JSON object in this route's format",
    "encoding": "send the body plain, or with Content-Encoding: gzip",
    "rejected": "keep it within the limits of docs/failures.md: outside shadow mode it would be rejected",
}
_BAD_HEADER_NAME = re.compile(rb"[^!#$%&'*+.^_`|~0-9A-Za-z-]|\A\Z")
_BAD_HEADER_VALUE = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


def note_unguarded(runtime: Runtime, team: str, route: str, cause: str, advice: str = "") -> None:
    with runtime.counting():
        runtime.metrics.passed_through(team, route)
    if (route, cause) not in runtime.warned:
        runtime.warned.add((route, cause))
        logger.warning("a prompt went on unguarded (%s, %s). To guard it, %s", route, cause, advice or _FIXES[cause])


async def pass_through(runtime: Runtime, client: Client, caller: Caller) -> None:
    if client.method == "POST" and (match := _PROMPT_ROUTE.search(caller.route.path[-40:])):
        cause = "completions" if match[1].startswith("completion") else "misplaced"
        note_unguarded(runtime, caller.team.name, f"/{match[1]}", cause)
    async with client.until_hung_up():
        await forward(runtime, client, caller, caller.team.policy.upstream)


async def forward(runtime: Runtime, client: Client, caller: Caller, upstream: str | None, extra: Headers = ()) -> None:
    """Raises `UpstreamError`, before the reply or in the middle of it."""
    backend = runtime.backend(upstream)
    response = await open_upstream(backend, client.method, caller.route.target, caller.headers, client.chunks())
    await relay_raw(client, response, extra)


async def open_upstream(
    backend: Backend, method: str, target: str, headers: Headers, body: bytes | AsyncIterator[bytes]
) -> UpstreamResponse:
    """Gives only a reply whose head we can send on: the client library accepts more than the server would write."""
    response = await backend.upstream.open(method, target, headers, body)
    if 200 <= response.status < 600 and not any(
        _BAD_HEADER_NAME.search(name) or _BAD_HEADER_VALUE.search(value) for name, value in response.headers
    ):
        return response
    await response.close()
    raise UpstreamError(f"the upstream at {backend.upstream.address} did not answer in valid HTTP")


async def relay_raw(client: Client, response: UpstreamResponse, extra: Headers = ()) -> None:
    try:
        await client.start(response.status, [*response.headers, *extra])
        async for chunk in response.raw():
            await client.write(chunk)
    finally:
        await response.close()
    await client.write(b"", more=False)
