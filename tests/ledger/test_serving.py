"""The ledger behind a running proxy: what is recorded, who may read it, and what a dead store costs."""

import asyncio
import hashlib
import json

import pytest

from tests.support.histories import TOOLS, assistant, opening, prose, requests_of, run, step, user
from tests.support.redis_server import RedisServer
from tests.support.stores import recovered
from trimtab.conversation.decision import Decision
from trimtab.ledger import writer
from trimtab.ledger.entry import storable
from trimtab.ledger.reader import LedgerReader, Viewer
from trimtab.telemetry.record import RequestRecord

ID = "x-trimtab-request-id"
ROUTE = "/api/context/requests"
CLEARING = "results: {keep_last: 1}\ncache: {breaks: always}\n"
SECRET = "sk-live-4f9Ab27cD81eF0a3b5c6"


async def listed(proxy, team="", headers=None, **query):
    response = await proxy.client.get(f"{team and '/t/'}{team}{ROUTE}", params=query, headers=headers)
    assert response.status_code == 200, response.text
    return response.json()["requests"]


async def shown(proxy, reply):
    return (await proxy.client.get(f"{ROUTE}/{reply.headers[ID]}")).json()


async def test_a_run_is_recorded_with_its_money_and_its_own_decisions(start, store_url, log):
    proxy = await start(CLEARING + "prices: {input: 2, output: 10}", store=store_url)
    replies = [await proxy.chat(messages, tools=TOOLS) for messages in requests_of(run(5))]
    entries = (await listed(proxy))[::-1]
    assert [one["id"] for one in entries] == [reply.headers[ID] for reply in replies]
    assert [one["step"] for one in entries] == list(range(6)) and len({one["conversation"] for one in entries}) == 1
    assert [str(one["tokens_sent"]) for one in entries] == [one.headers["x-trimtab-tokens-sent"] for one in replies]
    cleared = [cut for one in entries for cut in one["decisions"] if cut["stage"] == "clear"]
    assert len({cut["subject"] for cut in cleared}) == len(cleared) == 4 and all(cut["reason"] for cut in cleared)
    last = await shown(proxy, replies[-1])
    assert last == entries[-1] and last["usage"] == {"prompt": proxy.upstream.last.conversation.tokens, "completion": 5}
    counted = (await proxy.metrics()).total("bill_usd_total", side="sent")
    assert sum(one["sent_usd"] for one in entries) == pytest.approx(counted) and counted > 0
    assert f"usd={last['direct_usd']:.4f}->{last['sent_usd']:.4f}" in log.text and f"id={last['id']}" in log.text


async def test_every_reply_to_a_prompt_has_an_id(start):
    proxy = await start(window=2048)
    replies = {
        "unchanged": await proxy.chat([user("Hi")], "messages", stream=True),
        "bypassed": await proxy.client.post("/v1/chat/completions", content=b"not JSON"),
        "refused": await proxy.chat([user(prose(1, 900))]),
    }
    for outcome, reply in replies.items():
        assert (await shown(proxy, reply))["outcome"] == outcome
    assert ID in (await proxy.chat([user("Hi")], team="nobody")).headers
    assert ID not in (await proxy.client.get("/v1/models")).headers


async def test_by_default_no_text_of_a_prompt_is_stored(start, tmp_path):
    proxy = await start(CLEARING + "history: {keep_last: 2}\nnotes: {episode_after_calls: 99}")
    for messages in requests_of(run(5)):
        reply = await proxy.chat(messages, tools=TOOLS)
    assert not {"received", "sent", "changes"} & set(await shown(proxy, reply))
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("store.db*"))
    assert reply.headers[ID].encode() in stored
    assert not any(word in stored for word in (b"PELICAN", b"item_0", b"src/part", b"careful build"))


def test_a_subject_that_is_not_in_our_words_is_dropped():
    subjects = ["r3ab", "r1-9cd r12-20ef", "12 tools pruned", "context_recall, context_ask", "read_file secrets.txt"]
    record = RequestRecord(decisions=[Decision(1, "clear", subject, "why", 5) for subject in subjects])
    assert [cut.subject for cut in storable(record).decisions] == [*subjects[:4], ""]


