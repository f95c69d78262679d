import asyncio

import pytest
from aiohttp import web

from tests.support.histories import TOOLS, assistant, opening, prose, requests_of, run, step, user
from tests.support.wire import CHAT_DIALECTS, convert
from trimtab.conversation.layers import LAYERS

NOTES = "/api/context/notes"
DEPLOYS = "Deploys of the ledger run on Tuesdays."
ASKING = [user("When do deploys of the ledger run?")]
FOLDING = "cache: {breaks: always}\nhistory: {keep_last: 2, summary: model%s}\n"


async def add(proxy, text, path=NOTES, headers=None, **fields):
    response = await proxy.client.post(path, json={"text": text, **fields}, headers=headers)
    assert response.status_code == 201, response.text
    return response.json()


async def listed(proxy, path=NOTES, **options):
    return [note["text"] for note in (await proxy.client.get(path, **options)).json()["notes"]]


async def test_notes_are_written_listed_replaced_and_deleted(start):
    proxy = await start()
    await add(proxy, "Old.", key="k")
    note = await add(proxy, DEPLOYS, key="k", kind="constraint", confidence=0.8, source="wiki", tags=["ops"])
    assert (note["kind"], note["confidence"], note["source"], note["tags"]) == ("constraint", 0.8, "wiki", ["ops"])
    assert await listed(proxy) == await listed(proxy, params={"q": "ledger"}) == [DEPLOYS]
    assert await listed(proxy, params={"kind": "fact"}) == []
    assert (await proxy.client.delete(f"{NOTES}/{note['id']}")).status_code == 200
    assert (await proxy.client.delete(f"{NOTES}/{note['id']}")).status_code == 404
    assert await listed(proxy) == []


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{}", 400, "text"),
        (b"[", 400, "JSON"),
        (b'{"text": "a", "kind": "rumour"}', 400, "kind"),
        (b'{"text": "a", "confidence": 1e999}', 400, "confidence"),
        (b'{"text": "%s"}' % (b"a" * 40_000), 413, "limit"),
    ],
    ids=["empty", "broken", "kind", "confidence", "size"],
)
async def test_a_bad_note_gets_an_error_that_names_the_cause(start, body, status, cause):
    response = await (await start()).client.post(NOTES, content=body)
    assert response.status_code == status and cause in response.json()["error"]


async def test_the_writer_is_told_what_was_masked(start):
    proxy = await start(teams={"sales": "notes: {allow_contacts: true}"})
    text = "Write to ada@example.org, password: hunter2hunter2"
    strict, lenient = await add(proxy, text), await add(proxy, text, f"/t/sales{NOTES}")
    assert len(strict["masked"]) == 2 and "ada@" not in strict["text"]
    assert "ada@example.org" in lenient["text"] and "hunter2" not in lenient["text"]


@pytest.mark.parametrize("dialect", CHAT_DIALECTS)
async def test_a_note_attaches_to_its_question_once_and_no_later_write_changes_it(start, dialect):
    one = await start()
    other = await start(upstream=one.upstream)
    await add(one, DEPLOYS, key="deploys", source="wiki")
    first = await one.sent(ASKING, dialect)
    assert first.texts[0].startswith(ASKING[0]["content"]) and DEPLOYS in first.texts[0] and "wiki" in first.texts[0]
    history = [*ASKING, assistant("Tuesdays."), user("Do ledger deploys run on holidays?")]
    second = await other.sent(history, dialect)
    assert second.extends(first) and second.text.count(DEPLOYS) == 1
    await add(one, "Deploys of the ledger run on Fridays.", key="deploys")
    third = await one.sent([*history, assistant("No."), user("So when do ledger deploys run?")], dialect)
    assert third.extends(second) and "Fridays" in third.texts[-1]


async def test_nothing_relevant_means_the_clients_own_bytes(start):
    proxy = await start()
    await add(proxy, DEPLOYS)
    response = await proxy.chat([user("What is the tallest mountain?")])
    assert proxy.upstream.last.body == response.request.content


