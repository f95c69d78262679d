"""Totals and comparisons agree with what the requests themselves add up to."""

import random
import statistics

import pytest
from msgspec import msgpack

from tests.support.ledger import BOUNDS, entry, file
from trimtab.ledger.comparison import compare
from trimtab.ledger.layout import DAY, HOUR, MINUTE, Bounds, pool_of, rows_of
from trimtab.ledger.reader import LedgerReader, Viewer
from trimtab.ledger.times import BadTime, now, parse_time
from trimtab.ledger.totals import Totals
from trimtab.ledger.wording import gaps_of
from trimtab.store.ledger_rows import END_OF_TIME, ROW_OVERHEAD_BYTES, Row, add_counts
from trimtab.telemetry.record import CAUSES

ALL = Viewer(["default"])
BUSY = {"agent": "Claude Code", "project": "billing-service", "breaks": ["clear"], "status": 500}
BUSY |= {"causes": dict.fromkeys(CAUSES, 0.06), "avoidable": 0.1, "removed": {"clear": 40}}


def totals_of(*entries):
    totals = Totals()
    for one in entries:
        add_counts(totals.counts, one.counts())
    return totals


async def test_any_period_adds_up_to_its_requests(store):
    dice = random.Random(1)
    entries = [
        entry(86_400 * 10 * dice.random() ** 3, sent_usd=dice.random(), user=dice.choice(["", "ann", "bob"]))
        for _ in range(400)
    ]
    for start in range(0, 400, 50):
        await file(store, entries[start : start + 50])
    reader, moment = LedgerReader(store.ledger), now()
    for age, grain in ((7 * MINUTE, MINUTE), (5 * HOUR, MINUTE), (30 * HOUR, MINUTE), (7 * DAY, HOUR), (moment, HOUR)):
        since = moment - age
        inside = [one for one in entries if one.time >= since - since % grain]
        summary = await reader.summary(ALL, since, by_user=True)
        assert summary.totals.counts == pytest.approx(totals_of(*inside).counts)
        for user in ("", "ann", "bob"):
            own = totals_of(*(one for one in inside if one.user == user))
            assert summary.groups["user"][user].counts == pytest.approx(own.counts)
        assert (await reader.summary(ALL._replace(user="bob"), since)).totals.counts == pytest.approx(own.counts)
        assert sum(day.count("requests") for day in summary.groups["day"].values()) == len(inside)


async def trimmed(store):
    while await store.ledger.trim(now()):
        pass
    return LedgerReader(store.ledger)


async def test_totals_by_user_stay_whole_when_their_hours_give_way(store):
    entries = [entry(hour * 3600, user=f"u{user}", conversation="") for hour in range(60) for user in range(10)]
    await file(store, entries, Bounds(30, 1))
    asked = now() - 50 * HOUR
    summary = await (await trimmed(store)).summary(ALL, asked, by_user=True)
    assert summary.since == asked - asked % DAY and not summary.unsplit.counts and not summary.whole_since
    inside = sum(one.time >= summary.since for one in entries)
    assert {user: one.count("requests") for user, one in summary.groups["user"].items()} == {
        f"u{user}": inside // 10 for user in range(10)
    }


async def test_totals_by_user_that_gave_way_are_not_passed_off_as_nobodys(store):
    entries = [entry(day * 86_400, user=f"u{user}", conversation="") for day in range(20) for user in range(30)]
    await file(store, [*entries, entry()], Bounds(30, 1))
    summary = await (await trimmed(store)).summary(ALL, 0, by_user=True)
    users, unsplit = summary.groups["user"], summary.unsplit.count("requests")
    assert users[""].count("requests") == 1 and unsplit > 0
    assert sum(one.count("requests") for one in users.values()) + unsplit == 601
    assert f"by user and project of {unsplit} requests from before" in gaps_of(summary, 0)[0]


def test_the_default_size_holds_a_month_of_200_users_on_three_models():
    writes = rows_of("default", BOUNDS, [entry(user="someone@example.com", model="claude-opus-4-8", **BUSY)])
    ((pool, (row,)),) = [item for item in writes.items() if item[0].name.startswith("user-days")]
    assert 200 * 31 * 3 * (len(msgpack.encode(row)) + ROW_OVERHEAD_BYTES) < pool.size


async def test_a_total_that_holds_only_a_models_name_is_read(store):
    start = now() - now() % DAY
    old = Row(f"{start}\n\n'm'", start, start, body=msgpack.encode("m"), counts=entry().counts())
    await store.ledger.append("old", {pool_of("days", "default", BOUNDS): [old]})
    await file(store, [entry(agent="Codex")])
    groups = (await LedgerReader(store.ledger).summary(ALL, 0)).groups
    assert groups["model"]["m"].count("requests") == 2 and set(groups["agent"]) == {"", "Codex"}


