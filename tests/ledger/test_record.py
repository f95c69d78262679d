"""The record of a request: how its charges settle, and that the released form of it still reads."""

import math

import pytest
from msgspec import msgpack

from trimtab.dialects.base import Usage
from trimtab.ledger.entry import storable
from trimtab.telemetry.record import Charge, Figures, RequestRecord

# Every field that release 0.1 wrote, each away from its default.
RELEASED_ROW = {
    "id": "a1", "time": 5, "team": "web", "user": "u", "conversation": "c", "thread": "t", "model": "m",
    "dialect": "openai", "mode": "shadow", "rollout": 0.5, "local": True, "outcome": "shadow", "status": 201,
    "error": "e", "step": 3, "idle_seconds": 1.5, "window": 8192, "tokens_received": 100, "tokens_sent": 60,
    "tokens_extra": 5, "direct_usd": 1.0, "sent_usd": 0.5, "direct_cost": 9.0, "sent_cost": 8.0,
    "usage": {"prompt": 60}, "layers": {"task": 60}, "removed": {"clear": 40}, "breaks": ["clear"], "overflow": "fit",
    "own_calls": ["context_recall"], "repeats": 1, "failed_stages": ["notes"], "decisions_left_out": 2,
    "decisions": [{"step": 3, "stage": "clear", "subject": "r1ab", "reason": "old", "tokens": 40}],
    "overhead_seconds": 0.1, "total_seconds": 2.0,
}  # fmt: skip
PRICED = Charge(1000, 400, 0.012, 0.006, {"history": 100, "new_input": 300}, token_usd=1e-5)


def closed(*charges, forecast=None, status=200):
    record = RequestRecord()
    for charge in charges:
        record.answered(Usage(100, 10), charge)
    if forecast:
        record.went_round(Figures(forecast=forecast))
    record.closed(status)
    return record


def test_a_released_row_reads_whole():
    record = msgpack.decode(msgpack.encode(RELEASED_ROW), type=RequestRecord)
    assert msgpack.decode(msgpack.encode(record)) == RELEASED_ROW
    bare = msgpack.decode(msgpack.encode({"id": "a", "time": 1, "team": "t"}), type=RequestRecord)
    assert (bare.status, bare.mode, bare.outcome, bare.failed) == (200, "enforce", "unchanged", False)


def test_a_closed_record_survives_the_store():
    record = storable(closed(PRICED, forecast=PRICED))
    assert msgpack.decode(msgpack.encode(record), type=RequestRecord) == record


def test_the_causes_add_up_to_the_dollars_paid():
    record = closed(PRICED, PRICED)
    assert record.causes == pytest.approx({"history": 0.002, "new_input": 0.006, "output": 0.004})
    assert (record.direct_usd, record.sent_usd, record.usage) == (0.024, 0.012, {"prompt": 200, "completion": 20})


def test_one_call_with_no_price_leaves_the_whole_request_in_tokens():
    record = closed(PRICED, Charge(0, 50, causes={"rereads": 50}))
    assert (record.unit, record.sent_cost, sum(record.causes.values())) == ("cost", 450, 450)


@pytest.mark.parametrize(("status", "cost"), [(200, 400), (0, 400), (429, 0)])
def test_an_unanswered_call_counts_as_forecast_unless_it_was_turned_away(status, cost):
    assert closed(forecast=PRICED, status=status).sent_cost == cost


@pytest.mark.parametrize("amount", [-1, math.nan, math.inf])
def test_an_absurd_charge_spoils_nothing(amount):
    assert closed(PRICED, PRICED._replace(sent=amount)).counts()["sent_usd"] == 0.006
