"""Reads notes from a table, as spreadsheets save one: a header that names our fields, and then a note a row."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Any

from trimtab.notes.notes import DRAFT_FIELDS
from trimtab.policy.problems import Mistake

TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
DELIMITERS = "\t,;|"  # the first wins a tie, so the texts of a single column may hold commas
HEADER_WITHIN_LINES = 20  # a title and a few remarks may stand above it

_OPTIONAL = ", ".join(name for name in DRAFT_FIELDS if name != "text")
_BOOLEANS = {"true": True, "false": False}
_PERCENT = re.compile(r"(\d{1,3}(?:\.\d+)?) ?%")
_CLOSING_FENCE = re.compile(r"\n```\n?\Z")  # of a table that was copied from Markdown
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
# A spreadsheet writes dates in its user's locale. These are matched with each of `/.,-` read as a space.
_DAYS = (
    "%Y %m %d",
    "%d %m %Y",
    "%m %d %Y",
    "%d %m %y",
    "%m %d %y",
    "%d %b %Y",
    "%d %b %y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def find_header(text: str, fields: Collection[str]) -> tuple[int, str] | None:
    """The number of the first line with a column `text`, and the delimiter under which it names the most fields."""
    for number, line in enumerate(islice(io.StringIO(text), HEADER_WITHIN_LINES), 1):
        names = {delimiter: _names(next(_reader([line], delimiter, strict=False), [])) for delimiter in DELIMITERS}
        if headers := [delimiter for delimiter in DELIMITERS if "text" in names[delimiter]]:
            return number, max(headers, key=lambda delimiter: sum(name in fields for name in names[delimiter]))
    return None


def opens_as_table(text: str, fields: Collection[str]) -> bool:
    """For text that no file name calls a table: whether its first line is `text` and more of our fields."""
    line = text.lstrip().partition("\n")[0][:1000]
    header = find_header(line, fields)
    # A Markdown table's lines start with a bar.
    if not header or line.startswith("|"):
        return False
    return sum(name in fields for name in _names(next(_reader([line], header[1], strict=False)))) > 1


def table_records(text: str, fields: Collection[str]) -> list[tuple[int, dict[str, Any]]]:
    """Each row that is not blank, with its first line. Raises Mistake."""
    records = list(_records(_CLOSING_FENCE.sub("", text), fields))
    _respell_dates(
        [(line, record) for line, record in records if not _ISO_DATE.match(record.get("created", "1970-01-01"))]
    )
    return records


def _records(text: str, fields: Collection[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    # The limit is the whole process's, and by default shorter than a text that an import splits.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if not text.strip():
        return
    if not (header := find_header(text, fields)):
        raise Mistake(1, f"a table of notes needs a header with a column `text`, and may have {_OPTIONAL}")
    above, delimiter = header[0] - 1, header[1]
    rows = _reader(islice(io.StringIO(text), above, None), delimiter, strict=True)
    line = above + 1
    try:
        names = _names(next(rows))
        if repeated := [name for place, name in enumerate(names) if name and name in names[:place]]:
            raise Mistake(line, f"two columns are named {repeated[0][:40]!r}")
        line = above + rows.line_num + 1
        for cells in rows:
            if any(map(str.strip, cells)) and _names(cells) != names:  # joined files repeat their header
                yield line, _record(line, names, cells, delimiter)
            line = above + rows.line_num + 1
    except csv.Error:
        raise Mistake(line, 'a quoted cell is not closed, or text follows its quote: write "" for a quote') from None


def _reader(lines: Any, delimiter: str, strict: bool) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _names(cells: list[str]) -> list[str]:
    return ["_".join(cell.replace("\ufeff", "").lower().split()) for cell in cells]


def _record(line: int, names: list[str], cells: list[str], delimiter: str) -> dict[str, Any]:
    if any(map(str.strip, cells[len(names) :])):
        raise Mistake(line, f"this row has more cells than the header: put quotes around text that holds {delimiter!r}")
    record: dict[str, Any] = {name: cell.strip() for name, cell in zip(names, cells, strict=False) if cell.strip()}
    if "" in record:
        record["(a column with no name)"] = record.pop("")
    if confidence := record.get("confidence", "").replace(",", "."):
        record["confidence"] = float(percent[1]) / 100 if (percent := _PERCENT.fullmatch(confidence)) else confidence
    if "automatic" in record:
        record["automatic"] = _BOOLEANS.get(record["automatic"].lower(), record["automatic"])
    return record


def _respell_dates(records: list[tuple[int, dict[str, Any]]]) -> None:
    """A column has one format, so a single 14/03 settles what 01/02 means. Where nothing does, it is refused."""
    remedy, days = "give the column the format YYYY-MM-DD", list(_DAYS)
    for line, record in records:
        if not (days := [day for day in days if _date(record["created"], day)]):
            raise Mistake(line, f"the date {record['created'][:40]!r} cannot be read: {remedy}")
    for line, record in records:
        date, *others = {_date(record["created"], day) for day in days}
        if others:
            raise Mistake(line, f"the date {record['created']!r} could have its day or its month first: {remedy}")
        record["created"] = date


def _date(text: str, day: str) -> str:
    for time in _TIMES:
        with suppress(ValueError):
            return datetime.strptime(re.sub("[/.,-]", " ", text[:40]), day + time).isoformat()
    return ""
