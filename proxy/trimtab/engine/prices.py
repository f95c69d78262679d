"""A model's list prices, from the data that `genai-prices` ships. Nothing is ever fetched."""

import asyncio
import re
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from trimtab.dialects.base import Usage
from trimtab.policy.schema import PricesPolicy
from trimtab.providers.models import PriceList

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

MAX_NAME_CHARS = 200
_KEYS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")
# What gateways and clouds put around a model's own name: `openai/`, `us.anthropic.`, `[1m]`, `-v1:0`, `@20260101`.
_WRAPPING = re.compile(r"^.*/|^(?:[a-z-]+\.){1,2}(?=claude)|\[\w+\]$|-v\d(?::\d)?$|@\w+$")
# Anthropic's surcharge for `inference_geo`, which the list lacks.
_REGION_FACTORS = {"us": 1.1}
# Vertex asks as much more for Claude on any host but its global one, from the models 4.5 on.
_REGIONAL_VERTEX = re.compile(r"https://(?:[\w-]+-aiplatform|aiplatform\.\w+\.rep)\.googleapis\.com(?:[:/]|$)")
_REGIONAL_VERTEX_FACTOR = 1.1
_CLAUDE_FROM_4_5 = re.compile(r"claude-[a-z]+-(?:4-[5-9]|[5-9])(?!\d)")
# Only Bedrock spells a model so. The prefix, `global.` or a region's, chooses the price.
_BEDROCK_ID = re.compile(r"(?:^|/)((?:[a-z-]+\.)?anthropic\.claude[^/]*)$")


@dataclass(frozen=True, slots=True)
class Tariff:
    """The prices of one model at one time, under a policy that may state its own."""

    model: "ModelInfo | None"
    policy: PricesPolicy
    upstream: str | None = None  # None for a local server, which has no list
    now: float = 0
    tier: str = ""
    speed: str = ""
    region: str = ""
    _prices: dict[str, Any] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        context = {"service_tier": self.tier, "speed": self.speed} if self.tier or self.speed else None
        prices = self.model and self.model.get_prices(datetime.fromtimestamp(self.now, UTC), context)
        object.__setattr__(self, "_prices", vars(prices) if prices else {})

    @property
    def trusts_cost(self) -> bool:
        """Whether a reply's `usage.cost` is the bill. OpenRouter's is, and its price depends on the route it took."""
        is_listed = self.policy.input == self.policy.output == "auto"
        return is_listed and any(host.id == "openrouter" for host in _hosts(self.upstream or ""))

    def as_served(self, usage: Usage, is_other_model: bool = False) -> "Tariff":
        """By the tier and the speed that a reply names, which may not be those that were asked for.

        Its model counts where the request's is an alias with no price, or for a pass that `is_other_model`'s.
        """
        if self.upstream is None:
            return self
        model = self.model
        if usage.model and (is_other_model or not model):
            model = _model(usage.model[:MAX_NAME_CHARS].lower(), self.upstream) or model
        if model is self.model and not (usage.tier or usage.speed or usage.region):
            return self
        return replace(self, model=model, tier=usage.tier, speed=usage.speed, region=usage.region)

    def listed(self, prompt_tokens: float = 0) -> PriceList | None:
        """A long prompt may cost more a token."""
        plain, output, read, write, long_write = (_at_size(self._prices.get(key), prompt_tokens) for key in _KEYS)
        if plain is None or output is None:
            return None
        if write is not None and write < plain:
            write += plain  # the price of storage, as OpenRouter lists Gemini's: it comes on top
        tier = next(iter(getattr(self._prices["input_mtok"], "tiers", ())), None)
        long_prompt = (tier.start, float(tier.price)) if tier else (0, None)
        return PriceList(plain, output, read, write, long_write, *long_prompt)

    def in_force(self, prompt_tokens: float) -> PriceList | None:
        """None unless both the input's and the output's price are known."""
        listed, policy, factor = self.listed(prompt_tokens), self.policy, self._region_factor()
        of_input = policy.input if policy.input != "auto" else listed.input * factor if listed else None
        of_output = policy.output if policy.output != "auto" else listed.output * factor if listed else None
        return None if of_input is None or of_output is None else PriceList(of_input, of_output)

    def _region_factor(self) -> float:
        if self.model and _REGIONAL_VERTEX.match(self.upstream or "") and _CLAUDE_FROM_4_5.match(self.model.id):
            return _REGIONAL_VERTEX_FACTOR
        return _REGION_FACTORS.get(self.region, 1)

    def searches_usd(self, searches: int) -> float:
        return searches * (_at_size(self._prices.get("web_searches_kcount"), 0) or 0) / 1000


async def tariff_of(model: str, upstream: str | None, policy: PricesPolicy, now: float) -> Tariff:
    """`upstream`: the address of a hosted API; None for a local server."""
    if upstream is None:
        return Tariff(None, policy)
    if not _providers.cache_info().currsize:
        await asyncio.to_thread(_providers)
    return Tariff(_model(model[:MAX_NAME_CHARS].lower(), upstream), policy, upstream, now)


@cache
def _providers() -> "list[Provider]":
    """Loaded on first use: the import takes half a second, which neither the start nor a local server should pay."""
    from genai_prices.data import providers

    return providers


@lru_cache(maxsize=64)
def _hosts(upstream: str) -> "list[Provider]":
    return [provider for provider in _providers() if re.match(provider.api_pattern, upstream)][:1]


@lru_cache(maxsize=1024)
def _model(name: str, upstream: str) -> "ModelInfo | None":
    """A known host sets its own prices. For a model that its list lacks, and on any other host, the maker does."""
    providers, bare = _providers(), _WRAPPING.sub("", name)
    makers = [provider for provider in providers if provider.model_match and provider.model_match.is_match(bare)]
    spellings = [name, bare, bare.replace(".", "-") if "claude" in bare else bare]
    hosts = _hosts(upstream)
    if on_bedrock := _BEDROCK_ID.search(name):
        hosts, spellings = [each for each in providers if each.id == "aws"], [on_bedrock[1], *spellings]
    lists = [*hosts, *makers[:1]]
    found = (each.find_model(spelling, all_providers=providers) for each in lists for spelling in spellings)
    return next(filter(None, found), None)


def _at_size(price: Any, prompt_tokens: float) -> float | None:
    if not hasattr(price, "tiers"):
        return None if price is None else float(price)
    return float(next((tier.price for tier in reversed(price.tiers) if prompt_tokens > tier.start), price.base))
