"""LM Studio: it states the window of a loaded model, cannot count a prompt, and may cut one in silence."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from trimtab.conversation.cache import BoundedCache
from trimtab.conversation.model import Prompt
from trimtab.dialects.base import ChatRequest
from trimtab.dialects.codec import Json, as_count, as_object, as_objects, as_text
from trimtab.upstream.calls import call
from trimtab.upstream.client import Headers, Upstream
from trimtab.upstream.probe_cache import Clock, Declined, Failure, ProbeCache
from trimtab.upstream.profile import WINDOW_SECONDS, ModelProfile, ModelReport, Source
from trimtab.upstream.servers.base import Probe

_UNKNOWN = ModelProfile(local=True, truncates=True)


class _Model(NamedTuple):
    names: tuple[str, ...]  # a request may use any
    window: int | None  # None: not loaded
    maximum: int | None


class LmStudio:
    name = "LM Studio"

    def __init__(self, upstream: Upstream, clock: Clock) -> None:
        self._upstream = upstream
        self._listings: ProbeCache[list[_Model]] = ProbeCache(WINDOW_SECONDS, clock)
        self._last_windows: BoundedCache[str, int] = BoundedCache(1 << 20)

    def recognises(self, probe: Probe) -> bool:
        """When it lists no model, the words in which it answers a route that it lacks still give it away."""
        unknown_route = as_text(probe.version.data.get("error")) if probe.version else ""
        return "organization_owner" in probe.owners or unknown_route.startswith("Unexpected endpoint or method")

    def advice(self, source: Source, window: int) -> str:
        return f"load the model in LM Studio with a context length of {window} (`lms load --context-length {window}`)"

    async def profile(self, request: ChatRequest, sets_window: bool, auth: Headers) -> ModelProfile:
        listing = await self._listings.get("", auth, lambda: self._list(auth))
        model = None if isinstance(listing, Failure) else _named(request.model, listing)
        if model is None:
            return _UNKNOWN
        if model.window:
            self._last_windows.put(request.model, model.window, len(request.model))
            return replace(_UNKNOWN, window=model.window, maximum=model.maximum)
        # This request will load it, so the next one looks again. A load of ours would escape its idle timer.
        self._listings.forget("")
        last = self._last_windows.get(request.model)
        return replace(_UNKNOWN, window=model.maximum, maximum=model.maximum, advised=last)

    async def count(
        self, request: ChatRequest, prompt: Prompt, body: bytes, dialect_name: str, num_ctx: int | None, auth: Headers
    ) -> None:
        return None

    def grew(self, model: str, num_ctx: int) -> None:
        """No request can change the window."""

    def forget(self, model: str) -> None:
        self._listings.forget("")

    async def survey(self, auth: Headers, load: bool) -> list[ModelReport]:
        return [
            ModelReport(model.names[0], model.window, model.maximum, "server" if model.window else "unloaded")
            for model in await self._list(auth)
        ]

    async def _list(self, auth: Headers) -> list[_Model]:
        status, data = await call(self._upstream, "/api/v1/models", auth)
        if status == 200 and "models" in data:
            return [model for listed in as_objects(data["models"]) for model in _instances(listed)]
        status, data = await call(self._upstream, "/api/v0/models", auth)  # before LM Studio 0.4
        if status != 200 or "data" not in data:
            raise Declined(status)
        return [
            _Model((as_text(listed.get("id")),), _size(listed, "loaded_context_length"), _maximum(listed))
            for listed in as_objects(data["data"])
            if listed.get("type") != "embeddings"
        ]


def _instances(listed: Json) -> Iterator[_Model]:
    if listed.get("type") == "embedding":
        return
    key = as_text(listed.get("key"))
    aliases = (key, as_text(listed.get("selected_variant")), key.rpartition("/")[2])
    for instance in as_objects(listed.get("loaded_instances")) or [{"id": key}]:
        window = _size(as_object(instance.get("config")), "context_length")
        yield _Model((as_text(instance.get("id")), *filter(None, aliases)), window, _maximum(listed))


def _named(name: str, models: list[_Model]) -> _Model | None:
    """One model can be loaded twice, with two windows, so an instance's own name comes first."""
    matching = [model for model in models if name in model.names]
    return min(matching, key=lambda model: model.names.index(name), default=None)


def _maximum(listed: Json) -> int | None:
    return _size(listed, "max_context_length")


def _size(fields: Json, key: str) -> int | None:
    return as_count(fields.get(key)) or None
