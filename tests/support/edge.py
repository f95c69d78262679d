"""For tests of the HTTP edge: requests as bytes, upstreams that misbehave, and waiting for an outcome."""

import asyncio
import json
import logging
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import httpx
import pytest
from aiohttp import web

from tests.support import wire
from tests.support.histories import TOOLS, opening, run

PATIENCE = 30
CLEARING = "cache: {breaks: always}\nresults: {keep_last: 1}\n"
every_dialect = pytest.mark.parametrize("dialect", wire.PATHS)
every_chat_dialect = pytest.mark.parametrize("dialect", wire.CHAT_DIALECTS)


def body_of(dialect, messages=None, **fields):
    return json.dumps(wire.convert(dialect, {"model": "m", "messages": messages or opening(), **fields})).encode()


def both_kinds(dialect, **fields):
    """Under `CLEARING`, a body that goes on as it is, and one that is rewritten where the dialect allows."""
    return [body_of(dialect, **fields), body_of(dialect, run(3), tools=TOOLS, **fields)]


def error_in(dialect, payload):
    """The message of an error, which must be in the dialect's own shape."""
    if dialect in ("ollama", "generate"):
        assert list(payload) == ["error"] and isinstance(payload["error"], str)
        return payload["error"]
    assert (payload.get("type") == "error") == (dialect == "messages")
    assert payload["error"]["type"]
    return payload["error"]["message"]


async def eventually(check):
    give_up = time.monotonic() + PATIENCE
    while True:
        result = check()
        if result := await result if asyncio.iscoroutine(result) else result:
            return result
        assert time.monotonic() < give_up, "it never happened"
        await asyncio.sleep(0.01)


async def outcomes(proxy, count):
    """The requests by outcome, once `count` have been booked."""

    async def booked():
        metrics = await proxy.metrics()
        return metrics.total("requests_total") >= count and metrics.by("outcome", "requests_total")

    return await eventually(booked)


async def streamed(client, path, body, **options):
    """The response, the bytes that came, and whether HTTP says that they are all."""
    received = b""
    async with client.stream("POST", path, content=body, **options) as response:
        try:
            async for chunk in response.aiter_bytes():
                received += chunk
        except (httpx.RemoteProtocolError, httpx.ReadError):
            return response, received, False
    return response, received, True


class Feed:
    """An upstream's reply that the test writes piece by piece. `answer` is the handler."""

    def __init__(self, content_type="text/event-stream", headers=None):
        self._headers = {"content-type": content_type, **(headers or {})}
        self._pieces = asyncio.Queue()
        self.asked, self.closed = asyncio.Event(), asyncio.Event()
        self.written = 0

    def write(self, *pieces):
        for piece in pieces:
            self._pieces.put_nowait(piece)
        return self

    def end(self):
        return self.write("end")

    def die(self):
        return self.write("die")

    async def answer(self, request):
        response = web.StreamResponse(headers=self._headers)
        self.asked.set()
        try:
            while (piece := await self._pieces.get()) not in ("end", "die"):
                await response.prepare(request)
                await response.write(piece)
                self.written += len(piece)
                await asyncio.sleep(0)
            if piece == "die":
                await asyncio.sleep(0.05)
                request.transport.close()
            return response
        finally:
            self.closed.set()


def feed_for(proxy, dialect, stream=True, **options):
    feed = Feed(wire.content_type(dialect, stream), **options)
    proxy.upstream.script.append(feed.answer)
    return feed


def raw_answer(data):
    """A handler that writes these bytes in place of HTTP, and closes."""

    async def answer(request):
        request.transport.write(data)
        request.transport.close()
        return web.Response()

    return answer


@asynccontextmanager
async def connection_to(url):
    address = httpx.URL(url)
    reader, writer = await asyncio.open_connection(address.host, address.port)
    try:
        async with asyncio.timeout(PATIENCE):
            yield reader, writer
    finally:
        writer.transport.abort()


def head_of(path, length, *lines, method="POST"):
    sized = [] if length is None else [f"Content-Length: {length}"]
    return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: localhost", *sized, *lines, "", ""]).encode()


def nobody_at(reserved):
    """An upstream on a socket that the test has bound and does not listen on."""
    reserved.bind(("127.0.0.1", 0))
    return SimpleNamespace(url=f"http://127.0.0.1:{reserved.getsockname()[1]}")


@pytest.fixture
def log(caplog):
    """All that the proxy and its libraries log, whatever an earlier test configured."""
    loggers = [logging.getLogger(name) for name in ("trimtab", "uvicorn", "asyncio")]
    before = [(logger.level, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.DEBUG if logger.name == "trimtab" else logging.WARNING)
        logger.propagate = True
    yield caplog
    for logger, (level, propagate) in zip(loggers, before, strict=True):
        logger.setLevel(level)
        logger.propagate = propagate
