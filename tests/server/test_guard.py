import re
from itertools import pairwise

import pytest
from aiohttp import web

from tests.support.histories import SYSTEM, TASK, TOOLS, assistant, opening, prose, requests_of, run, step, tool, user
from tests.support.wire import CHAT_DIALECTS, PATHS

every_dialect = pytest.mark.parametrize("dialect", CHAT_DIALECTS)
STANDARD = "context_length_exceeded: This model's maximum context length is {} tokens."


def message_of(response):
    error = response.json()["error"]
    return error if isinstance(error, str) else error["message"]


def answering(status, body):
    async def handler(request):
        return web.json_response(body, status=status)

    return handler


@every_dialect
async def test_a_run_longer_than_the_window_keeps_its_task_and_seldom_breaks(start, dialect):
    proxy = await start(window=4096)
    for messages in requests_of(run(30, lines=20)):
        response = await proxy.chat(messages, dialect, tools=TOOLS)
        seen = proxy.upstream.last
        assert seen.conversation.tokens <= 4096 - 256
        assert seen.texts[0] == SYSTEM and seen.texts[1].startswith(TASK)
        assert seen.texts[-1] == messages[-1]["content"]
    assert int(response.headers["x-trimtab-tokens-received"]) > 8000
    assert int(response.headers["x-trimtab-tokens-sent"]) == seen.conversation.tokens
    prompts = proxy.upstream.prompts
    breaks = sum(not later.extends(earlier) for earlier, later in pairwise(prompts))
    metrics = await proxy.metrics()
    assert 0 < breaks <= len(prompts) / 4
    assert breaks == metrics.total("cache_breaks_total") == metrics.total("overflows_total", action="fit")


async def test_the_clients_num_ctx_is_the_window_on_ollamas_own_route(start):
    proxy = await start(window=32768)
    response = await proxy.chat(run(8), "ollama", tools=TOOLS, options={"num_ctx": 2048})
    seen = proxy.upstream.last
    assert "PELICAN-7" in seen.text and seen.conversation.tokens < 2048 - 200
    assert seen.json["truncate"] is False
    assert response.headers["x-trimtab-overflow"] == "fit"
    assert prose(0, 60) in (await proxy.sent(run(8), "ollama", tools=TOOLS, options={"num_ctx": 16384})).results


@pytest.mark.parametrize("policy", ["", "guard: {on_overflow: grow}", "guard: {window: 32768}"])
async def test_on_v1_only_the_window_really_in_force_counts(start, policy):
    proxy = await start(policy, window=4096, maximum=32768)
    seen = await proxy.sent(run(12), tools=TOOLS, num_ctx=32768, options={"num_ctx": 32768})
    assert seen.conversation.tokens < 4096


async def test_a_huge_newest_result_keeps_its_head_and_tail_and_says_what_is_missing(start):
    log = f"$ make all\n{prose(1, 7000)}\nerror: linker failed on libexport.a"
    seen = await (await start(window=4096)).sent(opening() + step(0, log), "ollama", tools=TOOLS)
    assert seen.results[0].startswith("$ make all") and seen.results[0].endswith("libexport.a")
    assert "tokens cut here, ref=" in seen.results[0]
    assert 2000 < seen.conversation.tokens < 4096


@every_dialect
async def test_a_refusal_gives_the_window_and_each_layer_in_the_words_that_clients_know(start, dialect):
    proxy = await start("guard: {on_overflow: refuse}", window=2048)
    response = await proxy.chat(run(6), dialect, tools=TOOLS)
    assert response.status_code == 400
    assert STANDARD.format(2048) in message_of(response)
    assert all(f"{layer} " in message_of(response) for layer in ("system", "tools", "task", "observations"))
    assert not proxy.upstream.prompts
    assert (await proxy.metrics()).total("overflows_total", action="refuse") == 1


async def test_a_task_larger_than_the_window_is_refused_and_never_cut(start):
    response = await (await start(window=2048)).chat(opening(prose(1, 400)))
    assert (response.status_code, response.json()["error"]["code"]) == (400, "context_length_exceeded")


@every_dialect
async def test_a_system_prompt_that_cannot_fit_gets_words_that_start_no_retry_loop(start, dialect):
    proxy = await start(window=2048)
    response = await proxy.chat([{"role": "system", "content": prose(1, 400)}, user("Hello")], dialect)
    assert response.status_code == 400
    assert "window_too_small" in response.text and "2048" in response.text
    assert not any(words in response.text for words in ("context_length_exceeded", "maximum context", "too long"))


@pytest.mark.parametrize(("action", "status"), [("fit", 200), ("refuse", 400)])
async def test_fixed_parts_over_the_budget_have_one_clear_outcome(start, action, status):
    proxy = await start(f"budget: {{max_tokens: 500}}\nguard: {{on_overflow: {action}}}")
    response = await proxy.chat([{"role": "system", "content": prose(1, 100)}, user("Hello")])
    assert (response.status_code, len(proxy.upstream.prompts)) == (status, status == 200)


