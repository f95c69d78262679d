"""Bills each upstream call of one request, in plain input tokens and in dollars."""

from dataclasses import dataclass, replace

from trimtab.dialects.base import Usage
from trimtab.engine.prices import Tariff
from trimtab.policy.schema import CachePolicy
from trimtab.providers.bill import Bill, Forecast, Report, bill_of, prompt_cost, shadow_bill_of
from trimtab.providers.models import PriceList, repriced
from trimtab.providers.provider import Provider
from trimtab.telemetry.record import MISSES, Charge

NO_USAGE = Usage()


@dataclass(frozen=True, slots=True)
class Meter:
    """The terms that one request is billed on."""

    provider: Provider
    tariff: Tariff
    cache: CachePolicy
    shadow: bool = False

    def charge(self, forecast: Forecast, usage: Usage = NO_USAGE, hidden: bool = False, extra: bool = False) -> Charge:
        """With no usage, it is what the forecast would cost.

        `hidden`: the client never gets this reply, so going direct it would not have paid for that output.
        `extra`: going direct there would have been no such call, as with a later round or a side call.
        """
        meter, output = self._as_served(usage), usage.completion or 0
        bill = (shadow_bill_of if self.shadow else bill_of)(meter.provider, forecast, _report_of(usage))
        causes = {"rereads": bill.sent} if extra else dict(bill.causes)
        sent_prices, direct_prices = meter.tariff.in_force(bill.tokens), meter.tariff.in_force(bill.direct_tokens)
        our_output = meter._output_cost(sent_prices, output) if hidden else 0
        causes["rereads"] = causes.get("rereads", 0) + our_output
        charge = Charge(
            0 if extra else bill.direct,
            bill.sent + our_output,
            causes=causes,
            avoidable=0 if extra else meter._avoidable(bill),
            cuts_saved=0 if extra else bill.cuts_saved,
            surprising=bill.surprising,
        )
        if not sent_prices or not direct_prices:
            return charge
        beside = meter._beside(usage)
        direct_usd = _dollars(direct_prices, charge.direct, 0 if hidden else output) + beside
        sent_usd = _dollars(sent_prices, bill.sent, output) + beside
        paid_usd, paid_prices = (direct_usd, direct_prices) if self.shadow else (sent_usd, sent_prices)
        scale = usage.cost / paid_usd if usage.cost and paid_usd and meter.tariff.trusts_cost else 1
        return charge._replace(
            direct_usd=direct_usd * scale,
            sent_usd=sent_usd * scale,
            token_usd=paid_prices.input / 1e6 * scale,
            beside_usd=meter._beside(usage, with_output=False) * scale,
        )

    def _as_served(self, usage: Usage, is_other_model: bool = False) -> "Meter":
        tariff = self.tariff.as_served(usage, is_other_model)
        if tariff is self.tariff:
            return self
        is_same = tariff.model is self.tariff.model
        provider = self.provider if is_same else repriced(self.provider, tariff.listed(), self.cache)
        return replace(self, tariff=tariff, provider=provider)

    def _output_cost(self, prices: PriceList | None, tokens: int) -> float:
        return tokens * prices.output / prices.input if prices and prices.input else self.provider.output(tokens)

    def _avoidable(self, bill: Bill) -> float:
        """What the tokens that the cache missed cost beyond a read of them."""
        missed = sum(bill.causes.get(cause, 0) for cause in MISSES) if bill.missed_tokens else 0
        read_price, listed = self.provider.read_price, self.tariff.listed()
        if read_price == 1 and listed and listed.input and listed.cache_read is not None:
            read_price = listed.cache_read / listed.input  # the model has a cache, which is off
        return max(missed - bill.missed_tokens * read_price, 0)

    def _beside(self, usage: Usage, with_output: bool = True) -> float:
        """Dollars for what the provider did on its own: searches, a compaction, an advisor's turn."""
        usd = self.tariff.searches_usd(usage.searches)
        for one in usage.passes:
            meter = self._as_served(replace(one, region=usage.region), is_other_model=True) if one.model else self
            tokens = one.prompt or 0
            if prices := meter.tariff.in_force(tokens):
                cost = prompt_cost(meter.provider, tokens, one.cache_read or 0, _report_of(one))
                usd += _dollars(prices, cost, (one.completion or 0) * with_output)
        return usd


def _report_of(usage: Usage) -> Report:
    return Report(usage.prompt, usage.cache_read, usage.cache_write, usage.long_cache_write)


def _dollars(prices: PriceList, prompt_bill: float, output_tokens: int) -> float:
    return (prompt_bill * prices.input + output_tokens * prices.output) / 1e6
