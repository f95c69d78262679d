"""Who is asking: a request's route, its team, and what its key opens."""

import binascii
import hmac
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple
from urllib.parse import parse_qs, unquote

from starlette.types import Scope

from trimtab.conversation.model import digest_of
from trimtab.dialects.base import ProxyError
from trimtab.dialects.registry import KEY_HEADERS, dialect_for
from trimtab.engine.caller import Caller, Route
from trimtab.policy.teams import Team, TeamError, Teams
from trimtab.server.config import Config
from trimtab.upstream.signing import is_signature, with_scope_only

LOCAL_SENDER = "local"  # stands for the key of a request that has none and came from this machine
_OURS = b"x-trimtab-"


class Role(Enum):
    ADMIN = auto()  # has --admin-key
    VIEWER = auto()  # has one of the team's viewer_keys_sha256
    MEMBER = auto()  # has one of the team's api_keys_sha256
    GUEST = auto()  # on a team that needs no key, with none or with one that only the upstream can judge


class Visitor(NamedTuple):
    caller: Caller
    role: Role
    has_key: bool

    def check_may_prompt(self) -> None:
        """Raises a 403 for a key of our own, which must never reach an upstream."""
        if self.role in (Role.ADMIN, Role.VIEWER):
            raise ProxyError(403, "read_only_key", "This key opens trimtab's own pages, and cannot call the upstream.")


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


def identify(scope: Scope, route: Route, headers: dict[bytes, bytes], teams: Teams, config: Config) -> Visitor:
    in_header = header_text(headers, b"x-trimtab-team")
    if route.named_team == "":  # an unset variable in a base URL must not lead to the default team's notes
        raise ProxyError(404, "team_not_found", "The path has no team's name after /t/.")
    if route.named_team and in_header and in_header != route.named_team:
        raise ProxyError(400, "team_conflict", "The path and X-Trimtab-Team name different teams.")
    mode = header_text(headers, b"x-trimtab-mode").lower()
    if mode not in ("", "shadow", "enforce"):
        raise ProxyError(400, "invalid_mode", "X-Trimtab-Mode takes only 'shadow'.")
    forwarded = with_scope_only([pair for pair in scope["headers"] if not pair[0].startswith(_OURS)])
    named, keys = route.named_team or in_header or None, _keys(forwarded, scope["query_string"])
    try:
        if config.admin_key and _holds(config.admin_key, keys, forwarded):
            team, role = teams.named(named), Role.ADMIN
        else:
            team, role, keys = _team_of(teams, named, keys)
    except TeamError as error:
        raise ProxyError(error.status, error.code, error.message) from None
    # `inspect` asks the upstream about the model with the caller's headers, so a key of ours is taken out here.
    key_is_ours, sent = role in (Role.ADMIN, Role.VIEWER), dict(forwarded)
    caller = Caller(
        team=team,
        route=route,
        user=header_text(headers, b"x-trimtab-user"),
        conversation=header_text(headers, b"x-trimtab-conversation") or header_text(headers, b"x-session-id"),
        asks_for_shadow=mode == "shadow",
        headers=[] if key_is_ours else forwarded,
        auth=[] if key_is_ours else [(name, sent[name]) for name in KEY_HEADERS if name in sent],
        sender=digest_of(*sorted(keys)).hex() if keys else LOCAL_SENDER if config.is_loopback else "",
    )
    return Visitor(caller, role, bool(keys))


def _keys(headers: list[tuple[bytes, bytes]], query: bytes) -> list[str]:
    """Each distinct key, the same whichever header or parameter carries it."""
    keys = [_key_in(value) for name, value in headers if name in KEY_HEADERS and not is_signature(value)]
    if b"key=" in query:  # as Google's APIs take it
        keys += parse_qs(query.decode("latin-1")).get("key", [])
    return list(dict.fromkeys(filter(None, keys)))


def _key_in(value: bytes) -> str:
    scheme, _, token = value.strip().partition(b" ")
    return (token if scheme.lower() == b"bearer" else value).strip().decode("utf-8", "backslashreplace")


def _holds(secret: str, keys: list[str], headers: list[tuple[bytes, bytes]]) -> bool:
    """Looks in every header, since one that we do not know for a key's would still go upstream."""
    found = [key.encode() for key in (*keys, *(_key_in(value) for _, value in headers))]
    for key in keys:
        if key[:6].lower() == "basic ":
            with suppress(ValueError):
                found += binascii.a2b_base64(key[6:]).split(b":", 1)
    return any(hmac.compare_digest(secret.encode(), candidate) for candidate in found)


def _team_of(teams: Teams, named: str | None, keys: list[str]) -> tuple[Team, Role, list[str]]:
    """Also gives the keys that count: a client may send a placeholder in one header and its real key in another."""
    for key in keys:
        if viewed := teams.viewed_with(named, key):
            return viewed, Role.VIEWER, [key]
    refusal: TeamError | None = None
    for key in keys or [""]:
        try:
            team = teams.choose(named, key or None)
        except TeamError as error:
            refusal = refusal or error
        else:
            if team.policy.api_keys_sha256:
                return team, Role.MEMBER, [key]
    if refusal:
        raise refusal
    return team, Role.GUEST, keys
