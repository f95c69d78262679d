"""An index of a history's passages that grows without changing, so that the views of a conversation can share it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from trimtab.conversation.ranking import terms
from trimtab.conversation.spans import Span
from trimtab.conversation.stop_words import STOP_WORDS

# Bounds, not tunings: they keep a lookup and a merge short whatever the history. Together they reach back some 15 MB.
SEGMENT_PASSAGES = 2048
SEGMENTS = 32

_HAN = re.compile("[\u3400-\u9fff]")
_HAN_STOP_WORDS = STOP_WORDS.union("的吗呢吧么什怎哪个一不也就都还很来去说要会能们些多少几过给把被对为以上下")


class Passage(NamedTuple):
    message: int  # its index in the conversation
    span: Span
    is_data: bool  # a tool's output or retrieved context, which nobody said


class _Segment(NamedTuple):
    size: int
    holders: Mapping[str, Sequence[Passage]]
    postings: int


def search_terms(text: str) -> list[str]:
    """The distinct terms of `text`, and its Han characters: many Chinese nouns have only one."""
    found = terms(text)
    if not text.isascii():
        found += [character for character in _HAN.findall(text) if character not in _HAN_STOP_WORDS]
    return list(dict.fromkeys(found))


@dataclass(frozen=True, slots=True)
class PassageIndex:
    """Segments of like size merge, so a passage is copied a bounded number of times and the whole stays linear."""

    segments: tuple[_Segment, ...] = ()

    def __len__(self) -> int:
        return sum(segment.size for segment in self.segments)

    @property
    def nbytes(self) -> int:
        """Roughly."""
        return sum(200 * part.size + 150 * len(part.holders) + 8 * part.postings for part in self.segments)

    def extended(self, passages: Iterable[tuple[Passage, str]]) -> "PassageIndex":
        segments, pending = list(self.segments), iter(passages)
        while batch := list(islice(pending, SEGMENT_PASSAGES)):
            segments.append(_indexed(batch))
            while len(segments) > 1 and segments[-2].size <= min(2 * segments[-1].size, SEGMENT_PASSAGES // 2):
                segments[-2:] = [_merged(*segments[-2:])]
            del segments[:-SEGMENTS]
        return PassageIndex(tuple(segments))

    def count(self, term: str) -> int:
        return sum(len(segment.holders.get(term, ())) for segment in self.segments)

    def holders(self, term: str) -> Iterator[Passage]:
        """The newest first."""
        for segment in reversed(self.segments):
            yield from reversed(segment.holders.get(term, ()))


def _indexed(passages: Sequence[tuple[Passage, str]]) -> _Segment:
    holders: dict[str, list[Passage]] = {}
    for passage, text in passages:
        for term in search_terms(text):
            holders.setdefault(term, []).append(passage)
    return _Segment(len(passages), holders, sum(map(len, holders.values())))


def _merged(older: _Segment, newer: _Segment) -> _Segment:
    holders = dict(older.holders)
    for term, passages in newer.holders.items():
        holders[term] = [*holders[term], *passages] if term in holders else passages
    return _Segment(older.size + newer.size, holders, older.postings + newer.postings)
