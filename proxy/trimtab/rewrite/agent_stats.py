"""What we learn of an agent from its runs: how long they last, which tools they call, whether they need cuts."""

import re
from bisect import bisect_right
from collections.abc import Mapping
from itertools import takewhile

from msgspec import Struct

from trimtab.conversation.model import Conversation, Role, digest_of

MILESTONES = (0, 2, 4, 6, 9, 12, 16, 20, 25, 30, 40, 50, 65, 80, 100, 130, 170, 220, 300, 400)
BRIEFING_CHARS = 400
# AgentStats are journaled with every conversation, so they name only the most called tools.
LEARNED_TOOLS = 96
# A length counts as sure once this share of more than a few runs has reached it.
FEW_RUNS, SURE_SHARE = 2, 0.9
_NUMBER = re.compile(r"\d+")


class AgentStats(Struct, frozen=True, omit_defaults=True):
    """What an agent's earlier runs showed. The journal stores it."""

    runs: int = 0
    reached: tuple[int, ...] = ()  # how many runs came as far as each of `MILESTONES`
    tools: tuple[tuple[str, int], ...] = ()  # how many runs called each tool
    runs_cut: int = 0
    rare_calls: int = 0  # the counts of the tools that `tools` has no room for
    missed_calls: int = 0  # the counts where the tool had been pruned


def agent_of(conversation: Conversation) -> str:
    """Only the start of the system prompt counts, and not its numbers: the rest often holds a date or the job."""
    first = conversation.messages[0]
    briefing = first.text[:BRIEFING_CHARS] if first.role is Role.SYSTEM else ""
    return digest_of(conversation.toolset.digest, _NUMBER.sub("", briefing)).hex()


def stats_from(counters: Mapping[str, int]) -> AgentStats:
    reached = [counters.get(f"step:{milestone}", 0) for milestone in MILESTONES]
    while reached and not reached[-1]:
        reached.pop()
    tools = [(name.removeprefix("tool:"), runs) for name, runs in counters.items() if name.startswith("tool:")]
    tools.sort(key=lambda tool: (-tool[1], tool[0]))
    return AgentStats(
        runs=max(reached, default=0),
        reached=tuple(reached),
        tools=tuple(tools[:LEARNED_TOOLS]),
        runs_cut=counters.get("cut", 0),
        rare_calls=sum(runs for _, runs in tools[LEARNED_TOOLS:]),
        missed_calls=counters.get("missed", 0),
    )


def steps_left(stats: AgentStats, step: int) -> float:
    """The mean of what this agent's runs had left at this step, and of two imagined runs past their middle."""
    place = bisect_right(MILESTONES, step) - 1
    reached = [*stats.reached, *[0] * len(MILESTONES)]
    runs, total = 0.0, 0.0
    for index in range(place, min(len(stats.reached), len(MILESTONES) - 1)):
        start, end = max(MILESTONES[index], step), MILESTONES[index + 1]
        passed = (start - MILESTONES[index]) / (end - MILESTONES[index])
        alive = reached[index] + passed * (reached[index + 1] - reached[index])
        runs = runs or alive
        total += (end - start) * (alive + reached[index + 1]) / 2
    imagined = min(step, 4 + step / 2, 60)
    return (min(total, runs * MILESTONES[-1]) + 2 * imagined) / (runs + 2)


def sure_steps_left(stats: AgentStats, step: int) -> int:
    """How many more steps nearly all of this agent's runs took from here; 0 until a few runs are known."""
    place = bisect_right(MILESTONES, step) - 1
    reached = stats.reached[place:]
    if not reached or reached[0] <= FEW_RUNS:
        return 0
    passed = len(list(takewhile(lambda runs: runs >= SURE_SHARE * reached[0], reached)))
    return max(MILESTONES[place + passed - 1] - step, 0)


def usually_cut(stats: AgentStats) -> bool:
    return stats.runs_cut > 0 and stats.runs_cut * 3 >= stats.runs


def resends_history(stats: AgentStats) -> bool:
    """A client that leaves its history on the server shows us no step past the first."""
    return len(stats.reached) > 1
