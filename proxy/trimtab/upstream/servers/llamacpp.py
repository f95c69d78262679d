"""llama.cpp's llama-server, alone or as a router of several models."""

import asyncio
from urllib.parse import quote

from trimtab.dialects.codec import as_count, as_object, as_text, dumps
from trimtab.upstream.client import Headers
from trimtab.upstream.profile import ModelProfile, Source
from trimtab.upstream.servers.base import Probe
from trimtab.upstream.servers.counting import CountingServer


class LlamaServer(CountingServer):
    name = "llama-server"
    _unknown = ModelProfile(local=True)

    def recognises(self, probe: Probe) -> bool:
        return "llamacpp" in probe.owners

    def advice(self, source: Source, window: int) -> str:
        return f"start llama-server with `-c {window}` for each parallel slot"

    async def _describe(self, model: str, auth: Headers, load: bool) -> ModelProfile:
        # Only a router of several models heeds the query. A single model answers to any name.
        query = f"model={quote(model, safe='', errors='replace')}" + ("" if load else "&autoload=false")
        settings = as_object((await self._ask(f"/props?{query}", auth)).get("default_generation_settings"))
        models = await self._models(auth)
        listed = next(iter(models.values())) if len(models) == 1 else models.get(model, {})
        maximum = as_count(as_object(listed.get("meta")).get("n_ctx_train"))
        return ModelProfile(as_count(settings.get("n_ctx")) or None, maximum or None, local=True)

    async def _count(self, model: str, chat: bytes, auth: Headers) -> int | None:
        rendered = as_text((await self._ask("/apply-template", auth, chat)).get("prompt"))
        payload = await asyncio.to_thread(dumps, {"model": model, "content": rendered, "add_special": True})
        tokens = (await self._ask("/tokenize", auth, payload)).get("tokens")
        return len(tokens) if isinstance(tokens, list) else None
