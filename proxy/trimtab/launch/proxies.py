"""A proxy for each upstream that the agent may use, all on one port, served by a thread of this process."""

import re
import secrets
import socket
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from urllib.parse import urlsplit

from msgspec import structs
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from trimtab.errors import UserError
from trimtab.launch.process import signals_held
from trimtab.ledger.tally import Tally
from trimtab.server.app import App
from trimtab.server.config import Config
from trimtab.server.hosting import tune_interpreter
from trimtab.server.in_process import ServerThread, running_app
from trimtab.telemetry.logs import configure_logging
from trimtab.upstream.address import Address


class Proxies:
    """`config.upstream` stands in for every upstream, unless it is empty.

    A proxy's path starts with its upstream's host, because agents look for that in the base URL: Qwen Code marks the
    cache only if it sees Alibaba's. The rest of that segment is random, so that another user of this machine who
    finds the port cannot have requests signed.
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
        name = names.get(upstream, f"{secrets.token_hex(8)}-{host}")
        self._upstreams[name] = upstream
        return name, version

    @contextmanager
    def serving(self) -> Iterator[None]:
        with signals_held():
            configure_logging(json_lines=False, level="warning")
            thread = ServerThread(self._running, self._listener)
        try:
            thread.ready.result()
            yield
        finally:
            thread.stop()

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[ASGIApp]:
        async with AsyncExitStack() as stack:
            for name, upstream in self._upstreams.items():
                try:
                    config = structs.replace(self._config, upstream=upstream)
                    self._apps[name] = await stack.enter_async_context(running_app(config))
                except ValueError as error:
                    raise UserError(str(error)) from None
                self._apps[name].runtime.tally = self.tally
            tune_interpreter()
            yield self._dispatch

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
