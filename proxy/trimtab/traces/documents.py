"""The JSON values in a file, each with its line, however the file was packed, encoded and laid out."""

import gzip
import io
import json
import re
import sqlite3
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NamedTuple

from trimtab.errors import UserError
from trimtab.policy.problems import Mistake
from trimtab.policy.text_files import text_lines
from trimtab.telemetry.plain_text import printable
from trimtab.traces.opencode_database import SQLITE_HEADER, exported_sessions

Warn = Callable[[str], None]

_GZIP = b"\x1f\x8b"
_OTHER_ARCHIVES = (b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh", b"PAR1")
# Joined files keep their byte order marks, and DOS ends a file with ^Z.
_BETWEEN_VALUES = re.compile(r"[\s\ufeff\x1a\x1e]*")
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_decode = json.JSONDecoder().raw_decode


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class TraceError(UserError):
    def __init__(self, where: Place | str, cause: str) -> None:
        super().__init__(printable(f"{where}: {cause}"))


class Document(NamedTuple):
    value: Any
    place: Place
    item_lines: tuple[int, ...] = ()  # of an array


def name_of(path: str) -> str:
    return "<stdin>" if path == "-" else path


def read_documents(path: str, warn: Warn) -> Iterator[Document]:
    """JSON Lines are read a line at a time: a log of growing requests can be far larger than memory."""
    name = name_of(path)
    try:
        with ExitStack() as stack:
            source = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            stream = _Peeked(source)
            if stream.head != SQLITE_HEADER:
                yield from _documents_in(_lines_of(stream, name, warn), name, warn)
            elif path == "-":
                raise TraceError(name, "this is a database: name its file")
            else:
                yield from _sessions_in(path)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise TraceError(name, "the gzip data is damaged or cut short") from None
    except IsADirectoryError:
        raise TraceError(name, "this is a folder: name a file in it") from None
    except OSError as error:
        raise TraceError(name, error.strerror or "cannot be read") from None


class _Peeked(io.RawIOBase):
    """A stream with its first bytes in view. A pipe cannot seek, and its own `peek` may give too few."""

    def __init__(self, source: IO[bytes] | gzip.GzipFile) -> None:
        self._source = source
        self.head = self._unread = source.read(8)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data, self._unread = self._unread[: len(buffer)] or self._source.read(len(buffer)), self._unread[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)


def _sessions_in(database: str) -> Iterator[Document]:
    try:
        for number, session in enumerate(exported_sessions(Path(database)), 1):
            yield Document(session, Place(database, number))
    except (sqlite3.Error, ValueError, TypeError) as error:
        raise TraceError(database, f"this is a SQLite database, but it cannot be read as opencode's: {error}") from None


def _lines_of(stream: _Peeked, name: str, warn: Warn) -> Iterator[str]:
    if stream.head.startswith(_GZIP):
        stream = _Peeked(gzip.GzipFile(fileobj=io.BufferedReader(stream)))
    if stream.head.startswith(_OTHER_ARCHIVES):
        raise TraceError(name, "this is packed, and not with gzip: unpack it to JSON first")
    strays: list[int] = []

    def on_stray(line: int) -> None:
        if not strays:
            strays.append(line)
            warn(f"{Place(name, line)}: bytes that are not UTF-8 are read as U+FFFD: save the file as UTF-8")

    try:
        yield from text_lines(io.BufferedReader(stream), on_stray)
    except Mistake as mistake:
        raise TraceError(Place(name, mistake.line), str(mistake)) from None


def _documents_in(lines: Iterator[str], name: str, warn: Warn) -> Iterator[Document]:
    any_read = False
    for number, line in enumerate(lines, 1):
        try:
            documents = list(_values_in(line, Place(name, number)))
        except TraceError:
            rest = "".join(lines)
            if any_read and not rest.strip() and line.lstrip().startswith(("{", "[")):
                # A log ends so while its agent writes to it, and after a crash.
                warn(f"{Place(name, number)}: skipped the last line, which is cut short or not valid JSON")
            else:  # the value may go on over the lines that follow
                yield from _values_in(line + rest, Place(name, number))
            return
        any_read = any_read or bool(documents)
        yield from documents


def _values_in(text: str, first: Place) -> Iterator[Document]:
    start, end, line = 0, 0, first.line
    while (following := _skip(_BETWEEN_VALUES, text, end)) < len(text):
        line += text.count("\n", start, following)
        start, place = following, Place(first.file, line)
        try:
            value, end = _decode(text, start)
        except json.JSONDecodeError as error:
            raise _not_json(error, first, place) from None
        except (RecursionError, ValueError):
            raise TraceError(place, "the JSON is nested too deeply, or holds a number of thousands of digits") from None
        spread = isinstance(value, list) and text.find("\n", start, end) >= 0
        yield Document(value, place, tuple(_item_lines(text, start, len(value), line)) if spread else ())


def _item_lines(text: str, start: int, count: int, line: int) -> Iterator[int]:
    end = start + 1
    for _ in range(count):
        item = _skip(_BETWEEN_ITEMS, text, end)
        line += text.count("\n", start, item)
        start, end = item, _decode(text, item)[1]
        yield line


def _skip(filler: re.Pattern[str], text: str, start: int) -> int:
    return found.end() if (found := filler.match(text, start)) else start


def _not_json(error: json.JSONDecodeError, first: Place, record: Place) -> TraceError:
    if error.pos >= len(error.doc.rstrip()):
        return TraceError(record, "not valid JSON: the file ends inside the value that starts here")
    place = Place(first.file, first.line + error.lineno - 1)
    ends_early = error.doc[error.pos] == "\n"
    cause = "the line ends inside a string" if ends_early else error.msg.removesuffix(" at")
    within = f", in the value that starts on line {record.line}" if record != place else ""
    return TraceError(place, f"not valid JSON: {cause[0].lower()}{cause[1:]} at column {error.colno}{within}")
