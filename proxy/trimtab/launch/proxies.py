"""A proxy for each upstream that the agent may use, all on one port, served by a thread of this process."""

import asyncio
import re
import socket
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from msgspec import structs
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from trimtab.errors import UserError
from trimtab.launch.process import signals_held
from trimtab.ledger.tally import Tally
from trimtab.policy.problems import PolicyError
from trimtab.server.app import App
from trimtab.server.config import Config, is_loopback
from trimtab.server.hosting import SERVER_OPTIONS, tune_interpreter
from trimtab.store.base import StoreError, StoreUnavailable
from trimtab.telemetry.logs import configure_logging
from trimtab.upstream.address import Address
from trimtab.upstream.outbound import FROM_ENVIRONMENT

# The agent has gone by the shutdown, so the wait is only for the record of its last request.
_OPTIONS: dict[str, Any] = {"lifespan": "off", "interface": "asgi3", "timeout_graceful_shutdown": 1}


class Proxies:
    """`config.upstream` stands in for every upstream, unless it is empty.

    A proxy's path starts with its upstream's host, because agents look for that in the base URL: Qwen Code marks the
    cache only if it sees Alibaba's.
    """

    def __init__(self, config: Config, listener: socket.socket) -> None:
        self._config, self._listener = config, listener
        self._upstreams: dict[str, str] = {}  # by the first segment of the path
        self._detours: dict[str, dict[bytes, str]] = {}
        self._apps: dict[str, App] = {}
        self.tally = Tally()
        self.requests = 0  # of any kind

    def redirect(self, base_url: str, *, adds_version: bool = False, detours: Mapping[str, str] = {}) -> str:
        name, version = self._add(base_url, adds_version)
        for sign, url in detours.items():
            self._detours.setdefault(name, {})[sign.encode()] = self._add(url, adds_version)[0]
        return f"http://127.0.0.1:{self._listener.getsockname()[1]}/{name}{version}"

    def _add(self, base_url: str, adds_version: bool) -> tuple[str, str]:
        """The first segment of this upstream's path, and what must follow it in the agent's base URL."""
        try:
            address = Address.parse(upstream := self._config.upstream or base_url)
        except ValueError as error:
            if self._config.upstream:
                raise UserError(str(error)) from None
            raise UserError(f"one of the agent's base URLs is wrong: {error}") from None
        version = "" if adds_version else "/v1"
        if not self._config.upstream:
            # The paths that reach the upstream must be those that the agent would have asked for.
            if adds_version:
                path, mark, query = upstream.strip().partition("?")
                upstream = f"{path.rstrip('/')}/v1{mark}{query}"
            elif address.origin + address.api_root != address.printable:
                version = ""
        names = {known: name for name, known in self._upstreams.items()}
        host = re.sub(r"[^\w.-]", "-", urlsplit(address.origin).hostname or "")
        name = names.get(upstream, f"{len(names) + 1}-{host}")
        self._upstreams[name] = upstream
        return name, version

    @contextmanager
    def serving(self) -> Iterator[None]:
        ready: Future[None] = Future()
        with ThreadPoolExecutor(1, "trimtab-proxy") as thread:
            with signals_held():
                configure_logging(json_lines=False, level="warning")
                server = uvicorn.Server(uvicorn.Config(self._dispatch, **SERVER_OPTIONS, **_OPTIONS))
                served = thread.submit(asyncio.run, self._serve(server, ready))
            try:
                ready.result()
                yield
            finally:
                server.should_exit = True
            served.result()

    async def _serve(self, server: uvicorn.Server, ready: Future[None]) -> None:
        async with AsyncExitStack() as stack:
            try:
                for name, upstream in self._upstreams.items():
                    app = self._apps[name] = App(self._config_for(upstream))
                    app.runtime.tally = self.tally
                    stack.push_async_callback(app.runtime.close)
                    app.runtime.backend(None)  # refuses a bad HTTPS_PROXY now
                    with suppress(StoreUnavailable):  # it may come up later
                        await app.runtime.store.check()
                    await app.runtime.start()
                tune_interpreter()
            except Exception as error:
                mendable = isinstance(error, PolicyError | StoreError | ValueError)
                ready.set_exception(UserError(str(error)) if mendable else error)
                return
            ready.set_result(None)
            await server.serve([self._listener])

    def _config_for(self, upstream: str) -> Config:
        """The agent would have gone through HTTPS_PROXY, but not to a server on this machine."""
        is_local = is_loopback(urlsplit(Address.parse(upstream).origin).hostname or "")
        proxy = self._config.upstream_proxy or (None if is_local else FROM_ENVIRONMENT)
        return structs.replace(self._config, upstream=upstream, upstream_proxy=proxy)

    async def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.requests += 1
        name = scope["raw_path"].decode("latin-1").removeprefix("/").partition("/")[0]
        if name not in self._apps:
            await PlainTextResponse("Use the whole base URL that trimtab run set.", 404)(scope, receive, send)
            return
        rest = {"path": scope["path"][len(name) + 1 :] or "/", "raw_path": scope["raw_path"][len(name) + 1 :] or b"/"}
        shown = scope["raw_path"] + b" " + dict(scope["headers"]).get(b"authorization", b"")
        name = next((other for sign, other in self._detours.get(name, {}).items() if sign in shown), name)
        await self._apps[name]({**scope, **rest}, receive, send)
