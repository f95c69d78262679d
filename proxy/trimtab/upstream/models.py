"""Recognises the kind of server, and asks it in its own way for windows and counts."""

import asyncio
import time
from typing import Literal

from trimtab.conversation.model import Prompt
from trimtab.dialects.base import ChatRequest
from trimtab.dialects.codec import as_objects, as_text
from trimtab.upstream.calls import Answer, call
from trimtab.upstream.client import Headers, Upstream, UpstreamError
from trimtab.upstream.ollama import Ollama
from trimtab.upstream.probe_cache import Clock, Declined, Failure, ProbeCache
from trimtab.upstream.profile import Count, ModelProfile, ModelReport
from trimtab.upstream.strict import LlamaServer, Vllm

__all__ = ["Count", "Kind", "ModelProfile", "ModelServer"]

Kind = Literal["ollama", "llamacpp", "vllm", "other"]

KIND_SECONDS = 60.0
KIND_DEADLINE_SECONDS = 3.0
_UNKNOWN = ModelProfile()


class ModelServer:
    """One for each upstream. `auth` is the client's key headers, which probes need on a protected server."""

    def __init__(self, upstream: Upstream, clock: Clock = time.monotonic) -> None:
        self._upstream = upstream
        self._kinds: ProbeCache[Kind] = ProbeCache(KIND_SECONDS, clock)
        self._ollama = Ollama(upstream, clock)
        self._servers: dict[Kind | None, Ollama | LlamaServer | Vllm] = {
            "ollama": self._ollama,
            "llamacpp": LlamaServer(upstream, clock),
            "vllm": Vllm(upstream, clock),
        }

    async def kind(self, auth: Headers = ()) -> Kind | None:
        """None if the server has never answered."""
        found = await self._kinds.get("", auth, lambda: self._recognise(auth), wait=False)
        if isinstance(found, Failure):
            return None if found.status is None else "other"
        return found

    async def profile(self, request: ChatRequest, sets_window: bool, auth: Headers = ()) -> ModelProfile:
        server = self._servers.get(await self.kind(auth))
        return await server.profile(request, sets_window, auth) if server else _UNKNOWN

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
        server = self._servers.get(await self.kind(auth))
        try:
            return await server.count(request, prompt, body, dialect_name, num_ctx, auth) if server else None
        except UpstreamError:
            return None

    def grew(self, model: str, num_ctx: int) -> None:
        """We raised this model's window, so a check of its default window must not load it back to that."""
        self._ollama.grew(model, num_ctx)

    def forget(self, model: str) -> None:
        for server in self._servers.values():
            server.forget(model)

    async def survey(self, auth: Headers, load: bool) -> list[ModelReport]:
        """Every chat model's default window; loads none unless told to. Raises `UpstreamError` or `Declined`."""
        server = self._servers.get(await self.kind(auth))
        return await server.survey(auth, load) if server else []

    async def _recognise(self, auth: Headers) -> Kind:
        models, version = await asyncio.gather(self._ask("/v1/models", auth), self._ask("/api/version", auth))
        owners = [model.get("owned_by") for model in as_objects(models.data.get("data"))] if models else []
        if "llamacpp" in owners:
            return "llamacpp"
        if "vllm" in owners:
            return "vllm"
        if version and version.status == 200 and as_text(version.data.get("version")):
            return "ollama"
        if models is None or version is None:
            if answered := models or version:
                raise Declined(answered.status)
            raise UpstreamError(f"the upstream at {self._upstream.address} does not answer")
        # A refused key, or a server that is still starting, says nothing of its kind.
        if models.status in (401, 403, 429) or max(models.status, version.status) >= 500:
            raise Declined(models.status)
        return "other"

    async def _ask(self, target: str, auth: Headers) -> Answer | None:
        try:
            return await call(self._upstream, target, auth, seconds=KIND_DEADLINE_SECONDS)
        except UpstreamError:
            return None
