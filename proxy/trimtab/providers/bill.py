"""One request's bill on both sides: as we sent it, by the provider's report, and as it would have been direct.

Both sides go through the same cache rule. Where the report shows that the cache was cold, it was cold for both.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from trimtab.providers.makers import GPT_LONG_WRITE_PRICE, HOUR, LONG_WRITE_PRICE, WRITE_PRICE
from trimtab.providers.provider import Provider

# Our count differs from the model's, and a request's newest tokens may not be cached yet.
SHORTFALL_SHARE = 0.15
SHORTFALL_TOKENS = 1024
# What opens the model's reply follows the last message, and is never cached.
CLOSING_TOKENS = 8

Miss = Literal["uncached", "expired", "prefix_changed"]


class Makeup(NamedTuple):
    """What the prompt that goes upstream is made of, in the model's tokens. It splits the bill into causes."""

    tools: float = 0
    system: float = 0
    new: float | None = None  # what no earlier request held; None for all that direct would not find cached
    client_changed: bool = False  # the client changed something that it had sent before
    intact: float | None = None  # if that was in the opening: what the cache can still serve
    paused: bool = False  # for long enough that the cache may have let go
    refetched: float = 0  # of `new`: results that the agent fetched again after we had cut them
    refetched_before: float = 0  # such results of earlier steps, which the client still sends
    only_refetched: bool = False  # the step did nothing else, so going direct it would not have been taken


class Forecast(NamedTuple):
    """In the model's tokens, as well as we know them. `direct_cached` supposes that no entry has expired."""

    tokens: float
    cached: float
    direct_tokens: float
    direct_cached: float
    pruned: float = 0  # how much shorter our list of tools is
    own_list: bool = False  # we chose which tools to offer
    broke: bool = False  # our prompt does not extend the one before it
    expired: bool = False  # the pause outlasted the client's own entries
    opens: bool = False  # a conversation's first request, where the cache holds only what other runs left
    marks_opening: bool = False  # only our breakpoint keeps the tools and system prompt cached between runs
    as_is: bool = False  # the client's own bytes go on
    own_breakpoints: bool = False  # we added a breakpoint, or lengthened one's life
    outlasts: bool = False  # despite `expired`, a longer-lived or renewed entry of ours serves `cached`
    long_written: float = 0  # the fresh tokens that we give the long lifetime
    direct_marked: float | None = None  # going direct, no more leading tokens than these are ever read from the cache
    makeup: Makeup = Makeup()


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
    causes: Mapping[str, float] = {}  # they add up to what was paid
    missed_tokens: float = 0  # what a cache could have served and did not, through no break of ours
    cuts_saved: float = 0  # what the tokens that we left out would have cost


def uncached(tokens: int) -> Forecast:
    """For a prompt that goes on as it came, or that has no past."""
    return Forecast(tokens, 0, tokens, 0, opens=True)


def shadow_bill_of(provider: Provider, forecast: Forecast, report: Report) -> Bill:
    """The report is of the client's own prompt, so here our side is the one that is modelled."""
    tokens, cached = forecast.direct_tokens, min(forecast.direct_cached, forecast.direct_tokens)
    own = Forecast(tokens, cached, tokens, cached, expired=forecast.expired, opens=forecast.opens, as_is=True)
    real = bill_of(provider.without_breakpoints(), own._replace(makeup=forecast.makeup), report)
    was_cold = real.surprising or (forecast.expired and (report.read or 0) < cached / 2)
    model = bill_of(provider, forecast._replace(expired=was_cold, makeup=Makeup()), Report())
    scale = real.sent / model.direct if model.direct else 1
    sent_tokens = forecast.tokens * real.tokens / max(tokens, 1)
    return real._replace(
        sent=model.sent * scale, tokens=sent_tokens, surprising=False, cuts_saved=model.cuts_saved * scale
    )


