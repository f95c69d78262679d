import pytest

from tests.support.histories import TOOLS, assistant, prose, step, user
from trimtab.ledger.labels import rollout_place
from trimtab.ledger.totals import plural

CLEARING = "results: {keep_last: 0}\ncache: {breaks: always}\n"


async def enforced(proxy, count, minute=0, later=False):
    """The numbers of the conversations that were enforced. Their system prompt holds a clock."""
    found = set()
    for number in range(count):
        messages = [{"role": "system", "content": f"It is Monday, 14:{minute:02}."}, user(f"Task {number}")]
        reply = await proxy.chat(messages + [assistant("Yes?"), user("Go on")] * later)
        found |= set() if "x-trimtab-tokens-shadow" in reply.headers else {number}
    return found


async def test_a_conversation_keeps_its_side_over_steps_replicas_and_a_raised_share(start, tmp_path):
    first = await enforced(await start("rollout: 0.3"), 40)
    replica = await start("rollout: 30%\nrecord: off", store=f"sqlite:///{tmp_path}/other.db")
    assert 5 < len(first) < 20 and await enforced(replica, 40, minute=7, later=True) == first
    assert first < await enforced(await start("rollout: 0.7"), 40)
    assert await enforced(await start("rollout: 0"), 5) == set()


def test_a_tenth_is_a_tenth_and_no_release_deals_them_anew():
    places = [rollout_place("web", f"session-{number}") for number in range(20_000)]
    assert sum(place < 0.1 for place in places) == pytest.approx(2000, abs=130)
    assert places[0] == pytest.approx(0.851988711)


async def test_the_held_back_side_goes_on_unchanged_and_both_are_compared(start):
    proxy = await start(CLEARING + "rollout: 0.5\nprices: {input: 2, output: 10}")
    rewritten = 0
    for number in range(8):
        messages = [user(f"Task {number}"), *step(0, prose(0, 40)), *step(1, prose(1, 40))]
        seen = await proxy.sent(messages, tools=TOOLS, headers={"x-trimtab-conversation": f"c{number}"})
        rewritten += seen.json["messages"] != messages
    await proxy.sent([user("Asked for shadow, so no part of the comparison")], headers={"x-trimtab-mode": "shadow"})
    page = (await proxy.client.get("/trimtab/")).text
    assert rewritten == sum(rollout_place("default", f"c{number}") < 0.5 for number in range(8))
    assert (
        f"{plural(rewritten, 'conversation')} enforced, {8 - rewritten} in shadow" in page and "too few to tell" in page
    )
