"""Picks the passages of a history that a new question needs and the prompt no longer shows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from heapq import nlargest
from itertools import islice
from math import fsum
from typing import NamedTuple

from trimtab.conversation.model import Message, Role
from trimtab.conversation.passage_index import Passage, PassageIndex, search_terms
from trimtab.conversation.ranking import rarity
from trimtab.conversation.spans import is_question, sentences

# The share of a question's weight that a passage must hold. What the user told, and output, can be had nowhere else,
# so they need less. On 200 turns each of English and Chinese chat, 0.45 for facts lost 2 of 17. On support
# dialogues, 0.3 for talk found no more facts and attached 70% more tokens.
COVERAGE_OF_FACTS = 0.3
COVERAGE_OF_TALK = 0.6
# Not measured: a later passage that adds no new term must score this share of the best, and a lone word must be as
# rare as this to match one sentence of a question.
RUNNER_UP_SHARE = 0.8
RARE_HOLDERS = 3
# Bounds on the work for one question, which keep a long history linear.
PASSAGES = 3
QUESTION_TERMS = 32
HOLDERS_A_TERM = 64
CANDIDATES = 16


class Match(NamedTuple):
    score: float
    passage: Passage
    terms: frozenset[str]  # the question's, that it holds
    is_fact: bool  # the user told it, or it is output
    wants_answer: bool  # it is the user's request, and so what was asked for is in the answer to it


def relevant_passages(
    indexes: Sequence[PassageIndex], messages: Sequence[Message], question: str, is_shown: Callable[[Passage], bool]
) -> list[Match]:
    """The best first. Each index gives its own candidates, so that the user's words are not lost among the model's."""
    query = _Query(question, indexes)
    matches = [query.match(found, messages[found.message]) for index in indexes for found in query.candidates(index)]
    shown = [match for match in matches if is_shown(match.passage)]
    picked: list[Match] = []
    for match in sorted(set(matches).difference(shown), key=lambda match: match[:2], reverse=True):
        # Words that the prompt already shows together are the chat's subject, and point at nothing earlier.
        rivals = sum(
            match.terms <= other.terms and (other.score >= match.score or not match.is_fact) for other in shown
        )
        if rivals > match.is_fact or not query.is_covered(match):
            continue
        adds_terms = match.terms.difference(*(other.terms for other in picked))
        if adds_terms or match.score >= RUNNER_UP_SHARE * picked[0].score:
            picked.append(match)
    return picked[:PASSAGES]


class _Query:
    def __init__(self, question: str, indexes: Sequence[PassageIndex]) -> None:
        self._said = sentences(question)
        self._sentences = [terms for sentence in self._said if (terms := search_terms(sentence))]
        self._counts = {
            term: sum(index.count(term) for index in indexes) for terms in self._sentences for term in terms
        }
        size = sum(map(len, indexes))
        # A word that the history lacks says less against a passage than a word that it has says for one.
        self._weights = {term: rarity(count, size) / (1 if count else 2) for term, count in self._counts.items()}

    def candidates(self, index: PassageIndex) -> list[Passage]:
        scores: defaultdict[Passage, float] = defaultdict(float)
        for term in nlargest(QUESTION_TERMS, filter(index.count, self._weights), key=self._weights.__getitem__):
            for passage in islice(index.holders(term), HOLDERS_A_TERM):
                scores[passage] += self._weights[term]
        return nlargest(CANDIDATES, scores, key=lambda passage: (scores[passage], passage))

    def match(self, passage: Passage, message: Message) -> Match:
        """Terms count for more where one sentence holds them together, and more again where it holds little else."""
        said, held = _read(passage.span.of(message.text))
        best = max(range(len(said)), key=lambda place: self._weight(held[place]))
        terms = frozenset().union(*(others.intersection(self._weights) for others in held))
        density = len(terms & held[best]) / max(len(held[best]), 1)
        by_user = message.role is Role.USER and not passage.is_data
        is_fact = passage.is_data or (by_user and not is_question(said[best]))
        score = (self._weight(terms) + self._weight(held[best])) * (1 + density / 4) * (1.25 if is_fact else 1)
        asks = is_question(said[best]) or (best == len(said) - 1 and passage.span.end == len(message.text))
        covers = self._weight(held[best]) >= COVERAGE_OF_TALK * self._weight(self._weights)
        # Whoever asks the very same thing again wants a new answer, not the old one.
        is_repeat = by_user and said[best] in self._said
        return Match(score, passage, frozenset() if is_repeat else terms, is_fact, by_user and asks and covers)

    def is_covered(self, match: Match) -> bool:
        """Whether the match holds enough of the question, or of one sentence of it. One common word is not enough."""
        least = COVERAGE_OF_FACTS if match.is_fact else COVERAGE_OF_TALK
        if self._weight(match.terms) >= least * self._weight(self._weights):
            return True
        return any(
            self._weight(shared) >= least * self._weight(sentence)
            and (len(shared) > 1 or self._counts[min(shared)] <= RARE_HOLDERS)
            for sentence in self._sentences
            if (shared := match.terms.intersection(sentence))
        )

    def _weight(self, terms: Iterable[str]) -> float:
        """The weight of those terms that the question has. `fsum` rounds alike in any order."""
        return fsum(self._weights[term] for term in self._weights.keys() & terms)


@lru_cache(maxsize=2048)  # Passages are small, so this bounds its bytes too.
def _read(passage: str) -> tuple[Sequence[str], Sequence[frozenset[str]]]:
    """A passage's sentences, and the terms of each."""
    said = sentences(passage)
    return said, [frozenset(search_terms(sentence)) for sentence in said]
