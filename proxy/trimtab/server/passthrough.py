"""Every request that we do not rewrite goes on as it is, in both directions, without being held in memory."""

import re
from collections.abc import AsyncIterator

from trimtab.dialects.base import ProxyError
from trimtab.server.caller import Caller
from trimtab.server.exchange import Exchange, Headers
from trimtab.server.logs import logger
from trimtab.server.services import Services
from trimtab.upstream.client import UpstreamError, UpstreamResponse

_PROMPT_ROUTE = re.compile(r"/(chat/completions|completions?|responses|messages|chat|generate)/?\Z")
_FIXES = {
    "completions": "call /v1/chat/completions instead",
    "misplaced": "end the base URL with /v1 for an OpenAI client, and with the port or the team for any other",
    "unreadable": "send a JSON object in this route's format",
    "server_history": "send the whole history in `input`, without previous_response_id or conversation",
    "background": "leave out `background`",
}


def upstream_failure(error: UpstreamError) -> ProxyError:
    status, code = (504, "upstream_timeout") if error.timed_out else (502, "upstream_unavailable")
    return ProxyError(status, code, f"trimtab: {error.message}.")


def note_unguarded(services: Services, team: str, route: str, cause: str) -> None:
    services.metrics.passed_through(team, route)
    if (route, cause) not in services.warned:
        services.warned.add((route, cause))
        logger.warning("a prompt went on unguarded (%s, %s). To guard it, %s", route, cause, _FIXES[cause])


async def pass_through(services: Services, exchange: Exchange, caller: Caller) -> None:
    if exchange.method == "POST" and (match := _PROMPT_ROUTE.search(caller.route.path[-40:])):
        cause = "completions" if match[1].startswith("completion") else "misplaced"
        note_unguarded(services, caller.team.name, f"/{match[1]}", cause)
    async with exchange.until_hung_up():
        await forward(services, exchange, caller, caller.team.policy.upstream, exchange.chunks())


async def forward(
    services: Services, exchange: Exchange, caller: Caller, upstream: str | None, body: bytes | AsyncIterator[bytes]
) -> bool:
    """Says whether the whole reply got through."""
    try:
        backend = services.backend(upstream)
        response = await backend.upstream.open(exchange.method, caller.route.target, caller.headers, body)
    except UpstreamError as error:
        raise upstream_failure(error) from None
    return await relay_raw(exchange, response)


async def relay_raw(exchange: Exchange, response: UpstreamResponse, extra: Headers = ()) -> bool:
    try:
        await exchange.start(response.status, [*response.headers, *extra])
        async for chunk in response.raw():
            await exchange.write(chunk)
    except UpstreamError as error:
        # With no last chunk the server drops the connection, so the client sees what we saw.
        logger.warning("%s", error.message)
        return False
    finally:
        await response.close()
    await exchange.write(b"", more=False)
    return True
