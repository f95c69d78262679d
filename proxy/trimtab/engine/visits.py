"""Finds in the store how a request's conversation has gone so far, and leaves a record for the next request."""

from collections.abc import Sequence

import msgspec
from msgspec import structs

from trimtab.conversation.model import Conversation, digest_of
from trimtab.conversation.stems import stems_of
from trimtab.engine.outline import sketch_system, sketch_tools
from trimtab.rewrite.agent_stats import agent_of
from trimtab.rewrite.visits import Visit, counts_from, visit_of
from trimtab.store.base import Store


class Visits:
    """Its keys are read, and its drafts written, in calls to the store that the request makes anyway."""

    def __init__(self, store: Store, team: str, model: str, conversation: Conversation) -> None:
        self._store, self._conversation, self._warm_seconds = store, conversation, 0
        messages, stems, tools = conversation.messages, stems_of(conversation.messages), conversation.toolset
        digests = [message.digest for message in messages]
        # A system prompt may differ from its first line on, so the tools name the agent where there are any.
        agent = digest_of(team, tools.digest if tools.tools else agent_of(conversation))

        def key(stem: int, end: int) -> str:
            """Until the model has had a turn, only the agent and the ending tell conversations apart."""
            owner, end = (team.encode(), stem) if stem > stems.system else (agent, end)
            return f"visit:{digest_of(owner, b''.join(digests[stems.system : end])).hex()}"

        self.key = key(stems.own, len(messages))
        self.previous_key = key(stems.previous, stems.previous_end) if stems.own > stems.system else None
        self._opening_key = f"opened:{digest_of(team, model, tools.digest, *digests[: stems.system]).hex()}"
        self._agent_key = f"visits:{agent.hex()}"
        self._lessons: dict[str, int] = {}
        self.previous: Visit | None = None  # once it has been read

    @property
    def keys(self) -> list[str]:
        return [self._opening_key, self.key, *filter(None, [self.previous_key])]

    async def visit(self, values: Sequence[bytes | None], now: float, warm_seconds: int, learns: bool) -> Visit:
        """`values` are those of `keys`. `warm_seconds`: for how long an idle conversation's cache is renewed.

        `learns`: the agent's counts are read and added to, which is of use only where we place breakpoints.
        """
        opened_at, sibling, *earlier = values
        previous, self._warm_seconds = _decoded(earlier[0]) if earlier else None, warm_seconds
        visit, self._lessons = visit_of(
            self._conversation, now, previous, _decoded(sibling), float(opened_at) if opened_at else None, warm_seconds
        )
        self.previous, visit = previous, self._sketched(visit, previous or Visit())
        if not learns:
            self._lessons = {}
        elif previous is None:
            return structs.replace(visit, agent=counts_from(await self._store.counters(self._agent_key)))
        return visit

    def drafts(self, visit: Visit) -> dict[str, bytes]:
        drafts = {self.key: msgspec.msgpack.encode(visit), self._opening_key: b"%d" % visit.at}
        if self._warm_seconds and self.previous_key:
            drafts[f"{self.previous_key}:next"] = b"%r" % visit.at
        return drafts

    async def count(self) -> None:
        """Adds the visit to its agent's counts, once. Few requests add anything."""
        lessons, self._lessons = self._lessons, {}
        if lessons:
            await self._store.add(self._agent_key, lessons)

    async def is_newest(self, visit: Visit) -> bool:
        """Whether no later request of its conversation has come, to any worker."""
        stored, next_at = await self._store.read([self.key, f"{self.key}:next"])
        newest = _decoded(stored)
        return newest is not None and newest.at == visit.at and (next_at is None or float(next_at) < visit.at)

    async def renewed(self, visit: Visit, entries: int, now: float) -> None:
        """Tells the next request that so many of its prompt's leading entries were read again just now."""
        visit = structs.replace(visit, long=entries, renewed_at=now)
        await self._store.write({self.key: msgspec.msgpack.encode(visit)}, {})

    def _sketched(self, visit: Visit, previous: Visit) -> Visit:
        tools = previous.tools_sketch if previous.tools == visit.tools else sketch_tools(self._conversation)
        system = previous.system_sketch if previous.system == visit.system else sketch_system(self._conversation)
        return structs.replace(visit, tools_sketch=tools, system_sketch=system)


def _decoded(value: bytes | None) -> Visit | None:
    try:
        return msgspec.msgpack.decode(value, type=Visit) if value else None
    except msgspec.DecodeError:
        return None
