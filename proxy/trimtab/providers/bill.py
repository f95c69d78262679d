"""One request's bill on both sides: as we sent it, by the provider's report, and as it would have been direct.

Both sides go through the same cache rule. Where the report shows that the cache was cold, it was cold for both.
"""

from typing import NamedTuple

from trimtab.providers.makers import HOUR, LONG_WRITE_PRICE, WRITE_PRICE
from trimtab.providers.models import PriceList
from trimtab.providers.provider import Provider

# Our count differs from the model's, and a request's newest tokens may not be cached yet.
SHORTFALL_SHARE = 0.15
SHORTFALL_TOKENS = 1024
# What opens the model's reply follows the last message, and is never cached.
CLOSING_TOKENS = 8


class Forecast(NamedTuple):
    """In the model's tokens, as well as we know them. The two `cached` figures suppose that no entry has expired."""

    tokens: float
    cached: float
    direct_tokens: float
    direct_cached: float
    pruned: float = 0  # how much shorter our list of tools is
    own_list: bool = False  # we chose which tools to offer
    broke: bool = False  # our prompt does not extend the one before it
    expired: bool = False
    opens: bool = False  # a conversation's first request, where the cache holds only what other runs left
    marks_opening: bool = False  # only our breakpoint keeps the tools and system prompt cached between runs


class Report(NamedTuple):
    """What the provider said of a prompt. None is no evidence."""

    tokens: int | None = None
    read: int | None = None
    written: int | None = None
    long_written: int | None = None


class Bill(NamedTuple):
    """In plain input tokens."""

    direct: float
    sent: float
    direct_tokens: float
    tokens: float
    surprising: bool = False  # the cache did not do what the rule says


def uncached(tokens: int) -> Forecast:
    """For a prompt that goes on as it came, or that has no past."""
    return Forecast(tokens, 0, tokens, 0, opens=True)


def shadow_bill_of(provider: Provider, forecast: Forecast, report: Report) -> Bill:
    """The report is of the client's own prompt, so here our side is the one that is modelled."""
    tokens, cached = forecast.direct_tokens, forecast.direct_cached
    real = bill_of(provider, Forecast(tokens, cached, tokens, cached), report)
    model = bill_of(provider, forecast._replace(expired=real.surprising), Report())
    sent = real.sent * model.sent / model.direct if model.direct else model.sent
    return Bill(real.sent, sent, real.tokens, forecast.tokens * real.tokens / max(tokens, 1))


def bill_of(provider: Provider, forecast: Forecast, report: Report) -> Bill:
    tokens = report.tokens or forecast.tokens
    direct_tokens = max(tokens + forecast.direct_tokens - forecast.tokens, 0)
    rounding = provider.granule / 2
    expected = max(forecast.cached * tokens / max(forecast.tokens, 1) - rounding, 0)
    read = min(report.read, tokens) if report.read is not None else 0 if forecast.expired else expected
    sent = _sent(provider, tokens, read, report)

    if forecast.opens and forecast.marks_opening and 0 < read < tokens - CLOSING_TOKENS:
        direct = provider.bill(direct_tokens, 0)  # a repeat of the whole request would be cached there too
    elif forecast.direct_tokens == forecast.tokens and not forecast.broke:
        direct = sent
    elif report.read == 0 and report.written == 0 and provider.write_price > 1:
        direct = direct_tokens  # the provider caches nothing of this client's
    else:
        direct = provider.bill(direct_tokens, direct_tokens - _direct_fresh(forecast, tokens, read, expected, rounding))
    return Bill(direct, sent, direct_tokens, tokens, _is_surprising(provider, forecast, expected, report))


def dollars(prices: PriceList, prompt_bill: float, output_tokens: int) -> float:
    return (prompt_bill * prices.input + output_tokens * prices.output) / 1e6


def _direct_fresh(forecast: Forecast, tokens: float, read: float, expected: float, rounding: float) -> float:
    """How much of the client's own prompt the cache would have lacked, given that it served `read` of ours."""
    modelled = forecast.direct_tokens - forecast.direct_cached
    if forecast.opens and forecast.own_list and not read:
        return modelled  # our list of tools may be new to the cache where the client's is not
    if forecast.broke and not forecast.expired:
        return modelled + rounding
    if forecast.opens or forecast.broke or read < expected * (0.9 if forecast.expired else 0.5):
        # The cache holds no more than an opening that other runs have kept alive.
        return tokens + forecast.direct_tokens - forecast.tokens - (read + forecast.pruned if read else 0)
    return modelled + (tokens - read) - (forecast.tokens - forecast.cached)


def _sent(provider: Provider, tokens: float, read: float, report: Report) -> float:
    if report.written is None or report.read is None or (provider.write_price <= 1 and not report.written):
        return provider.bill(tokens, read)
    written = min(report.written, tokens - read)
    cost = provider.rent(read) + tokens - read - written
    if report.long_written is None or provider.rule != "marks":
        return cost + written * provider.write_price
    short_price, long_price = (
        (WRITE_PRICE, provider.write_price) if provider.lifetime >= HOUR else (provider.write_price, LONG_WRITE_PRICE)
    )
    long_written = min(report.long_written, written)
    return cost + long_written * long_price + (written - long_written) * short_price


def _is_surprising(provider: Provider, forecast: Forecast, expected: float, report: Report) -> bool:
    if report.read is None:
        return False
    if provider.rule == "none":
        return report.read > 0
    tolerance = SHORTFALL_SHARE * expected + SHORTFALL_TOKENS + provider.granule
    return not (forecast.expired or forecast.opens) and report.read < expected - tolerance
