"""`/api/chat` and `/api/generate`: replies."""

import re

from trimtab.dialects import codec
from trimtab.dialects.base import ProxyError, Usage
from trimtab.dialects.codec import Json, as_count, as_object, as_objects, as_text
from trimtab.dialects.errors import ollama_error
from trimtab.dialects.framing import Framer
from trimtab.dialects.openai_reply import merge_deltas
from trimtab.dialects.reply import Splicer

_PROSE_KEYS = ("content", "thinking")


class OllamaReply(Splicer):
    framer_type = Framer
    telling = re.compile(rb'"(?:tool_calls"|error"|done"\s*+:\s*+true)')

    _earlier_prose: tuple[Json, ...] = ()

    def start_round(self) -> None:
        self._said: list[Json] = []
        self._own: list[Json] = []

    def is_whole_body(self, start: bytes) -> bool | None:
        # A body on one line reads the same either way. Only an indented one must not be cut into lines.
        return start.startswith((b"{\n", b"{\r")) if len(start) > 1 else None

    def is_plain(self, frame: bytes) -> bool:
        return not self.telling.search(frame)

    def on_event(self, event: Json, frame: bytes) -> bytes:
        changed = self._read(event)
        message = as_object(event.get("message"))
        says_something = any(value for key, value in message.items() if key != "role")
        if not event.get("done"):
            return frame if not changed else self.write(event) if says_something else b""
        if not self._own:
            return self.write(event) if changed else frame
        self.hold(self.write(event | {"message": {"role": "assistant", "content": ""}}))
        head = {key: event[key] for key in ("model", "created_at") if key in event}
        return self.write(head | {"message": message, "done": False}) if says_something else b""

    def on_body(self, body: Json) -> None:
        self._read(body)
        if message := as_object(body.get("message")):
            self._earlier_prose += ({key: message[key] for key in _PROSE_KEYS if as_text(message.get(key))},)
            message |= merge_deltas(list(self._earlier_prose))

    def hidden_turn(self) -> bytes:
        said = {} if self.reading.client_calls else merge_deltas(self._said)
        return codec.dumps({"role": "assistant", "content": ""} | said | {"tool_calls": _numbered(self._own, 0)})

    def error_event(self, error: ProxyError) -> bytes:
        return self.write(ollama_error(error))

    def _read(self, event: Json) -> bool:
        """Takes our calls out of the event and restates its counts. Says whether that changed it."""
        reading = self.reading
        reading.failed |= bool(event.get("error"))
        message = as_object(event.get("message"))
        reading.texts.append(as_text(message.get("content", event.get("response"))))
        self._said.append({key: value for key, value in message.items() if key != "tool_calls"})
        calls, shown, first = as_objects(message.get("tool_calls")), list[Json](), len(reading.client_calls)
        for call in calls:
            function = as_object(call.get("function"))
            own = self.note_call(function.get("name"), function.get("arguments"), call, "id")
            (self._own if own else shown).append(call)
        changed = bool(calls and self._own)
        if changed:
            del message["tool_calls"]
            message |= {"tool_calls": _numbered(shown, first)} if shown else {}
        if event.get("done") is True:
            reading.ended = True
            keys = ("prompt_eval_count", "eval_count", "prompt_eval_cached_count")
            prompt, completion, cached = (as_count(event.get(key)) for key in keys)
            reading.usage = Usage(prompt, completion, cached)
            changed |= self.restate(event, "prompt_eval_count", "eval_count")
        return changed


def _numbered(calls: list[Json], first: int) -> list[Json]:
    for number, call in enumerate(calls, first):
        if "index" in (function := as_object(call.get("function"))):
            function["index"] = number
    return calls
