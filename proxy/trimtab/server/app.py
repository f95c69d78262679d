"""The ASGI app: lets a request in, finds its team, and hands it to the chat path, our routes or the upstream."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from trimtab.conversation.tokens import vocabulary
from trimtab.dialects.base import ProxyError
from trimtab.dialects.registry import DIALECTS, counting_dialects, dialect_for, error_dialect
from trimtab.engine.gate import Overloaded
from trimtab.ledger.labels import new_request_id
from trimtab.server.access import Role, identify, route_of
from trimtab.server.chat import serve_chat
from trimtab.server.client import Client, HungUp
from trimtab.server.config import Config
from trimtab.server.context_routes import PREFIX, ContextRoutes
from trimtab.server.counting import serve_count
from trimtab.server.ledger_routes import PAGE
from trimtab.server.origins import Origins, preflight
from trimtab.server.own_role import check_may_spend
from trimtab.server.passthrough import pass_through
from trimtab.server.runtime import Runtime
from trimtab.store.ledger_rows import StoreWithLedger
from trimtab.telemetry.logs import log_other

_OPEN_ROUTES = ("/metrics", "/healthz", "/readyz")


class App:
    """Prompts and passed-through requests skip Starlette's router and middleware, which would only slow them."""

    def __init__(self, config: Config, store: StoreWithLedger | None = None) -> None:
        self.runtime = Runtime(config, store)
        self._origins = Origins(config)
        self._own_routes = Router(
            [
                Route("/metrics", self._metrics),
                Route("/healthz", _alive),
                Route("/readyz", _alive),
                *ContextRoutes(self.runtime).routes(),
            ],
            redirect_slashes=False,
            lifespan=self._lifespan,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._own_routes(scope, receive, send)
            return
        with self.runtime.admission.ticket() as ticket, self.runtime.engine.caches.current():
            await self._serve(scope, receive, Client(scope, receive, send, ticket, self.runtime.config.upload_timeout))

    async def _serve(self, scope: Scope, receive: Receive, client: Client) -> None:
        route = route_of(scope)
        path, began, team, cause = route.path.rstrip("/"), time.perf_counter(), "", ""
        if dialect := dialect_for(path) if client.method == "POST" else None:
            client.request_id = new_request_id()
        ours = path in _OPEN_ROUTES or path == PAGE or f"{path}/".startswith(f"{PREFIX}/")
        try:
            client.cors = self._origins.cors(client.headers)
            self._origins.admit(client.headers, ours)
            # A preflight carries no key, and the upstream would not allow our own headers.
            if client.cors and client.is_preflight and dialect_for(path):
                await client.start(204, [*client.cors, *preflight(client.headers)])
                await client.write(b"", more=False)
                return
            if path in _OPEN_ROUTES or path == PAGE:
                await self._serve_own({**scope, "path": path}, receive, client)
                return
            visitor = identify(scope, route, client.headers, self.runtime.policies.teams, self.runtime.config)
            caller, team = visitor.caller, visitor.caller.team.name
            if ours:
                if visitor.role is Role.GUEST:
                    self._origins.admit_host(client.headers)
                await self._serve_own({**scope, "path": path, "trimtab.visitor": visitor}, receive, client)
            else:
                visitor.check_may_prompt()
                check_may_spend(self.runtime.config, client.headers, visitor.role is Role.MEMBER)
                if dialect:
                    await serve_chat(client, caller, dialect, self.runtime)
                    return  # it writes a fuller line
                if client.method == "POST" and (counted := counting_dialects(path)):
                    await serve_count(client, caller, counted, self.runtime)
                else:
                    await pass_through(self.runtime, client, caller)
        except HungUp:
            pass
        except (Exception, Overloaded, asyncio.CancelledError) as failure:
            error = self.runtime.error_for(failure)
            cause = error.message if error.status >= 500 else error.code
            # A reply that has begun is left unfinished, which drops the connection.
            if not client.status:
                await client.refuse(error_dialect(route.path), error)
        # Ids and keys come later in a path.
        parts, kept = path.split("/"), 4 if ours else 3
        shown = path if path in DIALECTS or len(parts) <= kept else "/".join([*parts[:kept], "..."])
        if not team and route.named_team and self.runtime.policies.teams.get(route.named_team):
            team = route.named_team
        log_other(client.status, client.method, shown, team, cause, time.perf_counter() - began, client.request_id)

    async def _serve_own(self, scope: Scope, receive: Receive, client: Client) -> None:
        try:
            await self._own_routes({**scope, "app": self, "trimtab.client": client}, receive, client.send)
        except HTTPException as error:
            message = "trimtab has no such route, or not with this method."
            raise ProxyError(error.status_code, "no_such_route", message) from None

    async def _metrics(self, request: Request) -> Response:
        body, content_type = await asyncio.to_thread(self.runtime.metrics.render)
        return Response(body, headers={"content-type": content_type})

    @asynccontextmanager
    async def _lifespan(self, app: object) -> AsyncIterator[None]:
        vocabulary()
        await self.runtime.start()
        try:
            yield
        finally:
            await self.runtime.close()


async def _alive(request: Request) -> Response:
    """Ready once we listen: requests work without the store, and a dead upstream is dead for every replica."""
    return JSONResponse({"status": "ok"})
