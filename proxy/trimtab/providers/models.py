"""Describes a provider: the rules of the model's maker, then its price list, the request and the policy."""

from typing import NamedTuple

from msgspec import structs

from trimtab.policy.schema import CachePolicy
from trimtab.providers.makers import (
    FIVE_MINUTES,
    GPT_LONG_WRITE_PRICE,
    HALF_HOUR,
    HOUR,
    LONG_WRITE_PRICE,
    maker_rules,
    unknown_claude,
)
from trimtab.providers.provider import Provider
from trimtab.providers.rules import RULES

_LOCAL = Provider(read_price=0.0, output_price=1.0)


class PriceList(NamedTuple):
    """US dollars a million tokens. None where the list names no price."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    long_cache_write: float | None = None
    long_prompt_tokens: int = 0  # past this size a prompt costs more; 0 if none does
    long_prompt_input: float | None = None  # the price of its input


class Caching(NamedTuple):
    """What a request says about caching, and what its format lets us add."""

    keys: tuple[str, ...] = ()  # the kinds of breakpoint that the format can carry
    has_breakpoints: bool = False  # the client says itself where OpenAI should cache
    breakpoint_seconds: int = 0  # the lifetime that the client's last `cache_control` asks for
    marks_end: bool = False  # that one lies on the model's last turn or after it, and so caches the history
    marked_messages: int | None = None  # how many lie before its last one that is further up; 0 for one on the tools
    retention_seconds: int = 0  # the lifetime that it asks of OpenAI
    can_mark_opening: bool = False  # a breakpoint can follow the system prompt


class Route(NamedTuple):
    """What one request shows of the way to its model."""

    local: bool = False  # a self-hosted server
    upstream: str = ""  # the server's address
    adds_tools: bool = False  # the wire format can add a tool in mid-conversation
    signed: bool = False  # the history holds signed thinking
    caching: Caching = Caching()
    is_for_claude: bool = False  # the endpoint serves no other model


def describe(model: str, route: Route, prices: PriceList | None, policy: CachePolicy) -> Provider:
    rules = maker_rules(model, route.upstream) or _guessed(route, policy)
    provider = _LOCAL if route.local else _priced(rules, prices)
    if policy.rule not in ("auto", provider.rule):
        provider = _under_rule(provider, policy.rule)
    if provider.rule == "marks":
        provider = _with_marks(provider, route.caching, prices, policy)
    elif provider.rule == "message_ends":
        provider = _with_message_ends(provider, route.caching, policy)
    stated = {key: price for key in ("read_price", "write_price") if (price := getattr(policy, key)) != "auto"}
    if provider.rule == "none" and "read_price" in stated and policy.rule == "auto":
        provider = structs.replace(provider, rule="prefix")  # the policy knows of a cache that we do not
    return structs.replace(provider, adds_tools=provider.adds_tools and route.adds_tools, **stated)


def repriced(provider: Provider, prices: PriceList | None, policy: CachePolicy) -> Provider:
    """For the bill of a reply whose model has other prices than the request's name let us expect."""
    if provider.rule == "none" or prices is None:
        return provider
    if provider.lifetime >= HOUR:
        prices = prices._replace(cache_write=prices.long_cache_write)
    stated = {key: price for key in ("read_price", "write_price") if (price := getattr(policy, key)) != "auto"}
    return structs.replace(_priced(provider, prices), **stated)


def _guessed(route: Route, policy: CachePolicy) -> Provider:
    """Where the name says nothing, a request with `cache_control` or signed thinking is likeliest meant for Claude."""
    if route.is_for_claude or route.caching.breakpoint_seconds or policy.rule == "marks":
        return unknown_claude()
    return Provider(binds_thinking=route.signed)


def _priced(provider: Provider, prices: PriceList | None) -> Provider:
    if prices is None or not prices.input:
        return provider
    provider = structs.replace(
        provider,
        output_price=round(prices.output / prices.input, 4),
        long_prompt_tokens=prices.long_prompt_tokens,
        long_prompt_factor=round((prices.long_prompt_input or prices.input) / prices.input, 4),
    )
    if prices.cache_read is None:
        return provider.without_cache() if provider.rule == "prefix" else provider
    write = prices.cache_write / prices.input if prices.cache_write else provider.write_price
    return structs.replace(provider, read_price=round(prices.cache_read / prices.input, 4), write_price=round(write, 4))


def _under_rule(provider: Provider, rule: str) -> Provider:
    """The model's own prices stay, unless they were those of no cache."""
    if rule == "none":
        return provider.without_cache()
    read = Provider().read_price if provider.rule == "none" else provider.read_price
    return structs.replace(provider, rule=rule, read_price=read)


def _with_marks(provider: Provider, caching: Caching, prices: PriceList | None, policy: CachePolicy) -> Provider:
    """Anthropic's rule: nothing is cached without a breakpoint, which also says how long its entry lives."""
    key = RULES["marks"].breakpoint_key
    if not caching.breakpoint_seconds and (policy.mark == "off" or key not in caching.keys):
        # A gateway that translates from another format may set breakpoints itself.
        is_uncached = caching.keys == (key,) and policy.rule == "auto"
        return provider.without_cache() if is_uncached else structs.replace(provider, lifetime=0)
    listed = prices.long_cache_write / prices.input if prices and prices.input and prices.long_cache_write else None
    long_write_price = round(listed or LONG_WRITE_PRICE, 4)
    # An entry at a request's end serves no other run, since that ends otherwise.
    marks_only_end = caching.marks_end and caching.marked_messages is None
    provider = structs.replace(
        provider,
        takes_breakpoints=True,
        shares_opening=not marks_only_end,
        marks_opening=marks_only_end and policy.mark == "auto",
        turns_cache_on=policy.mark == "auto",
        marks_end=policy.mark == "auto" and not caching.marks_end,
        needs_breakpoints=not caching.breakpoint_seconds,
        lifetime=caching.breakpoint_seconds or FIVE_MINUTES,
    )
    if provider.lifetime >= HOUR:
        return structs.replace(provider, write_price=long_write_price)
    if policy.lifetime == "auto":
        return structs.replace(provider, long_lifetime=HOUR, long_write_price=long_write_price)
    return provider


def _with_message_ends(provider: Provider, caching: Caching, policy: CachePolicy) -> Provider:
    """OpenAI's rule: unasked, an entry is written only at a request's end, which another run does not share."""
    if caching.retention_seconds > HALF_HOUR:
        provider = structs.replace(provider, lifetime=caching.retention_seconds, write_price=GPT_LONG_WRITE_PRICE)
    takes_breakpoints = RULES["message_ends"].breakpoint_key in caching.keys
    turns_cache_on = takes_breakpoints and policy.mark == "auto" and not caching.has_breakpoints
    return structs.replace(
        provider,
        takes_breakpoints=takes_breakpoints,
        turns_cache_on=turns_cache_on,
        shares_opening=caching.has_breakpoints,
        marks_opening=turns_cache_on and caching.can_mark_opening,
    )
