"""Like objects as a table: the keys once, in a header, then a line for each object.

A dotted name is a key of a nested object, and an empty cell a missing key. A string keeps its quotes where it could be
read as something else.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from trimtab.rewrite.compact.strings import QUOTES
from trimtab.rewrite.compact.values import ATOM, Container, Value, is_whole, minified

# Bounds, set by judgement: past the first two, a reader loses track of which cell is under which name.
MAX_COLUMNS = 24
MIN_FILLED = 0.75
MIN_KEY_CHARS_SAVED = 40  # less would not repay the opening line

_BARE_CELL = re.compile(rf"(?!{ATOM}\Z)[^\s\"'`\[\]{{}}|\\][^|\\]*+(?<!\s)")
_BARE_NAME = re.compile(r"[\w$@-][\w$@:/ -]*+(?<! )")


class _Column(NamedTuple):
    name: str
    cells: list[Value | None]  # None where the object lacks the key


def as_table(container: Container) -> str | None:
    """None unless the container holds like objects. An item that was cut short follows the rows."""
    rows = container.values
    if len(rows) < 2 or isinstance(rows[0], str):
        return None
    if container.opener == "{":
        return _keyed_table(container) if container.closed else None
    if rows[0].opener == "[":
        return _grouped_table(rows) if container.closed else None
    whole = rows if is_whole(rows[-1]) else rows[:-1]
    columns = _worthwhile_columns(whole)
    if not columns:
        return None
    if container.closed:
        return "\n".join([f"[{len(rows)} rows:", *_lines(columns), "]"])
    rest = "" if whole is rows else "," + minified(rows[-1])
    return "\n".join([f"[first {len(whole)} rows:", *_lines(columns), rest])


def lines_as_table(rows: Sequence[Value]) -> str | None:
    """The same for JSON Lines."""
    columns = _worthwhile_columns(rows)
    return "\n".join([f"[{len(rows)} rows, each a JSON line:", *_lines(columns), "]"]) if columns else None


def _keyed_table(container: Container) -> str | None:
    columns = _worthwhile_columns(container.values)
    if not columns:
        return None
    keys: list[Value | None] = list(container.keys)
    key_column = next((column for column in columns if column.cells == keys), None)
    if key_column is None:
        key_column = _Column("(key)", keys)
        columns = [key_column, *columns]
    return "\n".join([f"{{{len(keys)} rows by {key_column.name}:", *_lines(columns), "}"])


def _grouped_table(lists: Sequence[Value]) -> str | None:
    groups = [item.values for item in lists if isinstance(item, Container) and item.opener == "[" and item.values]
    columns = _worthwhile_columns([row for group in groups for row in group]) if len(groups) == len(lists) else None
    if not columns:
        return None
    lines = iter(_lines(columns))
    header = next(lines)
    body = "\n\n".join("\n".join(next(lines) for _ in group) for group in groups)
    return f"[{len(groups)} lists of rows, a blank line between lists:\n{header}\n{body}\n]"


def _worthwhile_columns(rows: Sequence[Value]) -> list[_Column] | None:
    columns = _columns(rows, MAX_COLUMNS)
    if not columns or sum(len(name) + 3 for name, _ in columns) * (len(rows) - 1) < MIN_KEY_CHARS_SAVED:
        return None
    return columns


def _columns(rows: Sequence[Value | None], room: int) -> list[_Column] | None:
    """Objects that are alike in every row spread over columns of their own, named `outer.inner`."""
    records = []
    for row in rows:
        if not isinstance(row, Container) or row.opener != "{" or not row.keys:
            return None
        records.append(dict(zip(row.keys, row.values, strict=True)))
        if len(records[-1]) < len(row.keys):
            return None
    keys = dict.fromkeys(key for record in records for key in record)
    if len(keys) > room or sum(map(len, records)) < MIN_FILLED * len(keys) * len(records):
        return None
    if any(key[0] not in QUOTES or "\n" in key for key in keys):
        return None
    columns: list[_Column] = []
    room -= len(keys)
    for key in keys:
        name = key[1:-1] if _BARE_NAME.fullmatch(key[1:-1]) else key
        cells = [record.get(key) for record in records]
        if inner := _columns(cells, room + 1):
            room -= len(inner) - 1
            columns += [_Column(f"{name}.{column.name}", column.cells) for column in inner]
        else:
            columns.append(_Column(name, cells))
    return columns


def _lines(columns: list[_Column]) -> list[str]:
    rows = zip(*(map(_cell, column.cells) for column in columns), strict=True)
    return ["|".join(column.name for column in columns), *map("|".join, rows)]


def _cell(value: Value | None) -> str:
    """A string goes without quotes unless it could then be read as something else."""
    if value is None:
        return ""
    if isinstance(value, str) and value[0] in QUOTES and _BARE_CELL.fullmatch(value[1:-1]):
        return value[1:-1]
    return minified(value)
