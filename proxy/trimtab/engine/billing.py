"""Bills each upstream call of one request, in plain input tokens and in dollars."""

from trimtab.dialects.base import Usage
from trimtab.engine.prices import Tariff
from trimtab.providers.bill import Bill, Report, dollars
from trimtab.providers.provider import Provider
from trimtab.telemetry.record import Charge


def report_of(usage: Usage) -> Report:
    return Report(usage.prompt, usage.cache_read, usage.cache_write, usage.long_cache_write)


def charge_of(provider: Provider, tariff: Tariff, bill: Bill, output: int, ours: bool) -> Charge:
    """`ours`: the client never gets this reply, so going direct it would not have paid for that output."""
    sent, direct = tariff.in_force(bill.tokens), tariff.in_force(bill.direct_tokens)
    return Charge(
        bill.direct,
        bill.sent + (provider.output(output) if ours else 0),
        dollars(direct, bill.direct, 0 if ours else output) if direct else None,
        dollars(sent, bill.sent, output) if sent else None,
    )
