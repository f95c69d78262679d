"""The parts of Gemini's API, in which Gemini CLI and Qwen Code both log, as a transcript's blocks."""

from typing import Any

from trimtab.dialects import codec
from trimtab.dialects.codec import Json, as_object, as_objects, as_text
from trimtab.traces.transcript import IMAGE, call_block, result_block, text_block, thinking_block


def blocks_of(content: Any) -> list[Json]:
    """Of a string, a part, or a list of either."""
    return [block for part in (content if isinstance(content, list) else [content]) for block in _blocks_of_part(part)]


def _blocks_of_part(given: Any) -> list[Json]:
    part = as_object(given)
    if call := as_object(part.get("functionCall")):
        return [call_block(call.get("id") or call.get("name"), call.get("name"), call.get("args"))]
    if answer := as_object(part.get("functionResponse")):
        response = as_object(answer.get("response"))
        text = as_text(response.get("output") or response.get("error"))
        content = text_block(text if text and len(response) == 1 else codec.canonical_arguments(response))
        content += [IMAGE for inner in as_objects(answer.get("parts")) if _is_image(inner)]
        return [result_block(answer.get("id") or answer.get("name"), content, bool(response.get("error")))]
    if part.get("thought"):
        return thinking_block(part.get("text"), part.get("thoughtSignature"))
    return [IMAGE] if _is_image(part) else text_block(part.get("text") or given)


def _is_image(part: Json) -> bool:
    return as_text(as_object(part.get("inlineData")).get("mimeType")).startswith("image/")
