"""Signs upstream requests for AWS, with `botocore`.

A client's own signature covers the proxy's host and the body as it was, so the upstream would never accept it.
"""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

from yarl import URL

from trimtab.dialects.base import ProxyError
from trimtab.dialects.registry import KEY_HEADERS
from trimtab.errors import UserError

Headers = Sequence[tuple[bytes, bytes]]

MAX_BODY_BYTES = 64 << 20  # a signature covers the whole body, so a passed one is held in memory
# A login can rewrite ~/.aws at any time. botocore renews a role's credentials 15 minutes before they expire.
CREDENTIALS_SECONDS = 10.0
_INLINE_BYTES = 256 << 10
_SERVICES = ("bedrock", "bedrock-mantle", "aws-external-anthropic")
_AWS_HOST = re.compile(
    r"(?:^|\.)(bedrock-mantle|aws-external-anthropic|bedrock)(?:-runtime)?(?:-fips)?\.([a-z]{2,4}(?:-[a-z]+){1,2}-\d)"
    r"(?:\.vpce)?\.(?:amazonaws\.com(?:\.cn)?|api\.aws)\Z"
)
_SCHEME = b"AWS4-"
_SCOPE = re.compile(rb"/([a-z0-9-]{1,40})/([a-z-]{1,40})/aws4_request")
_OF_A_SIGNATURE = (b"x-amz-date", b"x-amz-security-token", b"x-amz-content-sha256", b"x-amz-region-set")
# Others may be changed on the way, by the HTTP client or by a company's proxy.
_SIGNED = (b"x-amz", b"anthropic-", b"content-type")


class SigningError(UserError):
    """The text holds no credential."""


class Scope(NamedTuple):
    region: str
    service: str


def is_signature(authorization: bytes) -> bool:
    return authorization.startswith(_SCHEME)


def is_signed(headers: Headers) -> bool:
    return any(name == b"authorization" and is_signature(value) for name, value in headers)


def with_scope_only(headers: Headers) -> list[tuple[bytes, bytes]]:
    """Keeps of a client's signature only what it was for. The rest changes with each request, and is no key."""
    if not is_signed(headers):
        return list(headers)
    scope = _clients_scope(headers)
    stated = f"/{scope.region}/{scope.service}/aws4_request".encode() if scope else b""
    rest = [pair for pair in headers if pair[0] != b"authorization" and pair[0] not in _OF_A_SIGNATURE]
    return [*rest, (b"authorization", _SCHEME + stated)]


def scope_of_host(host: str) -> Scope | None:
    found = _AWS_HOST.search(host)
    return Scope(found[2], found[1]) if found else None


def require_botocore() -> None:
    if not find_spec("botocore"):
        raise SigningError("signing for AWS needs botocore: pip install 'trimtab[aws]'")


class Identity(NamedTuple):
    credentials: Any  # botocore's, frozen
    region: str | None


class Credentials:
    """This process's AWS credentials, from wherever botocore finds them."""

    def __init__(self) -> None:
        self._source: Any = None
        self._region: str | None = None
        self._reading: asyncio.Future[Identity] | None = None
        self._read_at = 0.0

    async def current(self) -> Identity:
        """Raises `SigningError`. Requests that come together share one reading, which may call AWS."""
        last = self._reading
        if not last or (last.done() and (last.exception() or time.monotonic() > self._read_at + CREDENTIALS_SECONDS)):
            last = self._reading = asyncio.ensure_future(asyncio.to_thread(self._read))
            self._read_at = time.monotonic()
        return await asyncio.shield(last)

    def _read(self) -> Identity:
        require_botocore()
        from botocore.credentials import RefreshableCredentials
        from botocore.session import Session

        try:
            if not isinstance(self._source, RefreshableCredentials):
                session = Session()
                self._source, self._region = session.get_credentials(), session.get_config_variable("region")
            frozen = self._source and self._source.get_frozen_credentials()
        except Exception as error:  # its message may quote a file, or a program's output
            self._source = None
            raise SigningError(f"the AWS credentials cannot be loaded ({type(error).__name__})") from None
        if not frozen:
            raise SigningError("no AWS credentials were found: set AWS_PROFILE or AWS_ACCESS_KEY_ID, or attach a role")
        return Identity(frozen, os.environ.get("AWS_REGION") or self._region)


class Signer:
    """Signs in place of a client that did. With `always`, it signs every request, in place of any key."""

    def __init__(self, credentials: Credentials, always: bool) -> None:
        self._credentials, self._always = credentials, always

    def applies_to(self, headers: Headers) -> bool:
        return self._always or is_signed(headers)

    async def sign(self, method: str, url: URL, headers: Headers, body: bytes) -> list[tuple[bytes, bytes]]:
        """The headers to send. Raises `SigningError`."""
        identity = await self._credentials.current()
        scope = scope_of_host(url.host or "") or _clients_scope(headers) or Scope(identity.region or "", "bedrock")
        if not scope.region:
            raise SigningError("the upstream's host names no AWS region: set AWS_REGION")
        kept = [pair for pair in headers if pair[0].lower() not in (*KEY_HEADERS, *_OF_A_SIGNATURE)]
        arguments = (identity.credentials, scope, method, url, kept, body)
        added = (
            _signature(*arguments) if len(body) <= _INLINE_BYTES else await asyncio.to_thread(_signature, *arguments)
        )
        return kept + added


async def whole_body(chunks: AsyncIterator[bytes]) -> bytes:
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise ProxyError(413, "body_too_large", f"trimtab signs no body over {MAX_BODY_BYTES >> 20} MiB.")
    return bytes(body)


def _clients_scope(headers: Headers) -> Scope | None:
    """For an upstream under another name than AWS's. A client cannot have us sign for a service that runs no model."""
    found = _SCOPE.search(next((v for name, v in headers if name == b"authorization" and is_signature(v)), b""))
    return Scope(found[1].decode(), found[2].decode()) if found and found[2].decode() in _SERVICES else None


def _signature(
    credentials: Any, scope: Scope, method: str, url: URL, headers: Headers, body: bytes
) -> list[tuple[bytes, bytes]]:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    # Given as parameters, the query is escaped as AWS escapes it, however the client spelled it.
    request = AWSRequest(method, f"{url.origin()}{url.raw_path}", data=body, params=list(url.query.items()))
    for name, value in headers:
        if name.lower().startswith(_SIGNED):
            request.headers.add_header(name.decode(), value.decode("utf-8", "replace"))
    SigV4Auth(credentials, scope.service, scope.region).add_auth(request)
    made = ((name, request.headers.get(name.decode())) for name in (b"authorization", *_OF_A_SIGNATURE))
    return [(name, value.encode()) for name, value in made if value]
