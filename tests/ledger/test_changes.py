"""The text of each cut, which outlasts the whole prompts."""

import secrets

from hypothesis import given
from hypothesis import strategies as st

from tests.support.histories import TOOLS, opening, prose, step
from tests.support.ledger import entry, file
from trimtab.ledger.changes import Change, by_decision, narrowed
from trimtab.ledger.reader import LedgerReader, Viewer

SECRET = "sk-ant-api03-" + "Zq8vLm2Xw7Rt" * 7


def test_a_change_deep_in_a_long_text_stays_in_sight():
    same = prose(0, 2000)
    short = narrowed(Change("", "", f"{same}\nthe old line\n{same}", f"{same}\nthe new line\n{same}"), 1000)
    assert "\nthe old line\n" in short.before and "\nthe new line\n" in short.after
    assert short.before.count("characters not shown") == 2


@given(*[st.text("ab\n", max_size=300)] * 3, st.integers(16, 200))
def test_a_shortened_side_is_bounded_and_says_so(shared, before, after, size):
    change = Change("", "", shared + before, shared + after)
    short = narrowed(change, size)
    for whole, side in ((change.before, short.before), (change.after, short.after)):
        assert len(side) <= size + 110 and (side == whole or "characters not shown" in side)


def test_a_change_with_no_place_goes_by_its_subject():
    old, new = Change("r3ab", "", "a", "b"), Change("r3ab", "", "b", "c", 2)
    assert by_decision(["tools", "r3ab", "r3ab"], [old, new, Change("gone", "", "", "")]) == {1: old, 2: new}


async def test_each_cut_keeps_its_own_text_when_the_whole_prompts_give_way(start):
    policy = "results: {keep_last: 1, compact: off}\ncache: {breaks: always}\nrecord: prompts\nrecord_megabytes: 1"
    proxy, messages, ids = await start(policy), opening(), []
    messages[0]["content"] += "\n" + "\n".join(secrets.token_hex(30) for _ in range(600))  # does not compress
    for number in range(8):
        messages += step(number, f"result number {number}\nkey: {SECRET}\n{prose(number, 150)}")
        ids.append((await proxy.chat(messages, tools=TOOLS)).headers["x-trimtab-request-id"])
    await proxy.app.runtime.ledger.flush()
    await proxy.app.runtime.ledger.trim()
    reader = LedgerReader(proxy.app.runtime.store.ledger)
    found = await reader.request(Viewer(["default"]), ids[2])
    assert not found.prompts.is_whole and "received" not in found.as_json()
    text = "".join(change.before for change in found.prompts.changes)
    assert "result number 1" in text and "result number 0" not in text and SECRET[13:] not in text
    assert (await reader.request(Viewer(["default"], sender="another"), ids[2])).no_text == "withheld"
    await file(proxy.app.runtime.store, [old := entry(60), new := entry()])
    assert [(await reader.request(Viewer(["default"]), one.id)).no_text for one in (old, new)] == ["evicted", "skipped"]
