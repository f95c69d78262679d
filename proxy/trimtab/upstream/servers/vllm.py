"""vLLM."""

from trimtab.dialects.codec import Json, as_count, as_text
from trimtab.upstream.client import Headers
from trimtab.upstream.profile import ModelProfile, Source
from trimtab.upstream.servers.base import Probe
from trimtab.upstream.servers.counting import CountingServer


class Vllm(CountingServer):
    name = "vLLM"
    _unknown = ModelProfile(local=True, reply_counts=True)

    def recognises(self, probe: Probe) -> bool:
        return "vllm" in probe.owners

    def advice(self, source: Source, window: int) -> str:
        return f"start vLLM with `--max-model-len {window}`"

    async def _describe(self, model: str, auth: Headers, load: bool) -> ModelProfile:
        models = await self._models(auth)
        listed = self._listed(model, models)
        base = models.get(as_text(listed.get("parent")), {})  # an adapter has its base model's window
        window = as_count(listed.get("max_model_len")) or as_count(base.get("max_model_len")) or None
        return ModelProfile(window, None, local=True, reply_counts=True)

    def _listed(self, model: str, models: dict[str, Json]) -> Json:
        return models.get(model, {}) if model else next(iter(models.values()), {})

    async def _count(self, model: str, chat: bytes, auth: Headers) -> int | None:
        return as_count((await self._ask("/tokenize", auth, chat)).get("count"))
