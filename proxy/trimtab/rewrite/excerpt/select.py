"""Chooses the lines that a cleared result leaves behind: whole and verbatim, since a model cannot use a bag of words.

Each line is rated by how likely a later step is to need it, for its length. One that rates 1 is worth its keep.
"""

import re
from collections.abc import Sequence, Set
from functools import lru_cache
from itertools import filterfalse, islice
from math import sqrt
from typing import NamedTuple

from trimtab.conversation.model import Call
from trimtab.rewrite.compact.sources import reads_a_file, runs_a_command
from trimtab.rewrite.excerpt.draft import Draft
from trimtab.rewrite.excerpt.features import Features, features_of
from trimtab.rewrite.excerpt.lines import Lines, split_lines
from trimtab.rewrite.excerpt.outcomes import EDGE_LINES, counts_in, errors_in, reported_errors_in

# A line rates SCALE * sqrt(the worth of its new names / its length / the result's length): the more a result holds, the
# less of it the agent was after. These were measured on 77 recorded runs of coding, support and MCP agents, by how many
# later replies found all that they quoted, for the tokens kept.
SCALE = 780
SMALL_CHARS = 1000  # a shorter result rates as one of this length
# A plain identifier is worth 1, and so is an id that a tool other than a shell returned as data.
FILE_NAME, NUMBER, HYPHENATED = 3.0, 0.25, 0.06
NO_NEW_NAME = 0.0006  # the worth of any other line, for each character
# The ids of up to this many records are what a tool was asked for. More are a list to search.
FEW_RECORDS, LISTED_ID = 40, 0.06
# A result that names more files than this is a listing, and its files share that many files' worth.
FEW_FILES = 20
# A line of source or output with more numbers than this is data, such as a drawing's path, and no more are counted.
FEW_NUMBERS = 4
# A factor on the lines of a definition that the conversation has named: an edit mostly quotes from one.
UNDER_DISCUSSION = 2.0
# What any line costs besides its characters: its end, and often a gap.
LINE_COST = 8
# A larger result was searched, not read, and its names are seldom needed. Leaving its lines unrated saves time too.
RATED_CHARS = 22_000

# Bounds for a list or a page snapshot. Each line shows another id, so all rate alike and too many would stay.
LIST_SHARE = 0.33
LIST_CHARS = 800
# A bound: `risk` is estimated from about this many lines.
RISK_SAMPLE = 16
# A verdict is found by so much of its start, since a long line comes in pieces.
VERDICT_CHARS = 40

_DIGIT = re.compile(r"\d")
_EXTENSION = re.compile(r"\.[a-z]{1,4}$")
_PLAIN_COMPOUND = re.compile(r"[^\W\d_]+(?:-[^\W\d_]+)+")


class Excerpt(NamedTuple):
    text: str
    risk: float  # the mean squared rating of what was left out, from 0 (nothing will be missed) to 1


def excerpt(
    text: str,
    chars: int,
    call: Call | None,
    visible: set[str],
    spoken: Set[str],
    rating_factor: float = 1,
    with_risk: bool = True,
    verdicts: Sequence[str] = (),
) -> Excerpt:
    """The lines that hold `verdicts`, counts, then errors and the closing line, then those that rate 1 or more.

    Each line comes under its own headings, and a line of `…` stands for each gap. Only the first two exceed `chars`.
    `visible` holds the lines and terms that the prompt shows anyway; `spoken`, the words of the user and the model.
    `rating_factor` multiplies every rating. The risk takes time to estimate, and is 0 unless `with_risk`.
    """
    features = features_of(text, from_file=call is not None and reads_a_file(call))
    stripped, is_source = features.lines.stripped, features.is_source
    if not is_source:
        chars = min(chars, max(int(len(text) * LIST_SHARE), LIST_CHARS))
    draft = Draft(features.lines, features.parents, chars)
    rater = _Rater(
        features,
        rating_factor * SCALE / sqrt(max(len(text), SMALL_CHARS)),
        call is not None and runs_a_command(call),
        visible,
        spoken,
    )
    for verdict in verdicts:
        for index in _holding(verdict[:VERDICT_CHARS], features.lines):
            rater.note_shown(draft.add(index, must=True))
    for index in features.counts:
        # A zero that the prompt already shows is an exit code, or the like. Other counts can agree by chance.
        if stripped[index] not in visible or set(_DIGIT.findall(stripped[index])) != {"0"}:
            rater.note_shown(draft.add(index, must=True))
    has_no_close = is_source or len(stripped) - 2 in features.lines.continued  # or it ends in a very long line
    ending = () if has_no_close else range(len(stripped))[-EDGE_LINES:]
    for index in [*features.errors, *[index for index in ending if stripped[index] not in visible][-1:]]:
        rater.note_shown(draft.add(index))
    for index in rater.best_first(draft.room):
        # A line is worth less once others show its names, or if its headings must come with it.
        if (cost := draft.cost(index)) and rater.rating(index, cost) >= 1:
            rater.note_shown(draft.add(index))
    draft.complete()
    return Excerpt(draft.written(), rater.risk(draft.kept) if with_risk else 0.0)


