"""Reads a person's text file, however their editor encoded it."""

import codecs
import json
import re

_LINE_END = re.compile(r"\r\n?")
_RUN_OF_HIGH_BYTES = re.compile(rb"[\x80-\xff]{3}")


class FileMistake(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def decode(data: bytes, fallback: str | None) -> tuple[str, bool]:
    """The text with plain line ends, and whether Windows-1252 was guessed. `fallback` is for files not in Unicode."""
    unicode = json.detect_encoding(data)
    # Western text has its accents one or two at a time. Runs of them are another alphabet, which cannot be guessed.
    western = unicode == "utf-8" and not _RUN_OF_HIGH_BYTES.search(data) and data.decode(errors="ignore").isascii()
    try:
        text, guessed = data.decode(unicode), False
    except UnicodeDecodeError:
        encoding = fallback or ("cp1252" if western else unicode)
        try:
            text, guessed = data.decode(encoding), not fallback
        except UnicodeDecodeError as error:
            raise FileMistake(
                data[: error.start].count(b"\n") + 1,
                f"this is not {codecs.lookup(encoding).name} text: name its encoding, as in --encoding cp1251",
            ) from None
    text = _LINE_END.sub("\n", text).rstrip("\x1a")
    if text.count("\0") > 1 + len(text) // 100:
        raise FileMistake(text[: text.index("\0")].count("\n") + 1, "this is a binary file, and not text")
    return text, guessed
