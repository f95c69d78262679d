"""The requests of a trace file, each read by its own dialect. What is left out is named."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, groupby
from typing import NamedTuple

from trimtab.dialects import codec
from trimtab.dialects.base import ChatRequest, Dialect, ProxyError, Unreadable
from trimtab.dialects.codec import Json
from trimtab.dialects.registry import DIALECTS, detect
from trimtab.traces.documents import Document, Place, TraceError, Warn, name_of, read_documents
from trimtab.traces.formats import FORMATS, pi_transcript
from trimtab.traces.formats.foreign import foreign_form
from trimtab.traces.logged import Format, Logged
from trimtab.traces.shapes import Candidate, find_requests, is_message_list, request_of

LINES_NAMED = 5

_NO_REQUEST = "JSON that holds no chat request or message"
_BYPASSES = {
    "server_history": "a request whose history is on the server, which trimtab passes on as it is",
    "background": "a background request, which trimtab passes on as it is",
    "no_prompt": "a request with no prompt",
}
_PROMPTLESS_ROUTES = ("/embeddings", "/embed", "/moderations", "/count_tokens", "/input_tokens", "/speech")


class Record(NamedTuple):
    place: Place
    dialect: Dialect
    request: ChatRequest
    logged: Logged
    format: str  # its name; empty for plain requests


class NothingToRead(TraceError):
    """The file is sound, and holds no request."""


class _Omissions:
    def __init__(self) -> None:
        self._lines: defaultdict[str, list[int]] = defaultdict(list)

    def add(self, what: str, place: Place) -> None:
        if place.line not in self._lines[what][-1:]:
            self._lines[what].append(place.line)

    def forget(self, what: str) -> None:
        self._lines.pop(what, None)

    def told(self) -> Iterator[str]:
        for what, lines in self._lines.items():
            more = f" and {len(lines) - LINES_NAMED:,} more" if len(lines) > LINES_NAMED else ""
            yield f"line{'s' if len(lines) > 1 else ''} {', '.join(map(str, lines[:LINES_NAMED]))}{more}: {what}"


def read_records(path: str, warn: Warn) -> Iterator[Record]:
    omissions, any_read = _Omissions(), False
    for log_format, logged in _logged_in(path, warn, omissions):
        place, route = logged.place, logged.route.partition("?")[0].rstrip("/")
        if route.endswith(_PROMPTLESS_ROUTES):
            omissions.add("a request to a route that runs no chat", place)
            continue
        dialect = next((known for end, known in DIALECTS.items() if route.endswith(end)), None) or detect(logged.body)
        request = parsed(logged.body, dialect, place)
        if request.bypass:
            omissions.add(_BYPASSES[request.bypass], place)
            continue
        any_read = True
        yield Record(place, dialect, request, logged, log_format)
    if not any_read:
        found_instead = "; ".join(omissions.told()) or "it is empty"
        names = ", ".join(each.name for each in FORMATS if each is not pi_transcript.FORMAT)
        wanted = f'a trace holds requests such as {{"messages": [...]}} or lists of messages, or is a log of {names}'
        raise NothingToRead(name_of(path), f"nothing to read ({found_instead}): {wanted}")
    for omission in omissions.told():
        warn(f"{name_of(path)}: skipped on {omission}")


def parsed(body: Json, dialect: Dialect, place: Place) -> ChatRequest:
    try:
        return dialect.parse(codec.dumps(body))
    except Unreadable as error:
        raise TraceError(place, f"not a request to {dialect.path}: {error}{_culprit_in(body, dialect)}") from None
    except ProxyError as error:
        raise TraceError(place, error.message) from None
    except RecursionError:
        raise TraceError(place, "the JSON is nested too deeply") from None


def _culprit_in(body: Json, dialect: Dialect) -> str:
    """A dialect's error quotes nothing, and one line can hold hundreds of messages."""
    key = "messages" if "messages" in body else "input"
    for number, message in enumerate(body[key] if isinstance(body.get(key), list) else [], 1):
        try:
            dialect.parse(codec.dumps({key: [message]}))
        except (Unreadable, ProxyError):
            role = codec.as_text(codec.as_object(message).get("role"))
            return f' (message {number}, role "{role[:40]}")'
    return ""


