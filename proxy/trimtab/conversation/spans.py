"""Splits a text into sentences, and into passages of a few sentences, in any script."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# In UTF-8 bytes, which follow tokens more closely than characters do. 400 is about three English sentences.
PASSAGE_BYTES = 400
HEADING_BYTES = 48

_SENTENCE_END = re.compile(
    r"""\n\s*|(?<=[^\d\s][.!?…؟।])["')»”]?[ \t]+|(?<=\d[!?])[ \t]+|(?<=[。！？；])[”」]?[ \t]*"""
)
_QUESTION_END = re.compile(r"""[?？؟]["')»”」!\s]*\Z""")


class Span(NamedTuple):
    start: int
    end: int

    def of(self, text: str) -> str:
        return text[self.start : self.end]


def sentences(text: str) -> list[str]:
    """A line's end ends a sentence too."""
    return [sentence for span in _sentence_spans(text) if (sentence := span.of(text).strip())]


def passage_spans(text: str) -> list[Span]:
    """Spans that cover `text` with no gap. A paragraph starts a new one, unless it follows a heading."""
    spans: list[Span] = []
    start = size = 0
    after_paragraph = False
    for span in _sentence_spans(text):
        sentence = span.of(text)
        length = len(sentence.encode())
        if size and (size + length > PASSAGE_BYTES or (after_paragraph and size > HEADING_BYTES)):
            spans.append(Span(start, span.start))
            start, size = span.start, 0
        size, after_paragraph = size + length, sentence.count("\n") > 1
    return [*spans, Span(start, len(text))] if size else spans


def is_question(text: str) -> bool:
    return _QUESTION_END.search(text[-16:]) is not None


def _sentence_spans(text: str) -> Iterator[Span]:
    """Each with the blank space after it. One that is longer than a passage is split, between words where it can be."""
    start = 0
    for end in (*(match.end() for match in _SENTENCE_END.finditer(text)), len(text)):
        while end - start > PASSAGE_BYTES // 4:
            piece = text[start : min(start + PASSAGE_BYTES + 1, end)]
            size = len(piece.encode())
            if size <= PASSAGE_BYTES:
                break
            chars = len(piece) * PASSAGE_BYTES // size
            stop = start + (max(piece.rfind(mark, chars // 2, chars) for mark in " ,，、") + 1 or chars)
            yield Span(start, stop)
            start = stop
        if end > start:
            yield Span(start, end)
        start = end
