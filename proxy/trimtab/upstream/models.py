"""The models behind one upstream: recognises the kind of server, and asks it in its own way for windows and counts."""

import asyncio
import time
from dataclasses import replace

from trimtab.conversation.model import Prompt
from trimtab.dialects.base import ChatRequest
from trimtab.upstream.calls import Answer, call
from trimtab.upstream.client import Headers, Upstream, UpstreamError
from trimtab.upstream.probe_cache import Clock, Declined, Failure, ProbeCache
from trimtab.upstream.profile import Count, ModelProfile
from trimtab.upstream.servers import SERVERS
from trimtab.upstream.servers.base import ModelServer, Probe

OTHER = "other"  # the kind of a server that answers and is none of `SERVERS`, such as a hosted API
KIND_SECONDS = 60.0
KIND_DEADLINE_SECONDS = 3.0
_UNKNOWN = ModelProfile()


class Models:
    """`auth` is the client's key headers, which probes need on a protected server."""

    def __init__(self, upstream: Upstream, clock: Clock = time.monotonic) -> None:
        self._upstream = upstream
        self._kinds: ProbeCache[str] = ProbeCache(KIND_SECONDS, clock)
        self._servers = {server.name: server for server in (kind(upstream, clock) for kind in SERVERS)}

    async def kind(self, auth: Headers = ()) -> str | None:
        """A server's name, or `OTHER`. None if it has never answered."""
        found = await self._kinds.get("", auth, lambda: self._recognise(auth), wait=False)
        if isinstance(found, Failure):
            return None if found.status is None else OTHER
        return found

    async def is_local(self, auth: Headers = ()) -> bool:
        return await self.kind(auth) not in (OTHER, None)

    async def recognised(self, auth: Headers = ()) -> ModelServer | None:
        return self._servers.get(await self.kind(auth) or OTHER)

    async def profile(self, request: ChatRequest, sets_window: bool, auth: Headers = ()) -> ModelProfile:
        if server := await self.recognised(auth):
            return replace(await server.profile(request, sets_window, auth), adviser=server.advice)
        return _UNKNOWN

    async def count(
        self,
        request: ChatRequest,
        prompt: Prompt,
        body: bytes,
        dialect_name: str,
        num_ctx: int | None,
        auth: Headers = (),
    ) -> Count | None:
        """The upstream's own count of `body`, or None if it cannot give one. `num_ctx` is a window that we grew."""
        if num_ctx:
            self.grew(request.model, num_ctx)
        server = await self.recognised(auth)
        try:
            return await server.count(request, prompt, body, dialect_name, num_ctx, auth) if server else None
        except UpstreamError:
            return None

    def grew(self, model: str, num_ctx: int) -> None:
        for server in self._servers.values():
            server.grew(model, num_ctx)

    def forget(self, model: str) -> None:
        for server in self._servers.values():
            server.forget(model)

    async def _recognise(self, auth: Headers) -> str:
        models, version = await asyncio.gather(self._ask("/v1/models", auth), self._ask("/api/version", auth))
        for name, server in self._servers.items():
            if server.recognises(Probe(models, version)):
                return name
        if models is None or version is None:
            if answered := models or version:
                raise Declined(answered.status)
            raise UpstreamError(f"the upstream at {self._upstream.address} does not answer")
        # A refused key, or a server that is still starting, says nothing of its kind.
        if models.status in (401, 403, 429) or max(models.status, version.status) >= 500:
            raise Declined(models.status)
        return OTHER

    async def _ask(self, target: str, auth: Headers) -> Answer | None:
        try:
            return await call(self._upstream, target, auth, seconds=KIND_DEADLINE_SECONDS)
        except UpstreamError:
            return None
