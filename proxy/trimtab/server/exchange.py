"""The client's side of one request: its body, our response, and noticing that it hung up."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from starlette.types import Receive, Scope, Send

from trimtab.dialects.base import Dialect, ProxyError
from trimtab.upstream.inflate import ENCODINGS, Inflater

MAX_BODY_BYTES = 64 << 20
Headers = Sequence[tuple[bytes, bytes]]
JSON_TYPE = (b"content-type", b"application/json")


class HungUp(Exception):
    pass


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.status = 0
        self._receive, self._send = receive, send
        self._body_read = asyncio.Event()

    @property
    def encoding(self) -> bytes:
        return self.headers.get(b"content-encoding", b"").strip().lower().removeprefix(b"identity")

    async def chunks(self) -> AsyncIterator[bytes]:
        while not self._body_read.is_set():
            message = await self._receive()
            if message["type"] == "http.disconnect" or not message.get("more_body"):
                self._body_read.set()
            if message["type"] == "http.disconnect":
                raise HungUp
            yield message.get("body", b"")

    async def body(self, limit: int = MAX_BODY_BYTES) -> tuple[bytes, bytes]:
        """As it was sent, and inflated."""
        declared = self.headers.get(b"content-length", b"")
        if declared.isdigit() and int(declared) > limit:
            raise _too_large(limit)
        pieces, size = [], 0
        async for chunk in self.chunks():
            if (size := size + len(chunk)) > limit:
                raise _too_large(limit)
            pieces.append(chunk)
        sent = b"".join(pieces)
        if not self.encoding:
            return sent, sent
        if self.encoding not in ENCODINGS:
            raise ProxyError(415, "unsupported_encoding", "Send the body plain, or with Content-Encoding: gzip.")
        return sent, await asyncio.to_thread(_inflated, sent, self.encoding, limit)

    async def start(self, status: int, headers: Headers) -> None:
        self.status = status
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, data: bytes, more: bool = True) -> None:
        """Waits while the client is not reading, which slows the upstream instead of filling a buffer."""
        await self._send({"type": "http.response.body", "body": data, "more_body": more})

    async def answer(self, status: int, headers: Headers, body: bytes) -> None:
        await self.start(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.write(body, more=False)

    async def refuse(self, dialect: Dialect, error: ProxyError, headers: Headers = ()) -> None:
        await self.answer(error.status, [JSON_TYPE, *headers], dialect.error_body(error))

    @asynccontextmanager
    async def until_hung_up(self) -> AsyncIterator[None]:
        """Cancels the block and raises `HungUp` when the client leaves, so that the upstream stops working for it."""

        async def watch(deadline: asyncio.Timeout) -> None:
            await self._body_read.wait()
            while (await self._receive())["type"] != "http.disconnect":
                pass
            deadline.reschedule(0)

        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                watcher = asyncio.create_task(watch(deadline))
                try:
                    yield
                finally:
                    watcher.cancel()
        except TimeoutError:
            if deadline.expired():
                raise HungUp from None
            raise


def _inflated(sent: bytes, encoding: bytes, limit: int) -> bytes:
    inflater, body = Inflater(encoding), bytearray()
    try:
        for start in range(0, len(sent), 1 << 16):
            for piece in inflater.feed(sent[start : start + (1 << 16)]):
                body += piece
                if len(body) > limit:
                    raise _too_large(limit)
        inflater.finish()
    except zlib.error:
        raise ProxyError(400, "invalid_encoding", "The body is not what its Content-Encoding says.") from None
    return bytes(body)


def _too_large(limit: int) -> ProxyError:
    return ProxyError(413, "request_too_large", f"The request's body is over trimtab's limit of {limit >> 20} MiB.")
