"""Describes a provider from a model's name, its route, its price list and the policy.

The figures are from the providers' documents of December 2026. A model with no price list gets the lowest read price
of its family, which makes a break look no better than it is.
"""

import re
from typing import NamedTuple

from msgspec import structs

from trimtab.policy.schema import CachePolicy
from trimtab.providers.provider import Provider

HOUR = 3600
WRITE_PRICE, LONG_WRITE_PRICE = 1.25, 2.0  # where writing costs extra; the second for an entry that lasts an hour

_LOCAL = Provider(read_price=0.0, output_price=1.0)
_CLAUDE = Provider("marks", 0.1, WRITE_PRICE, lifetime=300, least_tokens=1024)
_NEW_CLAUDE = structs.replace(_CLAUDE, read_price=0.025, least_tokens=512, binds_thinking=True, adds_tools=True)
_NEW_GPT = Provider("message_ends", 0.05, WRITE_PRICE, 6.0, 1800, 1024, takes_breakpoints=True, adds_tools=True)
_OLD_GPT = Provider(output_price=6.0, granule=128)

_CLAUDE_NAME = re.compile(r"claude[-_ ](?:([a-z]+)[-_ ])?(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)")
_GPT_NAME = re.compile(r"gpt-(\d)(?:\.(\d{1,2}))?(?!\d)")
_UNBOUND_FAMILIES = ("opus", "sonnet", "haiku")


class PriceList(NamedTuple):
    """US dollars a million tokens. None where the list names no price."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    long_cache_write: float | None = None


class Route(NamedTuple):
    """What one request shows of the way to its model."""

    local: bool = False  # a self-hosted server
    is_anthropics: bool = False  # `/v1/messages`
    adds_tools: bool = False  # the wire format can add a tool in mid-conversation
    breakpoint_seconds: int = 0  # the lifetime that the client's own `cache_control` asks for
    has_breakpoints: bool = False  # the client says itself where to cache
    can_mark_opening: bool = False  # a breakpoint can follow the system prompt


def describe(model: str, route: Route, prices: PriceList | None, policy: CachePolicy) -> Provider:
    name = model.lower()
    provider = _LOCAL if route.local else _priced(_family_of(name, route), prices)
    if policy.rule not in ("auto", provider.rule):
        provider = _under_rule(provider, policy.rule)
    if provider.rule == "marks":
        provider = _with_marks(provider, route, prices, policy.rule == "marks", "claude" in name)
    if provider.rule == "message_ends" and not route.has_breakpoints:
        # Unasked, an entry is written only at a request's end, which another run does not share.
        provider = structs.replace(provider, shares_opening=False, marks_opening=route.can_mark_opening)
    stated = {key: price for key in ("read_price", "write_price") if (price := getattr(policy, key)) != "auto"}
    if provider.rule == "none" and "read_price" in stated and policy.rule == "auto":
        provider = structs.replace(provider, rule="prefix")  # the policy knows of a cache that we do not
    return structs.replace(provider, adds_tools=provider.adds_tools and route.adds_tools, **stated)


def _family_of(name: str, route: Route) -> Provider:
    if claude := _CLAUDE_NAME.search(name):
        version = int(claude[2]), int(claude[3] or 0)
        return _CLAUDE if version < ((5, 5) if claude[1] in _UNBOUND_FAMILIES else (5, 1)) else _NEW_CLAUDE
    if "claude" in name or route.is_anthropics:
        return structs.replace(_NEW_CLAUDE, read_price=_CLAUDE.read_price)
    if gpt := _GPT_NAME.search(name):
        version = int(gpt[1]), int(gpt[2] or 0)
        if version >= (5, 6):
            return _NEW_GPT
        return structs.replace(_OLD_GPT, granule=2048, lifetime=1800) if version == (5, 5) else _OLD_GPT
    return Provider()


def _priced(provider: Provider, prices: PriceList | None) -> Provider:
    if prices is None or not prices.input:
        return provider
    provider = structs.replace(provider, output_price=round(prices.output / prices.input, 4))
    if prices.cache_read is None:
        return _under_rule(provider, "none") if provider.rule == "prefix" else provider
    write = prices.cache_write / prices.input if prices.cache_write else provider.write_price
    return structs.replace(provider, read_price=round(prices.cache_read / prices.input, 4), write_price=round(write, 4))


def _under_rule(provider: Provider, rule: str) -> Provider:
    """The model's own prices stay, unless they were those of no cache."""
    read = Provider().read_price if provider.rule == "none" else provider.read_price
    provider = structs.replace(provider, rule=rule, read_price=read, takes_breakpoints=rule == "message_ends")
    return structs.replace(provider, read_price=1.0, write_price=1.0, lifetime=0) if rule == "none" else provider


def _with_marks(provider: Provider, route: Route, prices: PriceList | None, stated: bool, is_claude: bool) -> Provider:
    """A client's own breakpoints show that the server takes them, and say how long an entry lives."""
    if route.breakpoint_seconds >= HOUR:
        listed = prices.long_cache_write / prices.input if prices and prices.input and prices.long_cache_write else None
        provider = structs.replace(provider, write_price=round(listed or LONG_WRITE_PRICE, 4))
    if route.breakpoint_seconds:
        return structs.replace(provider, takes_breakpoints=True, lifetime=route.breakpoint_seconds)
    if stated:
        return structs.replace(provider, takes_breakpoints=True, needs_breakpoints=True, lifetime=_CLAUDE.lifetime)
    # Anthropic caches nothing unasked. A gateway may ask for it, and other servers of this route cache by themselves.
    return _under_rule(provider, "none") if is_claude and route.is_anthropics else structs.replace(provider, lifetime=0)
