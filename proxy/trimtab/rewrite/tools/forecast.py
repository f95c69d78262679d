"""Which tools a run is likely to call: those that the agent usually does, and those that a request points at."""

import math
from collections.abc import Collection, Iterable
from functools import cached_property

from trimtab.conversation.ranking import rarity
from trimtab.rewrite.choices import AgentStats
from trimtab.rewrite.tools.index import Catalogue

# A tool is a habit once this share of the runs, and at least two, have called it.
HABIT_SHARE = 0.1
# An agent has settled when under this share of its calls are no habit, and pruning seldom hides what it calls.
SETTLED_NOVELTY = 0.2
SETTLED_MISS_RATE = 0.03
NEW_AGENT_RUNS = 3
FORGIVEN_MISSES = 3
# An agent that has not settled keeps only the tools that this share of its runs call.
REGULAR_SHARE = 0.3
RARE_TOKENS = 4000
CLOSE_KIN = 0.35
KIN_TOKENS = 8000
NEW_AGENT_TOKENS = 5000

TOP = 25
# A new agent with a system prompt already has a wide choice of that prompt's kin.
NEW_AGENT_TOP = 8
LEAST_SHARE_OF_BEST = 0.35
FAMILIAR_BOOST = 0.4
# A ranking is unsure when its best score is worth less than this many words that only one tool has.
SURE_WORDS = 1.4
UNSURE_MISS_RATE = 0.15
UNSURE_TOKENS = 9000
UNSURE_TOOLS = 80
# What a tool that no run has called counts as, in runs.
UNSEEN_RUNS = 0.1
CLEAR_COVERAGE = 0.5
# The matches that come before an agent's usual tools when there is no room for both.
LEADING = 3


class Forecast:
    def __init__(self, catalogue: Catalogue, stats: AgentStats, briefing: str) -> None:
        self._catalogue, self._runs, self._briefing = catalogue, stats.runs, briefing
        self._callers = {place: runs for name, runs in stats.tools for place in catalogue.places_of([name])}
        calls = sum(self._callers.values()) + stats.rare_calls
        habitual = sum(runs for runs in self._callers.values() if runs >= max(HABIT_SHARE * stats.runs, 2))
        self._miss_rate = max(stats.missed_calls - FORGIVEN_MISSES, 0) / max(calls, 1)
        # Calling nothing is a habit too.
        occasions = max(calls, stats.runs if stats.runs >= NEW_AGENT_RUNS else 0)
        self.settled = calls - habitual < SETTLED_NOVELTY * occasions and self._miss_rate <= SETTLED_MISS_RATE
        # At most this share of runs is likely to need another list than the one before.
        self.restlessness = (calls - habitual + len(self._callers)) / max(stats.runs, 1) if self.settled else math.inf
        self.new = not self.settled and stats.runs < NEW_AGENT_RUNS

    @cached_property
    def usual(self) -> list[int]:
        """The likeliest first. No request changes this, so that one run finds the last one's prompt in the cache."""
        learned = sorted(self._callers, key=lambda place: (-self._callers[place], place))
        least = (HABIT_SHARE if self.settled else REGULAR_SHARE) * self._runs
        own = [place for place in learned if self._callers[place] >= least]
        if self.settled:
            own += self._within(RARE_TOKENS, learned[len(own) :])
        own = list(dict.fromkeys(own + self._catalogue.named_in(self._briefing)))
        if not own and not self._briefing:
            return []
        scores = self._catalogue.kinship(self._briefing, own)
        others = sorted(set(self._catalogue.allowed) - set(own), key=lambda place: (-scores[place], place))
        kin = [place for place in others if scores[place] >= CLOSE_KIN]
        # Where most tools are kin, nothing was attached: only the agent's calls can tell which it does without.
        if self.settled or 2 * len(own + kin) < len(self._catalogue.allowed):
            kin = self._within(KIN_TOKENS, kin)
        return own + max(kin, self._within(NEW_AGENT_TOKENS, others) if self.new else [], key=len)

    def ranked(self, query: str) -> list[tuple[int, float]]:
        """Best first. Of two tools that match alike, the one that the agent has called before wins."""
        scores = self._catalogue.scores(query)
        for place in scores.keys() & self._callers:
            scores[place] *= 1 + FAMILIAR_BOOST
        return sorted(scores.items(), key=lambda pair: (-pair[1], pair[0]))

    def matching(self, request: str) -> list[int]:
        """Best first."""
        ranked = self.ranked(request)[: NEW_AGENT_TOP if self.new and self._briefing else TOP]
        close = [place for place, score in ranked if score >= LEAST_SHARE_OF_BEST * ranked[0][1]]
        return list(dict.fromkeys(self._catalogue.named_in(request) + close))

    def hedges(self, request: str) -> list[int]:
        """Where the ranking cannot be trusted: more of it, and the tools with the most past calls for their size."""
        catalogue, tools = self._catalogue, self._catalogue.tools
        sure = max(catalogue.scores(request).values(), default=0) >= SURE_WORDS * rarity(1, len(tools))
        often_wrong = self._miss_rate > UNSURE_MISS_RATE
        if (sure and not often_wrong) or not self._callers or (self.new and self.usual):
            return []
        further = [place for place, _ in self.ranked(request)[: 2 * TOP]] if often_wrong else []
        cheap = sorted(catalogue.allowed, key=lambda p: tools[p].tokens / self._callers.get(p, UNSEEN_RUNS))
        cheap = self._within(min(UNSURE_TOKENS, catalogue.allowed_tokens // 8), cheap)
        return list(dict.fromkeys(further + cheap))[:UNSURE_TOOLS]

    def by_need(self, request: str, fill: bool) -> list[int]:
        """For a list that may be cut short anywhere. With `fill`, it goes on to the unlikely tools."""
        matching = [] if self.settled and self._callers else self.matching(request)
        places = [*self.asked_for(request, ()), *matching[:LEADING], *self.usual, *matching]
        if fill:
            places += [*(place for place, _ in self.ranked(request)), *self._catalogue.allowed]
        return list(dict.fromkeys(places))

    def asked_for(self, request: str, offered: Collection[int]) -> list[int]:
        """The tools that the request names, or clearly describes better than it does any that is offered."""
        asked = self._catalogue.named_in(request)
        for place, _ in self.ranked(request)[:LEADING]:
            if place in offered:
                break
            if self._catalogue.coverage(request, place) >= CLEAR_COVERAGE:
                asked.append(place)
        return [place for place in dict.fromkeys(asked) if place not in offered]

    def _within(self, tokens: int, places: Iterable[int]) -> list[int]:
        taken = []
        for place in places:
            tokens -= self._catalogue.tools[place].tokens
            if tokens < 0:
                break
            taken.append(place)
        return taken
