"""`/v1/messages`: replies."""

import re
from dataclasses import dataclass, field
from typing import Any

from trimtab.dialects import codec
from trimtab.dialects.base import ProxyError, Usage
from trimtab.dialects.codec import Json, as_count, as_object, as_objects, as_text
from trimtab.dialects.errors import anthropic_error
from trimtab.dialects.reply import Splicer

_PROMPT_KEYS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


@dataclass(slots=True)
class _Block:
    start: Json
    number: int | None  # its index as the client sees it; None for one of our calls
    deltas: list[Json] = field(default_factory=list)

    def whole(self) -> Json:
        block = dict(self.start)
        for key in ("text", "thinking", "signature", "content"):
            if streamed := self._streamed(key):
                block[key] = as_text(block.get(key)) + streamed
        if citations := [delta["citation"] for delta in self.deltas if "citation" in delta]:
            block["citations"] = as_objects(block.get("citations")) + citations
        if arguments := self._streamed("partial_json"):
            block["input"] = codec.object_in(arguments.encode("utf-8", "backslashreplace")) or {}
        return block

    def _streamed(self, key: str) -> str:
        return "".join(as_text(delta.get(key)) for delta in self.deltas)


class MessagesReply(Splicer):
    telling = re.compile(rb'"(?:message_(?:start|delta|stop)|tool_use|input_json_delta|error)"')

    _started = False
    _shown = 0
    _earlier_blocks: tuple[Json, ...] = ()

    def start_round(self) -> None:
        self._streamed: dict[Any, _Block] = {}
        self._blocks: list[Json] = []
        self._counts: dict[str, int] = {}
        self._hid = False

    def is_plain(self, frame: bytes) -> bool:
        return not self._hid and frame.startswith(b"event: content_block_delta")

    def on_event(self, event: Json, frame: bytes) -> bytes:
        match event.get("type"):
            case "message_start":
                changed = self._read_usage(as_object(event["message"].get("usage")))
                started, self._started = self._started, True
                return b"" if started else self.write(event) if changed else frame
            case "content_block_start" | "content_block_delta" | "content_block_stop":
                return self._on_block_event(event, frame)
            case "message_delta":
                changed = self._read_usage(as_object(event.get("usage")))
                shown = [block.start for block in self._streamed.values() if block.number is not None]
                changed |= self._fix_stop_reason(event["delta"], shown)
                frame = self.write(event) if changed else frame
            case "message_stop":
                self.reading.ended = True
            case kind:
                self.reading.failed |= kind == "error"
                return frame
        return self.hold(frame) if self._hid else frame

    def on_stream_end(self) -> bytes:
        if self._streamed:
            self._read_blocks([block.whole() for block in self._streamed.values()])
        return b""

    def on_body(self, body: Json) -> None:
        self.reading.ended = isinstance(body.get("content"), list)
        if self.reading.ended:
            shown = self._read_blocks(as_objects(body["content"]))
            self._hid = bool(self.reading.own_calls)
            self._read_usage(as_object(body.get("usage")))
            self._fix_stop_reason(body, shown)
            self._earlier_blocks += tuple(shown)
            body["content"] = list(self._earlier_blocks)

    def hidden_turn(self) -> bytes:
        mixed = bool(self.reading.client_calls)
        # The upstream streams empty text blocks, yet refuses them in a history.
        blocks = [block for block in self._blocks if self._is_ours(block) or (not mixed and block.get("text") != "")]
        return codec.dumps({"role": "assistant", "content": blocks})

    def error_event(self, error: ProxyError) -> bytes:
        return self.write(anthropic_error(error))

    def _is_ours(self, block: Json) -> bool:
        return block.get("type") == "tool_use" and self.is_own(block.get("name"))

    def _on_block_event(self, event: Json, frame: bytes) -> bytes:
        index = event["index"]
        if event["type"] == "content_block_start":
            ours = self._is_ours(event["content_block"])
            self._streamed[index] = _Block(event["content_block"], None if ours else self._shown)
            self._shown += not ours
            self._hid |= ours
        block = self._streamed[index]
        if delta := as_object(event.get("delta")):
            block.deltas.append(delta)
        if block.number is None:
            return b""
        moved = (self._hid or self.earlier_rounds) and block.number != index
        return self.write(event | {"index": block.number}) if moved else frame

    def _read_blocks(self, blocks: list[Json]) -> list[Json]:
        """Records a round's blocks, and gives those that the client may see."""
        self._blocks = blocks
        for block in blocks:
            if block.get("type") == "tool_use":
                self.note_call(block.get("name"), block.get("input"), block, "id")
            self.reading.texts.append(as_text(block.get("text")))
        return [block for block in blocks if not self._is_ours(block)]

    def _fix_stop_reason(self, holder: Json, shown: list[Json]) -> bool:
        no_call_left = self._hid and not any(block.get("type") == "tool_use" for block in shown)
        if no_call_left and holder.get("stop_reason") == "tool_use":
            holder["stop_reason"] = "end_turn"
            return True
        return False

    def _read_usage(self, usage: Json) -> bool:
        """A stream gives its counts in two events, and `input_tokens` leaves out what the cache read or wrote."""
        counts = self._counts
        counts |= {key: count for key, value in usage.items() if (count := as_count(value)) is not None}
        fresh, read, written = map(counts.get, _PROMPT_KEYS)
        cached = (read or 0) + (written or 0)
        prompt = None if fresh is None else fresh + cached
        self.reading.usage = Usage(prompt, counts.get("output_tokens"), read, written)
        before = dict(usage)
        if self.earlier_rounds:
            usage |= {key: counts.get(key, 0) for key in _PROMPT_KEYS}
            usage["output_tokens"] = counts.get("output_tokens", 0) + self.earlier_output
        if self.reported_prompt is not None:
            usage["input_tokens"] = max(self.reported_prompt - cached, 0)
        return usage != before
