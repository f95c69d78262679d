"""Finds the model that a request names, on routes that no dialect reads. Bodies are scanned in constant memory."""

import json
import re
from urllib.parse import parse_qs, unquote

from trimtab.policy.teams import LONGEST_MODEL_NAME

# Gemini and Vertex, Bedrock, Azure, and the description of one model.
_IN_PATH = (
    re.compile(r"/models/([^/]+):[a-z]+[A-Z]\w+\Z|/models/([^/]+):predict\Z"),
    re.compile(r"\A/model/(.+)/[a-z-]+\Z"),
    re.compile(r"\A/openai/deployments/([^/]+)/"),
    re.compile(r"\A(?:/openai|/api)?(?:/v\d\w*)?/models/(.+)\Z"),
)
# Ollama's older clients say `name`, and its copy route says `source`.
_OTHER_KEYS = {"/api/copy": "source"} | {
    f"/api/{verb}": "name" for verb in ("show", "pull", "push", "delete", "create")
}
_LONGEST_SPELLING = 6 * LONGEST_MODEL_NAME  # of a name in JSON, with every character escaped

_STRUCTURE, _NESTING = re.compile(rb'["{}\[\]:,]'), re.compile(rb'["{}\[\]]')
_STRING_PART = re.compile(rb'[^"\\]*(?:\\.[^"\\]*)*', re.DOTALL)
_BOUNDARY = re.compile(rb'boundary="?([^";]+)', re.IGNORECASE)
_FORM_FIELD_BYTES = 2048  # a boundary, a part's headers and a name


def model_in_target(method: str, target: str) -> str | None:
    """`target` is the raw path and query."""
    path, _, query = target.partition("?")
    # A POST under /models/ is an action, such as LM Studio's /api/v1/models/load, and names its model in the body.
    for pattern in _IN_PATH[:-1] if method == "POST" else _IN_PATH:
        if match := pattern.search(unquote(path)):
            return match[match.lastindex or 1]
    return next(iter(parse_qs(query).get("model", ())), None)


class JsonScanner:
    """Looks for a string under `model` at the top level of an object."""

    def __init__(self, other_key: str | None) -> None:
        self.model: str | None = None
        self.done = False  # the rest of the body cannot change `model`
        self._other_key = other_key
        self._depth = 0
        self._string: bytes | None = None  # the start of the string that we are in
        self._escape = b""  # a backslash that ended the last chunk
        self._key: str | None = None
        self._in_value = False

    def feed(self, chunk: bytes) -> None:
        data, self._escape, at = self._escape + chunk, b"", 0
        if not self._depth and (first := data.lstrip(b" \t\r\n\xef\xbb\xbf")[:1]) != b"{":
            self.done = self.done or bool(first)
            return
        while not self.done and at < len(data):
            at = self._read_structure(data, at) if self._string is None else self._read_string(self._string, data, at)

    def _read_structure(self, data: bytes, at: int) -> int:
        found = (_STRUCTURE if self._depth == 1 else _NESTING).search(data, at)
        match found and found[0]:
            case b'"':
                self._string = b""
            case b"{" | b"[":
                self._depth += 1
            case b"}" | b"]":
                self._depth -= 1
                self.done = not self._depth
            case b":" | b"," as sign:
                self._in_value = sign == b":"
        return found.end() if found else len(data)

    def _read_string(self, so_far: bytes, data: bytes, at: int) -> int:
        part = _STRING_PART.match(data, at)
        assert part
        end = part.end()
        self._string = (so_far + part[0])[: _LONGEST_SPELLING + 1]
        if data[end : end + 1] != b'"':
            self._escape = data[end:]
            return len(data)
        if self._depth == 1:
            self._take(_decoded(self._string))
        self._string = None
        return end + 1

    def _take(self, text: str | None) -> None:
        if not self._in_value:
            self._key = text
        elif text and self._key and self._key in ("model", self._other_key):
            self.model, self.done = text, self._key == "model"


class FormScanner:
    """Looks for the field `model` of a multipart form, as in a transcription or an image edit."""

    def __init__(self, boundary: bytes) -> None:
        self.model: str | None = None
        self.done = False
        header = rb"[^\r\n]{1,200}\r\n"
        disposition = rb'(?i:content-disposition): *form-data; *name="?model"?\r\n'
        self._field = re.compile(
            rb"--%b\r\n(?:%b){0,3}%b(?:%b){0,3}\r\n([^\r\n]{1,%d})\r\n"
            % (re.escape(boundary), header, disposition, header, LONGEST_MODEL_NAME)
        )
        self._tail = b""

    def feed(self, chunk: bytes) -> None:
        data = self._tail + chunk
        self._tail = data[-_FORM_FIELD_BYTES:]
        if not self.done and (match := self._field.search(data)):
            self.model, self.done = match[1].decode(errors="replace"), True


def scanner_for(path: str, content_type: bytes) -> JsonScanner | FormScanner:
    """Any body but a form is tried as JSON: curl calls JSON urlencoded, and Ollama takes it all the same."""
    if content_type.lower().startswith(b"multipart/") and (boundary := _BOUNDARY.search(content_type)):
        return FormScanner(boundary[1].strip())
    return JsonScanner(_OTHER_KEYS.get(path))


def _decoded(spelling: bytes) -> str | None:
    try:
        return str(json.loads(b'"%b"' % spelling)) if len(spelling) <= _LONGEST_SPELLING else None
    except ValueError:
        return None
