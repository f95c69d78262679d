"""The ASGI app: lets a request in, finds its team, and hands it to the chat path, our routes or the upstream."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from trimtab.conversation.tokens import vocabulary
from trimtab.dialects.base import ProxyError
from trimtab.dialects.registry import DIALECTS, error_dialect
from trimtab.memory.store import Store
from trimtab.server import caller as callers
from trimtab.server.chat import Chat
from trimtab.server.config import Config
from trimtab.server.context_routes import PREFIX, ContextRoutes
from trimtab.server.door import Door
from trimtab.server.exchange import Exchange, HungUp
from trimtab.server.logs import log_failure
from trimtab.server.passthrough import pass_through
from trimtab.server.services import Services

_OPEN_ROUTES = ("/metrics", "/healthz", "/readyz")


class App:
    """Prompts and passed-through requests skip Starlette's router and middleware, which would only slow them."""

    def __init__(self, config: Config, store: Store | None = None) -> None:
        self.services = Services(config, store)
        self._door = Door(config)
        self._own_routes = Starlette(
            routes=[
                Route("/metrics", self._metrics),
                Route("/healthz", _alive),
                Route("/readyz", _alive),
                *ContextRoutes(self.services).routes(),
            ],
            exception_handlers={ProxyError: _error_response, HTTPException: _error_response},
            lifespan=self._lifespan,
        )
        self._own_routes.router.redirect_slashes = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._own_routes(scope, receive, send)
            return
        route, exchange = callers.route_of(scope), Exchange(scope, receive, send)
        try:
            await self._dispatch(scope, route, exchange, receive, send)
        except HungUp:
            pass
        except ProxyError as error:
            await exchange.refuse(error_dialect(route.path), error)
        except Exception as error:
            log_failure("request", error)
            self.services.metrics.failed_open("request")
            if not exchange.status and not route.path.startswith(PREFIX):
                failure = ProxyError(502, "proxy_error", "trimtab could not serve this request. Its log says where.")
                await exchange.refuse(error_dialect(route.path), failure)

    async def _dispatch(
        self, scope: Scope, route: callers.Route, exchange: Exchange, receive: Receive, send: Send
    ) -> None:
        path, headers = route.path.rstrip("/"), exchange.headers
        ours = path in _OPEN_ROUTES or f"{path}/".startswith(f"{PREFIX}/")
        host, origin = callers.header_text(headers, b"host"), callers.header_text(headers, b"origin")
        if refusal := self._door.refusal(host, origin, ours):
            raise ProxyError(403, "forbidden", refusal)
        if path in _OPEN_ROUTES:
            await self._own_routes({**scope, "path": path}, receive, send)
            return
        caller = callers.identify(scope, route, headers, self.services.policies.teams)
        if ours:
            await self._own_routes(
                {**scope, "path": path, "trimtab.caller": caller, "trimtab.exchange": exchange}, receive, send
            )
        elif exchange.method == "POST" and path in DIALECTS:
            await Chat(self.services, exchange, caller, DIALECTS[path]).serve()
        else:
            await pass_through(self.services, exchange, caller)

    async def _metrics(self, request: Request) -> Response:
        body, content_type = await asyncio.to_thread(self.services.metrics.render)
        return Response(body, headers={"content-type": content_type})

    @asynccontextmanager
    async def _lifespan(self, app: Starlette) -> AsyncIterator[None]:
        vocabulary()
        await self.services.start()
        try:
            yield
        finally:
            await self.services.close()


async def _alive(request: Request) -> Response:
    """Ready once we listen: requests work without the store, and a dead upstream is dead for every replica."""
    return JSONResponse({"status": "ok"})


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = ProxyError(error.status_code, "no_such_route", "trimtab has no such route, or not with this method.")
    assert isinstance(error, ProxyError)
    return Response(error_dialect(PREFIX + "/").error_body(error), error.status, media_type="application/json")
