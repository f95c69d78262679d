"""Picks the passages of a history that a new question needs and the prompt no longer shows."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from heapq import nlargest
from itertools import islice

from trimtab.conversation.model import Message, Role
from trimtab.conversation.passage_index import Passage, PassageIndex, search_terms
from trimtab.conversation.ranking import rarity
from trimtab.conversation.spans import is_question, sentences

# A passage must hold this share of the weight of one of the question's sentences.
LEAST_COVERAGE = 0.3
# After the best passage, one that adds no new term must score this share of the best.
RUNNER_UP_SHARE = 0.7
# Bounds on the work for one question, which keep a long history linear.
QUESTION_TERMS = 48
HOLDERS_A_TERM = 64
CANDIDATES = 48
PASSAGES = 4


def relevant_passages(
    index: PassageIndex, messages: Sequence[Message], question: str, is_shown: Callable[[Passage], bool]
) -> list[Passage]:
    """The best first. Most questions have none."""
    asked = [terms for sentence in sentences(question) if (terms := search_terms(sentence))]
    counts = {term: index.count(term) for terms in asked for term in terms}
    # A word that the history lacks says less against a passage than a word that it has says for one.
    weights = {term: rarity(count, len(index)) / (1 if count else 2) for term, count in counts.items()}
    matches = _candidates(index, messages, weights, [term for term, count in counts.items() if count])
    shown = {passage: terms for passage, terms in matches.items() if is_shown(passage)}

    def weight(terms: Sequence[str], among: frozenset[str] | None = None) -> float:
        return sum(weights[term] for term in terms if among is None or term in among)

    scores = {
        passage: weight(list(weights), terms) * _worth(passage, messages)
        for passage, terms in matches.items()
        if passage not in shown
        and any(weight(sentence, terms) >= LEAST_COVERAGE * weight(sentence) for sentence in asked)
        # Words that the prompt shows together in several places are the chat's subject, and point at nothing.
        and sum(terms <= others for others in shown.values()) < 2
    }
    picked: list[Passage] = []
    covered: set[str] = set()
    for passage in sorted(scores, key=lambda passage: (scores[passage], passage), reverse=True):
        if not (picked and matches[passage] <= covered and scores[passage] < RUNNER_UP_SHARE * scores[picked[0]]):
            picked.append(passage)
            covered |= matches[passage]
    return picked[:PASSAGES]


def _candidates(
    index: PassageIndex, messages: Sequence[Message], weights: Mapping[str, float], known: Sequence[str]
) -> dict[Passage, frozenset[str]]:
    """The likeliest passages, each with the question's terms that it holds."""
    scores: defaultdict[Passage, float] = defaultdict(float)
    for term in nlargest(QUESTION_TERMS, known, key=weights.__getitem__):
        for passage in islice(index.holders(term), HOLDERS_A_TERM):
            scores[passage] += weights[term]
    wanted = frozenset(known)
    return {
        passage: wanted.intersection(search_terms(passage.span.of(messages[passage.message].text)))
        for passage in nlargest(CANDIDATES, scores, key=lambda p: (scores[p] * _worth(p, messages), p))
    }


def _worth(passage: Passage, messages: Sequence[Message]) -> float:
    """What the user told ranks above what others wrote in the same words, and above the same question asked before."""
    message = messages[passage.message]
    told = message.role is Role.USER and not passage.is_data and not is_question(passage.span.of(message.text))
    return 1.25 if told else 1.0
