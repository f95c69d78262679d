"""A team's latest request, in figures and note ids alone. It lives in the store, where every worker finds it."""

import time

import msgspec

from trimtab.conversation.model import digest_of
from trimtab.engine.job import Job
from trimtab.engine.window import Sizing
from trimtab.memory.stores.base import Store
from trimtab.rewrite.state import FoldState


class Latest(msgspec.Struct, frozen=True):
    at: float
    conversation: str  # a digest of its label; empty without one
    max_tokens: int | None
    used_tokens: int
    layers: dict[str, int]
    note_ids: list[str]
    folded_steps: int


def latest_draft(job: Job, sizing: Sizing, state: FoldState, tokens: int, layers: dict[str, int]) -> dict[str, bytes]:
    if tokens != state.tokens:
        layers = {layer: size * tokens // state.tokens for layer, size in layers.items()}
        layers[max(layers, key=layers.__getitem__)] += tokens - sum(layers.values())
    latest = Latest(
        time.time(),
        job.caller.conversation and digest_of(job.caller.conversation).hex(),
        min(filter(None, (sizing.window, job.policy.budget.max_tokens)), default=None),
        tokens,
        layers,
        [note.id for note in state.notes],
        state.recap.steps,
    )
    return {_key(job.caller.team.name, bool(job.request.conversation.toolset.tools)): msgspec.json.encode(latest)}


async def read_latest(store: Store, team: str) -> Latest | None:
    values = await store.read([_key(team, with_tools=True), _key(team, with_tools=False)])
    working, plain = (msgspec.json.decode(value, type=Latest) if value else None for value in values)
    if working is None or plain is None:
        return working or plain
    # An agent's title and summary calls carry its conversation's label, and no tools.
    is_side_call = plain.conversation and plain.conversation == working.conversation
    return working if is_side_call or working.at >= plain.at else plain


def _key(team: str, with_tools: bool) -> str:
    return f"latest:{'tools' if with_tools else 'plain'}:{team}"
