"""An endpoint: where a format is served, and what that service does in its own way."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from trimtab.dialects import codec, ollama
from trimtab.dialects.base import ChatRequest, Headers, ProxyError, Round, SideCall, Transport, Unreadable
from trimtab.dialects.codec import Json
from trimtab.dialects.fields import Fields
from trimtab.dialects.format import Format
from trimtab.dialects.reply import Splicer
from trimtab.dialects.turn import Turn


@dataclass(frozen=True, slots=True)
class Counting:
    """The endpoint's route that only counts a prompt."""

    pattern: re.Pattern[str]
    unwrap: Callable[[Fields], Fields] = lambda fields: fields


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Implements `Dialect`."""

    name: str
    format: Format
    path: str  # its usual one, which also labels it
    # Matches each whole path that it serves. The group `model` names the model. The group `verb` is one of `verbs`.
    pattern: re.Pattern[str]
    transport: Transport
    verbs: tuple[str, str] | None = None  # for a whole reply and for a stream, where the path chooses
    stream_query: str = ""  # a parameter that goes only with a stream
    model_key: str = "model"  # empty where only the path names the model
    stream_key: str = "stream"  # empty where a body must not have one
    request_key: str = ""  # the member that holds the format's own object, where the endpoint wraps it
    repeated_keys: tuple[str, ...] = ()  # the client's top-level fields that a side call needs too
    required_key: str = ""  # where the path serves other formats too: the field that tells this one
    serves_claude: bool = False  # and no other model, whatever a name may hide
    adds_tools: bool = True  # False where the format lets a tool join in mid-conversation, and the service does not
    key_headers: tuple[bytes, ...] = (b"authorization",)  # where its clients put their key
    required_headers: Headers = ()
    headers_for_error: Callable[[ProxyError], Headers] | None = None
    counting: Counting | None = None
    side_path: str = ""  # where side calls go, if not to the client's own path

    @property
    def sets_window(self) -> bool:
        return self.format.sets_window

    def parse(self, body: bytes, path: str = "") -> ChatRequest:
        counting = self.counting if self.counting and self.counting.pattern.fullmatch(path) else None
        named = self._named_in(path)
        try:
            outer = Fields(codec.members(body))
            fields = counting.unwrap(outer) if counting else self._unwrapped(outer)
            if self.required_key and self.required_key not in fields.encoded:
                raise Unreadable(f"`{self.required_key}` is missing")
            fields.model = self._model(outer, named) or fields.text("model")
            request = self.format.read(body, fields)
            request.endpoint_fields = {key: outer.get(key) for key in self.repeated_keys if key in outer.encoded}
        except codec.TooDeep:
            message = f"The request's JSON is nested more than {codec.MAX_DEPTH} levels deep."
            raise ProxyError(400, "too_deeply_nested", message) from None
        except ValueError:
            raise Unreadable("the body is not JSON of the expected shape") from None
        if self.verbs:
            request.stream = named.get("verb") == self.verbs[1] or (request.stream and bool(self.stream_key))
        request.transport, request.is_for_claude = self.transport, self.serves_claude
        request.adds_tools &= self.adds_tools
        return request

    def parse_roughly(self, body: bytes, path: str = "") -> ChatRequest:
        outer = codec.object_in(body) or {}
        data = codec.as_object(outer.get(self.request_key)) if self.request_key else outer
        kept = {key: data.get(key) for key in (ollama.WINDOW_KEYS if self.sets_window else ())}
        kept["prompt"] = " ".join(_texts([data.get(key) for key in self.format.prompt_keys], self.format.blob_keys))
        fields = Fields({key: codec.dumps(value) for key, value in kept.items()})
        fields.model = codec.as_text(outer.get(self.model_key)) or self._named_in(path).get("model", "")
        return ollama.GENERATE.read(body, fields)

    def side_call(self, ask: SideCall) -> tuple[str, Json]:
        path, _, query = (self.side_path or ask.target or self.path).partition("?")
        if self.verbs:
            path = self._with_group(path, "verb", self.verbs[0])
        if ask.other_model or not ask.target:
            path = self._with_group(path, "model", quote(ask.model, safe="@"))
        query = "&".join(part for part in query.split("&") if part != self.stream_query)
        body = self.format.side_call(ask) | ({self.stream_key: False} if self.stream_key else {})
        body = ({self.request_key: body} if self.request_key else body) | dict(ask.endpoint_fields)
        return f"{path}?{query}" if query else path, body | ({self.model_key: ask.model} if self.model_key else {})

    def read_reply(self, body: bytes) -> Round:
        reply = Splicer(self.format.reader(Turn(frozenset()), self.transport), stream=False)
        reply.feed(body)
        return reply.end_round()

    def error_body(self, error: ProxyError) -> bytes:
        return codec.dumps(self.transport.error(error))

    def error_headers(self, error: ProxyError) -> Headers:
        return self.headers_for_error(error) if self.headers_for_error else ()

    def _unwrapped(self, outer: Fields) -> Fields:
        return outer.within(self.request_key) if self.request_key else outer

    def _model(self, outer: Fields, named: dict[str, str]) -> str:
        return (self.model_key and outer.text(self.model_key)) or named.get("model", "")

    def _named_in(self, path: str) -> dict[str, str]:
        match = self.pattern.fullmatch(path) or (self.counting and self.counting.pattern.fullmatch(path))
        return match.groupdict("") if match else {}

    def _with_group(self, path: str, group: str, value: str) -> str:
        match = self.pattern.fullmatch(path)
        if not match or not match.groupdict().get(group):
            return path
        return path[: match.start(group)] + value + path[match.end(group) :]


def _texts(value: Any, blob_keys: tuple[str, ...]) -> Iterator[str]:
    if isinstance(value, dict):
        value = [part for key, member in value.items() if key not in blob_keys for part in (key, member)]
    if isinstance(value, list):
        for element in value:
            yield from _texts(element, blob_keys)
    elif isinstance(value, str):
        yield value
