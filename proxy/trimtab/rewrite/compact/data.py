"""Finds the data in a text: JSON, JSON Lines, Python literals and long quoted strings, whole or cut short."""

import re

from trimtab.rewrite.compact.strings import LITERAL, QUOTES, is_escaped
from trimtab.rewrite.compact.tables import lines_as_table
from trimtab.rewrite.compact.values import Value, is_whole, read_container
from trimtab.rewrite.compact.writing import Compactor, Writer

# Anything shorter in the middle of a line may be an expression that an error message quotes from source.
MIN_EMBEDDED_CHARS = 120
# A bound, which keeps the search linear.
MAX_FALSE_STARTS = 1000
# A string is the file in an envelope only if it is most of the result.
MIN_ENVELOPED_SHARE = 0.6

_START = re.compile(rf"""[\[{{](?=[ \t\r\n]*+["'\[{{\d-])|(?=["'])(?:\A|(?<=[=(\[>\n])|(?<=[:,] )){LITERAL}""")
_LITERAL = re.compile(LITERAL)
_ENVELOPE = re.compile(r"""(?:\[\s*+)?\{\s*+["']\w++["']\s*+:\s*+\S""")
_YAML_KEY = re.compile(r"[ -]*+[\w.-]++: ")
_CODE_BEFORE = re.compile(r"[ \t]|> |.*?(?: = |\breturn |\bassert )")
_LOOK_BACK_CHARS = 200


def compact_data(text: str, compact_inner: Compactor, compact_lines: Compactor) -> str:
    """`compact_inner` gets the text of each string that is peeled; `compact_lines` the lines that hold no data."""
    pieces: list[str] = []
    copied = at = false_starts = 0
    while false_starts < MAX_FALSE_STARTS and (found := _START.search(text, at)):
        start = found.start()
        values, at = _read_values(text, found)
        written = original = text[start:at]
        if _stands_as_data(text, start, at) and (original[0] not in QUOTES or is_escaped(original)):
            written = _written_lines(values, compact_inner)
            pieces += [_between(text, copied, start, compact_lines), written]
            copied = at
        false_starts += written == original or not is_whole(values[-1])
    return "".join([*pieces, _between(text, copied, len(text), compact_lines)])


def without_envelope(text: str) -> str:
    """For a file that arrives as one long string inside data: peels that string, and touches nothing else."""
    if not _ENVELOPE.match(text):
        return text
    envelope, end = read_container(text, 0)
    if not envelope.closed or text[end:].strip():
        return text
    longest = max(_LITERAL.finditer(text), key=lambda found: len(found[0]))
    if len(longest[0]) < MIN_ENVELOPED_SHARE * len(text):
        return text
    return text[: longest.start()] + Writer(lambda source: source).written(longest[0]) + text[longest.end() :]


def _between(text: str, start: int, end: int, compact_lines: Compactor) -> str:
    """The text between two pieces of data. A line that it shares with either stays as it is."""
    first = text.find("\n", start, end) + 1 if start else 0
    last = text.rfind("\n", start, end) if end < len(text) else end
    if (start and not first) or last <= first:
        return text[start:end]
    return text[start:first] + compact_lines(text[first:last]) + text[last:end]


def _read_values(text: str, found: re.Match[str]) -> tuple[list[Value], int]:
    """One string, one container, or a run of objects that each start a line."""
    if found[0][0] in QUOTES:
        return [found[0]], found.end()
    start = found.start()
    first, end = read_container(text, start)
    values: list[Value] = [first]
    while first.closed and text.startswith("\n{", end) and _starts_line(text, start):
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
    plain = "\n".join(Writer(compact_inner).written(value) for value in values)
    table = lines_as_table(values) if len(values) > 1 else None
    return table if table and len(table) < len(plain) else plain