def bill_of(provider: Provider, forecast: Forecast, report: Report) -> Bill:
    forecast = _after_client_change(provider, _without_refetches(forecast), report)
    tokens = report.tokens or forecast.tokens
    direct_tokens = max(tokens + forecast.direct_tokens - forecast.tokens, 0)
    expected = max(min(forecast.cached / max(forecast.tokens, 1), 1) * tokens - provider.granule / 2, 0)
    is_cold = forecast.expired and not forecast.outlasts
    read = min(report.read, tokens) if report.read is not None else 0 if is_cold else expected
    sent = prompt_cost(provider, tokens, read, report, forecast.long_written)

    direct_provider = provider.without_breakpoints()
    is_same = forecast.direct_tokens == forecast.tokens and not forecast.broke and not forecast.own_breakpoints
    if forecast.as_is:
        direct, direct_tokens = sent, tokens
    elif forecast.makeup.only_refetched:
        direct = 0
    elif provider.needs_breakpoints or _caches_nothing(provider, report):
        direct = direct_tokens
    elif forecast.direct_marked is not None:
        marked = min(forecast.direct_marked, direct_tokens)
        cached = 0 if forecast.expired or read < marked / 2 else marked
        rest_price = 1 if provider.marks_end else provider.write_price  # the client's own last entry is never read
        direct = direct_provider.bill(marked, cached) + (direct_tokens - marked) * rest_price
    elif forecast.opens and forecast.marks_opening and 0 < read < tokens - CLOSING_TOKENS:
        direct = direct_provider.bill(direct_tokens, 0)  # a repeat of the whole request would be cached there too
    elif is_same:
        direct = sent
    else:
        fresh = _direct_fresh(forecast, tokens, read, expected, provider.granule / 2)
        direct = direct_provider.bill(direct_tokens, direct_tokens - fresh)

    causes, missed = _causes(provider, forecast, report, tokens, read, sent)
    left_out = max(direct_tokens - tokens, 0)
    cuts_saved = provider.rent(left_out) + (provider.surcharge(left_out) if is_cold or forecast.opens else 0)
    surprising = _is_surprising(provider, forecast, expected, report)
    return Bill(direct, sent, direct_tokens, tokens, surprising, causes, missed, cuts_saved)


def prompt_cost(provider: Provider, tokens: float, read: float, report: Report, long_forecast: float = 0) -> float:
    """`long_forecast` stands in where the report does not split its writes by lifetime."""
    if report.written is None or report.read is None or (provider.write_price <= 1 and not report.written):
        cost, written = provider.bill(tokens, read), tokens - read if tokens >= provider.least_tokens else 0
    else:
        written = min(report.written, tokens - read)
        cost = provider.rent(read) + tokens - read - written + written * provider.write_price
    if provider.rule not in ("marks", "message_ends"):
        return cost
    long_price = provider.long_write_price or (LONG_WRITE_PRICE if provider.rule == "marks" else GPT_LONG_WRITE_PRICE)
    if provider.lifetime >= HOUR:  # `write_price` is the long one
        short_written = 0 if report.long_written is None else max(written - report.long_written, 0)
        return cost - short_written * (provider.write_price - WRITE_PRICE)
    long_written = long_forecast if report.long_written is None else report.long_written
    return cost + min(long_written, written) * (long_price - provider.write_price)


def _without_refetches(forecast: Forecast) -> Forecast:
    """Going direct the agent would have fetched nothing twice, so its prompt would lack the second copies."""
    makeup = forecast.makeup
    if not (makeup.refetched or makeup.refetched_before):
        return forecast
    return forecast._replace(
        direct_tokens=max(forecast.direct_tokens - makeup.refetched - makeup.refetched_before, 0),
        direct_cached=max(forecast.direct_cached - makeup.refetched_before, 0),
    )


def _after_client_change(provider: Provider, forecast: Forecast, report: Report) -> Forecast:
    """A changed opening loses both sides the cache, unless the report shows that the provider overlooked the change."""
    makeup = forecast.makeup
    if makeup.intact is None:
        return forecast
    intact = makeup.intact
    if report.read is not None:
        read = report.read * forecast.tokens / max(report.tokens or forecast.tokens, 1)
        fell_short = not forecast.broke and read < forecast.cached - _tolerance(provider, forecast.cached)
        if not fell_short and read >= (1 - SHORTFALL_SHARE) * (makeup.tools + makeup.system) > 0:
            return forecast._replace(makeup=makeup._replace(client_changed=False, intact=None))
        intact = read
    direct_cached = min(forecast.direct_cached, intact + forecast.pruned if intact else 0)
    return forecast._replace(cached=min(forecast.cached, intact), direct_cached=direct_cached, outlasts=False)


def _caches_nothing(provider: Provider, report: Report) -> bool:
    return report.read == 0 and report.written == 0 and provider.write_price > 1


