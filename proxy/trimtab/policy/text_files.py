"""Turns the bytes of a policy or a trace into lines of text."""

import io
import json
import re
from collections.abc import Callable, Iterator

from trimtab.policy.problems import Mistake

_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def text_lines(stream: io.BufferedReader, on_stray: Callable[[int], None] = lambda line: None) -> Iterator[str]:
    """UTF-8, -16 or -32, with plain line ends. Any other byte becomes U+FFFD, and is reported. Raises Mistake."""
    encoding, number = json.detect_encoding(stream.peek(4)[:4]), 0
    errors = "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"
    try:
        for number, line in enumerate(io.TextIOWrapper(stream, encoding, errors), 1):
            if line.isascii() or not _STRAY_BYTE.search(line):
                yield line
            else:
                on_stray(number)
                yield _STRAY_BYTE.sub("\ufffd", line)
    except UnicodeError:
        raise Mistake(number + 1, f"the {encoding} text is damaged or cut short") from None
