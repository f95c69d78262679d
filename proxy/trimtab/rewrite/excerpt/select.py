"""The lines that a cleared result leaves behind: whole and verbatim, since a model cannot use a bag of words.

Each line is rated by how likely a later step is to need it, for its length. One that rates 1 is worth its keep.
"""

import re
from collections.abc import Set
from itertools import filterfalse
from typing import NamedTuple

from trimtab.conversation.model import Call
from trimtab.rewrite.compact.sources import reads_a_file, runs_a_command
from trimtab.rewrite.excerpt.features import EDGE_LINES, FEW_RECORDS, Survey, survey_of
from trimtab.rewrite.excerpt.lines import errors_in, lines_of, reported_errors_in, totals_in, without_number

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

JOINT_CHARS = 10

_DIGIT = re.compile(r"\d")


class Excerpt(NamedTuple):
    text: str
    doubt: float  # the mean rating of what was left out, from 0 (nothing will be missed) to 1


def excerpt(text: str, chars: int, call: Call | None, visible: Set[str], spoken: Set[str]) -> Excerpt:
    """Totals, then errors and the closing line, then the lines that rate 1 or more, as far as `chars` allows.

    `visible` holds the lines and terms that the prompt shows anyway; `spoken`, the words of the user and the model.
    """
    survey = survey_of(text, from_file=call is not None and reads_a_file(call))
    lines, said, is_source = survey.lines, survey.said, survey.is_source
    from_command = call is not None and runs_a_command(call)
    base = SOURCE if is_source else OUTPUT if from_command else DATA
    if not is_source:
        chars = min(chars, max(int(len(text) * LIST_SHARE), LIST_CHARS))
    weights = _weights(survey, base * (max(len(text), 1) / USUAL_CHARS) ** SIZE_EXPONENT, spoken)
    names = [list(filterfalse(visible.__contains__, found)) for found in survey.names]
    numbered = (all(map(_DIGIT.search, found)) for found in names if found)
    numbers = ONLY_NUMBERS if from_command or is_source or sum(numbered) > FEW_RECORDS else 1.0
    shown: set[str] = set()
    picked: set[int] = set()

    def rating(index: int) -> float:
        if said[index] in visible or said[index] in shown:
            return 0.0
        new = list(filterfalse(shown.__contains__, names[index]))
        if not new:
            return weights[index] * (NO_NEW_NAME if len(said[index]) >= SHORT_CHARS else NO_NEW_NAME / 2)
        return weights[index] * numbers if all(map(_DIGIT.search, new)) else weights[index]

    def pick(index: int) -> None:
        nonlocal chars
        picked.add(index)
        shown.update(names[index], [said[index]])
        chars -= len(lines[index]) + 1

    for index in survey.totals:
        pick(index)
    ending = () if is_source else range(len(lines))[-EDGE_LINES:]
    for index in [*survey.errors, *[index for index in ending if said[index] not in visible][-1:]]:
        if index not in picked and len(lines[index]) <= chars:
            pick(index)
    ratings = [rating(index) for index in range(len(lines))]
    for index in sorted((i for i, rate in enumerate(ratings) if rate >= 1), key=lambda i: -ratings[i]):
        # A line is worth less once others show its names.
        ratings[index] = rating(index)
        if ratings[index] >= 1 and len(lines[index]) <= chars:
            pick(index)
    for index in _joints(survey, picked) if is_source else ():
        if len(lines[index]) <= chars:
            pick(index)
    left = [(len(line), min(ratings[index], 1.0)) for index, line in enumerate(lines) if index not in picked]
    doubt = sum(size * rate for size, rate in left) / max(sum(size for size, _ in left), 1)
    kept = (lines[index] for index in sorted(picked))
    return Excerpt("\n".join(line if without_number(line) == line else line.lstrip(" ") for line in kept), doubt)


def key_line(text: str) -> str:
    """The one line most worth keeping: a total, or else an error."""
    lines = lines_of(text)
    found = totals_in(lines) or reported_errors_in(lines) or errors_in(lines)
    return lines[found[0]].strip() if found else ""


def _weights(survey: Survey, base: float, spoken: Set[str]) -> list[float]:
    """An edit quotes whole runs of lines, and mostly from a definition that the conversation has named."""
    weights, block = [], base
    for name, is_prose in zip(survey.defines, survey.prose, strict=True):
        if name:
            block = base * UNDER_DISCUSSION if name in spoken else base
        weights.append(block * PROSE if is_prose else block)
    return weights


def _joints(survey: Survey, picked: Set[int]) -> list[int]:
    """Without its heading, its `else:` or its closing bracket, a block would read as other code."""
    before = (index - 1 for index in sorted(picked) if index and index - 1 not in picked)
    return [i for i in before if (i - 1 in picked and len(survey.said[i]) <= JOINT_CHARS) or survey.defines[i]]
