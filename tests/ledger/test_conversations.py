"""Conversations in order of cost, saving and time, with the figures of a period."""

import random

import pytest

from tests.support.ledger import entry, file
from trimtab.ledger.layout import DAY, HOUR, Bounds
from trimtab.ledger.reader import LedgerReader, Viewer
from trimtab.ledger.times import now

ALL = Viewer(["default", "web"])


def paid(conversation):
    return conversation.totals.as_json()["sent_usd"]


async def test_the_figures_and_the_order_are_those_of_the_period(store):
    dice, entries = random.Random(1), []
    for number in range(60):
        labels = {"conversation": f"c{number}", "team": ALL.teams[number % 2], "user": ("", "ann", "bob")[number % 3]}
        entries += [entry(dice.random() ** 2 * 4 * 86_400, sent_usd=dice.random(), **labels) for _ in range(8)]
    # The dearest of all, but not of the last day.
    entries += [entry(3 * 86_400, conversation=f"old{n}", direct_usd=900, sent_usd=500) for n in range(12)]
    entries += [entry(60, conversation=f"old{n}", direct_usd=0.002, sent_usd=0.001) for n in range(12)]
    await file(store, sorted(entries, key=lambda one: one.team))
    reader = LedgerReader(store.ledger)
    for since in (0, now() - DAY, now() - HOUR // 3):
        cost, saving = {}, {}
        for one in entries:
            if one.time >= since:
                cost[one.conversation] = cost.get(one.conversation, 0) + one.sent_usd
                saving[one.conversation] = saving.get(one.conversation, 0) + one.direct_usd - one.sent_usd
        found, _ = await reader.conversations(ALL, 100, since)
        assert {one.conversation: paid(one) for one in found} == pytest.approx(cost)
        for order, amounts in (("cost", cost), ("saving", saving)):
            top = await reader.top_conversations(ALL, order, 4, since)
            expected = sorted(amounts.values(), reverse=True)[:4]
            assert [amounts[one.conversation] for one in top] == pytest.approx(expected)
    assert {one.user for one in await reader.top_conversations(ALL._replace(user="ann"), "cost", 50, 0)} == {"ann"}


async def test_conversations_with_no_price_follow_those_with_one(store):
    unpriced = {"direct_usd": None, "sent_usd": None, "local": True}
    small, large = (entry(conversation=str(n), direct_cost=2 * n, sent_cost=n, **unpriced) for n in (100, 90_000))
    await file(
        store, [entry(9, conversation="priced", sent_usd=0.01), large, small, entry(conversation="100", **unpriced)]
    )
    top = await LedgerReader(store.ledger).top_conversations(ALL, "cost", 5, 0)
    assert [one.conversation for one in top] == ["priced", "90000", "100"]


async def test_a_side_call_does_not_take_away_the_agent_or_the_project(store):
    await file(store, [entry(9, agent="Codex", project="a=b"), entry(8, agent="Codex", project="a=b")])
    await file(store, [entry(7, project="other"), entry()])
    (found,), _ = await LedgerReader(store.ledger).conversations(ALL, 5)
    assert (found.agent, found.project, found.totals.count("requests")) == ("Codex", "a=b", 4)


async def test_a_period_is_known_after_its_requests_have_given_way(store):
    steps = [entry(hours * 3600, conversation="long") for hours in (30, 20, 10)]
    await file(store, [*steps, *(entry(conversation="") for _ in range(900))], Bounds(30, 1))
    while await store.ledger.trim(now()):
        pass
    reader = LedgerReader(store.ledger)
    assert not await reader.request(ALL, steps[-1].id)
    found = await reader.conversation("default", "", "long", now() - DAY)
    assert (paid(found), found.beyond_period) == (1.2, False)
