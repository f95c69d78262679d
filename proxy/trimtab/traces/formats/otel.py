"""OpenTelemetry's GenAI conventions from version 1.37: spans or events, in OTLP's JSON or a console exporter's."""

from collections.abc import Iterator
from typing import Any

from trimtab.dialects import codec
from trimtab.dialects.codec import Json, as_object, as_objects, as_text
from trimtab.traces.documents import Place
from trimtab.traces.logged import Entries, Format, Logged, Skip, seconds_of, usage_of
from trimtab.traces.shapes import unquoted
from trimtab.traces.transcript import IMAGE, Reply, Transcript, call_block, result_block, text_block, tools_of

_NESTINGS = (("resourceSpans", "scopeSpans", "spans"), ("resourceLogs", "scopeLogs", "logRecords"))
# An agent's span repeats the messages of the model's spans under it.
_MODEL_CALLS = ("chat", "generate_content", "text_completion")
_TIME_KEYS = ("startTimeUnixNano", "start_time", "timeUnixNano", "timestamp")
_OTHER_CONVENTIONS = {"llm.input_messages": "OpenInference", "gen_ai.prompt": "OpenLLMetry", "ai.prompt": "the AI SDK"}
_NO_CONTENT = "a model call without gen_ai.input.messages (turn on OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT)"


def _recognises(entry: Json) -> bool:
    is_span = "attributes" in entry and any(key in entry for key in ("context", "spanId", "span_id"))
    return is_span or any(outer in entry for outer, _, _ in _NESTINGS)


def _read(entries: Entries, skip: Skip) -> Iterator[Logged]:
    seen: set[str] = set()
    for entry, place in entries:
        for span in _spans_in(entry):
            attributes = _attributes_of(span)
            for event in as_objects(span.get("events")):
                attributes = _attributes_of(event) | attributes
            span_id = as_text(
                span.get("spanId") or span.get("span_id") or as_object(span.get("context")).get("span_id")
            )
            other = next((name for start, name in _OTHER_CONVENTIONS.items() if _has_key(attributes, start)), "")
            messages = unquoted(attributes.get("gen_ai.input.messages"))
            if not messages and other:
                skip(f"a span in the conventions of {other}, which trimtab does not read", place)
            elif attributes.get("gen_ai.operation.name") not in _MODEL_CALLS or span_id in seen:
                continue
            elif not messages:
                skip(_NO_CONTENT, place)
            elif not isinstance(messages, list) or not all("parts" in as_object(each) for each in messages):
                skip("a model call whose gen_ai.input.messages is cut short, or has messages without parts", place)
            else:
                seen.update(filter(None, [span_id]))
                at = seconds_of(next((span[key] for key in _TIME_KEYS if key in span), None))
                yield _transcript_of(attributes, messages, at, place).as_request()


def _has_key(attributes: Json, start: str) -> bool:
    return any(key.startswith(start) for key in attributes)


def _spans_in(entry: Json) -> list[Json]:
    return [
        span
        for outer, middle, inner in _NESTINGS
        for resource in as_objects(entry.get(outer))
        for scope in as_objects(resource.get(middle))
        for span in as_objects(scope.get(inner))
    ] or [entry]


def _attributes_of(span: Json) -> Json:
    return as_object(span.get("attributes")) or _table(span.get("attributes"))


def _table(pairs: Any) -> Json:
    return {as_text(pair.get("key")): _plain(as_object(pair.get("value"))) for pair in as_objects(pairs)}


def _plain(value: Json) -> Any:
    """OTLP wraps each value in an object that names its type, and writes integers as strings."""
    if "kvlistValue" in value:
        return _table(as_object(value["kvlistValue"]).get("values"))
    if "arrayValue" in value:
        return list(map(_plain, as_objects(as_object(value["arrayValue"]).get("values"))))
    digits = as_text(value.get("intValue"))
    return int(digits) if digits.isdecimal() and len(digits) < 20 else next(iter(value.values()), None)


def _transcript_of(attributes: Json, messages: list[Json], at: float | None, place: Place) -> Transcript:
    model = as_text(attributes.get("gen_ai.request.model") or attributes.get("gen_ai.response.model"))
    instructions = unquoted(attributes.get("gen_ai.system_instructions"))
    system = text_block(instructions) or _blocks_of({"parts": instructions})
    tools = tools_of(unquoted(attributes.get("gen_ai.tool.definitions")))
    transcript = Transcript(place, as_text(attributes.get("gen_ai.conversation.id")), tools=tools)
    for message in messages:
        if message.get("role") == "assistant":
            transcript.entries.append(Reply(model, blocks=_blocks_of(message), is_request=False))
        elif message.get("role") in ("system", "developer") and not transcript.entries:
            system += _blocks_of(message)
        else:
            transcript.entries += _blocks_of(message)
    transcript.system = "\n".join(as_text(block.get("text")) for block in system)
    names = ("input_tokens", "output_tokens", "cache_read.input_tokens", "cache_creation.input_tokens")
    prompt, completion, read, written = (attributes.get(f"gen_ai.usage.{name}") for name in names)
    usage = usage_of(prompt, completion, read, written or attributes.get("gen_ai.usage.cache_write.input_tokens"))
    answers = as_objects(unquoted(attributes.get("gen_ai.output.messages")))
    transcript.entries.append(Reply(model, at, usage, blocks=_blocks_of(answers[0]) if answers else []))
    return transcript


def _blocks_of(message: Json) -> list[Json]:
    blocks = []
    for part in as_objects(message.get("parts")):
        if part.get("type") == "tool_call":
            blocks.append(call_block(part.get("id"), part.get("name"), unquoted(part.get("arguments"))))
        elif part.get("type") == "tool_call_response":
            result = part.get("response", part.get("result"))
            text = result if isinstance(result, str) else codec.dumps(result).decode()
            blocks.append(result_block(part.get("id"), text))
        elif part.get("type") in ("blob", "uri", "file"):
            blocks.append(IMAGE)
        elif part.get("type") == "text":
            blocks += text_block(part.get("content"))
    return blocks


FORMAT = Format("OpenTelemetry", _recognises, _read)
