"""The text of a file of notes. Notes are kept for good, so no encoding is guessed: detectors misread short texts."""

import json

from trimtab.policy.problems import Mistake

_REMEDY = "save it as UTF-8, or import it with its encoding: --encoding cp1252 is Windows in Western languages"


def note_text(data: bytes, fallback: str | None = None) -> str:
    """UTF-8, -16 or -32, with plain line ends. `fallback` is the encoding of any other file. Raises Mistake."""
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        text = _decoded(data, fallback or error.encoding)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if text.count("\0") > 1 + len(text) // 100:
        raise Mistake(text[: text.index("\0")].count("\n") + 1, "this is a binary file, and not text")
    return text.rstrip("\x1a")


def _decoded(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = len(data[: error.start + 1].splitlines())
        raise Mistake(line, f"this is not {encoding} text: {_REMEDY}") from None
