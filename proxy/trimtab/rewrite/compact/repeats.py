"""Pointers in place of text that an earlier, still visible result already shows.

The model finds the place by the words that a pointer quotes. So a pointer covers only what every place that starts
with those words agrees on: an older version of a file or a record is never mistaken for the present one.
"""

import heapq
import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from trimtab.conversation.tokens import count_tokens

# Bounds on the search.
SAMPLED_LINES = 64
MAX_PLACES = 12
# A quote is at most this long, and a shorter line than the second is too common to find a place by.
QUOTE_CHARS = 48
TELLING_LINE_CHARS = 12
# The last line's quote only confirms the count of lines.
END_QUOTE_CHARS = 24
# Bounds, set by judgement: a smaller saving is not worth sending the model to another place.
MIN_RUN_CHARS = 240
MIN_SAVED_TOKENS = 40

_POINTER = re.compile(r"^\[(?:same|\d+ lines?) as earlier[ ,]", re.MULTILINE)


class _Place(NamedTuple):
    ref: str
    lines: list[str]
    start: int


def fingerprints(text: str) -> frozenset[int]:
    """A sample that texts with many common lines are likely to share, and texts that start alike always do."""
    lines = {_hash(line) for line in text.split("\n") if len(line.strip()) >= TELLING_LINE_CHARS}
    return frozenset([_hash(_opening(text)), *heapq.nsmallest(SAMPLED_LINES, lines)])


def point_at_repeats(text: str, earlier: Sequence[tuple[str, str]]) -> tuple[str, tuple[str, ...]]:
    """The text with pointers, and the refs of their targets. `earlier` holds (ref, visible text) pairs."""
    if len(text) < MIN_RUN_CHARS or not earlier or _POINTER.search(text):
        return text, ()
    return _point_at_whole(text, earlier) or _point_at_runs(text, earlier)


def _point_at_whole(text: str, earlier: Sequence[tuple[str, str]]) -> tuple[str, tuple[str, ...]] | None:
    opening = _opening(text)
    alike = [(ref, shown) for ref, shown in earlier if _opening(shown) == opening]
    if not alike or any(shown != text for _, shown in alike):
        return None
    ref = alike[0][0]
    pointer = f"[same as earlier result starting `{opening}`]"
    return (pointer, (ref,)) if _pays(text, pointer) else None


def _point_at_runs(text: str, earlier: Sequence[tuple[str, str]]) -> tuple[str, tuple[str, ...]]:
    lines = text.split("\n")
    quotes = list(map(_quote, lines))
    places = _places_by_quote(earlier, {quote for quote in quotes if len(quote) >= TELLING_LINE_CHARS})
    written: list[str] = []
    refs: dict[str, None] = {}
    index = 0
    while index < len(lines):
        found = places.get(quotes[index], [])
        count = _run_length(lines, index, found) if 0 < len(found) <= MAX_PLACES else 0
        run = lines[index : index + count]
        if sum(map(len, run)) + count < MIN_RUN_CHARS:  # a run from the next line may be in fewer places, and longer
            written.append(lines[index])
            index += 1
            continue
        covered = run[: _quotable_length(run)]
        if covered and _pays("\n".join(covered), pointer := _pointer(covered)):
            written += [pointer, *run[len(covered) :]]
            refs[found[0].ref] = None
        else:
            written += run
        index += count
    return ("\n".join(written), tuple(refs)) if refs else (text, ())


def _places_by_quote(earlier: Sequence[tuple[str, str]], wanted: set[str]) -> dict[str, list[_Place]]:
    places: dict[str, list[_Place]] = {}
    for ref, shown in earlier:
        lines = shown.split("\n")
        for start, line in enumerate(lines):
            if (quote := line.strip()[:QUOTE_CHARS]) in wanted:
                places.setdefault(quote, []).append(_Place(ref, lines, start))
    return places


def _run_length(lines: list[str], index: int, found: list[_Place]) -> int:
    """How many lines from `index` every place shows too."""
    limit = min(len(lines) - index, *(len(place.lines) - place.start for place in found))
    count = 0
    while count < limit and all(place.lines[place.start + count] == lines[index + count] for place in found):
        count += 1
    return count


def _quotable_length(run: list[str]) -> int:
    """Up to the last line that can be known by its quote. A fence stays, so that it still pairs with the other."""
    for count in range(len(run), 0, -1):
        if len(_quote(run[count - 1])) >= TELLING_LINE_CHARS and not run[count - 1].startswith("```"):
            return count
    return 0


def _pointer(run: list[str]) -> str:
    if len(run) == 1:
        return f"[1 line as earlier, starting `{_quote(run[0])}`]"
    return f"[{len(run)} lines as earlier, from `{_quote(run[0])}` to `{_quote(run[-1])[:END_QUOTE_CHARS]}`]"


def _pays(repeat: str, pointer: str) -> bool:
    needed = count_tokens(pointer) + MIN_SAVED_TOKENS
    return count_tokens(repeat[: needed * 16]) >= needed


def _quote(line: str) -> str:
    return line.strip()[:QUOTE_CHARS]


def _opening(text: str) -> str:
    return " ".join(text[: QUOTE_CHARS * 4].split())[:QUOTE_CHARS]


def _hash(text: str) -> int:
    return zlib.crc32(text.encode("utf-8", "surrogatepass"))
