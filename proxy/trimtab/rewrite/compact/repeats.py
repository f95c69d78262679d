"""Pointers in place of text that an earlier, still visible result already shows.

The model finds the place by the words that a pointer quotes. So a pointer covers only what every place that starts
with those words agrees on: an older version of a file or a record is never mistaken for the present one.
"""

import re
import sys
import zlib
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from trimtab.conversation.memos import Memo, Use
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

_POINTER = re.compile(r"\n\[(?:same|\d+ lines?) as earlier[ ,]")


_Place = tuple[str, list[str], int]  # a result's ref, its lines, and one of them


class _Index(NamedTuple):
    lines: list[str]
    quotes: list[str]
    telling: set[str]  # the quotes that a place can be found by


# A result is searched again for each later one that shares a line with it.
_indexes: Memo[str, _Index] = Memo(Use.LINE_INDEXES)


def fingerprints(text: str) -> frozenset[int]:
    """A sample that texts with many common lines are likely to share, and texts that start alike always do."""
    lines = [line for line in text.split("\n") if len(line.strip()) >= TELLING_LINE_CHARS]
    hashes = {zlib.crc32(line.encode()) for line in lines}
    return frozenset([zlib.crc32(_opening(text).encode()), *sorted(hashes)[:SAMPLED_LINES]])


def point_at_repeats(text: str, earlier: Sequence[tuple[str, str]]) -> tuple[str, tuple[str, ...]]:
    """The text with pointers, and the refs of their targets. `earlier` holds (ref, visible text) pairs."""
    if len(text) < MIN_RUN_CHARS or not earlier or _POINTER.search("\n" + text):
        return text, ()
    return _point_at_whole(text, earlier) or _point_at_runs(text, earlier)


def _point_at_whole(text: str, earlier: Sequence[tuple[str, str]]) -> tuple[str, tuple[str, ...]] | None:
    if all(shown != text for _, shown in earlier):
        return None
    opening = _opening(text)
    alike = [(ref, shown) for ref, shown in earlier if _opening(shown) == opening]
    if not alike or any(shown != text for _, shown in alike):
        return None
    ref = alike[0][0]
    pointer = f"[same as earlier result starting `{opening}`]"
    return (pointer, (ref,)) if _pays(text, pointer) else None


def _point_at_runs(text: str, earlier: Sequence[tuple[str, str]]) -> tuple[str, tuple[str, ...]]:
    lines, quotes, telling = _index_of(text)
    places = _places_by_quote(earlier, telling)
    written: list[str] = []
    refs: dict[str, None] = {}
    index = 0
    while index < len(lines):
        found = places.get(quotes[index], [])
        count = _run_length(lines, index, found) if 0 < len(found) <= MAX_PLACES else 0
        # A run from the next line may be in fewer places, and longer.
        if not count or sum(map(len, run := lines[index : index + count])) + count < MIN_RUN_CHARS:
            written.append(lines[index])
            index += 1
            continue
        covered = run[: _quotable_length(run)]
        if covered and _pays("\n".join(covered), pointer := _pointer(covered)):
            written += [pointer, *run[len(covered) :]]
            refs[found[0][0]] = None
        else:
            written += run
        index += count
    return ("\n".join(written), tuple(refs)) if refs else (text, ())


def _places_by_quote(earlier: Sequence[tuple[str, str]], wanted: set[str]) -> dict[str, list[_Place]]:
    places: dict[str, list[_Place]] = {}
    for ref, shown in earlier:
        lines, quotes, _ = _index_of(shown)
        for start in compress(range(len(quotes)), map(wanted.__contains__, quotes)):
            places.setdefault(quotes[start], []).append((ref, lines, start))
    return places


def _index_of(text: str) -> _Index:
    if (index := _indexes.get(text)) is None:
        lines = text.split("\n")
        quotes = [line.strip()[:QUOTE_CHARS] for line in lines]
        index = _Index(lines, quotes, {quote for quote in quotes if len(quote) >= TELLING_LINE_CHARS})
        _indexes.put(text, index, 3 * sys.getsizeof(text) + 160 * len(lines))
    return index


def _run_length(lines: list[str], index: int, found: list[_Place]) -> int:
    """How many lines from `index` every place shows too."""
    longest = len(lines) - index
    for _, shown, start in found:
        count, limit = 0, min(longest, len(shown) - start)
        while count < limit and shown[start + count] == lines[index + count]:
            count += 1
        longest = count
    return longest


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