@every_dialect
@pytest.mark.parametrize("action", ["fit", "refuse", "grow"])
async def test_a_reply_allowance_as_large_as_the_window_does_not_fail_a_short_chat(start, dialect, action):
    proxy = await start(f"guard: {{on_overflow: {action}}}", window=4096, maximum=8192)
    response = await proxy.chat(opening(), dialect, max_tokens=32000)
    assert proxy.upstream.last.body == response.request.content


async def test_an_allowance_is_lowered_where_the_server_would_refuse_it(start):
    proxy = await start()
    listed = {"data": [{"id": "m", "owned_by": "vllm", "max_model_len": 4096}]}
    proxy.upstream.routes["/v1/models"] = answering(200, listed)
    seen = await proxy.sent(opening(), max_tokens=4096)
    assert 3000 < seen.json["max_tokens"] <= 4096 - seen.conversation.tokens


async def test_a_window_grows_in_a_few_steps_that_replicas_share_and_that_never_shrink(start):
    policy = "guard: {on_overflow: grow}"
    one = await start(policy, window=4096, maximum=16384)
    other = await start(policy, upstream=one.upstream)
    for number, messages in enumerate(requests_of(run(24))):
        await (one, other)[number % 2].sent(messages, "ollama", tools=TOOLS)
    await one.sent(opening("Another chat."), "ollama")
    windows = [seen.json.get("options", {}).get("num_ctx", 4096) for seen in one.upstream.prompts]
    assert windows == sorted(windows) and set(windows) == {4096, 8192, 16384}
    assert all(seen.conversation.tokens < window for seen, window in zip(one.upstream.prompts, windows, strict=True))
    assert len(one.upstream.prompts[12].results) == 12 and "ref=" not in one.upstream.prompts[12].text


@pytest.mark.parametrize("dialect", ["openai", "ollama"])
async def test_an_image_is_charged_an_allowance_and_goes_through_untouched(start, dialect):
    proxy = await start(window=4096)
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 750_000}}
    response = await proxy.chat([user([{"type": "text", "text": "What is this?"}, picture])], dialect)
    assert proxy.upstream.last.body == response.request.content
    assert int(response.headers["x-trimtab-tokens-sent"]) < 1000


async def test_a_configured_window_guards_any_server(start):
    seen = await (await start("models: {'m*': {guard: {window: 3000}}}")).sent(run(10), tools=TOOLS)
    assert seen.conversation.tokens < 3000 and TASK in seen.text


