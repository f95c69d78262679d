"""`/v1/responses`: replies.

A reasoning item is valid in a history only with the item that follows it, so the client gets one only once that
item proves visible. A stream's opening waits likewise where the upstream stores responses: it fixes the id that the
client may continue from, and the SDK refuses a stream whose id changes.
"""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from trimtab.dialects import codec
from trimtab.dialects.base import ProxyError, Usage
from trimtab.dialects.codec import Json, as_count, as_object, as_objects, as_text
from trimtab.dialects.errors import openai_error
from trimtab.dialects.reply import Splicer, sendable_arguments
from trimtab.dialects.responses_items import awaits_output, call_id_of, call_of, is_output, kind_of

_OPENINGS = ("response.created", "response.queued", "response.in_progress")
_ENDINGS = ("response.completed", "response.incomplete")
_DELTAS = (b"event: response.output_text.delta", b"event: response.function_call_arguments.delta")


@dataclass(slots=True)
class _Item:
    hidden: bool
    waits: bool
    number: int | None = None  # its `output_index` as the client sees it


class _Event(NamedTuple):
    data: Json
    frame: bytes  # empty once `data` has changed
    item: _Item | None = None


class ResponsesReply(Splicer):
    telling = re.compile(rb'"(?:response\.(?:completed|incomplete|failed)|error)"')

    def __init__(self, *, stream: bool, own_tools: frozenset[str], reported_prompt: int | None, stored: bool) -> None:
        super().__init__(stream=stream, own_tools=own_tools, reported_prompt=reported_prompt)
        self._stored = stored
        self._opened: Json | None = None
        self._sequence = 0
        self._shown = 0
        self._earlier_output: list[Json] = []

    def start_round(self) -> None:
        self._waiting: list[_Event] = []
        self._items: dict[Any, _Item] = {}  # by id and by index: some servers give two items one index
        self._done: list[Json] = []
        self._output: list[Json] = []
        self._hid = False

    def is_plain(self, frame: bytes) -> bool:
        return not self._hid and not self._waiting and frame.startswith(_DELTAS)

    def on_event(self, event: Json, frame: bytes) -> bytes:
        kind = event.get("type")
        if kind in _ENDINGS:
            return self._on_ending(event, frame)
        self.reading.failed |= kind in ("response.failed", "error") or bool(event.get("error"))
        if not self.own_tools:
            return frame
        if kind in _OPENINGS:
            if self.earlier_rounds and self._opened:
                return b""
            self._waiting.append(_Event(event, b"" if self._hide_own_tools(event["response"]) else frame))
            return b"" if self._stored and event["response"].get("store") is not False else self._release()
        if kind == "response.failed":
            frame = self._restated(event["response"], frame)
        item = self._item_of(event) if "output_index" in event else None
        if item and item.hidden:
            return b""
        self._waiting.append(_Event(event, frame, item))
        waits = item.waits and item.number is None if item else len(self._waiting) > 1 and not self.reading.failed
        return b"" if waits else self._release()

    def on_other(self, payload: bytes, frame: bytes) -> bytes | None:
        return self.hold(frame) if self.reading.ending and payload.strip() == b"[DONE]" else None

    def on_stream_end(self) -> bytes:
        return self._release()

    def on_body(self, body: Json) -> None:
        self.reading.ended = isinstance(body.get("output"), list) and not body.get("error")
        if self.reading.ended:
            self._restated(body, b"")

    def hidden_turn(self) -> bytes:
        own = [item for item in self._output if self._is_ours(item)]
        for call in own:
            call["arguments"] = sendable_arguments(call.get("arguments"))
        if self.reading.client_calls:
            # With its item id, the upstream would demand the reasoning item that the client's calls keep.
            return codec.dumps([{key: value for key, value in call.items() if key != "id"} for call in own])
        return codec.dumps(self._output)

    def error_event(self, error: ProxyError) -> bytes:
        # The protocol has these fields at the top, but the SDK raises only on an `error` member.
        body = openai_error(error, "input")
        return self.write(body["error"] | body | {"type": "error", "sequence_number": self._sequence})

    def _is_ours(self, item: Json) -> bool:
        return item.get("type") == "function_call" and self.is_own(item.get("name")) and not item.get("namespace")

    def _item_of(self, event: Json) -> _Item | None:
        given, index = as_object(event.get("item")), event["output_index"]
        item_id = given.get("id") or event.get("item_id")
        item = self._items.get(item_id) or self._items.get(index)
        if given and (item is None or event["type"] == "response.output_item.added"):
            item = _Item(self._is_ours(given), given.get("type") == "reasoning")
            self._items |= {key: item for key in (item_id, index) if key is not None}
            self._hid |= item.hidden
        if given and event["type"] == "response.output_item.done":
            self._done.append(given)
        return item

    def _release(self) -> bytes:
        waiting, self._waiting = self._waiting, []
        return b"".join(map(self._numbered, waiting))

    def _numbered(self, event: _Event) -> bytes:
        data, frame, item = event
        numbers = {"sequence_number": self._sequence}
        if item:
            if item.number is None:
                item.number, self._shown = self._shown, self._shown + 1
            numbers["output_index"] = item.number
        if data.get("type") in _OPENINGS:
            self._opened = as_object(data.get("response"))
        shifted = self._opened and (self._hid or self.earlier_rounds) and data.get("type") != "response.created"
        changes = {key: number for key, number in numbers.items() if shifted and data.get(key, number) != number}
        self._sequence = (as_count((data | changes).get("sequence_number")) or 0) + 1
        return frame if frame and not changes else self.write(data | changes)

    def _on_ending(self, event: Json, frame: bytes) -> bytes:
        frame = self._restated(event["response"], frame)
        self.reading.ended = True
        if not self.reading.own_calls or self.reading.client_calls:
            self._waiting.append(_Event(event, frame))
            return self._release()
        self._waiting = [*(waiting for waiting in self._waiting if waiting.item is None), _Event(event, frame)]
        opened, sequence = self._opened, self._sequence
        self.hold(self._release())
        self._opened, self._sequence = opened, sequence
        return b""

    def _restated(self, response: Json, frame: bytes) -> bytes:
        """Reads a round's final object and makes it the client's. Gives `frame` back if that changed nothing."""
        shown = self._read_output(as_objects(response.get("output")) or self._done)
        changed = bool(self.reading.own_calls or self.earlier_rounds)
        if changed:
            self._earlier_output += shown
            response["output"] = list(self._earlier_output)
            response |= {"id": self._opened["id"]} if self._opened and "id" in self._opened else {}
        changed |= self._hide_own_tools(response)
        if usage := as_object(response.get("usage")):
            details = as_object(usage.get("input_tokens_details"))
            self.reading.usage = Usage(
                as_count(usage.get("input_tokens")),
                as_count(usage.get("output_tokens")),
                as_count(details.get("cached_tokens")),
                as_count(details.get("cache_write_tokens")),
            )
            changed |= self.restate(usage, "input_tokens", "output_tokens")
        return b"" if changed else frame

    def _hide_own_tools(self, response: Json) -> bool:
        """A response object echoes the request's tools."""
        tools = as_objects(response.get("tools"))
        theirs = [tool for tool in tools if not self.is_own(tool.get("name"))]
        if len(theirs) < len(tools):
            response["tools"] = theirs
        return len(theirs) < len(tools)

    def _read_output(self, output: list[Json]) -> list[Json]:
        """Records a round's items, and gives those that the client may see."""
        self._output = output
        answered = {call_id_of(item) for item in output if is_output(item)}
        for item in output:
            if self._is_ours(item):
                self.note_call(item["name"], item.get("arguments"), item, "call_id")
            elif awaits_output(item) and call_id_of(item) not in answered and item.get("execution") != "server":
                self.reading.client_calls.append(call_of(item))
            elif kind_of(item) == "message":
                self.reading.texts += [as_text(part.get("text")) for part in as_objects(item.get("content"))]
        shown = [item for item in output if not self._is_ours(item)]
        while self.reading.own_calls and not self.reading.client_calls and shown and kind_of(shown[-1]) == "reasoning":
            shown.pop()
        return shown
