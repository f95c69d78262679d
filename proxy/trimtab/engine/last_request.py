"""A team's latest request, in figures and note ids alone. It lives in the store, where every worker finds it."""

import time
from collections.abc import Mapping

import msgspec

from trimtab.conversation.model import digest_of
from trimtab.engine.caller import Caller
from trimtab.rewrite.view import View
from trimtab.store.base import Store


class Latest(msgspec.Struct, frozen=True):
    at: float
    conversation: str  # a digest of its label; empty without one
    max_tokens: int | None
    used_tokens: int
    layers: dict[str, int]
    note_ids: list[str]
    folded_steps: int


def latest_draft(
    caller: Caller, has_tools: bool, max_tokens: int | None, view: View, tokens: int, layers: Mapping[str, int]
) -> dict[str, bytes]:
    layers = dict(layers)
    if tokens != view.tokens:
        layers = {layer: size * tokens // view.tokens for layer, size in layers.items()}
        layers[max(layers, key=layers.__getitem__)] += tokens - sum(layers.values())
    latest = Latest(
        time.time(),
        caller.conversation and digest_of(caller.conversation).hex(),
        max_tokens,
        tokens,
        layers,
        [note.id for note in view.notes],
        view.collapsed_steps,
    )
    return {_key(caller.team.name, has_tools): msgspec.json.encode(latest)}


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