def _logged_in(path: str, warn: Warn, omissions: _Omissions) -> Iterator[tuple[str, Logged]]:
    entries = (entry for document in read_documents(path, warn) for entry in _entries_of(document))
    for log_format, stretch in groupby(_with_formats(entries), key=lambda entry: entry[0]):
        values = ((value, place) for _, value, place in stretch)
        if log_format is None:
            for place, found in _with_messages_gathered(_found_in(values, omissions)):
                yield "", Logged(place, found.value, found.route, found.name)
            continue
        # An agent's log may open with lines of its own bookkeeping.
        omissions.forget(_NO_REQUEST)
        first, any_read = next(values), False
        objects = ((codec.as_object(value), place) for value, place in chain([first], values))
        try:
            for logged in log_format.read(objects, omissions.add):
                any_read = True
                yield log_format.name, logged
        except RecursionError:
            raise TraceError(first[1], "the JSON is nested too deeply") from None
        if not any_read:
            omissions.add(f"a log of {log_format.name} with no request to replay", first[1])


def _with_formats(entries: Iterator[tuple[object, Place]]) -> Iterator[tuple[Format | None, object, Place]]:
    """An entry that no format recognises belongs to the log that it stands in. Joined logs may differ in format."""
    current = None
    for value, place in entries:
        entry = codec.as_object(value)
        if not (current and current.recognises(entry)):
            known = next((each for each in FORMATS if each.recognises(entry)), None)
            if not known and (form := foreign_form(entry)):
                raise TraceError(place, f"this is {form}, which trimtab does not read")
            current = known or (None if "messages" in entry else current)
        yield current, value, place


def _found_in(entries: Iterator[tuple[object, Place]], omissions: _Omissions) -> Iterator[tuple[Place, Candidate]]:
    for value, place in entries:
        candidates = find_requests(value)
        if not candidates:
            omissions.add(_NO_REQUEST, place)
        for found in candidates:
            if form := foreign_form(found.value):
                raise TraceError(place, f"this is {form}, which trimtab does not read")
        for key in dict.fromkeys(key for found in candidates for key in found.rivals):
            omissions.add(f"further messages under the key `{key[:40]}`", place)
        yield from ((place, found) for found in candidates)


def _entries_of(document: Document) -> Iterator[tuple[object, Place]]:
    value, place, item_lines = document
    if isinstance(value, dict) and isinstance(value.get("data"), list) and "total" in value:
        value = value["data"]  # a page of an API's rows, as of LiteLLM's spend logs
    if not isinstance(value, list) or not value or is_message_list(value):
        yield value, place
    else:
        for item, line in zip(value, item_lines or [place.line] * len(value), strict=True):
            yield item, Place(place.file, line)


def _with_messages_gathered(candidates: Iterator[tuple[Place, Candidate]]) -> Iterator[tuple[Place, Candidate]]:
    """Lone messages make one run for each conversation label. Another starts where the system prompt comes again."""
    runs: dict[str, tuple[Place, list[Json]]] = {}

    def close(name: str) -> tuple[Place, Candidate]:
        start, messages = runs.pop(name)
        return start, Candidate(request_of(messages), is_message=False, name=name)

    for place, found in candidates:
        if not found.is_message:
            yield place, found
            continue
        # Read alone first, so that an error names this line and not the run's first.
        alone = request_of([found.value])
        parsed(alone, detect(alone), place)
        if found.name in runs and _opens_again(runs[found.name][1][0], found.value):
            yield close(found.name)
        runs.setdefault(found.name, (place, []))[1].append(found.value)
    yield from map(close, list(runs))


def _opens_again(first: Json, message: Json) -> bool:
    return message.get("role") in ("system", "developer") and message.get("content") == first.get("content")