async def test_a_conversation_that_opens_alike_is_decided_afresh_and_the_older_one_keeps_its_bytes(start):
    one = await start()
    history = [*ASKING, assistant("No idea."), user("Pity.")]
    await one.sent(ASKING)
    before = await one.sent(history)
    await add(one, DEPLOYS)
    assert DEPLOYS in (await one.sent(ASKING)).text
    restarted = await start(upstream=one.upstream)
    assert (await restarted.sent([*history, assistant("Yes."), user("Bye.")])).extends(before)


async def test_a_deleted_note_leaves_a_running_conversation_at_the_price_of_one_break(start):
    proxy = await start()
    note, history = await add(proxy, DEPLOYS), [*ASKING, *step(0, "a"), *step(1, "b"), *step(2, "c"), *step(3, "d")]
    *early, next_, last = requests_of(history)
    for messages in early:
        assert DEPLOYS in (await proxy.sent(messages, tools=TOOLS)).text
    await proxy.client.delete(f"{NOTES}/{note['id']}")
    without = await proxy.sent(next_, tools=TOOLS)
    assert DEPLOYS not in without.text
    assert (await proxy.sent(last, tools=TOOLS)).extends(without)
    assert (await proxy.metrics()).by("reason", "cache_breaks_total") == {"notes": 1}


@pytest.mark.parametrize(
    ("mine", "theirs"),
    [
        ({"X-Trimtab-Team": "a"}, {"X-Trimtab-Team": "b"}),
        ({"X-Trimtab-User": "ann"}, {"X-Trimtab-User": "bo"}),
        ({"X-Trimtab-Conversation": "1"}, {"X-Session-Id": "2"}),
    ],
)
async def test_no_team_user_or_conversation_sees_anothers_notes(start, mine, theirs):
    proxy = await start(teams={"a": "", "b": ""})
    note = await add(proxy, DEPLOYS, headers=mine)
    assert DEPLOYS in (await proxy.sent(ASKING, headers=mine)).text
    for stranger in (theirs, {}):
        assert DEPLOYS not in (await proxy.client.get("/api/context/summary", headers=stranger)).text
        assert await listed(proxy, headers=stranger) == []
        assert (await proxy.client.delete(f"{NOTES}/{note['id']}", headers=stranger)).status_code == 404
    for stranger in (theirs, {}):
        assert DEPLOYS not in (await proxy.sent([*ASKING, assistant("Hm."), *ASKING], headers=stranger)).text


async def test_the_bodys_user_scopes_notes_too(start):
    proxy = await start()
    await add(proxy, DEPLOYS, user="ann")
    assert DEPLOYS in (await proxy.sent(ASKING, user="ann")).text
    assert DEPLOYS not in (await proxy.sent(ASKING, user="bo")).text


async def test_notes_never_take_more_than_the_window_allows(start):
    proxy = await start(window=1024)
    for number in range(3):
        await add(proxy, f"Deploys of the ledger run like this:\n{prose(number, 40)}", kind="document")
    assert (await proxy.sent(ASKING)).conversation.tokens < 1024 - 128


async def test_a_finished_stretch_becomes_one_episode_of_its_conversation(start):
    proxy, label = await start(), {"X-Trimtab-Conversation": "c1"}
    history = [*run(2, lines=2), *step(2, "Error: disk full", name="run_command")]
    await proxy.sent(run(2, lines=2), tools=TOOLS, headers=label)
    await proxy.idle()
    assert await listed(proxy, headers=label) == []
    await proxy.sent(history, tools=TOOLS, headers=label)
    await proxy.idle()
    again = await proxy.sent(
        [*history, assistant("ok"), user("Why did the nightly export fail?")], tools=TOOLS, headers=label
    )
    await proxy.idle()
    [episode] = await listed(proxy, headers=label)
    assert "read_file" in episode and "disk full" in episode
    assert await listed(proxy) == []
    assert "Asked:" not in again.text
    assert "disk full" in (await proxy.sent([user("Why did the nightly export fail?")], headers=label)).text


