"""Tells an agent's own tools from a catalogue attached to it, by the words that they share."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

ROUNDS = 3
# A tool whose words no other has was not part of a catalogue, so it may well be the agent's own.
STRANGE_WORD = 0.3


def kinship(tools: Sequence[Mapping[str, int]], briefing: Collection[str], own: Collection[int]) -> list[float]:
    """For each tool, given as counts of terms, how far it belongs with the briefing and the `own` tools: 0 to 1.

    A word is as much the agent's as the other tools that use it, and a tool as much as its words.
    """
    holders = Counter(term for counts in tools for term in counts)
    weights = [[(term, 1 + math.log(count)) for term, count in counts.items()] for counts in tools]
    scores = [float(place in own) for place in range(len(tools))]
    for _ in range(ROUNDS):
        votes = {term: 1.0 if term in briefing else STRANGE_WORD for term in holders}
        for counts, score in zip(tools, scores, strict=True):
            for term in counts:
                votes[term] += score
        for place, words in enumerate(weights):
            if words and place not in own:
                shared = sum(weight * (votes[term] - scores[place]) / holders[term] for term, weight in words)
                scores[place] = round(shared / sum(weight for _, weight in words), 6)
    return scores
