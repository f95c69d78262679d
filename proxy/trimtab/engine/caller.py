"""Who is asking, and on which route."""

from collections.abc import Sequence
from dataclasses import dataclass

from trimtab.conversation.model import digest_of
from trimtab.policy.schema import Policy
from trimtab.policy.teams import Team
from trimtab.recognise.agents import SESSION_HEADERS


@dataclass(frozen=True, slots=True)
class Route:
    named_team: str | None
    path: str
    target: str  # the raw path and query, for the upstream


@dataclass(frozen=True, slots=True)
class Caller:
    team: Team
    route: Route
    user: str
    conversation: str
    asks_for_shadow: bool
    headers: Sequence[tuple[bytes, bytes]]  # all but ours
    auth: Sequence[tuple[bytes, bytes]]
    sender: str = ""  # a digest of its key, which owns what is kept of its prompts; empty if nothing tells it apart
    held_back: bool = False  # the rollout has not reached its conversation

    @property
    def session(self) -> bytes:
        """Its agent's own name for the session, if it sends one."""
        return next((value for name, value in self.headers if name in SESSION_HEADERS), b"")

    @property
    def key_digest(self) -> str:
        """A hash of the caller's API keys, which tells callers apart without storing a key. Empty if it sent none."""
        return digest_of(*(value for _, value in self.auth)).hex() if self.auth else ""

    def is_shadowed(self, policy: Policy) -> bool:
        outside_rollout = self.held_back or not policy.rollout
        return policy.mode == "shadow" or outside_rollout or (self.asks_for_shadow and policy.allow_shadow_header)
