"""One list of models for a team whose models live on several upstreams."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from urllib.parse import parse_qs

from trimtab.dialects.codec import Json, as_objects, as_text
from trimtab.upstream.calls import call
from trimtab.upstream.client import Headers, Upstream, UpstreamError

_ROUTES = ("/v1/models", "/models", "/openai/v1/models", "/api/tags", "/api/ps")
_LISTS = ("data", "models")  # OpenAI's and Anthropic's; Ollama's and Codex's
_NAMES = ("id", "name", "slug")
_LATER_PAGE = {"after", "after_id", "before_id"}
# The answers must be whole, and in an encoding that we read.
_NOT_SENT = (b"accept-encoding", b"if-none-match", b"if-modified-since", b"range")

logger = logging.getLogger("trimtab")


def is_listing(method: str, target: str) -> bool:
    """A later page belongs to the upstream that gave the first page its envelope."""
    path, _, query = target.partition("?")
    return method == "GET" and path.rstrip("/") in _ROUTES and not _LATER_PAGE & parse_qs(query).keys()


async def merged_listing(
    upstreams: Mapping[str, Upstream], home_of: Callable[[str], str], target: str, headers: Headers
) -> tuple[Json, Headers] | None:
    """Lists a model only as its home lists it, since no request for it goes elsewhere. None if no upstream has a list.

    The first upstream that has one gives the envelope and the headers.
    """
    sent = [(name, value) for name, value in headers if name not in _NOT_SENT]
    answers = await asyncio.gather(*(_listing(upstream, target, sent) for upstream in upstreams.values()))
    listings = {url: answer for url, answer in zip(upstreams, answers, strict=True) if answer}
    if not listings:
        return None
    envelope, reply_headers = next(iter(listings.values()))
    lists = {
        key: [
            model
            for url, (listing, _) in listings.items()
            for model in as_objects(listing.get(key))
            if home_of(_name_of(model)) == url
        ]
        for key in _LISTS
        if key in envelope
    }
    return envelope | lists, reply_headers


async def _listing(upstream: Upstream, target: str, headers: Headers) -> tuple[Json, Headers] | None:
    received: list[tuple[bytes, bytes]] = []
    try:
        status, data = await call(upstream, target, headers, reply_headers=received)
    except UpstreamError as error:
        logger.warning("a list of models is incomplete: %s", error)
        return None
    if status == 200 and any(key in data for key in _LISTS):
        return data, received
    if status not in (200, 404):  # a hosted API has no /api/tags, which is no fault
        logger.warning("a list of models is incomplete: the upstream at %s answered %d", upstream.address, status)
    return None


def _name_of(model: Json) -> str:
    return next(filter(None, (as_text(model.get(key)) for key in _NAMES)), "")
