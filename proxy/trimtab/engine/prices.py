"""A model's list prices, from the data that `genai-prices` ships. Nothing is ever fetched."""

import asyncio
import re
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from trimtab.policy.schema import PricesPolicy
from trimtab.providers.models import PriceList

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

MAX_NAME_CHARS = 200
_KEYS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")
# What gateways and clouds put around a model's own name: `openai/`, `us.anthropic.`, `[1m]`, `-v1:0`, `@20260101`.
_WRAPPING = re.compile(r"^.*/|^(?:[a-z]+\.){1,2}(?=claude)|\[\w+\]$|-v\d(?::\d)?$|@\w+$")


class Tariff:
    """The prices of one model at one time, under a policy that may state its own."""

    def __init__(self, listed: object | None, policy: PricesPolicy) -> None:
        self._listed, self._policy = [getattr(listed, key, None) for key in _KEYS], policy

    def listed(self, prompt_tokens: float = 0) -> PriceList | None:
        """A long prompt may cost more a token."""
        found = [_at_size(price, prompt_tokens) for price in self._listed]
        if found[0] is None or found[1] is None:
            return None
        tier = next(iter(getattr(self._listed[0], "tiers", ())), None)
        long_prompt = (tier.start, float(tier.price)) if tier else (0, None)
        return PriceList(found[0], found[1], found[2], found[3], found[4], *long_prompt)

    def in_force(self, prompt_tokens: float) -> PriceList | None:
        """None unless both the input's and the output's price are known."""
        listed, policy = self.listed(prompt_tokens), self._policy
        of_input = policy.input if policy.input != "auto" else listed.input if listed else None
        of_output = policy.output if policy.output != "auto" else listed.output if listed else None
        return None if of_input is None or of_output is None else PriceList(of_input, of_output)


async def tariff_of(model: str, upstream: str | None, policy: PricesPolicy, now: float) -> Tariff:
    """`upstream`: the address of a hosted API; None for a local server, which has no list."""
    if upstream is None:
        return Tariff(None, policy)
    if not _providers.cache_info().currsize:
        await asyncio.to_thread(_providers)
    found = _model(model[:MAX_NAME_CHARS].lower(), upstream)
    return Tariff(found and found.get_prices(datetime.fromtimestamp(now, UTC)), policy)


@cache
def _providers() -> "list[Provider]":
    """Loaded on first use: the import takes half a second, which neither the start nor a local server should pay."""
    from genai_prices.data import providers

    return providers


@lru_cache(maxsize=1024)
def _model(name: str, upstream: str) -> "ModelInfo | None":
    """A known host sets its own prices. Any other is taken for a gateway to the model's maker."""
    providers, bare = _providers(), _WRAPPING.sub("", name)
    hosts = [provider for provider in providers if re.match(provider.api_pattern, upstream)]
    makers = [provider for provider in providers if provider.model_match and provider.model_match.is_match(bare)]
    spellings = (name, bare, bare.replace(".", "-") if "claude" in bare else bare)
    found = (
        each.find_model(spelling, all_providers=providers) for each in (hosts or makers)[:1] for spelling in spellings
    )
    return next(filter(None, found), None)


def _at_size(price: Any, prompt_tokens: float) -> float | None:
    if not hasattr(price, "tiers"):
        return None if price is None else float(price)
    return float(next((tier.price for tier in reversed(price.tiers) if prompt_tokens > tier.start), price.base))