def _direct_fresh(forecast: Forecast, tokens: float, read: float, expected: float, rounding: float) -> float:
    """How much of the client's own prompt the cache would have lacked, given that it served `read` of ours."""
    modelled = forecast.direct_tokens - forecast.direct_cached
    direct_tokens = tokens + forecast.direct_tokens - forecast.tokens
    if forecast.expired and forecast.outlasts:
        return direct_tokens
    if forecast.opens and forecast.own_list and not read:
        return modelled  # our list of tools may be new to the cache where the client's is not
    if forecast.broke and not forecast.expired:
        return modelled + rounding
    was_cold = read < (0.9 * (tokens - modelled - rounding) if forecast.expired else 0.5 * expected)
    if forecast.opens or forecast.broke or was_cold:
        # The cache holds no more than an opening that other runs have kept alive.
        return direct_tokens - (read + forecast.pruned if read else 0)
    if forecast.expired:
        return modelled  # the entries outlived their stated lifetime
    return modelled + (tokens - read) - (forecast.tokens - forecast.cached)


def _causes(
    provider: Provider, forecast: Forecast, report: Report, tokens: float, read: float, cost: float
) -> tuple[dict[str, float], float]:
    """The cost by cause, and the tokens that the cache missed. A prompt is tools, then system, then history."""
    makeup, scale = forecast.makeup, tokens / max(forecast.tokens, 1)
    if tokens < provider.least_tokens or provider.rule == "none":
        read = min(read, report.read or 0)
    fresh = tokens - read
    rent = min(provider.rent(read), cost) if fresh else cost
    direct_fresh = (forecast.direct_tokens - forecast.direct_cached + makeup.refetched) * scale
    added = max(forecast.tokens - forecast.direct_tokens, 0) * scale  # our own tools and notes are new as well
    new = min(max(direct_fresh, 0) + added if makeup.new is None else makeup.new * scale, fresh)
    again, miss = fresh - new, _miss(provider, forecast, report, tokens, fresh - new)
    ours = 0.0
    if forecast.broke and miss not in ("uncached", "expired") and not (miss and forecast.expired):
        ours = again - (min(again, max(direct_fresh - new, 0)) if miss else 0)
    refetched = min(makeup.refetched * scale, new)
    written = {"new_input": new - refetched, "rereads": refetched, "breaks": ours}
    written[miss or "new_input"] = written.get(miss or "new_input", 0) + again - ours
    tools = min(makeup.tools * scale, read)
    system = min(makeup.system * scale, read - tools)
    kept = {"tools": tools, "system": system, "history": read - tools - system}
    if makeup.only_refetched:
        written["rereads"] += written.pop("new_input")
    causes = {cause: (cost - rent) * count / fresh for cause, count in written.items() if count > 0}
    if makeup.only_refetched:
        causes["rereads"] = causes.get("rereads", 0) + rent
    else:
        causes |= {cause: rent * count / read for cause, count in kept.items() if count > 0 and rent}
    return causes, again - ours if miss and tokens >= provider.least_tokens else 0


def _miss(provider: Provider, forecast: Forecast, report: Report, tokens: float, again: float) -> Miss | None:
    """Why text that was sent before was not read from the cache. None if for our break, or by no more than rounding."""
    if not report.read and (
        provider.rule == "none" or tokens < provider.least_tokens or _caches_nothing(provider, report)
    ):
        return "uncached"
    is_much = again > _tolerance(provider, tokens)
    if forecast.makeup.client_changed and not (forecast.expired and forecast.makeup.paused):
        return "prefix_changed"
    if forecast.expired and (is_much or not report.read):
        return "expired"
    if forecast.broke or not (is_much or report.read == 0):
        return None
    return "expired" if forecast.makeup.paused else "uncached"


def _is_surprising(provider: Provider, forecast: Forecast, expected: float, report: Report) -> bool:
    if report.read is None:
        return False
    if provider.rule == "none":
        return report.read > 0
    if not (provider.lifetime or report.read or forecast.broke):
        return False  # a cache that promises no lifetime may miss at any time, and cuts then only pay more
    return not (forecast.expired or forecast.opens) and report.read < expected - _tolerance(provider, expected)


def _tolerance(provider: Provider, tokens: float) -> float:
    return SHORTFALL_SHARE * tokens + SHORTFALL_TOKENS + provider.granule
