"""SGLang, which states its window and counts a prompt on the same routes as vLLM."""

from trimtab.dialects.codec import Json
from trimtab.upstream.profile import Source
from trimtab.upstream.servers.base import Probe
from trimtab.upstream.servers.vllm import Vllm


class Sglang(Vllm):
    name = "SGLang"

    def recognises(self, probe: Probe) -> bool:
        return "sglang" in probe.owners

    def advice(self, source: Source, window: int) -> str:
        return f"start SGLang with `--context-length {window}`"

    def _listed(self, model: str, models: dict[str, Json]) -> Json:
        """It serves one model and its adapters, and answers to any name."""
        return models.get(model) or next(iter(models.values()), {})
