"""The client's side of one request: its body, our response, and noticing that it hung up."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial

from starlette.types import Message, Receive, Scope, Send

from trimtab.dialects.base import Dialect, ProxyError
from trimtab.engine.offload import PARSED_BYTES_A_CHAR, computed
from trimtab.server.admission import FREE_BYTES, SMALL_BYTES, Ticket
from trimtab.upstream.inflate import ENCODINGS, Damaged, Inflater

MAX_BODY_BYTES = 64 << 20
# A body that we hold must come at least this fast on average, or a trickle could keep its share of memory for ever.
MIN_UPLOAD_BYTES_A_SECOND = 16 << 10
RETRY_AFTER = (b"retry-after", b"5")
_SLICE_BYTES = 8 << 10
_ID = b"x-trimtab-request-id"
Headers = Sequence[tuple[bytes, bytes]]
JSON_TYPE = (b"content-type", b"application/json")


class HungUp(Exception):
    pass


class Client:
    def __init__(self, scope: Scope, receive: Receive, send: Send, ticket: Ticket, upload_timeout: float) -> None:
        self.method: str = scope["method"]
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.status = 0
        self.cors: Headers = ()  # for answers of our own; the upstream's carry the upstream's
        self.request_id = ""  # of a prompt
        self.finished = False  # the whole response has been written
        self.left = False  # it hung up
        self.error_event: Callable[[ProxyError], bytes] | None = None  # words an error for the reply in progress
        self._receive, self._send = receive, send
        self._ticket, self._upload_timeout = ticket, upload_timeout
        self._body_read = asyncio.Event()
        self._taken: list[bytes] = []
        self._left_midway = self._stalled = False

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

    async def _arriving(self, least_rate: int = 0) -> AsyncIterator[bytes]:
        """Only the time spent waiting for the client counts against it."""
        patience = self._upload_timeout
        while not self._body_read.is_set():
            began = time.monotonic()
            try:
                async with asyncio.timeout(0 if self._stalled else patience):
                    message = await self._receive()
            except TimeoutError:
                self._stalled = True
                raise _stalled() from None
            if least_rate:
                earned = len(message.get("body", b"")) / least_rate
                patience = min(patience - (time.monotonic() - began) + earned, self._upload_timeout)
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
        """The whole body, inflated. It is read once there is room for it, so this may raise `Overloaded`.

        A route whose `limit` is small, as that of notes, never waits.
        """
        declared = self.headers.get(b"content-length", b"")
        size = int(declared) if declared.isdigit() else 0
        if size > limit:
            raise _too_large(limit)
        await self._reserve(size, limit)
        arrived = 0
        async for chunk in self._arriving(MIN_UPLOAD_BYTES_A_SECOND):
            self._taken.append(chunk)
            if (arrived := arrived + len(chunk)) > limit:
                raise _too_large(limit)
            if arrived > max(size, FREE_BYTES):  # its length was not declared
                await self._reserve(size := SMALL_BYTES if arrived <= SMALL_BYTES else limit, limit)
        sent = b"".join(self._taken)
        self._taken = [sent]
        body = await self._inflate(sent, limit) if self.encoding else sent
        self._ticket.settle(max(len(body), len(sent)))
        return body

    async def _inflate(self, sent: bytes, limit: int) -> bytes:
        """Its size shows only as it is inflated, so it is given more and more room."""
        if not self.is_readable:
            raise ProxyError(
                415, "unsupported_encoding", "Send the body plain, or with Content-Encoding: gzip or zstd."
            )
        for room in (FREE_BYTES, SMALL_BYTES, 4 * SMALL_BYTES, limit):
            if len(sent) <= room <= limit:
                await self._reserve(room, limit)
                inflate = partial(_inflated, sent, self.encoding, room)
                if (body := await computed(inflate, room // PARSED_BYTES_A_CHAR)) is not None:
                    return body
        raise _too_large(limit)

    async def _reserve(self, size: int, limit: int) -> None:
        if limit > SMALL_BYTES:
            await self._ticket.reserve(size)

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
        advice = {408: [(b"connection", b"close")], 503: [RETRY_AFTER]}.get(error.status, [])
        await self.answer(
            error.status,
            [JSON_TYPE, *self.cors, *advice, *dialect.error_headers(error), *headers],
            dialect.error_body(error),
        )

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
            if self._stalled:
                raise _stalled() from None
            raise


def _inflated(sent: bytes, encoding: bytes, limit: int) -> bytes | None:
    """None if it is larger than `limit`."""
    inflater, body = Inflater(encoding), bytearray()
    try:
        for start in range(0, len(sent), _SLICE_BYTES):
            # No compressor doubles its input. Millions of empty gzip members do, and cost a decompressor each.
            if start > 2 * len(body) + (256 << 10):
                raise Damaged
            for piece in inflater.feed(sent[start : start + _SLICE_BYTES]):
                body += piece
                if len(body) > limit:
                    return None
        inflater.finish()
    except Damaged:
        raise ProxyError(400, "invalid_encoding", "The body is not what its Content-Encoding says.") from None
    return bytes(body)


def _stalled() -> ProxyError:
    return ProxyError(408, "upload_timeout", "The request's body stopped arriving, or came too slowly. Send it again.")


def _too_large(limit: int) -> ProxyError:
    return ProxyError(413, "request_too_large", f"The request's body is over trimtab's limit of {limit >> 20} MiB.")
