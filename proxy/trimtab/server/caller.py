"""Who is asking, and for what: the route without its team prefix, the team, and the labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from starlette.types import Scope

from trimtab.dialects.base import ProxyError
from trimtab.dialects.registry import DIALECTS
from trimtab.policy.schema import Policy
from trimtab.policy.teams import Team, TeamError, Teams

_OURS = b"x-trimtab-"
_KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key")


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


def route_of(scope: Scope) -> Route:
    raw, named = scope["raw_path"].decode("latin-1"), None
    if raw.startswith("/t/"):
        name, _, rest = raw[3:].partition("/")
        raw, named = f"/{rest}", unquote(name)
    # Ollama would redirect a stray slash to a path with no team in it, and the prompt would go on under `default`.
    if (tidy := "/" + "/".join(filter(None, raw.split("/")))) in DIALECTS:
        raw = tidy
    query = scope["query_string"].decode("latin-1")
    return Route(named, unquote(raw), f"{raw}?{query}" if query else raw)


def header_text(headers: dict[bytes, bytes], name: bytes) -> str:
    return headers.get(name, b"").decode("utf-8", "backslashreplace").strip()


def identify(scope: Scope, route: Route, headers: dict[bytes, bytes], teams: Teams) -> Caller:
    in_header = header_text(headers, b"x-trimtab-team")
    if route.named_team == "":  # an unset variable in a base URL must not lead to the default team's notes
        raise ProxyError(404, "team_not_found", "The path has no team's name after /t/.")
    if route.named_team and in_header and in_header != route.named_team:
        raise ProxyError(400, "team_conflict", "The path and X-Trimtab-Team name different teams.")
    mode = header_text(headers, b"x-trimtab-mode").lower()
    if mode not in ("", "shadow", "enforce"):
        raise ProxyError(400, "invalid_mode", "X-Trimtab-Mode takes only 'shadow'.")
    return Caller(
        team=_team_of(teams, route.named_team or in_header or None, headers),
        route=route,
        user=header_text(headers, b"x-trimtab-user"),
        conversation=header_text(headers, b"x-trimtab-conversation") or header_text(headers, b"x-session-id"),
        asks_for_shadow=mode == "shadow",
        headers=[pair for pair in scope["headers"] if not pair[0].startswith(_OURS)],
        auth=[(name, headers[name]) for name in _KEY_HEADERS if name in headers],
    )


def _team_of(teams: Teams, named: str | None, headers: dict[bytes, bytes]) -> Team:
    """A client may send a placeholder in one key header and its real key in another."""
    scheme, _, token = header_text(headers, b"authorization").partition(" ")
    bearer = token.strip() if scheme.lower() == "bearer" else ""
    keys = [key for key in (bearer, header_text(headers, b"x-api-key"), header_text(headers, b"api-key")) if key]
    outcomes: list[Team | TeamError] = []
    for key in keys or [""]:
        try:
            team = teams.choose(named, key or None)
        except TeamError as error:
            outcomes.append(error)
            continue
        if team.policy.api_keys_sha256:
            return team
        outcomes.append(team)
    for outcome in outcomes:
        if isinstance(outcome, TeamError):
            raise ProxyError(outcome.status, outcome.code, outcome.message)
    return next(outcome for outcome in outcomes if isinstance(outcome, Team))
