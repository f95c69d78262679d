"""Turns the bytes of a person's file into text. Policies, notes and traces are all read through here."""

import io
import json
import re
from collections.abc import Callable, Iterator

from trimtab.policy.problems import Mistake

# Given bytes that are not UTF-8 and the number of their line, it returns their text or raises Mistake.
OnStray = Callable[[bytes, int], str]

_STRAY_BYTES = re.compile("[\udc80-\udcff]+")


def text_lines(stream: io.BufferedReader, on_stray: OnStray, encoding: str | None = None) -> Iterator[str]:
    """The lines of UTF-8, -16 or -32 text, or of the named encoding, with plain line ends. Raises Mistake."""
    encoding, number = encoding or json.detect_encoding(stream.peek(4)[:4]), 0
    is_wide = encoding.startswith(("utf-16", "utf-32"))
    lines = io.TextIOWrapper(stream, encoding, "surrogatepass" if is_wide else "surrogateescape")

    def mended(stray: re.Match[str]) -> str:
        return on_stray(stray[0].encode(errors="surrogateescape"), number)

    try:
        for line in lines:
            number += 1
            yield line if is_wide or line.isascii() else _STRAY_BYTES.sub(mended, line)
    except UnicodeError:
        raise Mistake(number + 1, f"the {encoding} text is damaged or cut short") from None


def text_of(data: bytes, on_stray: OnStray, encoding: str | None = None) -> str:
    return "".join(text_lines(io.BufferedReader(io.BytesIO(data)), on_stray, encoding))


def as_western(stray: bytes) -> str:
    return stray.decode("cp1252", "replace")
