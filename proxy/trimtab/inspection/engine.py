"""An engine for one inspection. No server and no store is touched unless it was named."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from trimtab.engine.backend import Backend, StatedServer
from trimtab.engine.engine import Engine
from trimtab.errors import UserError
from trimtab.notes.notebook import Notebook
from trimtab.store.base import StoreError, StoreUnavailable
from trimtab.store.open import open_store
from trimtab.store.sqlite_store import SqliteStore
from trimtab.upstream.address import NOWHERE
from trimtab.upstream.client import Headers, Upstream
from trimtab.upstream.models import Models
from trimtab.upstream.profile import ModelProfile


@asynccontextmanager
async def engine_for(
    upstream: str | ModelProfile, proxy: str | None, store_url: str | None, auth: Headers
) -> AsyncIterator[Engine]:
    """`upstream` is a server's URL, or what the flags say of one."""
    try:
        async with AsyncExitStack() as stack:
            empty = Path(stack.enter_context(TemporaryDirectory(prefix="trimtab-")), "empty.db")
            store = (
                open_store(store_url, create=False, migrate=False) if store_url else SqliteStore(empty, lambda _: None)
            )
            stack.push_async_callback(store.close)
            await store.check()
            backend = _backend(upstream, proxy)
            stack.push_async_callback(backend.upstream.close)
            if await backend.server.kind(auth) is None:
                address = backend.upstream.address
                raise UserError(f"the upstream at {address} does not answer: start it, or give --window")
            # A policy's own upstream is not asked: the key at hand is for the one that was named.
            yield Engine(store, Notebook(store), lambda url: backend)
    except (StoreError, StoreUnavailable) as error:
        raise UserError(str(error)) from None


def _backend(upstream: str | ModelProfile, proxy: str | None) -> Backend:
    if isinstance(upstream, ModelProfile):
        return Backend(Upstream(NOWHERE), StatedServer(upstream))
    try:
        client = Upstream(upstream, proxy=proxy)
    except ValueError as error:
        raise UserError(str(error)) from None
    return Backend(client, Models(client))
