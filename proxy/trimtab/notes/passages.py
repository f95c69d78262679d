"""Cuts a long text into passages that are small enough to attach to a prompt."""

from collections.abc import Iterator

PASSAGE_CHARS = 1_500

_BOUNDARIES = ("\n\n", "\n", ". ", "。", " ")


def passages(text: str) -> Iterator[str]:
    """Cuts at the strongest boundary in reach. Only blank space is dropped."""
    start = 0
    while start < len(text):
        end = start + PASSAGE_CHARS
        if end < len(text):
            cuts = ((text.rfind(mark, start + PASSAGE_CHARS // 3, end), mark) for mark in _BOUNDARIES)
            end = next((place + len(mark) for place, mark in cuts if place >= 0), end)
        if passage := text[start:end].strip():
            yield passage
        start = end
