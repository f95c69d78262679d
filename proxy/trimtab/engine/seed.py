"""The seed of a conversation's pins: all that shapes its prompts, apart from the history. It is a stored format."""

import json
from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import groupby
from typing import NamedTuple

from msgspec import structs

from trimtab.conversation.model import digest_of
from trimtab.policy.schema import Policy

# The keys that shape a prompt, each with the default that it had when it was added. Only values that differ from these
# enter the seed, so a new key orphans no pin. Add rows; never change one.
FROZEN_DEFAULTS: dict[str, object] = {
    "own_tools": ("recall", "find_tools"),
    "cache.breaks": "when_it_pays",
    "budget.max_tokens": None,
    "tools.max": "auto",
    "tools.always": (),
    "tools.never": (),
    "tools.slim": True,
    "results.keep_last": "auto",
    "results.never_clear": (),
    "results.compact": "all",
    "results.digest_share": 0.6,
    "results.min_tokens": 40,
    "results.min_age": 2,
    "history.keep_last": "auto",
    "history.summary": "extractive",
    "history.thinking": "drop_at_breaks",
    "history.blocks": "auto",
    "results.instructions": (),
    "results.keep_images": "auto",
    "guard.window": "auto",
    "guard.reserve": "auto",
    "guard.on_overflow": "fit",
    "notes.enabled": True,
}

_FIRST_RELEASE_KEYS = (
    "cache.read_price cache.write_price cache.breaks budget.max_tokens tools.max tools.always tools.never tools.slim "
    "results.keep_last results.never_clear results.compact results.digest_share results.min_tokens results.min_age "
    "history.keep_last history.summary history.summary_model history.summary_upstream history.summary_api_key_env "
    "history.summary_seconds guard.window guard.reserve guard.on_overflow"
)


class Seeds(NamedTuple):
    current: str
    first_release: str  # what that release pinned under, so that a conversation that began there keeps its choices
    owner: str  # of the labels alone


def seeds_of(labels: Sequence[str], terms: str, policy: Policy, tools: bytes, key: str = "") -> Seeds:
    """`labels` say whose conversation it is, `terms` what the server is like, and `tools` is the tool set's digest.

    `key` keeps apart the callers that no label tells apart.
    """
    owner = (*labels, key) if key else labels
    return Seeds(
        digest_of(*owner, terms, _changed_keys(policy), tools).hex(),
        digest_of(*labels, terms, _first_release_spelling(policy), tools).hex(),
        digest_of(*owner).hex(),
    )


@lru_cache(maxsize=256)
def _changed_keys(policy: Policy) -> str:
    values = {key: _value(policy, key) for key in FROZEN_DEFAULTS}
    return json.dumps({key: value for key, value in values.items() if value != FROZEN_DEFAULTS[key]}, sort_keys=True)


@lru_cache(maxsize=256)
def _first_release_spelling(policy: Policy) -> str:
    """That release used the `repr` of the policy's sections."""
    if policy.cache.write_price == "auto":
        policy = structs.replace(policy, cache=structs.replace(policy.cache, write_price=1.0))
    if (policy.results.digest_share, policy.results.min_age) == (0.3, 1):  # `aggressive` was 0.05 then
        policy = structs.replace(policy, results=structs.replace(policy.results, digest_share=0.05))
    sections = [
        f"{name.title()}Policy({', '.join(f'''{key.partition('.')[2]}={_value(policy, key)!r}''' for key in keys)})"
        for name, keys in groupby(_FIRST_RELEASE_KEYS.split(), lambda key: key.partition(".")[0])
    ]
    return f"(({', '.join(sections)}), {policy.own_tools!r}, {policy.notes.enabled!r})"


def _value(policy: Policy, key: str) -> object:
    return reduce(getattr, key.split("."), policy)
