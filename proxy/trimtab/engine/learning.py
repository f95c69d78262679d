"""What an answered request teaches: the agent's habits, and an episode when a stretch of calls has ended.

All of it is stored off the request's path.
"""

import asyncio
import secrets

from trimtab.conversation.episodes import Episode
from trimtab.conversation.stretches import stretch_before
from trimtab.dialects.base import Round
from trimtab.engine.job import Job
from trimtab.engine.notes import episode_key
from trimtab.engine.pinning import agent_key
from trimtab.memory.notes import Draft, NoteError
from trimtab.rewrite.agent_stats import lessons_of
from trimtab.rewrite.history import History
from trimtab.rewrite.state import FoldState
from trimtab.rewrite.tools.finishing import is_finishing

TASK_CHARS = 200


def learn(job: Job, history: History, state: FoldState, reply: Round) -> None:
    runtime, called = job.runtime, [call.name for call in reply.client_calls]
    if counts := lessons_of(state, history.conversation, called):
        runtime.later("habits", runtime.store.add(agent_key(job), counts))
    if not job.policy.notes.enabled or not history.newest or not history.conversation.toolset.tools:
        return
    if history.request_at(history.newest):
        runtime.later("episodes", _save_episode(job, history, history.end_of(history.newest) - 1))
    elif all(map(is_finishing, called)):
        runtime.later("episodes", _save_episode(job, history, history.end_of(history.newest)))


async def _save_episode(job: Job, history: History, end: int) -> None:
    stretch = stretch_before(history.conversation.messages, end)
    if not stretch.calls or len(stretch.calls) < job.policy.notes.episode_after_calls:
        return
    history_id = history.lineage[history.step_of(stretch.last_result)]
    scope, key = job.writing_scope(history_id), episode_key(history_id)
    # A stretch's end is seen twice, in the reply and in the next request, and perhaps by two replicas.
    claim, token = f"{key}:{history.key(0)[:32]}", secrets.token_bytes(8)
    if (await job.runtime.store.write({}, {claim: token}))[claim] != token:
        return
    episode = await asyncio.to_thread(lambda: Episode().extended(stretch.trace()))
    asked = " ".join(stretch.request.split())
    heading = (
        f"Asked: {asked[:TASK_CHARS].rpartition(' ')[0] + '…' if len(asked) > TASK_CHARS else asked}\n" if asked else ""
    )
    draft = Draft(heading + episode.render(), kind="episode", source="trimtab", key=key)
    try:
        await job.runtime.notebook.add(scope, draft, allow_contacts=job.policy.notes.allow_contacts, automatic=True)
    except NoteError:
        job.runtime.metrics.failed_open("episodes")
