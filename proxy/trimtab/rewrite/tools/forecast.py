"""Predicts which tools a run will call: those that the agent usually does, and those that a request points at."""

import math
from collections.abc import Collection, Iterable
from functools import cached_property

from trimtab.conversation.ranking import rarity
from trimtab.rewrite.agent_stats import AgentStats
from trimtab.rewrite.tools.index import ToolIndex

# These were tuned on recorded support and coding agents with GitHub's MCP tools attached, and on BFCL's and LiveMCP's
# queries, by the bill and by the share of called tools that were on offer.

# A tool is frequent once this share of the runs, and at least two, have called it.
FREQUENT_SHARE = 0.1
# An agent is predictable when under this share of its calls are of other tools, and pruning seldom hides what it calls.
PREDICTABLE_NOVELTY = 0.2
PREDICTABLE_MISS_RATE = 0.03
FORGIVEN_MISSES = 3
# A predictable agent keeps this many tokens of its rarer tools. Any other keeps those that this share of runs call.
RARE_TOKENS = 4000
REGULAR_SHARE = 0.3
# Tools at least this related to the system prompt and the usual tools stay, up to a bound.
CLOSELY_RELATED = 0.35
RELATED_TOKENS = 8000
# For its first runs, an agent gets this many tokens of the most related tools, and so needs fewer matches.
NEW_AGENT_RUNS = 3
NEW_AGENT_TOKENS = 5000
NEW_AGENT_TOP = 8
# It is treated so for as long as under this share of its calls are of other tools.
BRIEF_STRAY_SHARE = 0.4

# A request's matches: so many at most, each with this share of the best score.
TOP = 25
LEAST_SHARE_OF_BEST = 0.35
FAMILIAR_BOOST = 0.4
# A ranking is unsure when its best score is worth less than this many words that only one tool has, or when it has
# missed this share of the calls. Fallback tools then join, within the two bounds.
SURE_WORDS = 1.4
UNSURE_MISS_RATE = 0.15
UNSURE_TOKENS = 9000
UNSURE_TOOLS = 80
# What a tool that no run has called counts as, in runs.
UNSEEN_RUNS = 0.1
# A request clearly describes a tool that has this share of its words.
CLEAR_COVERAGE = 0.5
# The matches that come before an agent's usual tools when there is no room for both.
LEADING = 3


