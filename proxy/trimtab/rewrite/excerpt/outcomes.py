"""Finds the lines that say how a call went: counts, errors and lines unlike their neighbours."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from trimtab.recognise.failures import lines_mentioning_errors, lines_reporting_errors
from trimtab.rewrite.excerpt.lines import output_start

# Bounds on what is kept whatever its rating, so that a text full of figures or errors does not fill its excerpt.
EDGE_LINES = 3
COUNT_CHARS = 100
INNER_COUNTS = 2
REPORTED_ERRORS = 4
# So many lines in a row that open alike are a series, and no more than so many that interrupt one are odd.
SERIES_LINES, ODD_LINES = 4, 4
# Lines are compared by how their first words start: a script without spaces has the whole sentence in one.
OPENING_CHARS, WORD_CHARS = 80, 4

# A whole number that is no part of a name, path, time, date or fraction. Scripts without spaces may touch it.
_COUNT = re.compile(
    r"\d(?<![A-Za-z_\d./#@+\[-]\d)(?<!\d[:,]\d)(?!(?<=0)\.)\d*+(?:[,.]\d{3}){0,4}"
    r"(?![A-Za-z_/%\d]|[.:-]\w|,\d| (?:m?s|sec|seconds)\b)"
)
_LETTER = re.compile(r"[^\W\d_]")
# Each branch starts with a fixed character, which lets the search skip all others.
_CODE = re.compile(r" [-+*/=!<>]?= |;$|\{$|\((?<=\w.)|:(?<=\w.)\d+:|\|(?<=\w.)\w|, line \d")
_DIGITS = re.compile(r"\d+")
_WORD = re.compile(r"[^\W\d_]{2,}")


def counts_in(lines: Sequence[str], edges_only: bool = False) -> list[int]:
    """The lines that state a count, known by their shape so that any language will do.

    Such a line is short, has words and a whole number, and is not one of a series. Those at either end are taken, and
    those between if they are few enough to stand out.
    """
    everywhere, body = range(len(lines)), range(output_start(lines), len(lines))
    edges = {*everywhere[:EDGE_LINES], *body[:EDGE_LINES], *body[-EDGE_LINES:]}
    places = edges if edges_only else edges.union(body)
    shapes = {index: _DIGITS.sub("", lines[index]) for index in places if _states_a_count(lines[index])}
    series = Counter(shapes.values())
    found = {index for index, shape in shapes.items() if series[shape] == 1}
    return sorted(found if len(found - edges) <= INNER_COUNTS else found & edges)


def odd_lines_in(lines: Sequence[str]) -> list[int]:
    """The lines that interrupt a series of like ones, as an error does in any language, if they are few."""
    if len(lines) <= 2 * SERIES_LINES:
        return []
    openings = [[word[:WORD_CHARS] for word in _WORD.findall(line, 0, OPENING_CHARS)[:2]] for line in lines]
    # A log's lines may all open with the program's name, and differ in their second word.
    return sorted({*_interruptions([words[:1] for words in openings]), *_interruptions(openings)})


def _interruptions(openings: list[list[str]]) -> list[int]:
    found: list[int] = []
    place = series_end = in_series = 0
    for _, run in groupby(openings):
        if (count := len(list(run))) >= SERIES_LINES:
            if series_end and 0 < place - series_end <= ODD_LINES:
                found.append(series_end)
            series_end, in_series = place + count, in_series + count
        place += count
    if series_end and 0 < place - series_end <= ODD_LINES:
        found.append(series_end)
    return found if len(found) <= REPORTED_ERRORS and 2 * in_series > place else []


def errors_in(lines: list[str]) -> list[int]:
    """The first and the last line that mention an error."""
    found = lines_mentioning_errors(lines)
    return found[:1] + found[-1:]


def reported_errors_in(lines: list[str]) -> list[int]:
    """The lines in which a program reports an error: the first few that differ, and the last."""
    found = list({lines[index]: index for index in lines_reporting_errors(lines)}.values())
    return found if len(found) <= REPORTED_ERRORS else [*found[: REPORTED_ERRORS - 1], found[-1]]


def _states_a_count(line: str) -> bool:
    return len(line) <= COUNT_CHARS and not _CODE.search(line) and bool(_COUNT.search(line) and _LETTER.search(line))