@pytest.mark.parametrize("dialect", ["openai", "messages", "responses", "ollama"])
async def test_recorded_prompts_are_whole_but_for_their_secrets(start, dialect):
    proxy = await start(CLEARING + "record: prompts")
    first = f"OPENAI_KEY={SECRET}\n{prose(0, 60)}"
    messages = [*opening(), *step(0, first, arguments={"password": "hunter2!"}), *step(1, prose(1, 60))]
    for history in requests_of(messages):
        reply = await proxy.chat(history, dialect, tools=TOOLS, api_key="8f3a9c2e71b4d6")
    found = await shown(proxy, reply)
    assert not any(secret in json.dumps(found) for secret in (SECRET, "hunter2", "8f3a9c2e71b4d6"))
    assert found["sent"].keys() == proxy.upstream.last.json.keys()
    assert "item_0_59" in json.dumps(found["received"]) and "tokens cleared" in json.dumps(found["sent"])
    (change,) = [change for change in found["changes"] if change["source"].startswith("read_file")]
    assert change["before"] == first.replace(SECRET, "[masked key]") and "tokens cleared" in change["after"]


async def test_steps_that_were_replaced_show_what_stands_for_them(start):
    proxy = await start("history: {keep_last: 2}\ncache: {breaks: always}\nrecord: prompts")
    for messages in requests_of(run(5)):
        reply = await proxy.chat(messages, tools=TOOLS)
    change = next(change for change in (await shown(proxy, reply))["changes"] if "-" in change["subject"])
    assert change["source"] == "messages 3 to 8" and "item_2_59" in change["before"]
    assert change["after"] and change["after"] in proxy.upstream.last.text


async def test_record_off_keeps_nothing(start):
    proxy = await start('models: {"private*": {record: off}}')
    kept = await proxy.chat([user("Hi")])
    assert ID in (await proxy.chat([user("Hi")], model="private-1")).headers
    assert [one["id"] for one in await listed(proxy)] == [kept.headers[ID]]


async def test_a_team_and_a_user_see_only_their_own(start, store_url):
    locked = f"api_keys_sha256: [{hashlib.sha256(b'k1').hexdigest()}]"
    proxy, key = await start(teams={"web": locked}, store=store_url), {"authorization": "Bearer k1"}
    ann, bob = (key | {"x-trimtab-user": name} for name in ("ann", "bob"))
    hers = (await proxy.chat([user("Hi")], headers=ann | {"x-session-id": "s"})).headers[ID]
    his = (await proxy.chat([user("Hi")], headers=bob | {"x-session-id": "s"})).headers[ID]
    assert [one["id"] for one in await listed(proxy, headers=key, conversation="s")] == [his, hers]
    assert [one["id"] for one in await listed(proxy, headers=key, user="ann")] == [hers]
    assert [one["id"] for one in await listed(proxy, headers=bob, conversation="s")] == [his]
    assert await listed(proxy) == await listed(proxy, headers=bob, user="ann") == []
    for path, headers, status in (("", None, 404), ("/t/web", None, 401), ("", bob, 404), ("", ann, 200)):
        assert (await proxy.client.get(f"{path}{ROUTE}/{hers}", headers=headers)).status_code == status
        for query in (f"request={hers}", f"find={hers}", "team=web&user=ann&conversation=s"):
            assert (await proxy.client.get(f"{path}/trimtab/?{query}", headers=headers)).status_code == status
    assert "No requests yet" in (await proxy.client.get("/trimtab/")).text


