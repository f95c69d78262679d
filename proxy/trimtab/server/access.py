"""Lets a request in, and finds its route and its team."""

import ipaddress
import socket
from urllib.parse import unquote, urlsplit

from starlette.types import Scope

from trimtab.dialects.base import Headers, ProxyError
from trimtab.dialects.registry import KEY_HEADERS, dialect_for
from trimtab.engine.caller import Caller, Route
from trimtab.policy.globs import matches
from trimtab.policy.teams import Team, TeamError, Teams
from trimtab.server.config import Config

_OURS = b"x-trimtab-"
_LOCAL_SUFFIXES = (".localhost", ".local", ".internal")
_LOCAL_ORIGIN_HOSTS = ("localhost", "127.0.0.1", "0.0.0.0", "::1")
_APP_SCHEMES = ("app", "file", "tauri", "vscode-webview", "vscode-file")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Origins:
    """Which Host and Origin may come in. A page in a browser must not reach through us what Ollama keeps shut."""

    def __init__(self, config: Config) -> None:
        self._loopback = is_loopback(config.host)
        # A container listens everywhere even when its port is published on loopback, so it asks for the check.
        self._checks_host = self._loopback or bool(config.allow_hosts)
        self._hosts = ("localhost", socket.gethostname().lower(), *(host.lower() for host in config.allow_hosts))
        self._origins = config.allow_origins

    def admit(self, headers: dict[bytes, bytes], own_route: bool) -> None:
        """Raises a 403 if the request may not come in. Beyond loopback, the upstream judges its own routes."""
        if self._checks_host and not self._is_local_host(header_text(headers, b"host")):
            fix = "Start trimtab with --allow-hosts to admit it."
            raise ProxyError(403, "forbidden_host", f"This Host header is not allowed. {fix}")
        origin = header_text(headers, b"origin")
        if origin and (self._loopback or own_route) and not self._is_local_origin(origin):
            fix = "Start trimtab with --allow-origins to admit it."
            raise ProxyError(403, "forbidden_origin", f"This Origin is not allowed. {fix}")

    def cors(self, headers: dict[bytes, bytes]) -> Headers:
        """What lets a page of an admitted origin read an answer of our own. Empty for any other caller."""
        if not (origin := header_text(headers, b"origin")) or not self._is_local_origin(origin):
            return ()
        allowed = (b"access-control-allow-origin", headers[b"origin"])
        return (allowed, (b"access-control-expose-headers", b"*"), (b"vary", b"Origin"))

    def _is_local_host(self, host: str) -> bool:
        if not host or (host.startswith("127.0.0.1:") and host[10:].isdecimal()):
            return True
        name = (host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]).lower()
        try:
            address = ipaddress.ip_address(name)
        except ValueError:
            return name.endswith(_LOCAL_SUFFIXES) or name in self._hosts or matches(name, self._hosts)
        return address.is_private or matches(name, self._hosts)

    def _is_local_origin(self, origin: str) -> bool:
        try:
            parts = urlsplit(origin)
        except ValueError:
            return False
        on_this_machine = parts.scheme in ("http", "https") and parts.hostname in _LOCAL_ORIGIN_HOSTS
        return on_this_machine or parts.scheme in _APP_SCHEMES or matches(origin, self._origins)


def preflight(headers: dict[bytes, bytes]) -> Headers:
    """What lets a browser post a prompt with the headers that it asks for, for as long as Ollama allows: 12 hours."""
    return (
        (b"access-control-allow-methods", b"POST"),
        (b"access-control-allow-headers", headers.get(b"access-control-request-headers", b"content-type")),
        (b"access-control-max-age", b"43200"),
    )


def route_of(scope: Scope) -> Route:
    raw, named = scope["raw_path"].decode("latin-1"), None
    if raw.startswith("/t/"):
        name, _, rest = raw[3:].partition("/")
        raw, named = f"/{rest}", unquote(name)
    # Ollama would redirect a stray slash to a path with no team in it, and the prompt would go on under `default`.
    if dialect_for(tidy := "/" + "/".join(filter(None, raw.split("/")))):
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
        auth=[(name, headers[name]) for name in KEY_HEADERS if name in headers],
    )


def _team_of(teams: Teams, named: str | None, headers: dict[bytes, bytes]) -> Team:
    """A client may send a placeholder in one key header and its real key in another."""
    scheme, _, token = header_text(headers, b"authorization").partition(" ")
    bearer = token.strip() if scheme.lower() == "bearer" else ""
    keys = [key for name in KEY_HEADERS if (key := bearer if name == b"authorization" else header_text(headers, name))]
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
