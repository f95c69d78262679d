"""Serves from a thread of this process, on a free loopback port: for `trimtab.proxy` and `trimtab run`."""

import asyncio
import socket
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Self
from urllib.parse import urlsplit

import uvicorn
from msgspec import structs
from starlette.types import ASGIApp

from trimtab.conversation.tokens import vocabulary
from trimtab.policy.problems import PolicyError
from trimtab.server.app import App
from trimtab.server.config import Config, is_loopback
from trimtab.server.hosting import SERVER_OPTIONS
from trimtab.store.base import StoreError, StoreUnavailable
from trimtab.upstream.address import Address
from trimtab.upstream.outbound import FROM_ENVIRONMENT

# The client has finished by the shutdown, so the wait is only for the record of its last request.
DRAIN_SECONDS = 1


def listening() -> socket.socket:
    # asyncio turns Nagle's algorithm off only for a socket that names its protocol.
    listener = socket.socket(proto=socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    return listener


@asynccontextmanager
async def running_app(config: Config) -> AsyncIterator[App]:
    """Raises ValueError for a set-up that can never work."""
    # The client would have gone through HTTPS_PROXY, but not to a server on this machine.
    if not config.upstream_proxy and not is_loopback(urlsplit(Address.parse(config.upstream).origin).hostname or ""):
        config = structs.replace(config, upstream_proxy=FROM_ENVIRONMENT)
    try:
        app = App(config)
    except (PolicyError, StoreError) as error:
        raise ValueError(str(error)) from None
    try:
        app.runtime.backend(None)  # refuses a bad HTTPS_PROXY now
        try:
            with suppress(StoreUnavailable):  # it may come up later
                await app.runtime.store.check()
        except StoreError as error:
            raise ValueError(str(error)) from None
        vocabulary()
        await app.runtime.start()
        yield app
    finally:
        await app.runtime.close()


class ServerThread:
    """Has an event loop of its own, so a client may block the program's. It touches no signal handler or logger."""

    def __init__(self, open_app: Callable[[], AbstractAsyncContextManager[ASGIApp]], listener: socket.socket) -> None:
        self._open_app, self._listener = open_app, listener
        self._server: uvicorn.Server | None = None
        self._stopping = False
        self.ready: Future[None] = Future()
        self.ended: Future[None] = Future()
        for future in (self.ready, self.ended):
            future.set_running_or_notify_cancel()  # so that a waiter that gives up cannot cancel it
        # A daemon, or a program that ends without leaving the block would hang.
        self._thread = threading.Thread(target=self._run, name="trimtab-proxy", daemon=True)
        self._thread.start()

    def ask_to_stop(self) -> None:
        self._stopping = True
        if self._server:
            self._server.should_exit = True

    def stop(self) -> None:
        """Returns once the ledger is written and the port is closed."""
        self.ask_to_stop()
        self._thread.join()
        self.ended.result()

    def _run(self) -> None:
        try:
            with self._listener:
                asyncio.run(self._serve())
        except BaseException as error:
            (self.ended if self.ready.done() else self.ready).set_exception(error)
        if not self.ended.done():
            self.ended.set_result(None)

    async def _serve(self) -> None:
        async with self._open_app() as app:
            self._server = uvicorn.Server(
                uvicorn.Config(
                    app, lifespan="off", interface="asgi3", timeout_graceful_shutdown=DRAIN_SECONDS, **SERVER_OPTIONS
                )
            )
            self.ready.set_result(None)
            if not self._stopping:
                await self._server.serve([self._listener])


class Proxy:
    """What `trimtab.proxy` returns. It serves inside `with` or `async with`."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._thread: ServerThread | None = None
        self._url = ""

    @property
    def url(self) -> str:
        """Such as `http://127.0.0.1:40123`. Add `/v1` for an OpenAI client, and `/t/<team>` before that for a team."""
        if not self._url:
            raise RuntimeError("the proxy has not started: use it as `with trimtab.proxy(...) as proxy:`")
        return self._url

    def __enter__(self) -> Self:
        thread = self._start()
        try:
            thread.ready.result()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        thread, self._thread = self._thread, None
        if thread:
            thread.stop()

    async def __aenter__(self) -> Self:
        thread = self._start()
        try:
            await asyncio.wrap_future(thread.ready)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            if self._thread:
                self._thread.ask_to_stop()
                await asyncio.wrap_future(self._thread.ended)
        finally:
            self.__exit__()

    def _start(self) -> ServerThread:
        if self._thread:
            raise RuntimeError("this proxy is already running: call trimtab.proxy again for a second one")
        listener = listening()
        self._url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._thread = ServerThread(lambda: running_app(self._config), listener)
        return self._thread