class Forecast:
    def __init__(self, index: ToolIndex, stats: AgentStats, system: str) -> None:
        self._index, self._runs, self._system = index, stats.runs, system
        self._callers = {place: runs for name, runs in stats.tools for place in index.places_of([name])}
        calls = sum(self._callers.values()) + stats.rare_calls
        frequent = sum(runs for runs in self._callers.values() if runs >= max(FREQUENT_SHARE * stats.runs, 2))
        self._miss_rate = max(stats.missed_calls - FORGIVEN_MISSES, 0) / max(calls, 1)
        # An agent that calls nothing is predictable too.
        occasions = max(calls, stats.runs if stats.runs >= NEW_AGENT_RUNS else 0)
        self.predictable = (
            calls - frequent < PREDICTABLE_NOVELTY * occasions and self._miss_rate <= PREDICTABLE_MISS_RATE
        )
        # At most this share of runs is likely to need another list than the one before.
        self.change_rate = (
            (calls - frequent + len(self._callers)) / max(stats.runs, 1) if self.predictable else math.inf
        )
        self.new = not self.predictable and (stats.runs < NEW_AGENT_RUNS or self._keeps_to_its_brief(calls))

    def _keeps_to_its_brief(self, calls: int) -> bool:
        """Whether its calls are of the tools that its system prompt points at, though it has not settled on some yet.

        Guessing from each message would then only break the cache.
        """
        if not self._system or not calls:
            return False
        scores = self._index.relatedness(self._system, ())
        related = self._within(NEW_AGENT_TOKENS, sorted(self._index.allowed, key=lambda place: (-scores[place], place)))
        return calls - sum(self._callers.get(place, 0) for place in related) < BRIEF_STRAY_SHARE * calls

    @cached_property
    def usual(self) -> list[int]:
        """The tools for every run, likeliest first. No request changes them, so that runs share a cached prompt."""
        learned = sorted(self._callers, key=lambda place: (-self._callers[place], place))
        least = (FREQUENT_SHARE if self.predictable else REGULAR_SHARE) * self._runs
        own = [place for place in learned if self._callers[place] >= least]
        if self.predictable:
            own += self._within(RARE_TOKENS, learned[len(own) :])
        own = list(dict.fromkeys(own + self._index.named_in(self._system)))
        if not own and not self._system:
            return []
        scores = self._index.relatedness(self._system, own)
        others = sorted(set(self._index.allowed) - set(own), key=lambda place: (-scores[place], place))
        related = [place for place in others if scores[place] >= CLOSELY_RELATED]
        # Where most tools are related, nothing was attached: only the agent's calls can tell which it does without.
        if self.predictable or 2 * len(own + related) < len(self._index.allowed):
            related = self._within(RELATED_TOKENS, related)
        return own + max(related, self._within(NEW_AGENT_TOKENS, others) if self.new else [], key=len)

    def ranked(self, query: str) -> list[tuple[int, float]]:
        """The tools that match, with their scores, best first. One that the agent has called before scores more."""
        scores = self._index.scores(query)
        for place in scores.keys() & self._callers:
            scores[place] *= 1 + FAMILIAR_BOOST
        return sorted(scores.items(), key=lambda pair: (-pair[1], pair[0]))

    def matching(self, request: str) -> list[int]:
        """The tools that the request names or matches well, best first."""
        ranked = self.ranked(request)[: NEW_AGENT_TOP if self.new and self._system else TOP]
        close = [place for place, score in ranked if score >= LEAST_SHARE_OF_BEST * ranked[0][1]]
        return list(dict.fromkeys(self._index.named_in(request) + close))

    def fallbacks(self, request: str) -> list[int]:
        """More tools, for when the ranking is unsure: lower ranks, and those with the most calls for their size."""
        index, tools = self._index, self._index.tools
        sure = max(index.scores(request).values(), default=0) >= SURE_WORDS * rarity(1, len(tools))
        often_wrong = self._miss_rate > UNSURE_MISS_RATE
        if (sure and not often_wrong) or not self._callers or (self.new and self.usual):
            return []
        further = [place for place, _ in self.ranked(request)[: 2 * TOP]] if often_wrong else []
        cheap = sorted(index.allowed, key=lambda p: tools[p].tokens / self._callers.get(p, UNSEEN_RUNS))
        cheap = self._within(min(UNSURE_TOKENS, index.allowed_tokens // 8), cheap)
        return list(dict.fromkeys(further + cheap))[:UNSURE_TOOLS]

    def by_need(self, request: str, fill: bool) -> list[int]:
        """The tools in the order to keep them, for a list that must be cut. `fill` adds the unlikely ones."""
        matching = [] if self.predictable and self._callers else self.matching(request)
        places = [*self.asked_for(request, ()), *matching[:LEADING], *self.usual, *matching]
        if fill:
            places += [*(place for place, _ in self.ranked(request)), *self._index.allowed]
        return list(dict.fromkeys(places))

    def asked_for(self, request: str, offered: Collection[int]) -> list[int]:
        """The tools that the request names, or clearly describes better than it does any that is offered."""
        asked = self._index.named_in(request)
        for place, _ in self.ranked(request)[:LEADING]:
            if place in offered:
                break
            if self._index.coverage(request, place) >= CLEAR_COVERAGE:
                asked.append(place)
        return [place for place in dict.fromkeys(asked) if place not in offered]

    def _within(self, tokens: int, places: Iterable[int]) -> list[int]:
        taken = []
        for place in places:
            tokens -= self._index.tools[place].tokens
            if tokens < 0:
                break
            taken.append(place)
        return taken