async def test_reported_usage_corrects_the_estimate(start):
    proxy = await start("guard: {window: 8000}\nresults: {keep_last: off}")
    proxy.upstream.script += [lambda seen: {"text": "ok", "usage": (seen.conversation.tokens * 8 // 5, 1)}] * 30
    for messages in requests_of(run(14, lines=40)):
        assert (await proxy.sent(messages, tools=TOOLS)).conversation.tokens * 8 // 5 < 8000


async def test_after_the_upstreams_own_overflow_error_we_fit_tighter_once_and_remember(start):
    proxy = await start()
    words = "This model's maximum context length is 3000 tokens. However, your messages resulted in 9500 tokens."
    overflow = answering(400, {"error": {"message": words, "code": "context_length_exceeded"}})
    proxy.upstream.script.append(overflow)
    retried = await proxy.sent(run(10), tools=TOOLS)
    assert len(proxy.upstream.prompts) == 2 and retried.conversation.tokens < 3000
    assert (await proxy.sent([*run(10), *step(10, "short")], tools=TOOLS)).extends(retried)
    assert (await proxy.sent(run(10, task="Another."), tools=TOOLS)).conversation.tokens < 3000
    proxy.upstream.script += [overflow] * 5
    assert (await proxy.chat(run(10, task="A third."), tools=TOOLS)).status_code == 400
    assert len(proxy.upstream.script) >= 3


async def test_ollamas_bare_overflow_error_is_given_its_figures(start):
    proxy = await start(window=4096)
    proxy.upstream.script += [answering(400, {"error": "the input length exceeds the context length"})] * 2
    response = await proxy.chat(run(10), "ollama", tools=TOOLS)
    assert message_of(response).startswith(STANDARD.format(4096))


async def test_a_long_chat_with_no_tools_keeps_its_latest_request(start):
    chat = opening()
    for number in range(60):
        chat += [assistant(prose(number, 10)), user(f"Question {number}: and then?")]
    seen = await (await start(window=2048)).sent(chat)
    assert seen.texts[-1] == "Question 59: and then?" and not seen.tools
    roles = [message["role"] for message in seen.json["messages"][1:]]
    assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"]


@pytest.mark.parametrize(("action", "status", "num_ctx"), [("fit", 400, None), ("grow", 200, 8192)])
async def test_a_flat_prompt_is_refused_or_grows_the_window_and_is_never_cut(start, action, status, num_ctx):
    proxy = await start(f"guard: {{on_overflow: {action}}}", window=2048, maximum=32768)
    short = await proxy.client.post(PATHS["generate"], json={"model": "m", "prompt": "Hello", "stream": False})
    assert proxy.upstream.prompts.pop().body == short.request.content
    response = await proxy.client.post(PATHS["generate"], json={"model": "m", "prompt": prose(1, 300), "stream": False})
    assert response.status_code == status
    sent = [(seen.json["prompt"], seen.json["options"]["num_ctx"]) for seen in proxy.upstream.prompts]
    assert sent == ([(prose(1, 300), num_ctx)] if num_ctx else [])


def briefed(lines):
    return [{"role": "system", "content": prose(99, lines)}, user(TASK)]


@pytest.mark.parametrize(("allowance", "lines"), [(4096, 330), (32000, 405), (None, 400)])
async def test_a_large_system_prompt_takes_the_replys_room_before_the_agents_result(start, allowance, lines):
    proxy = await start(window=8192)
    for messages in requests_of(briefed(lines) + step(0, prose(0, 10))):
        seen = await proxy.sent(messages, tools=TOOLS, max_tokens=allowance)
    assert seen.results == [prose(0, 10)]


@pytest.mark.parametrize(
    ("policy", "start_of_chat"),
    [
        ("", [*opening(), assistant("Send it.")]),
        ("budget: {max_tokens: 2000}", [*opening(), assistant("Send it.")]),
        ("", opening("<environment>cwd=/app</environment>")),
    ],
)
async def test_a_request_that_the_window_can_hold_is_not_cut_for_the_reply_or_a_budget(start, policy, start_of_chat):
    seen = await (await start(policy, window=8192)).sent([*start_of_chat, user(prose(1, 340))], max_tokens=4096)
    assert seen.texts[-1] == prose(1, 340)


async def test_a_prompt_inside_the_margin_is_left_to_ollama_where_it_can_be_told_not_to_cut(start):
    proxy = await start(window=8192)
    refused = await proxy.chat(briefed(430))
    assert refused.status_code == 400 and "tokenizer is unknown" in message_of(refused)
    assert (await proxy.sent(briefed(430), "ollama")).json["truncate"] is False


async def test_a_reply_limit_that_would_push_the_task_out_is_lowered(start):
    proxy = await start(window=4096)
    response = await proxy.chat(opening(prose(1, 235)), "ollama", max_tokens=1024)
    seen = proxy.upstream.last
    assert seen.conversation.tokens + seen.json["options"]["num_predict"] <= 4096
    assert "x-trimtab-overflow" not in response.headers


@pytest.mark.parametrize("window", [256, 512])
async def test_in_a_tiny_window_the_newest_result_outranks_our_tools(start, window):
    proxy = await start(window=window)
    for messages in requests_of(run(6, lines=2))[1:]:
        assert (await proxy.sent(messages, tools=TOOLS[:1])).results


async def test_a_long_history_seen_for_the_first_time_is_reported_as_fitted(start):
    proxy = await start(window=4096)
    response = await proxy.chat([*run(10), *step(10, "short")], tools=TOOLS)
    assert response.headers["x-trimtab-overflow"] == "fit"
    assert (await proxy.metrics()).total("overflows_total", action="fit") == 1


async def test_a_prompt_that_would_be_truncated_is_compared_with_a_full_window(start):
    proxy = await start(window=4096)
    seen = await proxy.sent(run(10), tools=TOOLS)
    assert (await proxy.metrics()).by("side", "prompt_cost_total") == {"direct": 4096, "sent": seen.conversation.tokens}


async def test_a_prompt_that_would_be_refused_claims_neither_a_saving_nor_a_loss(start):
    proxy = await start("guard: {window: 4096}")
    await proxy.sent(run(10), tools=TOOLS)
    costs = (await proxy.metrics()).by("side", "prompt_cost_total")
    assert costs["direct"] == costs["sent"] > 0


async def test_a_shadow_reply_does_not_say_that_the_guard_acted(start):
    response = await (await start("mode: shadow", window=4096)).chat(run(10), tools=TOOLS)
    assert "x-trimtab-overflow" not in response.headers


async def test_the_budget_shows_a_refused_request(start):
    proxy = await start("guard: {on_overflow: refuse}", window=2048)
    await proxy.chat(run(6), tools=TOOLS)
    budget = (await proxy.client.get("/api/context/budget")).json()
    assert budget["used_tokens"] > budget["max_tokens"] == 2048 and budget["remaining_tokens"] == 0


def rounds(count, first=0, lines=30):
    return [message for n in range(first, first + count) for message in step(n, prose(n, lines))]


@pytest.mark.parametrize("dialect", ["openai", "ollama"])
@pytest.mark.parametrize("briefed", [True, False])
async def test_a_windowed_chat_with_notes_gains_no_system_message(start, dialect, briefed):
    proxy = await start(window=2048)
    await proxy.client.post("/api/context/notes", json={"text": "The export runs on the host bramble."})
    chat = opening()[not briefed :]
    for number in range(30):
        chat += [assistant(prose(number, 10)), user("Which host runs the export?")]
    seen = await proxy.sent(chat, dialect)
    assert "folded" in seen.text and "bramble" in seen.text
    assert [n for n, message in enumerate(seen.json["messages"]) if message["role"] == "system"] == [0] * briefed


@pytest.mark.parametrize("dialect", ["openai", "ollama"])
async def test_a_file_read_again_after_the_window_cleared_it_stays_and_is_counted(start, dialect):
    proxy = await start(window=4096)
    history = opening() + rounds(12, lines=3)
    assert "ref=" not in (await proxy.sent(history, dialect, tools=TOOLS)).text
    history += rounds(1, 50, 40) + rounds(8, 12)
    assert prose(50, 40) not in (await proxy.sent(history, dialect, tools=TOOLS)).text
    history += rounds(1, 50, 40)
    for number in range(20, 26):
        assert prose(50, 40) in (await proxy.sent(history, dialect, tools=TOOLS)).results
        history += rounds(1, number)
    assert (await proxy.metrics()).total("repeated_calls_total") == 1


@pytest.mark.parametrize("window", [3072, 4096])
async def test_an_old_call_with_large_arguments_is_whole_or_gone(start, window):
    proxy = await start(window=window)
    written = step(0, "written", name="write_file", arguments={"path": "a.py", "content": prose(99, 90)}, text="Now.")
    history, kept = opening() + written + rounds(10, 1), set()
    for messages in requests_of(history)[1:]:
        sent = (await proxy.sent(messages, tools=[*TOOLS, tool("write_file")])).json["messages"]
        assert all(message in history for message in sent if message["role"] == "assistant")
        assert (written[0] in sent) == any(message.get("tool_call_id") == "call_0_0" for message in sent)
        kept.add(written[0] in sent)
    assert kept == {True, False}


async def test_a_special_token_in_a_result_is_counted_as_text_and_fails_no_stage(start):
    proxy = await start(window=4096)
    response = await proxy.chat(opening() + step(0, "<|endoftext|>" * 100), tools=TOOLS)
    assert proxy.upstream.last.body == response.request.content
    assert int(response.headers["x-trimtab-tokens-received"]) > 500
    assert (await proxy.metrics()).total("fail_opens_total") == 0


@pytest.mark.parametrize("action", ["fit", "refuse"])
@pytest.mark.parametrize("dialect", ["openai", "ollama"])
@pytest.mark.parametrize("messages", [briefed(200), [user(prose(1, 700))]], ids=["system", "user"])
async def test_the_window_that_a_refusal_names_serves_the_request(start, messages, dialect, action):
    policy = f"guard: {{on_overflow: {action}}}"
    refused = await (await start(policy, window=2048, maximum=32768)).chat(messages, dialect)
    needed = int(re.search(r"needs a window of (\d+) tokens", message_of(refused))[1])
    assert f"PARAMETER num_ctx {needed}" in message_of(refused)
    seen = await (await start(policy, window=needed)).sent(messages, dialect)
    assert seen.texts[0] == messages[0]["content"] and needed < 1.8 * seen.conversation.tokens


@pytest.mark.parametrize(
    ("policy", "server", "remedy"),
    [
        ("guard: {window: 2048}", {}, "tokens: raise guard.window"),
        ("guard: {window: 2048}", {"window": 32768}, "tokens: raise guard.window"),
        ("guard: {window: 2048}", {"window": 2048, "maximum": 32768}, "Modelfile, and raise guard.window"),
        ("", {"window": 2048, "maximum": 3000}, "use another model, since this one takes at most 3000, and set `"),
        ("budget: {max_tokens: 500}\nguard: {on_overflow: refuse}", {}, "raise budget.max_tokens"),
    ],
)
async def test_a_refusal_names_the_setting_that_binds(start, policy, server, remedy):
    assert remedy in message_of(await (await start(policy, **server)).chat([user(prose(1, 300))]))


async def test_a_prefill_does_not_make_the_newest_result_an_old_one(start):
    history = [*opening(), *step(0, prose(1, 600)), assistant("Let me think about what this tells us. " * 6)]
    sent = await (await start(window=4096)).sent(history, tools=TOOLS)
    assert "cut here" in sent.texts[-2] and sent.texts[-1] == history[-1]["content"]
