"""What the lines of a result show, whatever the prompt around it."""

import re
import sys
from typing import NamedTuple

from trimtab.conversation.cache import BoundedCache
from trimtab.rewrite.compact.sources import shows_source
from trimtab.rewrite.excerpt.lines import (
    errors_in,
    is_name,
    lines_of,
    reported_errors_in,
    terms_in,
    totals_in,
    without_number,
)

# The ids and figures of up to this many records are what a tool was asked for. More are a list to search.
FEW_RECORDS = 40
INDENTED_SHARE = 0.3
EDGE_LINES = 3

_DEFINITION = re.compile(
    r"(?:(?:export|default|pub|public|private|protected|static|abstract|final|async) ){0,3}+"
    r"(?:def|class|function|func|fn|fun|struct|interface|enum|impl|trait|module) (?:\([^)]{0,80}+\) )?(\w++)"
)
_CODE_SIGN = re.compile(r"[=(\[_]|\bimport ")
_HEADING = re.compile(r"[^\d/=]{1,40}+\d[\d,. ]{0,12}+[^\d/=]{0,40}+")


class Survey(NamedTuple):
    lines: list[str]
    said: list[str]  # each line without its number and its margins
    names: list[tuple[str, ...]]
    defines: list[str]  # for each line, the function or class that it opens, if any
    prose: list[bool]
    is_source: bool
    totals: list[int]
    errors: list[int]  # the most telling first


# A batch that does not pay yet is digested again, a few steps later.
_surveys: BoundedCache[tuple[str, bool], Survey] = BoundedCache(4 << 20)


def survey_of(text: str, from_file: bool) -> Survey:
    if (survey := _surveys.get((text, from_file))) is None:
        survey = _surveyed(text, from_file)
        size = 4 * sys.getsizeof(text) + 200 * len(survey.lines) + 60 * sum(map(len, survey.names))
        _surveys.put((text, from_file), survey, size)
    return survey


def _surveyed(text: str, from_file: bool) -> Survey:
    lines = lines_of(text)
    bare = [without_number(line) for line in lines]
    said = [line.strip() for line in bare]
    indented = sum(line.startswith(("  ", "\t")) for line in bare) > INDENTED_SHARE * len(bare)
    is_source = (indented and from_file) or shows_source(text)
    names = [tuple(filter(is_name, terms_in(line))) for line in said]
    defines = [found[1] if found else "" for found in map(_DEFINITION.match, said)]
    prose = [
        line.startswith(("# ", "//")) or not (name or _CODE_SIGN.search(line))
        for line, name in zip(said, defines, strict=True)
    ]
    totals, errors = _notable(said, is_source)
    # A file that was read reports no error: it only holds the words.
    return Survey(
        lines, said, names, defines, prose, is_source, totals, errors[-1:] if is_source and from_file else errors
    )


def _notable(said: list[str], is_source: bool) -> tuple[list[int], list[int]]:
    """The totals, and the lines that say how it went. Source speaks of both anywhere, so there only its ends count."""
    last, reported = len(said) - 1, reported_errors_in(said)
    if is_source:
        ends = [line if min(index, last - index) < EDGE_LINES else "" for index, line in enumerate(said)]
        return sorted(set(totals_in(ends))), reported
    # In any language, a short opening line with a number in it is likely to say how many follow.
    heading = [0] if last >= FEW_RECORDS and _HEADING.fullmatch(said[0]) else []
    return sorted({*heading, *totals_in(said)}), [*reported, *reversed(errors_in(said))]
