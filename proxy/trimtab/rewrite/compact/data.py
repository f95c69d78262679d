"""Finds the data in a text and writes it more tightly: minified, as tables, with string escapes peeled."""

import re
from collections.abc import Callable

from trimtab.rewrite.compact.strings import LITERAL, QUOTES, decoded, is_closed, with_letters_unescaped
from trimtab.rewrite.compact.tables import as_table, lines_as_table
from trimtab.rewrite.compact.values import Container, Value, joined, read_container

# Anything shorter in the middle of a line may be an expression that an error message quotes from source.
MIN_EMBEDDED_CHARS = 120
MIN_PEELED_CHARS = 60
MIN_PEELED_ESCAPES = 4
MAX_FALSE_STARTS = 2000
MAX_FENCE = 8

Compactor = Callable[[str], str]

_START = re.compile(rf"""[\[{{](?=[ \t\r\n]*+["'\[{{\d-])|(?=["'])(?:\A|(?<=[=(\[>\n])|(?<=[:,] )){LITERAL}""")
_YAML_KEY = re.compile(r"[ -]*+[\w.-]++: ")
_CODE_BEFORE = re.compile(r"[ \t]|> |.*?(?: = |\breturn |\bassert )")
_LOOK_BACK_CHARS = 200
_BACKTICKS = re.compile(r"`{3,}")
_UNSAFE_UNESCAPED = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")


def compact_data(text: str, compact_inner: Compactor) -> str:
    """`compact_inner` is applied to the text of each string that is peeled."""
    pieces: list[str] = []
    copied = at = false_starts = 0
    while false_starts < MAX_FALSE_STARTS and (found := _START.search(text, at)):
        start = found.start()
        values, at = ([found[0]], found.end()) if found[0][0] in QUOTES else _read_lines(text, start)
        if _stands_as_data(text, start, at):
            pieces += [text[copied:start], _written_lines(values, compact_inner)]
            copied = at
        else:
            false_starts += 1
    return "".join([*pieces, text[copied:]])


def _read_lines(text: str, start: int) -> tuple[list[Value], int]:
    """One container, or a run of objects that each start a line."""
    last, end = read_container(text, start)
    values: list[Value] = [last]
    while last.closed and text.startswith("\n{", end) and _starts_line(text, start):
        following, stop = read_container(text, end + 1)
        if not following.closed:
            break
        values.append(following)
        end = stop
    return values, end


def _starts_line(text: str, start: int) -> bool:
    return start == 0 or text[start - 1] == "\n"


def _stands_as_data(text: str, start: int, end: int) -> bool:
    if _starts_line(text, start) and text[end : end + 1] in ("", "\r", "\n"):
        return True
    if end - start < MIN_EMBEDDED_CHARS:
        return False
    before = text[max(0, start - _LOOK_BACK_CHARS) : start].rpartition("\n")[2]
    return bool(_YAML_KEY.fullmatch(before)) or not _CODE_BEFORE.match(before)


def _written_lines(values: list[Value], compact_inner: Compactor) -> str:
    plain = "\n".join(_written(value, compact_inner) for value in values)
    table = lines_as_table(values) if len(values) > 1 else None
    return table if table and len(table) < len(plain) else plain


def _written(value: Value, compact_inner: Compactor) -> str:
    if not isinstance(value, Container):
        return _peeled(value, compact_inner) if "\\" in value else value
    table = as_table(value)
    # A cell is one line, so a table is second best when its cells hold tables or long texts of their own.
    if table and "\\" not in table and "[{" not in table and ":{" not in table:
        return table
    plain = joined(value, [_written(item, compact_inner) for item in value.values])
    return table if table and len(table) < len(plain) else plain


def _peeled(literal: str, compact_inner: Compactor) -> str:
    """A string with many escapes as a fenced block, which stays open if the string was cut short."""
    literal = with_letters_unescaped(literal)
    if literal[0] not in QUOTES or len(literal) < MIN_PEELED_CHARS or literal.count("\\") < MIN_PEELED_ESCAPES:
        return literal
    text = decoded(literal)
    if text is None:
        return literal
    text = compact_inner(text)
    fence = "`" * (max(map(len, _BACKTICKS.findall(text)), default=2) + 1)
    if len(fence) > MAX_FENCE or _UNSAFE_UNESCAPED.search(text):
        return literal
    return f"{fence}\n{text}\n{fence}" if is_closed(literal) else f"{fence}\n{text}"
