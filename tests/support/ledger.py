"""Made-up entries, and a way to put them into a store with no proxy."""

import secrets
from itertools import count, groupby

from trimtab.ledger.layout import Bounds, pool_of, rows_of, trial_totals
from trimtab.ledger.times import now
from trimtab.store.ledger_rows import SECOND
from trimtab.telemetry.record import RequestRecord

BOUNDS = Bounds(days=30, megabytes=128)
_numbers = count()


def entry(ago=0, **fields):
    """A request of `ago` seconds ago that cost $1 direct, and 60 cents through trimtab."""
    usual = {"id": f"{next(_numbers):023x}", "time": now() - round(ago * SECOND), "team": "default", "model": "m"}
    usual |= {"conversation": "c", "direct_usd": 1.0, "sent_usd": 0.6, "usage": {"prompt": 60}}
    return RequestRecord(**usual | {"tokens_received": 100, "tokens_sent": 60, "layers": {"task": 60}} | fields)


async def file(store, entries, bounds=BOUNDS):
    for team, some in groupby(entries, lambda one: one.team):
        writes = rows_of(team, bounds, list(some))
        if standing := await store.ledger.append(secrets.token_hex(), writes):
            totals = trial_totals(team, bounds, writes[pool_of("trials", team, bounds)], standing)
            await store.ledger.append(secrets.token_hex(), totals)
