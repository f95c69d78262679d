"""Finds the lines that say how a call went: counts and errors."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from trimtab.rewrite.excerpt.lines import output_start

# Bounds on what is kept whatever its rating, so that a text full of figures or errors does not fill its excerpt.
EDGE_LINES = 3
COUNT_CHARS = 100
INNER_COUNTS = 2
REPORTED_ERRORS = 4

# A whole number that is no part of a name, path, time, date or fraction. Scripts without spaces may touch it.
_COUNT = re.compile(
    r"\d(?<![A-Za-z_\d./#@+\[-]\d)(?<!\d[:,]\d)(?!(?<=0)\.)\d*+(?:[,.]\d{3}){0,4}"
    r"(?![A-Za-z_/%\d]|[.:-]\w|,\d| (?:m?s|sec|seconds)\b)"
)
_LETTER = re.compile(r"[^\W\d_]")
# Each branch starts with a fixed character, which lets the search skip all others.
_CODE = re.compile(r" [-+*/=!<>]?= |;$|\{$|\((?<=\w.)|:(?<=\w.)\d+:|\|(?<=\w.)\w|, line \d")
_DIGITS = re.compile(r"\d+")

_ERROR_WORDS = ("error", "exception", "fail", "fatal", "denied", "not found", "no such", "ошибк", "错误", "失败")
# How programs report an error, as against a name or a sentence that mentions one.
_REPORTED_ERROR = re.compile(
    r"(?:^|[:\]] |^E +)(?:[Ee]rror|[Ff]atal|panic)(?:\[\w{1,12}\])?: |^(?:E +)?[\w.]{1,80}(?:Error|Exception): "
    r"|\b(?:ERROR|FATAL|FAILED)[ :\]]|ERR! |Segmentation fault|\*\*\* .{0,80}Error \d"
)
_REPORT_SIGNS = ("rror", "Exception", "atal", "panic", "ERR", "FATAL", "FAILED", "Segmentation")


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


def errors_in(lines: Sequence[str]) -> list[int]:
    """The first and the last line that mention an error."""
    return _first_and_last(_holding(_ERROR_WORDS, "\n".join(lines).lower()))


def reported_errors_in(lines: Sequence[str]) -> list[int]:
    """The lines in which a program reports an error: the first few that differ, and the last."""
    reports = (index for index in _holding(_REPORT_SIGNS, "\n".join(lines)) if _REPORTED_ERROR.search(lines[index]))
    found = list({lines[index]: index for index in reports}.values())
    return found if len(found) <= REPORTED_ERRORS else [*found[: REPORTED_ERRORS - 1], found[-1]]


def _states_a_count(line: str) -> bool:
    return len(line) <= COUNT_CHARS and not _CODE.search(line) and bool(_COUNT.search(line) and _LETTER.search(line))


def _holding(words: Iterable[str], text: str) -> list[int]:
    """The lines with one of these words. Plain search is many times faster than a pattern with as many branches."""
    found = set()
    for word in words:
        index = start = 0
        while (at := text.find(word, start)) >= 0:
            index += text.count("\n", start, at)
            found.add(index)
            start = at + len(word)
    return sorted(found)


def _first_and_last(found: list[int]) -> list[int]:
    return found[:1] + found[-1:]
