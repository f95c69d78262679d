"""The proxy's services for one inspection. No server and no store is touched unless it was named."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from trimtab.cli.options import DEFAULT_UPSTREAM, CommandError
from trimtab.dialects.base import ChatRequest
from trimtab.memory.stores.base import StoreError, StoreUnavailable
from trimtab.memory.stores.open import open_store
from trimtab.memory.stores.sqlite_store import SqliteStore
from trimtab.server.config import Config
from trimtab.server.runtime import Backend, Runtime
from trimtab.upstream.client import Headers, Upstream
from trimtab.upstream.models import Kind, ModelServer
from trimtab.upstream.profile import ModelProfile


class StatedServer(ModelServer):
    """Answers from the command line's flags, and asks nobody."""

    def __init__(self, upstream: Upstream, stated: ModelProfile) -> None:
        super().__init__(upstream)
        self._stated = stated

    async def kind(self, auth: Headers = ()) -> Kind | None:
        return "ollama" if self._stated.local else "other"

    async def profile(self, request: ChatRequest, sets_window: bool, auth: Headers = ()) -> ModelProfile:
        return replace(self._stated, window=self._stated.window or request.num_ctx)

    async def count(self, *arguments: object, **options: object) -> None:
        return None


class OneUpstream(Runtime):
    def backend(self, url: str | None) -> Backend:
        """A policy's own upstream is not asked: the key at hand is for the one that was named."""
        return super().backend(None)


@asynccontextmanager
async def services_for(upstream: str | ModelProfile, store_url: str | None, auth: Headers) -> AsyncIterator[Runtime]:
    """`upstream` is a server's URL, or what the flags say of one."""
    try:
        with TemporaryDirectory(prefix="trimtab-") as folder:
            empty = Path(folder, "empty.db")
            store = open_store(store_url, create=False) if store_url else SqliteStore(empty, lambda _: None)
            runtime = OneUpstream(Config(upstream=upstream if isinstance(upstream, str) else DEFAULT_UPSTREAM), store)
            try:
                await store.check()
                await _connect(runtime, upstream, auth)
                yield runtime
            finally:
                await runtime.close()
    except (StoreError, StoreUnavailable) as error:
        raise CommandError(str(error)) from None


async def _connect(runtime: Runtime, upstream: str | ModelProfile, auth: Headers) -> None:
    try:
        backend = runtime.backend(None)
    except ValueError as error:
        raise CommandError(str(error)) from None
    if isinstance(upstream, ModelProfile):
        backend.server = StatedServer(backend.upstream, upstream)
    elif await backend.server.kind(auth) is None:
        raise CommandError(f"the upstream at {backend.upstream.address} does not answer: start it, or give --window")
