"""Choices that a history alone cannot give again, kept so that every replica folds it to the same bytes.

Many conversations open alike, so a request's own choice is only a draft, under the key of its newest step. The next
request adopts it and pins it under its own, longer key, where the first writer wins. A choice with hidden turns is
drafted under the reply that followed them too, and only a history that holds that reply adopts it.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from trimtab.rewrite.choices import Choice
from trimtab.store.base import Store

StepKey = Callable[[int], str]

# A history of thousands of steps takes turns at the store, and on the event loop, with other requests.
STEPS_A_CALL = 200

_decoder = msgspec.msgpack.Decoder(Choice)
# MessagePack cannot hold a lone surrogate, as in a tool's name. Such a choice is JSON, after a byte that it never uses.
_AS_JSON = b"\xc1"


class Found(NamedTuple):
    choice: Choice
    pinned: bool
    overruled: bool = False  # an older conversation with this history pinned other notes than the draft has


async def read_choices(
    store: Store, key: StepKey, steps: range, replies: Sequence[str] = (), also: Sequence[str] = ()
) -> tuple[dict[int, Found], list[bytes | None]]:
    """`replies`: the ids of the reply to the last step. `also`: other keys, which share the round trip."""
    if not steps:
        return {}, await store.read(also) if also else []
    found, others = {}, list[bytes | None]()
    for batch in _batches(steps):
        names = [name for step in batch for name in (_pin_key(key, step), _draft_key(key, step))]
        extra = [*also, *(reply_key(key, steps[-1], reply) for reply in replies)] if batch[-1] == steps[-1] else []
        values = await store.read([*names, *extra])
        values, others = values[: len(names)], values[len(names) :]
        values[-1] = next(filter(None, others[len(also) :]), values[-1])
        for step, pin, draft in zip(batch, values[::2], values[1::2], strict=True):
            if (choice := _decoded(pin or draft)) is not None:
                drafted = _decoded(draft) if pin and draft != pin and step == steps[-1] else None
                found[step] = Found(choice, pin is not None, drafted is not None and drafted.notes != choice.notes)
    return found, others[: len(also)]


async def write_choices(
    store: Store, key: StepKey, newest: int, draft: Choice, adopted: Mapping[int, Choice], also: Mapping[str, bytes]
) -> bool:
    """Says whether every adopted choice won. `also`: other drafts, which share the round trip."""
    drafts, won = {_draft_key(key, newest): encoded_choice(draft), **also}, True
    for batch in _batches(list(adopted)) or [()]:
        pins = {_pin_key(key, step): encoded_choice(adopted[step]) for step in batch}
        stored, drafts = await store.write(drafts, pins), {}
        won &= all(stored.get(name, value) == value for name, value in pins.items())
    return won


def reply_key(key: StepKey, step: int, reply: str) -> str:
    return f"turns:{key(step)}{reply}"


def _batches(steps: Sequence[int]) -> list[Sequence[int]]:
    return [steps[start : start + STEPS_A_CALL] for start in range(0, len(steps), STEPS_A_CALL)]


def _pin_key(key: StepKey, step: int) -> str:
    return f"pin:{key(step + 1)}"


def _draft_key(key: StepKey, step: int) -> str:
    return f"draft:{key(step)}"


def encoded_choice(choice: Choice) -> bytes:
    try:
        return msgspec.msgpack.encode(choice)
    except UnicodeEncodeError:
        return _AS_JSON + json.dumps(msgspec.to_builtins(choice)).encode()


def _decoded(value: bytes | None) -> Choice | None:
    try:
        if value and value.startswith(_AS_JSON):
            return msgspec.convert(json.loads(value[1:]), Choice)
        return None if value is None else _decoder.decode(value)
    except (msgspec.DecodeError, ValueError):
        return None
