"""The HTTP client: it relays what it is given, once, and adds nothing but a signature that was asked for.

It is aiohttp. httpx took 4 times the CPU for a request of 20 KB, and 8 times with 100 connections open.
"""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Sequence

import aiohttp
import certifi
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError
from yarl import URL

from trimtab.upstream.address import Address, login_of
from trimtab.upstream.inflate import ENCODINGS, Damaged, Inflater
from trimtab.upstream.outbound import proxy_for, unused_proxy
from trimtab.upstream.signing import Signer, SigningError, whole_body

Headers = Sequence[tuple[bytes, bytes]]

CONNECT_SECONDS = 5.0
# Servers commonly hang up after 5 idle seconds. We never resend, so we must let go of a connection before they do.
IDLE_SECONDS = 4.0
MAX_HEADER_BYTES = 64 << 10
CHUNK_BYTES = 16 << 10

_HOP_BY_HOP = frozenset(
    [
        b"connection",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"trailer",
        b"transfer-encoding",
        b"upgrade",
    ]
)
_NOT_SENT_WITH_STREAM = _HOP_BY_HOP | {b"host", b"expect"}
_NOT_SENT_WITH_BYTES = _NOT_SENT_WITH_STREAM | {b"content-length"}
# aiohttp raises RuntimeError once its session is closed, and ValueError for a header that cannot be sent.
_FAILURES = (aiohttp.ClientError, HttpProcessingError, OSError, RuntimeError, ValueError)


class UpstreamError(Exception):
    """The upstream gave no usable answer. The text holds no key, password, query or prompt."""

    def __init__(self, message: str, timed_out: bool = False) -> None:
        super().__init__(message)
        self.message, self.timed_out = message, timed_out


class UpstreamResponse:
    """Read it once, with `raw` or `decoded`, and always close it."""

    def __init__(self, response: aiohttp.ClientResponse, address: str) -> None:
        self.status = response.status
        self.headers = _end_to_end(response.raw_headers, _HOP_BY_HOP)
        self._response = response
        self._address = address
        encodings = [value for name, value in self.headers if name.lower() == b"content-encoding"]
        self._encoding = b",".join(encodings).strip().lower().removeprefix(b"identity")
        self.decodable = not self._encoding or self._encoding in ENCODINGS

    async def raw(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._response.content.iter_chunked(CHUNK_BYTES):
                yield chunk
        except _FAILURES as error:
            raise _explained(error, self._address, "broke off its reply") from None

    def decoded(self) -> AsyncIterator[bytes]:
        return self._inflated() if self._encoding else self.raw()

    async def close(self) -> None:
        """Hangs up at once, unless the whole body has arrived and the connection can serve again."""
        self._response.release()
        await self._response.wait_for_close()

    async def _inflated(self) -> AsyncIterator[bytes]:
        if not self.decodable:
            raise UpstreamError(f"the upstream at {self._address} used a content encoding that we cannot undo")
        inflater = Inflater(self._encoding)
        try:
            async for chunk in self.raw():
                for index, piece in enumerate(inflater.feed(chunk)):
                    if index:
                        await asyncio.sleep(0)  # one chunk can unpack a thousandfold
                    yield piece
            inflater.finish()
        except Damaged:
            raise UpstreamError(f"the upstream at {self._address} sent a damaged or cut-off compressed reply") from None


class Upstream:
    def __init__(
        self, url: str, read_timeout: float | None = 3600, proxy: str | None = None, signer: Signer | None = None
    ) -> None:
        """`read_timeout` is the longest silence, in seconds. `proxy` is a URL or `env`. Raises `ValueError`."""
        self._address, self._signer = Address.parse(url), signer
        self.address = self._address.printable
        via = proxy_for(proxy, self._address.origin)
        self._via = via and via.origin()
        self.proxy = via and str(self._via)  # printable
        self._proxy_login = [("Proxy-Authorization", login)] if via and (login := login_of(via)) else []
        self.described = f"{self.address} (through {self.proxy})" if via else self.address
        self._unused_proxy = "" if proxy else unused_proxy(self._address.origin)
        self._timeout = aiohttp.ClientTimeout(
            connect=CONNECT_SECONDS, sock_connect=CONNECT_SECONDS, sock_read=read_timeout
        )
        uses_tls = any(address.startswith("https:") for address in (self.address, self.proxy or ""))
        self._tls = _tls_context() if uses_tls else None
        self._session: aiohttp.ClientSession | None = None  # it can be made only in a running event loop

    async def open(
        self, method: str, target: str, headers: Headers, body: bytes | AsyncIterator[bytes]
    ) -> UpstreamResponse:
        """Returns when the reply's headers have arrived. `target` is the raw path and query."""
        signer = self._signer if self._signer and self._signer.applies_to(headers) else None
        if not isinstance(body, bytes):
            body = await (whole_body(body) if signer else _started(body))
        whole = isinstance(body, bytes)
        sent = _end_to_end(headers, _NOT_SENT_WITH_BYTES if whole else _NOT_SENT_WITH_STREAM)
        if credentials := self._address.credentials:
            sent = [pair for pair in sent if pair[0].lower() != b"authorization"] + [(b"authorization", credentials)]
        try:
            url = self._address.locate(target)
            if signer and isinstance(body, bytes):
                sent = await signer.sign(method, url, sent, body)
            response = UpstreamResponse(await self._send(method, url, sent, body), self.address)
        except SigningError as error:
            raise UpstreamError(f"the request to {self.address} was not signed: {error}") from None
        except _FAILURES as error:
            raise self._unanswered(error) from None
        if self.proxy and response.status == 407:  # the client could do nothing with it
            await response.close()
            raise UpstreamError(self._proxy_refusal(407))
        return response

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _unanswered(self, error: Exception) -> UpstreamError:
        """Blames the proxy where the fault is its own."""
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return UpstreamError(self._proxy_refusal(error.status))
        explained = _explained(error, self.address, "closed the connection without an answer")
        if self.proxy and (via := self._via):
            # With a proxy, only the upstream's TLS handshake is ours to make: any other connection is to the proxy.
            if isinstance(error, aiohttp.ClientConnectorError) and (
                not isinstance(error, aiohttp.ClientSSLError) or (error.host, error.port) == (via.raw_host, via.port)
            ):
                return _explained(error, self.proxy, "", subject="proxy")
            return UpstreamError(f"{explained} (through the proxy at {self.proxy})", explained.timed_out)
        if self._unused_proxy and isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return UpstreamError(f"{explained}. {self._unused_proxy}", explained.timed_out)
        return explained

    def _proxy_refusal(self, status: int) -> str:
        remedy = ": put a valid user:password@ in its URL" if status == 407 else ""
        return f"the proxy at {self.proxy} answered {status} when asked for the upstream at {self.address}{remedy}"

    async def _send(
        self, method: str, url: URL, headers: Headers, body: bytes | AsyncIterator[bytes]
    ) -> aiohttp.ClientResponse:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS, ssl=self._tls or True),
            response_class=_Response,
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding", "Content-Type"),
            auto_decompress=False,
            timeout=self._timeout,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
        )
        texts = [(name.decode("latin-1"), _header_text(value)) for name, value in headers]
        # A proxy reads its login from the CONNECT of a tunnel, and from the request itself otherwise.
        is_tunnel = url.scheme == "https"
        return await self._session.request(
            method,
            url,
            headers=texts if is_tunnel else texts + self._proxy_login,
            data=body or None,
            allow_redirects=False,
            proxy=self._via,
            proxy_headers=self._proxy_login if is_tunnel else None,
            middlewares=() if method == "POST" else (_only_once,),
        )


