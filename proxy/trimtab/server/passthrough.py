"""Every request that we do not rewrite goes on as it is, in both directions, without being held in memory."""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack

from trimtab.dialects.base import ProxyError
from trimtab.dialects.codec import dumps
from trimtab.engine.backend import Backend
from trimtab.engine.caller import Caller
from trimtab.server.client import JSON_TYPE, Client, Headers
from trimtab.server.protocol import OFFER_HEADER
from trimtab.server.runtime import Runtime
from trimtab.telemetry.logs import logger
from trimtab.upstream.client import UpstreamError, UpstreamResponse
from trimtab.upstream.listings import is_listing, merged_listing
from trimtab.upstream.model_names import model_in_target, scanner_for
from trimtab.upstream.prompt_routes import prompt_route
from trimtab.upstream.uploads import scanned

_FIXES = {
    "completions": "call /v1/chat/completions instead",
    "misplaced": "end the base URL with /v1 for an OpenAI client, and with the port or the team for any other",
    "unreadable": "send a JSON object in this route's format",
    "encoding": "send the body plain, or with Content-Encoding: gzip or zstd",
    "overloaded": "add replicas, or raise the limits: outside shadow mode it would get a 503",
    "rejected": "keep it within the limits of docs/deployment.md: outside shadow mode it would be rejected",
    "threads": "send the whole history to /v1/responses instead",
    "native": "call the provider's /v1/chat/completions, /v1/responses or /v1/messages instead",
    "batch": "send each prompt by itself",
    "compaction": "have the agent compact by an ordinary request: this route reads the history as the agent holds it",
    "count": "send a JSON object in this route's format: as it is, the count is of the history that the agent holds",
}
_FILE_ROUTE = re.compile(r"/(files|uploads|blobs)(/|\Z)")  # large bodies that name no model
_BAD_HEADER_NAME = re.compile(rb"[^!#$%&'*+.^_`|~0-9A-Za-z-]|\A\Z")
_BAD_HEADER_VALUE = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


def note_unguarded(runtime: Runtime, team: str, route: str, cause: str, advice: str = "") -> None:
    with runtime.counting():
        runtime.metrics.passed_through(team, route)
    if runtime.tally:
        runtime.tally.unguarded += 1
    if (route, cause) not in runtime.warned:
        runtime.warned.add((route, cause))
        logger.warning("a prompt went on unguarded (%s, %s). To guard it, %s", route, cause, advice or _FIXES[cause])


def upstream_by_path(caller: Caller) -> str | None:
    """Where a prompt goes whose body we could not read. Its path may still name the model."""
    model = model_in_target("POST", caller.route.target)
    return (caller.team.policy_for(model) if model else caller.team.policy).upstream


async def pass_through(runtime: Runtime, client: Client, caller: Caller) -> None:
    offer = client.headers.get(OFFER_HEADER, client.headers.get(b"upgrade", b""))
    if b"websocket" in offer.lower() and prompt_route(caller.route.path):
        # Codex falls back to HTTP at once on a 426. On any other status it tries again for seconds.
        raise ProxyError(426, "websocket_not_supported", "trimtab takes prompts over HTTP only. Send this as a POST.")
    async with client.until_hung_up():
        await forward_unread(runtime, client, caller)


async def forward_unread(runtime: Runtime, client: Client, caller: Caller) -> None:
    team, route = caller.team, prompt_route(caller.route.path)
    if route and client.method == "POST":
        note_unguarded(runtime, team.name, route.label, route.cause)
    if len(team.upstreams) == 1:
        await forward(runtime, client, caller, team.policy.upstream)
    elif is_listing(client.method, caller.route.target):
        await _list_models(runtime, client, caller)
    else:
        await _forward_by_model(runtime, client, caller)


async def _forward_by_model(runtime: Runtime, client: Client, caller: Caller) -> None:
    team, route, body = caller.team, caller.route, client.chunks()
    async with AsyncExitStack() as stack:
        model = model_in_target(client.method, route.target)
        if model is None and not _FILE_ROUTE.search(route.path):
            scanner = scanner_for(route.path, client.headers.get(b"content-type", b""))
            body = await stack.enter_async_context(scanned(body, client.encoding, scanner))
            model = scanner.model
        backend = runtime.backend((team.policy_for(model) if model else team.policy).upstream)
        await relay_raw(client, await open_upstream(backend, client.method, route.target, caller.headers, body))


async def _list_models(runtime: Runtime, client: Client, caller: Caller) -> None:
    team, default = caller.team, runtime.config.upstream
    upstreams = {url or default: runtime.backend(url).upstream for url in team.upstreams}
    merged = await merged_listing(
        upstreams, lambda model: team.policy_for(model).upstream or default, caller.route.target, caller.headers
    )
    if merged is None:  # the client gets the error of the team's own upstream
        await forward(runtime, client, caller, team.policy.upstream)
        return
    listing, headers = merged
    # The other headers describe one upstream's bytes. A page in a browser needs these.
    cors = [(name, value) for name, value in headers if name.lower().startswith((b"access-control-", b"vary"))]
    await client.answer(200, [JSON_TYPE, *cors], dumps(listing))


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
