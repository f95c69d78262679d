"""Shortens a user's long message: to the passages that bear on a question, or to what the user typed."""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest

from trimtab.conversation.passage_index import search_terms
from trimtab.conversation.ranking import Bm25
from trimtab.conversation.retrieved import retrieved_spans
from trimtab.conversation.spans import passage_spans
from trimtab.conversation.tokens import count_tokens
from trimtab.rewrite.write import marks

# Matches get at most this share of the room. The rest shows how the text starts and ends, which a summary needs.
MATCHES_SHARE = 0.7
MATCHES_A_QUESTION = 6
# A bound on the time of one cut: some 5 MB of a paste are searched.
SEARCHED_PASSAGES = 20_000


def cut_by_question(text: str, questions: Sequence[str], tokens: int, ref: str) -> str:
    """`text` in at most about `tokens`: its two ends, and the passages that match `questions`. Each gap has a mark."""
    size = count_tokens(text)
    if size <= tokens:
        return text
    passages = [span.of(text) for span in passage_spans(text)]
    kept = _Kept(passages, count_tokens(marks.gap(size, ref)) + 2)
    if not (kept.add(len(passages) - 1, tokens) and kept.add(0, tokens)):
        return marks.middle_cut(text, tokens, ref, size)
    matches = _matches(passages, questions)
    for rank, place in enumerate(chain(matches, (place + side for place in matches for side in (1, -1)))):
        kept.add(place, int(MATCHES_SHARE * tokens) if rank else tokens)
    for side, room in ((range(len(passages)), (kept.tokens + tokens) // 2), (range(len(passages))[::-1], tokens)):
        for place in side:
            if not kept.add(place, room):
                break
    return "\n".join(kept.pieces(ref))


def without_retrieved(text: str, ref: str) -> str:
    """`text` with a mark in the place of each block of retrieved context."""
    pieces, place = [], 0
    for span in retrieved_spans(text):
        pieces += [text[place : span.start], marks.retrieved_gap(count_tokens(span.of(text)), ref)]
        place = span.end
    return "".join([*pieces, text[place:]])


def _matches(passages: Sequence[str], questions: Sequence[str]) -> list[int]:
    """Each question's best passage, then each one's second best, and so on, down to half of its best score."""
    index: Bm25[int] = Bm25()
    for place, passage in enumerate(passages[:SEARCHED_PASSAGES]):
        if 0 < place < len(passages) - 1:
            index.add(place, search_terms(passage))
    rankings = []
    for question in questions:
        scores = index.scores(search_terms(question))
        best = sorted(scores, key=lambda place: (-scores[place], place))[:MATCHES_A_QUESTION]
        rankings.append([place for place in best if 2 * scores[place] >= scores[best[0]]])
    return [place for places in zip_longest(*rankings) for place in places if place is not None]


class _Kept:
    """The passages chosen so far, and their size with a mark for each gap."""

    def __init__(self, passages: Sequence[str], mark_tokens: int) -> None:
        self._passages, self._mark_tokens = passages, mark_tokens
        self._places: set[int] = set()
        self.tokens = mark_tokens

    def add(self, place: int, room: int) -> bool:
        """Whether the passage is kept now."""
        if place in self._places:
            return True
        closed = sum(side in self._places or not 0 <= side < len(self._passages) for side in (place - 1, place + 1))
        tokens = self.tokens + count_tokens(self._passages[place]) + (1 - closed) * self._mark_tokens
        if tokens <= room:
            self._places.add(place)
            self.tokens = tokens
        return tokens <= room

    def pieces(self, ref: str) -> Iterator[str]:
        run: list[str] = []
        last = -1
        for place in sorted(self._places):
            if place > last + 1:
                yield "".join(run).rstrip()
                yield marks.gap(count_tokens("".join(self._passages[last + 1 : place])), ref)
                run = []
            run.append(self._passages[place])
            last = place
        yield "".join(run)