def key_line(text: str) -> str:
    """The one line most worth keeping: a count, or else an error."""
    lines = split_lines(text).stripped
    found = counts_in(lines) or reported_errors_in(lines) or errors_in(lines)
    return lines[found[0]] if found else ""


def _holding(words: str, lines: Lines) -> list[int]:
    """The first line with these words; or the two pieces of a long line that share them."""
    for index, line in enumerate(lines.stripped):
        if words in line:
            return [index]
        if index in lines.continued and words in lines.bare[index - 1] + lines.bare[index]:
            return [index - 1, index]
    return []


class _Rater:
    """Rates the lines of one result, given what the prompt and the excerpt already show."""

    def __init__(
        self, features: Features, base: float, from_command: bool, visible: set[str], spoken: Set[str]
    ) -> None:
        self._lines, self._names, self._visible = features.lines.stripped, features.names, visible
        self._shown: set[str] = set()
        self._number = NUMBER if from_command or features.is_source else LISTED_ID if self._is_long_list() else 1.0
        self._file = FILE_NAME * min(FEW_FILES / max(features.files, 1), 1)
        self._weights: list[float] = []
        weight = base
        for index, name in features.definitions.items():
            self._weights += [weight] * (index - len(self._weights))
            weight = base * UNDER_DISCUSSION if name in spoken else base
        self._weights += [weight] * (len(features.parents) - len(self._weights))

    def best_first(self, room: int) -> list[int]:
        """The lines that rate 1 or more, and fit. In a large result few are rated at all."""
        least, plain = SCALE / sqrt(RATED_CHARS), 1 / sqrt(NO_NEW_NAME)
        names, visible = self._names, self._visible
        ratings = {
            index: rating
            for index, (line, weight) in enumerate(zip(self._lines, self._weights, strict=True))
            if weight >= least and len(line) <= room and line not in visible
            if (weight >= plain or not visible.issuperset(names[line])) and (rating := self.rating(index)) >= 1
        }
        return sorted(ratings, key=ratings.__getitem__, reverse=True)

    def risk(self, kept: Set[int]) -> float:
        left = list(filterfalse(kept.__contains__, range(len(self._lines))))
        sample = [(len(self._lines[i]), min(self.rating(i), 1.0) ** 2) for i in left[:: len(left) // RISK_SAMPLE + 1]]
        return sum(size * rating for size, rating in sample) / max(sum(size for size, _ in sample), 1)

    def rating(self, index: int, chars: int = 0) -> float:
        """`chars` is what keeping the line costs, with its headings."""
        line, visible, shown = self._lines[index], self._visible, self._shown
        if line in visible or line in shown:
            return 0.0
        worth, numbers = 0.0, 0
        for name in self._names[line]:
            if name not in visible and name not in shown:
                if (known := _worth(name)) is None:
                    numbers += 1
                else:
                    worth += self._file if known == FILE_NAME else known
        worth += self._number * (min(numbers, FEW_NUMBERS) if self._number == NUMBER else numbers)
        return self._weights[index] * sqrt(worth / ((chars or len(line)) + LINE_COST) or NO_NEW_NAME)

    def _is_long_list(self) -> bool:
        if len(self._lines) <= FEW_RECORDS:
            return False
        names = map(self._names.__getitem__, self._lines)
        records = (found for found in names if found and all(map(_DIGIT.search, found)))
        return next(islice(records, FEW_RECORDS, None), None) is not None

    def note_shown(self, indexes: list[int]) -> None:
        for index in indexes:
            line = self._lines[index]
            self._shown.update(self._names[line], [line])


@lru_cache(maxsize=1 << 14)
def _worth(name: str) -> float | None:
    """None for a number, whose worth depends on the result."""
    if _EXTENSION.search(name):
        return FILE_NAME
    if _DIGIT.search(name):
        return None
    return HYPHENATED if _PLAIN_COMPOUND.fullmatch(name) else 1.0
