"""AWS's side of its protocols, written from its documents, so that it can check `botocore` and trimtab alike."""

import hashlib
import hmac
import json
import re
import struct
import zlib
from urllib.parse import quote, unquote

from tests.support.providers import require

KEY_ID, SECRET, TOKEN, REGION = "AKIDDUMMY", "dummy-secret", "dummy-session-token", "eu-west-3"
BEARER = "dummy-bedrock-key"
ENV = {
    "AWS_ACCESS_KEY_ID": KEY_ID,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_SESSION_TOKEN": TOKEN,
    "AWS_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
}
_AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)")


def check_caller(request, body, service):
    """Refuses all but the API key, and a signature of this very request with `SECRET`."""
    given = request.headers.getall("authorization", []) + request.headers.getall("x-api-key", [])
    require(len(given) == 1, "Missing Authentication Token, or more than one", status=403)
    if given[0].removeprefix("Bearer ") == BEARER:
        return
    found = _AUTHORIZATION.fullmatch(given[0])
    require(found and found[1] == KEY_ID, "The security token included in the request is invalid.", status=403)
    _, scope, names, signature = found.groups()
    date, payload = request.headers.get("x-amz-date", ""), hashlib.sha256(body).hexdigest()
    require(scope == f"{date[:8]}/{REGION}/{service}/aws4_request", "Credential is wrongly scoped.", status=403)
    needed = {"host", *(name.lower() for name in request.headers if name.lower().startswith("x-amz-"))}
    require(needed <= set(names.split(";")), "There were headers present which were not signed", status=403)
    require(request.headers.getall("x-amz-security-token", []) == [TOKEN], "The token is invalid.", status=403)
    require(request.headers.get("x-amz-content-sha256", payload) == payload, "The hash does not match.", status=403)
    path, _, query = request.raw_path.partition("?")
    pairs = sorted([quote(unquote(part), "") for part in pair.partition("=")[::2]] for pair in query.split("&") if pair)
    values = {name: request.headers.getall(name, []) for name in names.split(";")}
    lines = "".join(f"{name}:{','.join(' '.join(v.split()) for v in each)}\n" for name, each in values.items())
    canonical = "\n".join([request.method, quote(path), "&".join(map("=".join, pairs)), lines, names, payload])
    key = f"AWS4{SECRET}".encode()
    for part in [
        *scope.split("/"),
        f"AWS4-HMAC-SHA256\n{date}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}",
    ]:
        key = hmac.digest(key, part.encode(), "sha256")
    require(key.hex() == signature, "The request signature we calculated does not match.", status=403)


def frame(name, value, kind="event"):
    """One frame of an event stream. `kind` is `event` or `exception`."""
    headers = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    head = b"".join(
        struct.pack(f">B{len(key)}sBH{len(text)}s", len(key), key.encode(), 7, len(text), text.encode())
        for key, text in headers.items()
    )
    payload = json.dumps(value).encode()
    data = struct.pack(">II", 16 + len(head) + len(payload), len(head))
    data += struct.pack(">I", zlib.crc32(data)) + head + payload
    return data + struct.pack(">I", zlib.crc32(data))