class _Response(aiohttp.ClientResponse):
    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        protocol = connection.protocol
        await super().start(connection)
        # llama-server promises keep-alive and then hangs up after a stream, which would fail the next request.
        if protocol is not None and self.headers.get("server") == "llama.cpp":
            protocol.force_close()
            if self.content.is_eof():  # already back in the pool
                protocol.close()
        return self


async def _only_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp resends a GET, PUT or DELETE whose connection drops, unless the error is of another type."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise aiohttp.ClientConnectionError from None


def _tls_context() -> ssl.SSLContext:
    """certifi's authorities by default, since many Python installs have none of their own."""
    file, folder = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    if folder and not file:
        return ssl.create_default_context(capath=folder)
    try:
        return ssl.create_default_context(cafile=file or certifi.where())
    except OSError:
        raise ValueError(f"SSL_CERT_FILE names {file}, which is not a readable file of PEM certificates") from None


def _header_text(value: bytes) -> str:
    """aiohttp writes headers in UTF-8."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("latin-1")


async def _started(chunks: AsyncIterator[bytes]) -> bytes | AsyncIterator[bytes]:
    """An empty stream becomes no body at all: some servers refuse a chunked GET."""

    async def resumed(first: bytes) -> AsyncIterator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    async for chunk in chunks:
        if chunk:
            return resumed(chunk)
    return b""


def _end_to_end(headers: Headers, dropped: frozenset[bytes]) -> list[tuple[bytes, bytes]]:
    for name, value in headers:
        if name.lower() == b"connection":
            dropped = dropped.union(word.strip() for word in value.lower().split(b","))
    return [(name, value) for name, value in headers if name.lower() not in dropped]


def _explained(error: Exception, address: str, otherwise: str, subject: str = "upstream") -> UpstreamError:
    """In our own words, because the libraries' messages quote URLs and headers."""
    match error:
        case aiohttp.ConnectionTimeoutError():
            what = f"did not accept a connection within {CONNECT_SECONDS:g} seconds"
        case TimeoutError():
            what = "was silent for longer than the read timeout"
        case aiohttp.ClientConnectorCertificateError():
            what = "has a certificate that is not trusted (SSL_CERT_FILE can name your own authority)"
        case aiohttp.ClientSSLError():
            what = "failed the TLS handshake (does it speak plain http?)"
        case aiohttp.ClientConnectorDNSError():
            what = "cannot be reached: its name does not resolve"
        case aiohttp.ClientConnectorError():
            what = f"cannot be reached: {os.strerror(error.errno).lower() if error.errno else 'no connection'}"
        case aiohttp.ClientResponseError():
            what = "did not answer in valid HTTP"
        case ValueError():
            what = "was not called: the request's path or headers are not valid HTTP"
        case _:
            what = otherwise
    return UpstreamError(f"the {subject} at {address} {what}", timed_out=isinstance(error, TimeoutError))
