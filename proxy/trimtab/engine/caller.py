"""Who is asking, and on which route."""

from collections.abc import Sequence
from dataclasses import dataclass

from trimtab.policy.schema import Policy
from trimtab.policy.teams import Team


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

    def is_shadowed(self, policy: Policy) -> bool:
        return policy.mode == "shadow" or (self.asks_for_shadow and policy.allow_shadow_header)
