"""One side call to the model, with a clean window, in the protocol that the client speaks."""

from dataclasses import replace
from typing import NamedTuple

from trimtab.dialects.base import Dialect, SideCall, Usage
from trimtab.dialects.codec import dumps
from trimtab.upstream.calls import call
from trimtab.upstream.client import Headers, Upstream, UpstreamError

# These describe the client's own request, and would be wrong on ours.
_NOT_OURS = (b"content-", b"accept", b"idempotency-key", b"x-trimtab-")


class Completion(NamedTuple):
    text: str
    usage: Usage


def own_headers(headers: Headers, dialect: Dialect) -> Headers:
    """The client's headers, for a call of ours that uses its key."""
    kept = [(name, value) for name, value in headers if not name.lower().startswith(_NOT_OURS)]
    given = {name.lower() for name, _ in kept}
    return kept + [(name, value) for name, value in dialect.required_headers if name not in given]


async def complete(upstream: Upstream, dialect: Dialect, ask: SideCall, headers: Headers, seconds: float) -> Completion:
    """`headers` are the client's, for its key. Raises `UpstreamError`, also for a reply with no text."""
    headers = own_headers(headers, dialect)
    target, payload = dialect.side_call(ask)
    status, data = await call(upstream, target, headers, payload, seconds)
    if status in (400, 422) and (mended := dialect.side_call(replace(ask, refusal=str(data)))[1]) != payload:
        status, data = await call(upstream, target, headers, mended, seconds)
    # An error's body may quote the prompt or the key, so only its status is told.
    if status != 200:
        raise UpstreamError(f"the upstream at {upstream.address} answered a side call with status {status}")
    reply = dialect.read_reply(dumps(data))
    if not reply.text.strip():
        raise UpstreamError(f"the upstream at {upstream.address} answered a side call with no text")
    return Completion(reply.text, reply.usage)
