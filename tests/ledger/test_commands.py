"""`trimtab stats` and `trimtab show`."""

import asyncio
import json

import pytest

from tests.support.histories import TOOLS, requests_of, run
from tests.support.ledger import entry, file
from trimtab.cli.main import main
from trimtab.conversation.decision import Decision

HOSTILE = "\x1b]0;x\x07[red]a"


@pytest.fixture
def trimtab(store_url, capsys):
    async def command(*words, status=0):
        assert await asyncio.to_thread(main, [*words, "--store", store_url]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in words else printed.out + printed.err

    return command


async def test_stats_groups_by_each_key(store, trimtab):
    entries = [entry(), entry(user="ann", model="big", conversation="d"), entry(team="web"), entry(9 * 86_400)]
    await file(store, entries)
    rows = (await trimtab("stats", "--json"))["rows"]
    assert [[row[key] for key in ("team", "requests", "direct_usd", "sent_usd")] for row in rows] == [
        ["default", 2, 2, 1.2],
        ["web", 1, 1, 0.6],
    ]
    for by, expected in (("model", {"m": 2, "big": 1}), ("user", {"": 2, "ann": 1})):
        assert {row[by]: row["requests"] for row in (await trimtab("stats", "--by", by, "--json"))["rows"]} == expected
    assert len((await trimtab("stats", "--by", "day", "--since", "2w", "--json"))["rows"]) == 2
    newest = await trimtab("stats", "--by", "conversation", "--team", "default", "--limit", "1", "--json")
    assert [row["conversation"] for row in newest["rows"]] == ["d"] and newest["more"]
    assert (await trimtab("stats")).startswith("trimtab saved $1.20, 40% of a direct bill of $3.00.\n3 requests since")


async def test_stats_by_agent_and_project_and_the_dearest_conversations(store, trimtab):
    known = {"agent": "Codex", "project": "depot"}
    entries = [entry(9, conversation="dear", direct_usd=9, sent_usd=8, **known), entry(user="ann", **known), entry()]
    await file(store, entries)
    for by, name in known.items():
        rows = (await trimtab("stats", "--by", by, "--json"))["rows"]
        assert {row[by]: row["requests"] for row in rows} == {name: 2, "": 1}
        assert [row[by] for row in (await trimtab("stats", "--by", by, "--user", "ann", "--json"))["rows"]] == [name]
    top = await trimtab("stats", "--by", "conversation", "--sort", "cost", "--limit", "1", "--json")
    assert [(row["conversation"], row["project"]) for row in top["rows"]] == [("dear", "depot")] and top["more"]
    assert "--sort goes with --by conversation" in await trimtab("stats", "--sort", "cost", status=1)


async def test_text_that_was_put_back_is_not_called_a_cut(store, trimtab):
    await file(store, [back := entry(decisions=[Decision(3, "window", "r6ab", "the question needs it", -300)])])
    assert "Put back, message 7: the question needs it (+300 tokens)" in await trimtab("show", back.id)


async def test_stats_compares_a_rollout(store, trimtab):
    def sides(numbers):
        return [entry(conversation=f"c{n}", mode=("enforce", "shadow")[n % 2], rollout=0.5) for n in numbers]

    await file(store, sides(range(10)))
    assert "too few to tell" in await trimtab("stats")
    await file(store, sides(range(10, 60)))
    (rollout,) = (await trimtab("stats", "--json"))["rollout"]
    assert rollout["conversations"] == {"enforced": 30, "shadow": 30} and rollout["usd"]["verdict"] == "lower"
    printed = " ".join((await trimtab("stats")).split())
    assert "dollars $0.60 $1.00 -$0.40 to -$0.40 lower steps 1.00 1.00 0.00 to 0.00" in printed


async def test_show_gives_each_cut_and_its_text_with_no_control_code(start, store_url, trimtab):
    proxy = await start(
        "results: {keep_last: 1, compact: off}\ncache: {breaks: always}\nrecord: prompts", store=store_url
    )
    messages = run(3)
    messages[5]["content"] = f"{HOSTILE}\n{messages[5]['content']}"
    replies = [await proxy.chat(history, tools=TOOLS, model=HOSTILE) for history in requests_of(messages)]
    await proxy.app.runtime.ledger.flush()
    earlier, last = (reply.headers["x-trimtab-request-id"] for reply in replies[-2:])
    printed = await trimtab("show", last)
    assert "Cleared, message 6: " in printed and r"- \x1b]0;x\x07[red]a" in printed and "+ [read_file" in printed
    assert f"in {earlier}:\n" in printed and "Cleared, message 4: " in printed
    assert "\x1b" not in printed + await trimtab("stats", "--by", "model")
    assert await trimtab("show", last, "--json") == (await proxy.client.get(f"/api/context/requests/{last}")).json()


async def test_show_with_no_id_lists_the_requests_that_were_cut_or_failed(store, trimtab):
    await file(store, [plain := entry(10)])
    assert f"The newest is {plain.id}." in await trimtab("show")
    cuts = [Decision(3, "clear", "r6-35ab", "why", 38_400), Decision(3, "thinking", "1 turns", "it was bound", 0)]
    cut, failed = entry(7200, decisions=cuts), entry(outcome="upstream_error", conversation="d", model=HOSTILE)
    await file(store, [cut, failed])
    printed = await trimtab("show")
    assert printed.index(failed.id) < printed.index("failed at the upstream") < printed.index(cut.id)
    assert "38.4k tokens cleared" in printed and plain.id not in printed and "\x1b" not in printed
    for flags in (["--before", "1h"], ["--conversation", "c"]):
        assert [one["id"] for one in (await trimtab("show", *flags, "--json"))["requests"]] == [cut.id]
    assert "signed thinking, 1 turn: it was bound\n" in await trimtab("show", cut.id)
    await file(store, [entry(decisions=cuts, mode="shadow")])
    assert (await trimtab("show")).count("in shadow: 38.4k") == 1


async def test_mistakes_are_named(store, trimtab):
    await store.check()
    assert "No requests are recorded" in await trimtab("stats")
    assert (await trimtab("stats", "--json"))["rows"] == []
    assert "--since takes an age" in await trimtab("stats", "--since", "a while", status=1)
    assert "has no request 'abc'" in await trimtab("show", "abc", status=1)
    await file(store, [entry(team="web")])
    assert "no team Web, only web" in await trimtab("stats", "--team", "Web")


def test_a_mistyped_store_is_not_taken_for_an_empty_one(tmp_path, capsys):
    assert main(["stats", "--store", f"sqlite://{tmp_path}/typo.db"]) == 1
    assert "there is no store at" in capsys.readouterr().err
