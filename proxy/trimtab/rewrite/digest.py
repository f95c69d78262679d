"""The lines that a cleared result leaves behind: whole and verbatim, since a model cannot use a bag of words.

Each line is rated by how likely a later step is to need it, for its length. One that rates 1 is worth its keep.
"""

import re
from collections.abc import Set
from typing import NamedTuple

from trimtab.conversation.model import Call
from trimtab.rewrite.compact.sources import reads_a_file, runs_a_command, shows_source
from trimtab.rewrite.lines import errors_in, is_name, lines_of, reported_errors_in, terms_in, totals_in, without_number

# What a line with a name that is visible nowhere else rates, in a result of the usual size.
SOURCE, DATA, OUTPUT = 3.6, 3.0, 1.1
USUAL_CHARS = 1800
# The more a result holds, the less of it the agent was after.
SIZE_EXPONENT = -0.5
# Factors on a line's rating.
NO_NEW_NAME = 0.11
ONLY_NUMBERS = 0.25
PROSE = 0.5
UNDER_DISCUSSION = 4.0

SHORT_CHARS = 25
# Where each line of a long list shows another id, no part of it is likelier to be needed, so little of it stays.
LIST_SHARE = 0.33
LIST_CHARS = 800

# The ids and figures of up to this many records are what a tool was asked for. More are a list to search.
FEW_RECORDS = 40

INDENTED_SHARE = 0.3
EDGE_LINES = 3
JOINT_CHARS = 10

_DEFINITION = re.compile(
    r"(?:(?:export|default|pub|public|private|protected|static|abstract|final|async) ){0,3}+"
    r"(?:def|class|function|func|fn|fun|struct|interface|enum|impl|trait|module) (?:\([^)]{0,80}+\) )?(\w++)"
)
_CODE_SIGN = re.compile(r"[=(\[_]|\bimport ")
_DIGIT = re.compile(r"\d")
_HEADING = re.compile(r"[^\d/=]{1,40}+\d[\d,. ]{0,12}+[^\d/=]{0,40}+")


class Digest(NamedTuple):
    text: str
    doubt: float  # the mean rating of what was left out, from 0 (nothing will be missed) to 1


def digest(text: str, chars: int, call: Call | None, visible: Set[str], spoken: Set[str]) -> Digest:
    """Totals, then errors and the closing line, then the lines that rate 1 or more, as far as `chars` allows.

    `visible` holds the lines and terms that the prompt shows anyway; `spoken`, the words of the user and the model.
    """
    lines = lines_of(text)
    bare = [without_number(line) for line in lines]
    said = [line.strip() for line in bare]
    from_command = call is not None and runs_a_command(call)
    indented = sum(line.startswith(("  ", "\t")) for line in bare) > INDENTED_SHARE * len(bare)
    is_source = (indented and call is not None and reads_a_file(call)) or shows_source(text)
    base = SOURCE if is_source else OUTPUT if from_command else DATA
    if not is_source:
        chars = min(chars, max(int(len(text) * LIST_SHARE), LIST_CHARS))
    weights = _weights(said, base * (max(len(text), 1) / USUAL_CHARS) ** SIZE_EXPONENT, spoken)
    names = [[term for term in terms_in(line) if term not in visible and is_name(term)] for line in said]
    numbered = sum(all(map(_DIGIT.search, found)) for found in names if found)
    numbers = ONLY_NUMBERS if from_command or is_source or numbered > FEW_RECORDS else 1.0
    shown: set[str] = set()
    picked: set[int] = set()

    def rating(index: int) -> float:
        if said[index] in visible or said[index] in shown:
            return 0.0
        new = [name for name in names[index] if name not in shown]
        if not new:
            return weights[index] * (NO_NEW_NAME if len(said[index]) >= SHORT_CHARS else NO_NEW_NAME / 2)
        return weights[index] * numbers if all(map(_DIGIT.search, new)) else weights[index]

    def pick(index: int) -> None:
        nonlocal chars
        picked.add(index)
        shown.update(names[index], [said[index]])
        chars -= len(lines[index]) + 1

    totals, verdicts = _notable(said, is_source, visible)
    # A file that was read reports no error: it only holds the words.
    verdicts = verdicts[-1:] if is_source and call and reads_a_file(call) else verdicts
    for index in totals:
        pick(index)
    for index in verdicts:
        if index not in picked and len(lines[index]) <= chars:
            pick(index)
    ratings = [rating(index) for index in range(len(lines))]
    for index in sorted((i for i, rate in enumerate(ratings) if rate >= 1), key=lambda i: -ratings[i]):
        # A line is worth less once others show its names.
        ratings[index] = rating(index)
        if ratings[index] >= 1 and len(lines[index]) <= chars:
            pick(index)
    for index in _joints(said, picked) if is_source else ():
        if len(lines[index]) <= chars:
            pick(index)
    left = [(len(line), min(ratings[index], 1.0)) for index, line in enumerate(lines) if index not in picked]
    doubt = sum(size * rate for size, rate in left) / max(sum(size for size, _ in left), 1)
    kept = (lines[index] if bare[index] is lines[index] else lines[index].lstrip(" ") for index in sorted(picked))
    return Digest("\n".join(kept), doubt)


def key_line(text: str) -> str:
    """The one line most worth keeping: a total, or else an error."""
    lines = lines_of(text)
    found = totals_in(lines) or reported_errors_in(lines) or errors_in(lines)
    return lines[found[0]].strip() if found else ""


def _weights(said: list[str], base: float, spoken: Set[str]) -> list[float]:
    """An edit quotes whole runs of lines, and mostly from a definition that the conversation has named."""
    weights, block = [], base
    for line in said:
        if definition := _DEFINITION.match(line):
            block = base * UNDER_DISCUSSION if definition[1] in spoken else base
        is_prose = line.startswith(("# ", "//")) or not (definition or _CODE_SIGN.search(line))
        weights.append(block * PROSE if is_prose else block)
    return weights


def _joints(said: list[str], picked: Set[int]) -> list[int]:
    """Without its heading, its `else:` or its closing bracket, a block would read as other code."""
    before = (index - 1 for index in sorted(picked) if index and index - 1 not in picked)
    return [i for i in before if (i - 1 in picked and len(said[i]) <= JOINT_CHARS) or _DEFINITION.match(said[i])]


def _notable(said: list[str], is_source: bool, visible: Set[str]) -> tuple[list[int], list[int]]:
    """The totals, and the lines that say how it went. Source speaks of both anywhere, so there only its ends count."""
    last, reported = len(said) - 1, reported_errors_in(said)
    if is_source:
        ends = [line if min(index, last - index) < EDGE_LINES else "" for index, line in enumerate(said)]
        return sorted(set(totals_in(ends))), reported
    # In any language, a short opening line with a number in it is likely to say how many follow.
    heading = [0] if last >= FEW_RECORDS and _HEADING.fullmatch(said[0]) else []
    closing = [index for index in range(max(last + 1 - EDGE_LINES, 0), last + 1) if said[index] not in visible]
    return sorted({*heading, *totals_in(said)}), [*reported, *reversed(errors_in(said)), *closing[-1:]]