async def test_a_given_trace_becomes_an_episode(start):
    proxy = await start()
    trace = [
        {"tool": "search", "input": {"q": "ledger"}, "output": "3 hits", "duration_ms": 100, "success": True},
        {"tool": "search", "input": "x", "output": "timed out", "duration_ms": 300.5, "success": False},
        {"tool": "fetch", "output": "token=ghp_" + "a1B2" * 9},
    ]
    response = await proxy.client.post("/api/context/trace/compress", json={"trace": trace})
    search = response.json()["tools"]["search"]
    assert (search["count"], search["successes"], search["failures"]) == (2, 1, 1)
    assert search["mean_duration_ms"] == response.json()["mean_duration_ms"]["search"] == pytest.approx(200.25, abs=0.1)
    assert await listed(proxy) == [response.json()["text"]] and "a1B2" not in response.json()["text"]
    bad = await proxy.client.post("/api/context/trace/compress", json={"trace": [trace[0], {"duration_ms": 1}]})
    assert bad.status_code == 400 and "trace[1]" in bad.text


@pytest.mark.parametrize("dialect", CHAT_DIALECTS)
async def test_inspect_shows_what_would_be_sent_and_calls_no_model(start, dialect):
    proxy = await start("budget: {max_tokens: 3000}")
    await add(proxy, "The nightly export fails when the disk is full.")
    request = convert(dialect, {"model": "m", "messages": run(8), "tools": TOOLS})
    answer = (await proxy.client.post("/api/context/inspect", json=request)).json()
    assert not proxy.upstream.prompts and answer["dialect"] == dialect
    assert (await proxy.client.get("/api/context/budget")).json()["used_tokens"] == 0
    seen = await proxy.sent(run(8), dialect, tools=TOOLS)
    assert answer["request"] == seen.json
    assert tuple(answer["layers"]) == LAYERS and sum(answer["layers"].values()) == seen.conversation.tokens
    assert answer["layers"]["notes"] and all(decision["reason"] for decision in answer["decisions"])


async def test_budget_and_summary_tell_of_the_latest_request_that_was_no_side_call(start):
    proxy, label = await start(window=8192), {"X-Session-Id": "s"}
    await add(proxy, DEPLOYS)
    seen = await proxy.sent(ASKING, tools=TOOLS, headers=label)
    await proxy.sent([user("Write a title for this chat.")], headers=label)
    budget = (await proxy.client.get("/api/context/budget")).json()
    used = seen.conversation.tokens
    assert (budget["max_tokens"], budget["used_tokens"], budget["remaining_tokens"]) == (8192, used, 8192 - used)
    assert sum(budget["layers"].values()) == used and budget["layers"]["question"]
    summary = (await proxy.client.get("/api/context/summary")).json()
    assert [note["text"] for note in summary["latest"]["notes"]] == [DEPLOYS]
    assert (await proxy.metrics()).total("cache_breaks_total") == 0


@pytest.mark.parametrize("dialect", CHAT_DIALECTS)
async def test_a_models_summary_is_made_once_adds_to_the_block_and_is_charged(start, dialect):
    proxy = await start(FOLDING % ", summary_model: small")
    proxy.upstream.script.append({"text": "The export needs more disk."})
    seen = await proxy.sent(run(5), dialect, tools=TOOLS)
    side_call = proxy.upstream.prompts[0]
    assert side_call.json["model"] == "small" and "item_0_0" in side_call.text and not side_call.tools
    assert "The export needs more disk." in seen.texts[1] and "read_file" in seen.texts[1]
    sent = (await proxy.metrics()).total("prompt_tokens_total", side="sent")
    assert sent == side_call.conversation.tokens + seen.conversation.tokens
    restarted = await start(FOLDING % ", summary_model: small", upstream=proxy.upstream)
    assert (await restarted.sent(run(5), dialect, tools=TOOLS)).body == seen.body
    assert len(proxy.upstream.prompts) == 3


