"""Tells an agent's own tools from those of a server attached to it, by the words that they share."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

# Both were tuned on support and coding agents with GitHub's MCP tools attached.
ROUNDS = 3
# The score of a word that only one tool has. An attached server's tools share theirs, so it may be the agent's own.
STRANGE_WORD = 0.3


def relatedness(tools: Sequence[Mapping[str, int]], system: Collection[str], own: Collection[int]) -> list[float]:
    """Scores each tool's terms from 0 to 1, by how far they belong with the system prompt and the `own` tools.

    In each round a word gets the mean score of the other tools that use it, and a tool the mean score of its words.
    """
    holders = Counter(term for counts in tools for term in counts)
    weights = [[(term, 1 + math.log(count)) for term, count in counts.items()] for counts in tools]
    scores = [float(place in own) for place in range(len(tools))]
    for _ in range(ROUNDS):
        votes = {term: 1.0 if term in system else STRANGE_WORD for term in holders}
        for counts, score in zip(tools, scores, strict=True):
            for term in counts:
                votes[term] += score
        for place, words in enumerate(weights):
            if words and place not in own:
                shared = sum(weight * (votes[term] - scores[place]) / holders[term] for term, weight in words)
                scores[place] = round(shared / sum(weight for _, weight in words), 6)
    return scores