async def test_pages_hold_each_request_once_even_within_one_microsecond(store):
    moment = now()
    entries = [entry(time=moment - back) for back in (0, 1, 1, 2, 3, 3, 3, 3, 3, 4, 5)]
    await file(store, entries)
    seen, until = [], END_OF_TIME
    while until:
        page, until = await LedgerReader(store.ledger).requests(ALL, 2, until=until)
        seen += page
    assert sorted(one.id for one in seen) == [one.id for one in entries]
    assert [one.time for one in seen] == [one.time for one in entries]


def test_sent_is_what_was_really_paid():
    figures = totals_of(entry(), entry(mode="shadow"), entry(outcome="refused", status=400, usage={})).as_json()
    assert (figures["requests"], figures["direct_usd"], figures["sent_usd"], figures["errors"]) == (3, 2, 1.6, 1)
    assert figures["shadow"] == {"requests": 1, "direct_usd": 1, "sent_usd": 0.6}


UNPRICED = {"direct_usd": None, "sent_usd": None, "direct_cost": 1000, "sent_cost": 480}


@pytest.mark.parametrize(
    ("entries", "sentence"),
    [
        ([entry(), entry(mode="shadow")], "trimtab saved $0.40, 40% of a direct bill of $1.00."),
        ([entry(sent_usd=1.05)], "trimtab lost $0.050, 5.0% of a direct bill of $1.00."),
        ([entry(mode="shadow")], "In shadow mode, trimtab would have saved $0.40, 40% of a direct bill of $1.00."),
        ([entry(**UNPRICED)], "trimtab saved 52% of the prompt bill of unpriced models."),
        (
            [entry(**UNPRICED, local=True, window=80)],
            "trimtab rescued 1 oversized prompt and saved 52% of the prefill of local models.",
        ),
        ([entry(outcome="upstream_error", status=500, usage={})], "Nothing was billed for 1 request."),
    ],
)
def test_the_first_sentence(entries, sentence):
    assert totals_of(*entries).sentences()[0] == sentence


async def test_the_sides_of_a_rollout_are_compared_by_whole_conversations(store):
    dice, entries, paid = random.Random(2), [], {"enforce": [], "shadow": []}
    for number in range(90):
        mode = "shadow" if number % 3 else "enforce"
        fields = {"conversation": f"c{number}", "mode": mode, "rollout": 0.3}
        steps = [entry(dice.random() * 9000, direct_usd=1 + dice.random(), **fields) for _ in range(dice.randint(3, 7))]
        paid[mode].append(sum(one.direct_usd if mode == "shadow" else one.sent_usd for one in steps))
        entries += steps
    dice.shuffle(entries)
    for start in range(0, len(entries), 40):
        await file(store, [*entries[start : start + 40], entry(mode="shadow", direct_usd=500.0)])
    (found,) = (await LedgerReader(store.ledger).summary(ALL, 0)).comparisons
    usd, steps, errors = found.differences
    means = [statistics.mean(side) for side in paid.values()]
    ours, theirs = map(statistics.variance, paid.values())
    pooled = (29 * ours + 59 * theirs) / 88
    margin = 2.045 * max(ours / 30 + theirs / 60, pooled / 30 + pooled / 60) ** 0.5  # t at 29 degrees of freedom
    assert (found.enforced, found.shadow, usd.enforced, usd.shadow) == pytest.approx((30, 60, *means))
    assert usd.interval == pytest.approx((means[0] - means[1] - margin, means[0] - means[1] + margin), rel=1e-3)
    assert (usd.verdict, steps.verdict, errors.verdict) == ("lower", "no clear difference", "no clear difference")
    assert errors.interval[1] > 0.05


def side(costs):
    return {"conversations": len(costs), "usd": sum(costs), "usd_squared": sum(cost**2 for cost in costs)}


def test_29_conversations_are_too_few():
    assert compare("t", 0.1, side([1] * 29), side([9] * 900)).differences[0].verdict == "too few to tell"
    assert compare("t", 0.1, {}, side([9])).differences[0].cells() == ["-", "$9.00", "-"]


def test_equal_sides_are_seldom_told_apart():
    dice = random.Random(3)

    def drawn(count):
        return side([dice.lognormvariate(0, 1) for _ in range(count)])

    verdicts = [compare("t", 0.1, drawn(30), drawn(270)).differences[0].verdict for _ in range(500)]
    assert max(verdicts.count("lower"), verdicts.count("higher")) <= 0.025 * len(verdicts)


@pytest.mark.parametrize("text", ["2026-03-02T14:05Z", "2026-03-02 14:05", "2026-03-02T15:05:00 01:00", "1772460300"])
def test_times_as_people_type_them(text):
    assert parse_time(text, "since") == 1_772_460_300_000_000


@pytest.mark.parametrize("text", ["", "7", "-1d", "yesterday", "2026-13-01", "\ud800"])
def test_a_bad_time_is_named(text):
    with pytest.raises(BadTime, match="--since takes an age"):
        parse_time(text, "--since")