@pytest.mark.parametrize("stalls", [True, False])
async def test_a_summary_that_is_late_or_fails_leaves_the_extractive_block(start, stalls):
    async def no_summary(request):
        await asyncio.sleep(600 * stalls)
        return web.Response(status=500)

    proxy = await start(FOLDING % ", summary_seconds: 1")
    proxy.upstream.script.append(no_summary)
    seen = await proxy.sent(run(5), tools=TOOLS)
    assert "read_file" in seen.texts[1] and "Summary" not in seen.texts[1]
    assert (await proxy.metrics()).total("fail_opens_total", stage="summary") == 1


async def test_a_summary_from_another_upstream_never_gets_the_clients_key(start):
    elsewhere = (await start()).upstream
    proxy = await start(FOLDING % f", summary_upstream: '{elsewhere.url}'")
    elsewhere.script.append({"text": "From afar."})
    assert "From afar." in (await proxy.sent(run(5), tools=TOOLS, headers={"Authorization": "Bearer mine"})).text
    assert all("authorization" not in seen.headers for seen in elsewhere.prompts + elsewhere.others)


async def test_moving_cache_marks_and_respelled_content_keep_the_pinned_prefix(start):
    proxy = await start()
    await add(proxy, "The nightly export fails when the disk is full.")
    before = None
    for messages in requests_of(opening() + step(0, "a") + step(1, "b")):
        *earlier, newest = messages
        marked = [{"type": "text", "text": newest["content"], "cache_control": {"type": "ephemeral"}}]
        seen = await proxy.sent([*earlier, {**newest, "content": marked}], tools=TOOLS)
        assert seen.body.count(b"cache_control") == 1 and "disk is full" in seen.text
        assert before is None or seen.extends(before)
        before = seen


async def test_a_shadow_request_changes_no_note(start):
    proxy, shadow = await start(), {"X-Trimtab-Mode": "shadow"}
    note = await add(proxy, DEPLOYS)
    assert (await proxy.client.post(NOTES, json={"text": "More."}, headers=shadow)).status_code == 400
    assert (await proxy.client.delete(f"{NOTES}/{note['id']}", headers=shadow)).status_code == 400
    assert await listed(proxy) == [DEPLOYS]


async def test_a_prefill_leaves_the_pinned_prefix_alone(start):
    one = await start()
    other = await start(upstream=one.upstream)
    await add(one, DEPLOYS)
    first = await one.sent([*ASKING, assistant("{")])
    second = await other.sent([*ASKING, assistant("{}"), user("Thanks."), assistant("{")])
    assert DEPLOYS in first.texts[0] == second.texts[0]


async def test_a_note_is_given_again_when_its_message_folds_away(start):
    proxy, history = await start(window=4096), [user("Hello."), assistant("Hi."), user("Ready?")]
    await add(proxy, DEPLOYS)
    for number in range(14):
        history += [assistant(prose(number, 40)), *ASKING]
        assert (await proxy.sent(history)).text.count(DEPLOYS) == 1


async def test_a_run_that_reads_like_an_older_one_keeps_the_notes_that_it_was_given(start):
    proxy, histories = await start(), requests_of(ASKING + step(0, "a"))
    for messages in histories:
        await proxy.sent(messages, tools=TOOLS)
    await add(proxy, DEPLOYS)
    assert [DEPLOYS in (await proxy.sent(messages, tools=TOOLS)).text for messages in histories] == [True, True]
    assert (await proxy.metrics()).total("cache_breaks_total") == 0


async def test_inspect_leaves_nothing_behind_that_a_later_request_uses(start):
    one, histories = await start(), requests_of(ASKING + step(0, "a") + step(1, "b"))
    other = await start(upstream=one.upstream)
    await other.client.post("/api/context/inspect", json={"model": "m", "messages": histories[1], "tools": TOOLS})
    await add(one, DEPLOYS)
    sent = [
        await proxy.sent(messages, tools=TOOLS) for proxy, messages in zip((one, one, other), histories, strict=True)
    ]
    assert sent[2].extends(sent[1])
