"""Splits a text into the lines that an excerpt chooses from, and a line into its names."""

import re
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from trimtab.conversation.memos import Memo, Use

# A bound: longer lines are offered in pieces, so that minified data can be excerpted too.
LINE_CHARS = 300
# A bound on the lines that an agent puts before what a command printed.
ENVELOPE_LINES = 8
# A bound: shorter terms are easy to guess, and recur by chance.
NAME_CHARS = 4

_OPENS_OUTPUT = re.compile(r"(?:output|stdout|result|content):|<\w+>", re.IGNORECASE)
_LETTER = r"[0-9A-Za-z_\w]"  # the same as `\w`, with the usual characters found faster
_TERM = re.compile(rf"{_LETTER}++(?:[./-]{_LETTER}++)*")
_WORD = re.compile(rf"{_LETTER}{{3,}}+")
# A pattern that starts with a line break is searched for several times faster than one that starts with `^`.
_LINE_NUMBER = re.compile(r"\n {0,8}+L?\d{1,7}+(?:[\t→]| ?[|│]|[:-](?!\d))")


# Each new block asks what the prompt before it shows, and most of that was there for the last block too.
_shown: Memo[str, set[str]] = Memo(Use.SHOWN_LINES)


class Lines(NamedTuple):
    """The lines of a text that are not blank. The lists run in parallel."""

    whole: list[str]
    bare: list[str]  # without the line number of a numbered view
    stripped: list[str]  # without the margins too
    after_blank: set[int]
    continued: set[int]  # the pieces of a long line, but for its first


def split_lines(text: str) -> Lines:
    text = text.replace("\r\n", "\n")
    wholes, bares = text.split("\n"), without_numbers(text).split("\n")
    if all(margins_off := list(map(str.strip, bares))) and max(map(len, wholes)) <= LINE_CHARS:
        return Lines(wholes, bares, margins_off, set(), set())
    lines = Lines([], [], [], set(), set())
    for whole, bare, stripped in zip(wholes, bares, margins_off, strict=True):
        if not stripped:
            lines.after_blank.add(len(lines.whole))
        elif len(whole) <= LINE_CHARS:
            lines.whole.append(whole)
            lines.bare.append(bare)
            lines.stripped.append(stripped)
        else:
            first, *rest = _pieces(whole)
            lines.continued.update(range(len(lines.whole) + 1, len(lines.whole) + 1 + len(rest)))
            lines.whole.extend([first, *rest])
            lines.bare.extend([without_numbers(first), *rest])
            lines.stripped.extend(piece.removeprefix("\\n").strip() for piece in lines.bare[-len(rest) - 1 :])
    return lines


def output_start(lines: Sequence[str]) -> int:
    """The first line after an agent's own, such as the exit code. They end with `Output:` or a tag."""
    return next((i + 1 for i, line in enumerate(lines[:ENVELOPE_LINES]) if _OPENS_OUTPUT.fullmatch(line)), 0)


def without_numbers(text: str) -> str:
    """Removes the line numbers of a numbered view, so that a line is the same wherever it stands in its file."""
    return _LINE_NUMBER.sub("\n", "\n" + text)[1:]


def names_in(text: str) -> list[str]:
    """The identifiers, paths and numbers of a text."""
    return list(dict.fromkeys(filter(is_name, _TERM.findall(text))))


@lru_cache(maxsize=1 << 14)
def is_name(term: str) -> bool:
    """Whether a model could not guess it: an identifier, a path or a number, and no plain word."""
    return len(term) >= NAME_CHARS and not (term.isalpha() and (term[1:] == term[1:].lower() or term.isupper()))


def shown_by(text: str) -> set[str]:
    """The lines and terms of a text, which no excerpt need show again."""
    return {*_TERM.findall(text), *map(str.strip, without_numbers(text).split("\n"))}


def shown_by_last(texts: Sequence[str], chars: int) -> set[str]:
    """What the last `chars` of these texts show, with a line break between each two."""
    shown: set[str] = set()
    for text in reversed(texts):
        if len(text) >= chars:
            return shown | shown_by(text[len(text) - chars :])
        if (known := _shown.get(text)) is None:
            known = shown_by(text)
            _shown.put(text, known, 3 * sys.getsizeof(text) + 100 * len(known))
        shown |= known
        chars -= len(text) + 1
    return shown


def masked(text: str, known: str) -> str:
    """`text` with an ellipsis for each name that `known` holds too. A short number may be there by chance."""
    return _TERM.sub(lambda term: "…" if is_name(term[0]) and term[0] in known else term[0], text)


def words_in(text: str) -> list[str]:
    return _WORD.findall(text)


def _pieces(line: str) -> Iterator[str]:
    """Pieces that join to the line. The fields before and after a list in JSON come apart from its items."""
    start, stop = line.find('":[', 0, LINE_CHARS - 1) + 3, line.rfind('],"', -LINE_CHARS)
    if start > 2 and line.startswith("{"):
        yield line[:start]
    else:
        start = 0
    if stop <= start or not line.endswith("}"):
        stop = len(line)
    while stop - start > LINE_CHARS:
        middle, most = start + LINE_CHARS // 2, start + LINE_CHARS
        end = (
            max(line.find("\\n", start + 1, most), 0)
            or line.rfind("},", middle, most - 1) + 1
            or line.rfind(",", middle, most) + 1
            or line.rfind(" ", middle, most) + 1
            or most
        )
        yield line[start:end]
        start = end
    yield from filter(None, (line[start:stop], line[stop:]))
