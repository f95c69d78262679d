"""What an answered request teaches: the agent's statistics, and an episode when a stretch of calls has ended.

All of it is stored off the request's path.
"""

import asyncio
import secrets
from collections.abc import Iterable

from trimtab.conversation.episodes import Episode
from trimtab.conversation.model import Conversation, digest_of
from trimtab.conversation.stretches import stretch_before
from trimtab.dialects.base import Round
from trimtab.engine.engine import Engine
from trimtab.engine.journal.chain import Chain
from trimtab.engine.notes import Notes, episode_key
from trimtab.notes.notes import Draft
from trimtab.policy.schema import NotesPolicy
from trimtab.rewrite.agent_stats import MILESTONES, AgentStats, agent_of, stats_from
from trimtab.rewrite.tools.finishing import is_finishing
from trimtab.rewrite.view import View
from trimtab.telemetry.record import RequestRecord

TASK_CHARS = 200


def lessons_from(
    view: View, conversation: Conversation, called: Iterable[str], first_cut: bool = False
) -> dict[str, int]:
    """The counts that one answered request adds. Calls come from the reply: a finishing call is never resent."""
    counts = {f"step:{view.step}": int(view.step in MILESTONES), "cut": int(first_cut)}
    if new := set(called) - view.called:
        new.intersection_update(tool.name for tool in conversation.toolset.tools)
        foreseen = {offer.tool.name for offer in view.offers}.difference(view.pruning.found)
        counts |= {f"tool:{name}": 1 for name in new} | {"missed": len(new - foreseen)}
    return {name: count for name, count in counts.items() if count}


class Learning:
    def __init__(self, engine: Engine, team: str, notes: Notes, policy: NotesPolicy, record: RequestRecord) -> None:
        self._engine, self._team, self._notes, self._policy, self._record = engine, team, notes, policy, record

    async def stats(self, conversation: Conversation) -> AgentStats:
        with self._record.failing_open("habits"):
            return stats_from(await self._engine.store.counters(self._agent_key(conversation)))
        return AgentStats()

    def learn(self, chain: Chain, view: View, first_cut: bool, reply: Round) -> None:
        later, conversation, called = (
            self._engine.chores.later,
            chain.conversation,
            [c.name for c in reply.client_calls],
        )
        if counts := lessons_from(view, conversation, called, first_cut):
            later("habits", self._engine.store.add(self._agent_key(conversation), counts))
        if not self._notes.keeps_episodes or not chain.newest or not conversation.toolset.tools:
            return
        if chain.request_at(chain.newest):
            later("episodes", self._save_episode(chain, chain.ends[-1] - 1))
        elif all(map(is_finishing, called)):
            later("episodes", self._save_episode(chain, chain.ends[-1]))

    def _agent_key(self, conversation: Conversation) -> str:
        return f"agent:{digest_of(self._team, agent_of(conversation)).hex()}"

    async def _save_episode(self, chain: Chain, end: int) -> None:
        stretch = stretch_before(chain.conversation.messages, end)
        if not stretch.calls or len(stretch.calls) < self._policy.episode_after_calls:
            return
        history_id = chain.lineage[chain.step_of(stretch.last_result)]
        key = episode_key(history_id)
        # A stretch's end is seen twice, in the reply and in the next request, and perhaps by two replicas.
        claim, token = f"{key}:{chain.name(0)[-32:]}", secrets.token_bytes(8)
        if (await self._engine.store.write({}, {claim: token}))[claim] != token:
            return
        episode = await asyncio.to_thread(lambda: Episode().extended(stretch.trace()))
        asked = " ".join(stretch.request.split())
        asked = asked[:TASK_CHARS].rpartition(" ")[0] + "…" if len(asked) > TASK_CHARS else asked
        text = (f"Asked: {asked}\n" if asked else "") + episode.render()
        await self._notes.save(Draft(text, kind="episode", source="trimtab", key=key), history_id)
