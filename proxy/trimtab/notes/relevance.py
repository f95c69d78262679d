"""Whether a note bears on a message at all, judged from those two texts alone.

BM25 says which note matches best, but its scores grow with the number of notes, and in a handbook some passage shares a
few words with any message. So here a word weighs what it tells in the language at large, whatever else is stored.
"""

import math
import re
from collections.abc import Iterator, Mapping, Set
from typing import NamedTuple

from trimtab.conversation.ranking import terms
from trimtab.notes.index import Match
from trimtab.notes.word_weights import term_weights

# Chosen on 50 model-written questions and 807 unrelated messages, against a handbook and a list of facts: 48 got
# their answer, and 4 to 7% of the messages a note. docs/measurements.md has the held-out set.
FLOOR = 4.0
COVERAGE_BONUS = 4.0
UNSHARED_COST = 0.2
DILUTION_COST = 5.0
MAX_EDGE_DILUTION = 4.5
LENGTH_COST = 2.5
FACT_TERMS, PASSAGE_TERMS = 10, 60
STRETCH_TERMS = 30
TITLE_CHARS = 200

_SENTENCE_END = re.compile(r"(?<=[.!?؟।])\s+|(?<=[。！？])|\n")


class Ask(NamedTuple):
    """A part of a message that a note may answer: all of it, or one sentence."""

    weights: Mapping[str, float]
    total: float
    dilution: float  # a long message has many sentences, and one of them matches by chance

    def evidence(self, shared: Set[str]) -> float:
        found = math.fsum(self.weights[term] for term in shared)
        return found + COVERAGE_BONUS * found / self.total - UNSHARED_COST * (self.total - found) - self.dilution


def asks_of(message: str) -> list[Ask]:
    sentences = list(filter(None, map(term_weights, _SENTENCE_END.split(message))))
    whole = {term: weight for sentence in sentences for term, weight in sentence.items()}
    whole_total = sum(whole.values())
    asks = [Ask(whole, whole_total, 0.0)] if len(sentences) > 1 else []
    for place, sentence in enumerate(sentences):
        total = sum(sentence.values())
        dilution = DILUTION_COST * math.log(max(whole_total / total, 1))
        # A question tends to open or close a message, however much is pasted with it.
        is_edge = place in (0, len(sentences) - 1)
        asks.append(Ask(sentence, total, min(dilution, MAX_EDGE_DILUTION) if is_edge else dilution))
    return asks


def bears_on(match: Match, asks: list[Ask]) -> bool:
    """True if the message has one of the note's tags, or if one stretch of the note holds enough of one ask."""
    if match.note.tags and not match.shared_terms.isdisjoint(terms(" ".join(match.note.tags))):
        return True
    # A longer note shares more words by chance, and costs more to attach.
    floor = FLOOR + LENGTH_COST * math.log(min(len(match.own_terms), PASSAGE_TERMS) / FACT_TERMS)

    def answered(ask: Ask, held: Set[str]) -> bool:
        shared = ask.weights.keys() & held
        return bool(shared) and ask.evidence(shared) >= floor

    likely = [ask for ask in asks if answered(ask, match.shared_terms)]
    return bool(likely) and any(answered(ask, stretch) for stretch in _stretches(match) for ask in likely)


def _stretches(match: Match) -> Iterator[Set[str]]:
    """The shared terms that stand near each other in the note. Those of its title and labels count everywhere."""
    body, shared = terms(match.note.text), match.shared_terms
    title = match.note.text.partition("\n")[0][:TITLE_CHARS]
    everywhere = shared.difference(body) | shared.intersection(terms(f"{title} {match.note.source}"))
    yield everywhere
    for start, term in enumerate(body):
        if term in shared:
            yield everywhere | shared.intersection(body[start : start + STRETCH_TERMS])
