"""The client's side of one request: its body, our response, and noticing that it hung up."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

from starlette.types import Message, Receive, Scope, Send

from trimtab.dialects.base import Dialect, ProxyError
from trimtab.upstream.inflate import ENCODINGS, Damaged, Inflater

MAX_BODY_BYTES = 64 << 20
_SLICE_BYTES = 8 << 10
_ID = b"x-trimtab-request-id"
Headers = Sequence[tuple[bytes, bytes]]
JSON_TYPE = (b"content-type", b"application/json")


class HungUp(Exception):
    pass


class Client:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.status = 0
        self.cors: Headers = ()  # for answers of our own; the upstream's carry the upstream's
        self.request_id = ""  # of a prompt
        self.finished = False  # the whole response has been written
        self.left = False  # it hung up
        self.error_event: Callable[[ProxyError], bytes] | None = None  # words an error for the reply in progress
        self._receive, self._send = receive, send
        self._body_read = asyncio.Event()
        self._taken: list[bytes] = []
        self._left_midway = False

    @property
    def encoding(self) -> bytes:
        return self.headers.get(b"content-encoding", b"").strip().lower().removeprefix(b"identity")

    @property
    def is_preflight(self) -> bool:
        return self.method == "OPTIONS" and self.headers.get(b"access-control-request-method") == b"POST"

    @property
    def is_readable(self) -> bool:
        return not self.encoding or self.encoding in ENCODINGS

    async def chunks(self) -> AsyncIterator[bytes]:
        """The whole body as it was sent, even after `body` has read some or all of it."""
        for chunk in self._taken:
            yield chunk
        async for chunk in self._arriving():
            yield chunk

    async def _arriving(self) -> AsyncIterator[bytes]:
        while not self._body_read.is_set():
            message = await self._receive()
            if message["type"] == "http.disconnect" or not message.get("more_body"):
                self._body_read.set()
            if message["type"] == "http.disconnect":
                self._left_midway = True
                raise HungUp
            yield message.get("body", b"")

    @property
    def sent(self) -> bytes:
        """The body before inflating, once `body` has read it."""
        return self._taken[0]

    async def body(self, limit: int = MAX_BODY_BYTES) -> bytes:
        """The whole body, inflated."""
        declared = self.headers.get(b"content-length", b"")
        if declared.isdigit() and int(declared) > limit:
            raise _too_large(limit)
        size = 0
        async for chunk in self._arriving():
            self._taken.append(chunk)
            if (size := size + len(chunk)) > limit:
                raise _too_large(limit)
        sent = b"".join(self._taken)
        self._taken = [sent]
        if not self.encoding:
            return sent
        if not self.is_readable:
            raise ProxyError(
                415, "unsupported_encoding", "Send the body plain, or with Content-Encoding: gzip or zstd."
            )
        return await asyncio.to_thread(_inflated, sent, self.encoding, limit)

    async def send(self, message: Message) -> None:
        """The ASGI `send`, for a response that Starlette writes."""
        self.status = message.get("status", self.status)
        await self._send(message)

    async def start(self, status: int, headers: Headers) -> None:
        self.status = status
        if self.request_id:  # the upstream may be another trimtab
            headers = [*(pair for pair in headers if pair[0].lower() != _ID), (_ID, self.request_id.encode())]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, data: bytes, more: bool = True) -> None:
        """Waits while the client is not reading, which slows the upstream instead of filling a buffer."""
        await self._send({"type": "http.response.body", "body": data, "more_body": more})
        self.finished = not more

    async def answer(self, status: int, headers: Headers, body: bytes) -> None:
        await self.start(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.write(body, more=False)

    async def refuse(self, dialect: Dialect, error: ProxyError, headers: Headers = ()) -> None:
        await self.answer(error.status, [JSON_TYPE, *self.cors, *headers], dialect.error_body(error))

    @asynccontextmanager
    async def until_hung_up(self) -> AsyncIterator[None]:
        """Cancels the block and raises `HungUp` when the client leaves, so that the upstream stops working for it."""

        async def watch(deadline: asyncio.Timeout) -> None:
            await self._body_read.wait()
            while (await self._receive())["type"] != "http.disconnect":
                pass
            self.left = True
            deadline.reschedule(0)

        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                watcher = asyncio.create_task(watch(deadline))
                try:
                    yield
                finally:
                    watcher.cancel()
        except Exception:
            # An upload that broke off comes back from the HTTP client as the upstream's fault.
            if deadline.expired() or self._left_midway:
                raise HungUp from None
            raise


def _inflated(sent: bytes, encoding: bytes, limit: int) -> bytes:
    inflater, body = Inflater(encoding), bytearray()
    try:
        for start in range(0, len(sent), _SLICE_BYTES):
            # No compressor doubles its input. Millions of empty gzip members do, and cost a decompressor each.
            if start > 2 * len(body) + (256 << 10):
                raise Damaged
            for piece in inflater.feed(sent[start : start + _SLICE_BYTES]):
                body += piece
                if len(body) > limit:
                    raise _too_large(limit)
        inflater.finish()
    except Damaged:
        raise ProxyError(400, "invalid_encoding", "The body is not what its Content-Encoding says.") from None
    return bytes(body)


def _too_large(limit: int) -> ProxyError:
    return ProxyError(413, "request_too_large", f"The request's body is over trimtab's limit of {limit >> 20} MiB.")
