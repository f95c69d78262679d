"""Ollama: the window in force, and exact counts from its own template and vocabulary."""

import asyncio
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from trimtab.conversation.cache import BoundedCache
from trimtab.conversation.model import Prompt, digest_of
from trimtab.dialects.base import ChatRequest
from trimtab.dialects.codec import Json, as_count, as_object, as_objects, as_text, dumps
from trimtab.dialects.ollama import side_call_fields
from trimtab.upstream.calls import LOAD_SECONDS, PROBE_SECONDS, call, parsed
from trimtab.upstream.client import Headers, Upstream
from trimtab.upstream.probe_cache import Clock, Declined, Failure, ProbeCache
from trimtab.upstream.profile import NO_COUNT_SECONDS, WINDOW_SECONDS, Count, ModelProfile, ModelReport, Source
from trimtab.upstream.servers.base import Probe
from trimtab.upstream.servers.ollama_native import Reader
from trimtab.upstream.tokenizer import Tokenizer

SAFE_WINDOW = 4096  # the smallest default that Ollama picks by itself
GROWN_SECONDS = 900.0
VERSION_SECONDS = 60.0
NAMESPACES_SINCE = (0, 32, 7)  # the release that first showed a model the members of a namespace
SHOW_SECONDS = 10.0  # it reads the model's file
VOCABULARY_SECONDS = 30.0
TOKENIZERS_BYTES = 256 << 20


class Card(NamedTuple):
    """What `/api/show` says, which loads nothing."""

    num_ctx: int | None = None
    maximum: int | None = None
    cloud: bool = False
    chats: bool = True
    countable: bool = False
    thinks: bool = True
    mlx: bool = False  # it runs on MLX, which never truncates
    weights: bytes = b""  # models with the same weights share a runner and a vocabulary

    def capped(self, window: int) -> int:
        return min(window, self.maximum or window)


