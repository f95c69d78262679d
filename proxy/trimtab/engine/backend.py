"""One upstream, and what we have learned of it."""

from dataclasses import dataclass, field, replace

from trimtab.conversation.cache import BoundedCache, ReadOnlyCache
from trimtab.dialects.base import ChatRequest
from trimtab.engine.guard.calibration import Measurement
from trimtab.engine.objections import Objections
from trimtab.upstream.client import Headers, Upstream
from trimtab.upstream.models import OTHER, Models
from trimtab.upstream.profile import ModelProfile


@dataclass(slots=True)
class Backend:
    upstream: Upstream
    server: Models
    measurements: BoundedCache[str, Measurement] = field(default_factory=lambda: BoundedCache(16 << 20))
    grown_windows: BoundedCache[str, int] = field(default_factory=lambda: BoundedCache(1 << 20))
    objections: Objections = field(default_factory=Objections)
    takes_side_calls: bool = True

    def dry(self) -> "Backend":
        """The same upstream, whose model is asked nothing and whose window is never grown."""
        server, grown = _QuietServer(self.server), ReadOnlyCache(self.grown_windows)
        return replace(self, server=server, grown_windows=grown, takes_side_calls=False)


class StatedServer(Models):
    """A server that is described and never asked, as by a command's flags."""

    def __init__(self, stated: ModelProfile) -> None:
        self._stated = stated

    async def kind(self, auth: Headers = ()) -> str | None:
        return "local" if self._stated.local else OTHER

    async def profile(self, request: ChatRequest, sets_window: bool, auth: Headers = ()) -> ModelProfile:
        return replace(self._stated, window=self._stated.window or request.num_ctx)

    async def count(self, *arguments: object, **options: object) -> None:
        return None

    def grew(self, model: str, num_ctx: int) -> None:
        pass

    def forget(self, model: str) -> None:
        pass


class _QuietServer(StatedServer):
    """Asks a real server for its kind and its windows, and for nothing else."""

    def __init__(self, server: Models) -> None:
        self._server = server

    async def kind(self, auth: Headers = ()) -> str | None:
        return await self._server.kind(auth)

    async def profile(self, request: ChatRequest, sets_window: bool, auth: Headers = ()) -> ModelProfile:
        return await self._server.profile(request, sets_window, auth)
