"""Calls of our own to the upstream: JSON out, JSON back, within a deadline."""

import asyncio
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from trimtab.upstream.client import Headers, Upstream, UpstreamError

Json = dict[str, Any]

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
    payload: Mapping[str, Any] | bytes | None = None,
    seconds: float = PROBE_SECONDS,
) -> Answer:
    """A POST if there is a payload, else a GET. Raises `UpstreamError`."""
    if payload is None:
        method, body = "GET", b""
    else:
        method, body = "POST", payload if isinstance(payload, bytes) else encoded(payload)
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
    data = parsed(received) if len(received) <= INLINE_BYTES else await asyncio.to_thread(parsed, received)
    return Answer(response.status, data)


def encoded(payload: Mapping[str, Any]) -> bytes:
    return json.dumps(payload, separators=(",", ":")).encode()


def parsed(text: bytes | bytearray | str) -> Json:
    try:
        return as_object(json.loads(text))
    except (ValueError, RecursionError):
        return {}


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int | None:
    return value if type(value) is int and value >= 0 else None
