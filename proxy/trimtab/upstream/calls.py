"""Calls of our own to the upstream: JSON out, JSON back, within a deadline."""

import asyncio
from typing import NamedTuple

from trimtab.dialects.codec import Json, dumps, object_in
from trimtab.upstream.client import Headers, Upstream, UpstreamError

PROBE_SECONDS = 5.0
# The client's request would wait for the same load, and hanging up would abort it.
LOAD_SECONDS = 600.0
MAX_ANSWER_BYTES = 64 << 20
INLINE_BYTES = 64 << 10


class Answer(NamedTuple):
    status: int
    data: Json  # empty unless the body is a JSON object


async def call(
    upstream: Upstream,
    target: str,
    headers: Headers,
    payload: Json | bytes | None = None,
    seconds: float = PROBE_SECONDS,
    reply_headers: list[tuple[bytes, bytes]] | None = None,
) -> Answer:
    """A POST if there is a payload, else a GET. `reply_headers` receives the answer's. Raises `UpstreamError`."""
    if payload is None:
        method, body = "GET", b""
    else:
        method, body = "POST", payload if isinstance(payload, bytes) else dumps(payload)
        headers = [*headers, (b"content-type", b"application/json")]
    received = bytearray()
    try:
        async with asyncio.timeout(seconds):
            response = await upstream.open(method, target, headers, body)
            try:
                async for chunk in response.decoded():
                    received += chunk
                    if len(received) > MAX_ANSWER_BYTES:
                        raise UpstreamError(f"the upstream at {upstream.address} sent an answer that is too large")
            finally:
                await response.close()
    except TimeoutError:
        message = f"the upstream at {upstream.address} did not answer within {seconds:g} seconds"
        raise UpstreamError(message, timed_out=True) from None
    if reply_headers is not None:
        reply_headers += response.headers
    whole = bytes(received)
    data = parsed(whole) if len(whole) <= INLINE_BYTES else await asyncio.to_thread(parsed, whole)
    return Answer(response.status, data)


def parsed(text: bytes | str) -> Json:
    """Empty unless the text is a JSON object."""
    return object_in(text if isinstance(text, bytes) else text.encode("utf-8", "replace")) or {}
