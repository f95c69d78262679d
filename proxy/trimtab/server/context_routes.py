"""The routes under /api/context, and the page."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from trimtab.conversation.episodes import Episode
from trimtab.conversation.layers import LAYERS
from trimtab.dialects import codec
from trimtab.dialects.base import ProxyError
from trimtab.dialects.call_trace import parse_trace
from trimtab.engine.caller import Caller
from trimtab.engine.inspect import inspect_request
from trimtab.engine.last_request import read_latest
from trimtab.engine.offload import computed
from trimtab.notes.notes import Draft, NoteError, Reach, Scope, parse_draft, parse_kind
from trimtab.server.access import Role, Visitor
from trimtab.server.client import MAX_BODY_BYTES, Client
from trimtab.server.ledger_routes import PAGE, LedgerRoutes
from trimtab.server.runtime import Runtime
from trimtab.store.base import StoreUnavailable

PREFIX = "/api/context"
MAX_NOTE_BODY_BYTES = 1 << 20
SEARCH_RESULTS = 20

Answer = tuple[int, Mapping[str, Any]]


class ContextRoutes:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._notebook = runtime, runtime.engine.notebook

    def routes(self) -> list[Route]:
        ledger = LedgerRoutes(self._runtime)
        table = [
            ("POST", "/inspect", self._inspect),
            ("GET", "/budget", self._budget),
            ("GET", "/summary", self._summary),
            ("POST", "/trace/compress", self._compress),
            ("POST", "/notes", self._add_note),
            ("GET", "/notes", self._list_notes),
            ("DELETE", "/notes/{id}", self._delete_note),
            ("GET", "/requests", ledger.requests),
            ("GET", "/requests/{id}", ledger.request),
        ]
        api = [Route(PREFIX + path, _endpoint(handler), methods=[method]) for method, path, handler in table]
        return [*api, Route(PAGE, ledger.page)]

    async def _inspect(self, request: Request, visitor: Visitor) -> Answer:
        body, dialect = await _body(request, MAX_BODY_BYTES), request.query_params.get("dialect", "")
        return 200, await inspect_request(self._runtime.engine, visitor.caller, body, dialect)

    async def _budget(self, request: Request, visitor: Visitor) -> Answer:
        team = visitor.caller.team
        latest, policy = await read_latest(self._runtime.store, team.name), team.policy
        configured = [size for size in (policy.budget.max_tokens, policy.guard.window) if isinstance(size, int)]
        most, used = (latest.max_tokens, latest.used_tokens) if latest else (min(configured, default=None), 0)
        return 200, {
            "max_tokens": most,
            "used_tokens": used,
            "remaining_tokens": None if most is None else max(most - used, 0),
            "layers": latest.layers if latest else dict.fromkeys(LAYERS, 0),
        }

    async def _summary(self, request: Request, visitor: Visitor) -> Answer:
        scope = _scope(visitor)
        latest, given = await read_latest(self._runtime.store, scope.team), None
        if latest:
            # The latest request may be another user's, so its notes are shown only to those who can see them anyway.
            visible = await self._notebook.list(scope) if latest.note_ids else []
            given = {
                "used_tokens": latest.used_tokens,
                "layers": latest.layers,
                "folded_steps": latest.folded_steps,
                "notes": [note.as_json() for note in visible if note.id in latest.note_ids],
            }
        return 200, {"team": scope.team, "memory": await self._notebook.summary(scope), "latest": given}

    async def _compress(self, request: Request, visitor: Visitor) -> Answer:
        data = await _json(request, MAX_BODY_BYTES)
        size = len(request.scope["trimtab.client"].sent)
        episode = await computed(lambda: Episode().extended(parse_trace(data)), size)
        contacts = visitor.caller.team.policy.notes.allow_contacts
        draft, note, masked = Draft(episode.render(), kind="episode", source="trace"), None, tuple[str, ...]()
        if not _is_shadow(visitor.caller):
            saved = await self._notebook.add(_scope(visitor, data), draft, allow_contacts=contacts)
            note, masked = saved.note, saved.masked
        durations = {name: use["mean_duration_ms"] for name, use in episode.as_json()["tools"].items()}
        stored = {"id": note.id, "text": note.text} if note else {"id": None, "text": draft.text}
        return 200, {**episode.as_json(), **stored, "mean_duration_ms": durations, "kind": "episode", "masked": masked}

    async def _add_note(self, request: Request, visitor: Visitor) -> Answer:
        _forbid_shadow(visitor.caller)
        data = await _json(request, MAX_NOTE_BODY_BYTES)
        contacts = visitor.caller.team.policy.notes.allow_contacts
        saved = await self._notebook.add(_scope(visitor, data), parse_draft(data), allow_contacts=contacts)
        return 201, {**saved.note.as_json(), "masked": saved.masked}

    async def _list_notes(self, request: Request, visitor: Visitor) -> Answer:
        scope, query = _scope(visitor), request.query_params
        kind = parse_kind(query["kind"]) if query.get("kind") else None
        words = query.get("q")
        notes = await (self._notebook.search(scope, words, SEARCH_RESULTS) if words else self._notebook.list(scope))
        return 200, {"notes": await asyncio.to_thread(lambda: [n.as_json() for n in notes if kind in (None, n.kind)])}

    async def _delete_note(self, request: Request, visitor: Visitor) -> Answer:
        _forbid_shadow(visitor.caller)
        if not await self._notebook.delete(_scope(visitor), request.path_params["id"]):
            raise ProxyError(
                404, "note_not_found", "No note that this team, user and conversation can see has that id."
            )
        return 200, {"deleted": request.path_params["id"]}


def _endpoint(handler: Callable[[Request, Visitor], Awaitable[Answer]]) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        visitor: Visitor = request.scope["trimtab.visitor"]
        if visitor.role is Role.VIEWER and request.method not in ("GET", "HEAD"):
            raise ProxyError(403, "read_only_key", "A viewer's key only reads.")
        try:
            status, answer = await handler(request, visitor)
        except NoteError as error:
            raise ProxyError(error.status, "invalid_note", error.message) from None
        except StoreUnavailable as error:
            raise ProxyError(503, "store_unavailable", f"The store cannot be used now: {error}") from None
        members = {
            name: bytes(value) if isinstance(value, msgspec.Raw) else codec.dumps(value)
            for name, value in answer.items()
        }
        return Response(codec.join_members(members), status, media_type="application/json")

    return endpoint


async def _body(request: Request, limit: int) -> bytes:
    client: Client = request.scope["trimtab.client"]
    return await client.body(limit)


async def _json(request: Request, limit: int) -> dict[str, Any]:
    data = await asyncio.to_thread(codec.object_in, await _body(request, limit))
    if data is None:
        raise ProxyError(400, "invalid_request", "The body must be one JSON object.")
    plain: dict[str, Any] = codec.plain(data)
    return plain


def _scope(visitor: Visitor, body: Mapping[str, Any] | None = None) -> Scope:
    named = (body or {}).get("user")
    if named is not None and not isinstance(named, str):
        raise ProxyError(400, "invalid_request", "`user` must be a string.")
    caller = visitor.caller
    scope = Scope(caller.team.name, caller.user or named or "", caller.conversation, sender=caller.sender)
    if visitor.role is not Role.ADMIN:
        return scope
    return replace(scope, reach=Reach.ANY_SENDER if scope.user or scope.conversation else Reach.WHOLE_TEAM)


def _is_shadow(caller: Caller) -> bool:
    return caller.asks_for_shadow and caller.team.policy.allow_shadow_header


def _forbid_shadow(caller: Caller) -> None:
    if _is_shadow(caller):
        raise ProxyError(
            400, "shadow_mode", "A shadow request stores nothing. Leave out X-Trimtab-Mode to change notes."
        )
