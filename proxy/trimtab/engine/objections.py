"""What an upstream has refused of our changes, and what to do without it."""

import re
from collections.abc import Set
from enum import StrEnum

from msgspec import structs

from trimtab.conversation.cache import BoundedCache
from trimtab.conversation.model import Prompt
from trimtab.dialects.base import Rejection
from trimtab.engine.caller import Caller
from trimtab.policy.schema import BudgetPolicy, Policy
from trimtab.providers.provider import Provider

REMEMBERED_SECONDS = 24 * 3600
# Going on unchanged gives up every saving, and the cause may pass.
REWRITE_SECONDS = 3600
_STATUSES = (400, 422)
# Bedrock says this, with a 403, of a breakpoint for a model that has no cache there. Gateways pass it on.
_NO_CACHE = b"did not allow prompt caching"
_STALE_THINKING = re.compile(
    rb"invalid\W{1,4}(?:signature|data)\W{1,4}in\W{1,4}(?:redacted_)?thinking|bound to a different", re.I
)


class Objection(StrEnum):
    USAGE = "usage"
    BREAKPOINTS = "breakpoints"
    LATE_TOOLS = "late_tools"
    THINKING = "thinking"  # it binds thinking, whatever its model's name says
    REWRITE = "rewrite"  # the error named nothing of ours, so it teaches about its own conversation alone


_NAMED_BY = {
    Objection.USAGE: (b"stream_options", b"include_usage"),
    Objection.BREAKPOINTS: (b"cache_control", b"cachePoint", b"prompt_cache_breakpoint"),
    Objection.LATE_TOOLS: (b"tool_addition", b"defer_loading", b"additional_tools", b"mid-conversation-tool"),
}


def changes_in(prompt: Prompt, rendered: bool, asks_usage: bool, signed: bool) -> frozenset[Objection]:
    """What an upstream could object to. Thinking can go stale with no change of ours now, as after a lost store."""
    present = {
        Objection.REWRITE: rendered,
        Objection.USAGE: rendered and asks_usage,
        Objection.BREAKPOINTS: bool(prompt.breakpoints),
        Objection.LATE_TOOLS: any(offer.after is not None for offer in prompt.offers),
        Objection.THINKING: signed,
    }
    return frozenset(kind for kind, is_present in present.items() if is_present)


def objection_in(rejection: Rejection, added: Set[Objection]) -> Objection | None:
    """What to leave out of a second try. `added` is what we did to the request; None if we cannot be the cause."""
    if Objection.BREAKPOINTS in added and rejection.status in (*_STATUSES, 403) and _NO_CACHE in rejection.body:
        return Objection.BREAKPOINTS
    if rejection.status not in _STATUSES:
        return None
    if Objection.THINKING in added and _STALE_THINKING.search(rejection.body):
        return Objection.THINKING
    named = (kind for kind, words in _NAMED_BY.items() if kind in added and any(w in rejection.body for w in words))
    return next(named, Objection.REWRITE if Objection.REWRITE in added else None)


def heeding(provider: Provider, objections: Set[Objection]) -> Provider:
    if not objections:
        return provider
    if not objections.isdisjoint((Objection.BREAKPOINTS, Objection.REWRITE)):
        provider = provider.without_breakpoints()
    return structs.replace(
        provider,
        adds_tools=provider.adds_tools and Objection.LATE_TOOLS not in objections,
        binds_thinking=provider.binds_thinking or Objection.THINKING in objections,
    )


def unchanging(policy: Policy) -> Policy:
    """The policy that changes only what the window forces, and the tools that must never be offered."""
    return structs.replace(
        policy,
        own_tools=(),
        budget=policy.budget if policy.guard.on_overflow == "refuse" else BudgetPolicy(),
        tools=structs.replace(policy.tools, max="off", slim=False),
        results=structs.replace(policy.results, keep_last="off", compact="off", keep_images="off"),
        history=structs.replace(policy.history, keep_last="auto"),
        notes=structs.replace(policy.notes, enabled=False),
    )


def held_until(objection: Objection, now: float) -> float:
    return now + (REWRITE_SECONDS if objection is Objection.REWRITE else REMEMBERED_SECONDS)


class Objections:
    """Those that named a change of ours, and so hold for a key's other conversations on that model.

    They are kept in memory: a replica learns each for the price of one request, which is not billed.
    """

    def __init__(self) -> None:
        self._known: BoundedCache[tuple[str, str, str], dict[Objection, float]] = BoundedCache(2 << 20)

    def of(self, caller: Caller, model: str, now: float) -> set[Objection]:
        known = self._known.get((caller.team.name, caller.key_digest, model)) or {}
        return {kind for kind, until in known.items() if now < until}

    def remember(self, caller: Caller, model: str, objection: Objection, now: float) -> None:
        if objection is not Objection.REWRITE:
            key = (caller.team.name, caller.key_digest, model)
            self._known.put(key, (self._known.get(key) or {}) | {objection: held_until(objection, now)}, len(model))
