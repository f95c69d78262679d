"""One line on a conversation, from its row of totals and its latest requests."""

from collections.abc import Sequence

from msgspec import msgpack

from trimtab.ledger.layout import pool_name, team_of
from trimtab.ledger.times import now
from trimtab.ledger.totals import Totals, amount, percent, plural, short_count
from trimtab.store.ledger_rows import LedgerRows, Scan
from trimtab.telemetry.record import MISSES, RequestRecord

# An agent's title and summary calls come between its steps, so the largest of the latest few is its own prompt.
LATEST_REQUESTS = 3
# A kind of cache miss is named from this share of the conversation's bill.
NOTABLE_SHARE = 0.2

_MISSES_SAID = {"uncached": "cache misses", "expired": "pauses", "prefix_changed": "a changing prefix"}


async def status_line(rows: LedgerRows, conversation: str = "") -> str:
    """Of the newest conversation, unless one is named."""
    teams = sorted({team_of(pool) for pool in await rows.pools()})
    conversation = conversation.encode(errors="replace").decode()
    scans = [Scan(pool_name("requests", team), conversation=conversation, limit=LATEST_REQUESTS) for team in teams]
    found = [row for some in (await rows.scan(scans, now()) if scans else []) for row in some]
    records = [msgpack.decode(row.body, type=RequestRecord) for row in sorted(found, key=lambda row: -row.time)]
    if not records:
        return "trimtab: no requests yet"
    newest = next((record for record in records if record.conversation), records[0])
    row = await rows.get(pool_name("conversations", newest.team), f"{newest.conversation}\n{newest.user}", now())
    latest = [record for record in records if (record.team, record.conversation) == (newest.team, newest.conversation)]
    return line_of(Totals(row.counts if row else newest.counts()), latest)


def line_of(totals: Totals, latest: Sequence[RequestRecord]) -> str:
    parts = []
    if bill := next(iter(totals.bills()), None):
        verb = (
            ("would save" if bill.saved >= 0 else "would lose")
            if bill.shadow
            else "saved"
            if bill.saved >= 0
            else "lost"
        )
        share = percent(abs(bill.share))
        if bill.unit == "usd":
            paid = sum(each.paid for each in totals.bills() if each.unit == "usd")
            parts.append(f"{amount(paid, 'usd')} spent, {verb} {amount(abs(bill.saved), 'usd')} ({share})")
        else:
            parts.append(f"{verb} {share} of the {'prefill' if bill.unit == 'prefill' else 'prompt bill'}")
    parts.append(plural(totals.count("requests"), "request"))
    record = max(latest, key=lambda record: record.tokens_received)
    if record.tokens_received:
        received, sent = short_count(record.tokens_received), short_count(record.tokens_sent)
        parts.append(f"prompt {received}" + (f" -> {sent}" if sent != received and not record.shadow else ""))
    if record.usage.get("prompt") and "cache_read" in record.usage:
        parts.append(f"cache {record.usage['cache_read'] / record.usage['prompt']:.0%}")
    if bill and bill.paid:
        lost, miss = max((totals.counts.get(f"avoidable_{miss}_{bill.unit}", 0), miss) for miss in MISSES)
        if lost > NOTABLE_SHARE * bill.paid:
            parts.append(f"{percent(min(lost / bill.paid, 1))} lost to {_MISSES_SAID[miss]}: see trimtab why")
    return "trimtab: " + " | ".join(parts)