class Ollama:
    name = "Ollama"

    def __init__(self, upstream: Upstream, clock: Clock) -> None:
        self._upstream, self._clock = upstream, clock
        self._hosted = upstream.address.split("/")[2] == "ollama.com"
        self._cards: ProbeCache[Card] = ProbeCache(WINDOW_SECONDS, clock)
        self._defaults: ProbeCache[int] = ProbeCache(WINDOW_SECONDS, clock)
        self._tokenizers: ProbeCache[Tokenizer | None] = ProbeCache(
            float("inf"), clock, TOKENIZERS_BYTES, lambda tokenizer: tokenizer.size if tokenizer else 0
        )
        self._versions: ProbeCache[Json] = ProbeCache(VERSION_SECONDS, clock)
        self._grown: BoundedCache[str, tuple[int, float]] = BoundedCache(1 << 20)
        self._renders_after = float("-inf")

    def recognises(self, probe: Probe) -> bool:
        version = probe.version
        return version is not None and version.status == 200 and bool(as_text(version.data.get("version")))

    def advice(self, source: Source, window: int) -> str:
        match source:
            case "request":
                return f"send `num_ctx: {window}` in the request's options"
            case "modelfile":
                return f"set `PARAMETER num_ctx {window}` in the model's Modelfile"
            case "server" | "assumed":
                return f"start Ollama with OLLAMA_CONTEXT_LENGTH={window}"
        return ""

    async def profile(self, request: ChatRequest, sets_window: bool, auth: Headers) -> ModelProfile:
        model = request.model
        asked = request.num_ctx if sets_window and request.num_ctx and request.num_ctx > 0 else None
        card = await self._card(model, auth)
        if isinstance(card, Failure):
            if card.status is not None and card.status < 500:
                # An unknown model or a bad key: the client should get Ollama's own error, not a refusal of ours.
                return ModelProfile(local=not self._hosted, truncates=True)
            last = asked or self._defaults.last(model) or SAFE_WINDOW
            return ModelProfile(last, None, not self._hosted, True, source="request" if asked else "assumed")
        if card.cloud:
            return ModelProfile(card.maximum, card.maximum, source="cloud")
        window = asked or card.num_ctx
        source: Source = "request" if asked else "modelfile" if window else "server"
        if window is None:
            fields = request.runner_fields if sets_window else {}
            found = await self._defaults.get(
                model, auth, lambda: self._default_window(model, card, fields, auth), options=fields
            )
            window = SAFE_WINDOW if isinstance(found, Failure) else found
        if card.mlx:
            return ModelProfile(card.maximum, card.maximum, local=True, advised=card.capped(window), source=source)
        return ModelProfile(card.capped(window), card.maximum, local=True, truncates=True, source=source)

    async def count(
        self, request: ChatRequest, prompt: Prompt, body: bytes, dialect_name: str, num_ctx: int | None, auth: Headers
    ) -> Count | None:
        model = request.model
        card = self._cards.last(model) or await self._card(model, auth)
        if isinstance(card, Failure) or card.cloud or not card.countable or self._clock() < self._renders_after:
            return None
        tokenizer = await self._tokenizers.get(card.weights.hex(), auth, lambda: self._fetch_tokenizer(model, auth))
        if not isinstance(tokenizer, Tokenizer):
            return None
        reader = Reader(await self._release(auth) >= NAMESPACES_SINCE, card.thinks)
        payload = await asyncio.to_thread(_render_request, reader, body, dialect_name, num_ctx)
        if payload is None:
            return None
        target = "/api/generate" if dialect_name == "generate" else "/api/chat"
        status, data = await call(self._upstream, target, auth, payload, LOAD_SECONDS)
        rendered = as_object(data.get("_debug_info")).get("rendered_template")
        if not isinstance(rendered, str):
            if status == 200 and data.get("prompt_eval_count"):  # too old to render: it ran the model instead
                self._renders_after = self._clock() + NO_COUNT_SECONDS
            return None
        tokens = await asyncio.to_thread(tokenizer.count, rendered)
        return Count(tokens, tokenizer.exact and reader.understood).with_media_of(prompt)

    def grew(self, model: str, num_ctx: int) -> None:
        self._grown.put(model, (num_ctx, self._clock() + GROWN_SECONDS), len(model))

    def forget(self, model: str) -> None:
        self._cards.forget(model)
        self._defaults.forget(model)

    async def survey(self, auth: Headers, load: bool) -> list[ModelReport]:
        reports = []
        for listed in as_objects((await self._ask("/api/tags", auth)).get("models")):
            name = as_text(listed.get("name"))
            card = await self._card(name, auth)
            if isinstance(card, Failure):
                reports.append(ModelReport(name, None, None, "unknown"))
            elif card.cloud:
                reports.append(ModelReport(name, card.maximum, card.maximum, "cloud"))
            elif card.chats:
                window = card.num_ctx or SAFE_WINDOW
                source: Source = "modelfile" if card.num_ctx else "assumed"
                if load and not card.num_ctx:
                    try:
                        window, source = await self._default_window(name, card, {}, auth), "server"
                    except Declined:
                        source = "unloadable"
                reports.append(ModelReport(name, card.capped(window), card.maximum, source, card.mlx))
        return reports

    async def _release(self, auth: Headers) -> tuple[int, ...]:
        """A build from source calls itself 0.0.0, and counts as the newest."""
        found = await self._versions.get("", auth, lambda: self._ask("/api/version", auth))
        version = "" if isinstance(found, Failure) else as_text(found.get("version"))
        release = tuple(int(number) for number in re.findall(r"[0-9]{1,9}", version)[:3])
        return release if any(release) else NAMESPACES_SINCE

    async def _card(self, model: str, auth: Headers) -> Card | Failure:
        return await self._cards.get(model, auth, lambda: self._fetch_card(model, auth))

    async def _fetch_card(self, model: str, auth: Headers) -> Card:
        cloud = self._hosted or model.lower().endswith((":cloud", "-cloud"))
        try:
            shown = await self._ask("/api/show", auth, {"model": model}, SHOW_SECONDS)
        except Declined:
            if cloud:
                return Card(cloud=True)
            raise
        info = as_object(shown.get("model_info"))
        capabilities = shown.get("capabilities")
        return Card(
            num_ctx=_window_in(_setting(as_text(shown.get("parameters")), "num_ctx")),
            maximum=as_count(info.get(f"{info.get('general.architecture')}.context_length")) or None,
            cloud=cloud or bool(shown.get("remote_host") or shown.get("remote_model")),
            chats=not isinstance(capabilities, list) or "completion" in capabilities,
            countable=info.get("tokenizer.ggml.model") == "gpt2",
            thinks=not isinstance(capabilities, list) or "thinking" in capabilities,
            mlx=as_object(shown.get("details")).get("format") == "safetensors",
            weights=digest_of(_setting(as_text(shown.get("modelfile")), "FROM") or model),
        )

    async def _default_window(self, model: str, card: Card, runner_fields: Mapping[str, Any], auth: Headers) -> int:
        """Only a loaded model shows the server's default, so this makes the load that the request would make."""
        known, grown = self._defaults.last(model), self._grown.get(model)
        # Loading would undo a window that we grew, only for the request to grow it again.
        if known and grown and self._clock() < grown[1]:
            loaded = await self._loaded_window(model, card, auth)
            if loaded is None or loaded == card.capped(grown[0]):
                return known
        load = {**side_call_fields(runner_fields), "model": model, "messages": [], "stream": False}
        windows: list[int] = []
        # Another client's num_ctx can reload the model between our two calls, so news needs a second reading.
        while len(windows) < 2 and known not in windows:
            await self._ask("/api/chat", auth, load, LOAD_SECONDS)
            window = await self._loaded_window(model, card, auth)
            if window is None:
                # An old Ollama, or one that unloads at once. Asking again soon would only load the model again.
                self.grew(model, known or SAFE_WINDOW)
                return min(windows, default=known or SAFE_WINDOW)
            windows.append(window)
        return min(windows)

    async def _loaded_window(self, model: str, card: Card, auth: Headers) -> int | None:
        running = as_objects((await self._ask("/api/ps", auth)).get("models"))
        windows = {as_text(entry.get("name")): as_count(entry.get("context_length")) or None for entry in running}
        for name in (model, f"{model}:latest"):
            if name in windows:
                return windows[name]
        # A runner is listed under the name that first loaded its weights.
        for name, window in windows.items():
            other = await self._card(name, auth)
            if isinstance(other, Card) and other.weights == card.weights:
                return window
        return None

    async def _fetch_tokenizer(self, model: str, auth: Headers) -> Tokenizer | None:
        shown = await self._ask("/api/show", auth, {"model": model, "verbose": True}, VOCABULARY_SECONDS)
        return await asyncio.to_thread(Tokenizer.from_gguf, as_object(shown.get("model_info")))

    async def _ask(
        self, target: str, auth: Headers, payload: Json | None = None, seconds: float = PROBE_SECONDS
    ) -> Json:
        status, data = await call(self._upstream, target, auth, payload, seconds)
        if status != 200:
            raise Declined(status)
        return data


def _render_request(reader: Reader, body: bytes, dialect_name: str, num_ctx: int | None) -> bytes | None:
    native = reader.native_request(parsed(body), dialect_name)
    if native is None:
        return None
    # One token at most, in case an old Ollama ignores the request to render only.
    native = side_call_fields(native, num_ctx, num_predict=1)
    return dumps(native | {"stream": False, "truncate": False, "_debug_render_only": True})


def _setting(lines: str, name: str) -> str:
    values = (line.removeprefix(name).strip() for line in lines.splitlines() if line.startswith(f"{name} "))
    return next(values, "")


def _window_in(text: str) -> int | None:
    """Go prints a million and more as 1.048576e+06."""
    try:
        return max(int(float(text)), 0) or None
    except (ValueError, OverflowError):
        return None
