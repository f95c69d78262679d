"""Runs the fold with no server."""

import json
import tempfile
from functools import cache
from pathlib import Path

from tests.support import wire
from trimtab.conversation.cache import BoundedCache
from trimtab.dialects.registry import DIALECTS
from trimtab.policy.folder import PolicyFolder
from trimtab.providers.models import Route, describe
from trimtab.rewrite.choices import Choice
from trimtab.rewrite.history import History
from trimtab.rewrite.settings import Settings


@cache
def policy_of(text):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "default.yaml").write_text(text)
        return PolicyFolder(Path(folder)).teams.get("default").policy


def settings_of(policy="", local=False, model="m", **route):
    policy = policy_of(policy)
    return Settings(policy, describe(model, Route(local, **route), None, policy.cache))


def parsed(request, dialect="openai"):
    return DIALECTS[wire.PATHS[dialect]].parse(json.dumps(wire.convert(dialect, {"model": "m", **request})).encode())


def fold(conversation, policy="", limit=None, *, local=False, checkpoints=None):
    """The state after the newest step. Give the same `checkpoints` again to resume as a running proxy does."""
    checkpoints = checkpoints or BoundedCache(1 << 30)
    history = History(conversation, settings_of(policy, local), "seed", checkpoints)
    history.settle(history.checkpoint_before(history.newest)[1], dict.fromkeys(range(history.newest), Choice(limit)))
    state = history.decide(Choice(limit))
    history.keep(Choice(limit), state)
    for _, error in history.failures:
        raise error
    return state


def folded(messages, policy="", limit=None, tools=(), **options):
    return fold(parsed({"messages": messages, "tools": list(tools)}).conversation, policy, limit, **options)


def texts(state):
    return [slot.entry.message.text for slot in state.slots]