async def test_the_list_is_paged_and_bounded_by_time(start):
    proxy = await start()
    ids = [(await proxy.chat([user(f"Question {n}")])).headers[ID] for n in range(5)][::-1]
    first = (await proxy.client.get(ROUTE, params={"limit": 3})).json()
    rest = (await proxy.client.get(ROUTE, params={"limit": 3, "until": first["next_until"]})).json()
    assert [one["id"] for one in first["requests"] + rest["requests"]] == ids and rest["next_until"] is None
    assert [one["id"] for one in await listed(proxy, since=first["requests"][1]["time"])] == ids[:2]
    for name, value in (("since", "soon"), ("until", "9" * 30), ("limit", "0"), ("limit", "²")):
        response = await proxy.client.get(ROUTE, params={name: value})
        assert response.status_code == 400 and name in response.text


async def test_agents_own_headers_label_the_ledger_and_not_the_notes(start):
    proxy = await start()
    device = json.dumps({"device_id": "ab" * 32, "account_uuid": "", "session_id": "s1"})
    await proxy.chat([user("a")], "messages", headers={"x-claude-code-session-id": "s1"}, metadata={"user_id": device})
    await proxy.chat([user("b")], "responses", headers={"session-id": "s2", "thread-id": "t"})
    await proxy.chat([user("c")], headers={"x-session-id": "child", "x-parent-session-id": "s3"})
    labels = [(one["user"], one["conversation"]) for one in await listed(proxy)]
    assert labels == [("", "s3"), ("", "s2"), ("claude-code-abababababab", "s1")]
    await proxy.client.post("/api/context/notes", json={"text": "The port is 80."}, headers={"session-id": "s2"})
    assert len((await proxy.client.get("/api/context/notes")).json()["notes"]) == 1


async def test_runs_that_share_a_preamble_are_told_apart_by_their_tasks(start):
    proxy, preamble = await start(), [user("This is the folder."), assistant("Got it. Thanks for the context!")]
    for messages in ([user("Mend a")], [user("Mend a"), assistant("Done"), user("And b")], [user("Mend c")]):
        await proxy.chat([*preamble, *messages])
    other, later, first = (one["conversation"] for one in await listed(proxy))
    assert first == later != other


@pytest.mark.slow
async def test_a_frozen_store_costs_no_request_and_loses_no_entry(start, tmp_path):
    with RedisServer(tmp_path) as redis:
        proxy = await start(store=redis.url)
        ledger, reader = proxy.app.runtime.ledger, LedgerReader(proxy.app.runtime.store.ledger)
        await proxy.sent([user("Before")])
        await ledger.flush()
        redis.freeze()
        for number in range(3):
            await proxy.sent([user(f"During {number}")])
        await ledger.flush()  # Redis runs this batch when it thaws, and is then sent it again
        assert (await proxy.client.get(ROUTE)).status_code == (await proxy.client.get("/trimtab/")).status_code == 503
        redis.thaw()
        await recovered(reader.teams)
        await ledger.flush()
        assert (await reader.summary(Viewer(["default"]), 0)).totals.count("requests") == 4


@pytest.mark.slow
async def test_what_waits_for_a_dead_store_is_bounded(start, monkeypatch, tmp_path):
    monkeypatch.setattr(writer, "MAX_WAITING", 2)
    with RedisServer(tmp_path) as redis:
        redis.kill()
        proxy = await start(store=redis.url)
        for number in range(8):
            await proxy.sent([user(f"Question {number}")])
        assert (await proxy.metrics()).total("fail_opens_total", stage="ledger") >= 4


async def test_it_is_written_and_trimmed_with_nobody_asking(start, monkeypatch):
    monkeypatch.setattr(writer, "FLUSH_SECONDS", 0.01)
    monkeypatch.setattr(writer, "TRIM_AFTER_BYTES", 0)
    proxy = await start("record: prompts\nrecord_megabytes: 1")
    reader, everyone = LedgerReader(proxy.app.runtime.store.ledger), Viewer(["default"])
    noise = (" ".join(hashlib.sha256(b"%d %d" % (n, m)).hexdigest() for m in range(600)) for n in range(10))
    ids = [(await proxy.chat([user(text)])).headers[ID] for text in noise]
    async with asyncio.timeout(30):
        while not await reader.request(everyone, ids[-1]) or (await reader.request(everyone, ids[0])).prompts:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    assert (await reader.request(everyone, ids[-1])).prompts
