"""The few headers that change on a prompt's way up and its reply's way back."""

from trimtab.server.client import JSON_TYPE, Headers
from trimtab.telemetry.record import RequestRecord

# These describe the bytes, and are wrong for any others.
_OF_THE_BYTES = (b"content-length", b"content-encoding", b"content-md5", b"content-digest", b"digest")
_OURS = b"x-trimtab-"
_READABLE = (b"gzip", b"deflate", b"identity")
_STREAM_TYPES = (b"text/event-stream", b"application/x-ndjson")


def for_upstream(headers: Headers, new_body: bool, shadow: bool) -> Headers:
    kept = [
        (name, _readable(value) if name == b"accept-encoding" else value)
        for name, value in headers
        if not new_body or name not in _OF_THE_BYTES
    ]
    # Some servers read a body as JSON only when told to.
    return kept if shadow or any(name == b"content-type" for name, _ in kept) else [*kept, JSON_TYPE]


def for_client(headers: Headers, decoded: bool = True) -> Headers:
    dropped = _OF_THE_BYTES if decoded else (b"content-length",)
    # Those of another trimtab further on would stand beside our own.
    return [header for header in headers if (name := header[0].lower()) not in dropped and not name.startswith(_OURS)]


def next_trimtabs_id(headers: Headers) -> str:
    """The request's id in the upstream, if that is a trimtab too."""
    found = next((value for name, value in headers if name.lower() == _OURS + b"request-id"), b"")
    return found.decode() if found.isalnum() and len(found) <= 64 else ""


def is_stream(headers: Headers, endpoints_type: bytes) -> bool:
    types = (*_STREAM_TYPES, endpoints_type)
    return any(name.lower() == b"content-type" and value.lower().startswith(types) for name, value in headers)


def _readable(encodings: bytes) -> bytes:
    """We read the reply, so the upstream may use only encodings that we can undo."""
    offered = [word for word in encodings.split(b",") if word.strip().lower().startswith(_READABLE)]
    return b",".join(offered).strip() or b"identity"


def figures_of(record: RequestRecord) -> Headers:
    """What we tell the client of its prompt's size."""
    sent = record.tokens_received if record.shadow else 0 if record.outcome == "refused" else record.tokens_sent
    headers = [(b"x-trimtab-tokens-received", b"%d" % record.tokens_received), (b"x-trimtab-tokens-sent", b"%d" % sent)]
    if record.shadow:
        headers.append((b"x-trimtab-tokens-shadow", b"%d" % record.tokens_sent))
    if record.overflow and not record.shadow:
        headers.append((b"x-trimtab-overflow", record.overflow.encode()))
    return headers
