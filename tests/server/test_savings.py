import json
from itertools import pairwise

import pytest

from tests.support.histories import (
    TOOLS,
    assistant,
    many_tools,
    opening,
    prose,
    requests_of,
    run,
    step,
    tool,
    user,
)
from tests.support.wire import CHAT_DIALECTS


@pytest.mark.parametrize("dialect", ["openai", "responses", "messages"])
async def test_a_forced_tool_survives_pruning_for_another_subject(start, dialect):
    tools = [*many_tools(58), tool("get_weather", "The weather in a city."), tool("export_ledger")]
    choice = {"type": "function", "function": {"name": "export_ledger"}}
    fields = {"tools": tools, "tool_choice": choice} | ({"store": False} if dialect == "responses" else {})
    seen = await (await start()).sent([user("How is the weather in Oslo?")], dialect, **fields)
    assert {"export_ledger", "get_weather"} <= set(seen.tools) and len(seen.tools) < 60


async def test_five_subjects_only_extend_the_tool_list_and_each_change_is_counted(start):
    proxy, chat = await start(), []
    for topic in (60, 5, 33, 18, 70):
        chat += [user(f"Please deal with topic{topic}.")]
        assert f"handle_topic{topic}" in (await proxy.sent(chat, tools=many_tools(80))).tools
        chat += [assistant("Done.")]
    lists = [seen.tools for seen in proxy.upstream.prompts]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(lists))
    metrics = await proxy.metrics()
    assert metrics.total("cache_breaks_total", reason="tools") == sum(a != b for a, b in pairwise(lists))
    costs = metrics.by("side", "prompt_cost_total")
    assert costs["sent"] < costs["direct"]


async def test_a_small_cut_that_breaks_a_long_cached_prefix_is_reported_as_a_loss(start):
    proxy = await start("cache: {breaks: always}\nresults: {keep_last: 1, digest_share: 0}")
    history = [*opening(), *step(0, prose(0, 140)), assistant(prose(1, 2000)), user("Go on.")]
    await proxy.sent(history, tools=TOOLS)
    before = await proxy.metrics()
    response = await proxy.chat(history + step(1, "short"), tools=TOOLS)
    after = await proxy.metrics()
    tokens, costs = (
        {side: total - before.by("side", name)[side] for side, total in after.by("side", name).items()}
        for name in ("prompt_tokens_total", "prompt_cost_total")
    )
    assert tokens == {side: int(response.headers[f"x-trimtab-tokens-{side}"]) for side in ("received", "sent")}
    assert 1500 < tokens["received"] - tokens["sent"] < 2500
    assert costs["sent"] > 5 * costs["direct"]
    assert after.total("cache_breaks_total", reason="clear") == 1


async def test_a_history_that_was_never_seen_is_billed_as_fresh_on_both_sides(start):
    proxy = await start()
    await proxy.sent(run(12), tools=TOOLS)
    metrics = await proxy.metrics()
    tokens, costs = metrics.by("side", "prompt_tokens_total"), metrics.by("side", "prompt_cost_total")
    assert costs == {"direct": pytest.approx(tokens["received"], abs=0.5), "sent": pytest.approx(tokens["sent"])}


async def test_a_note_on_a_short_prompt_costs_what_it_adds_whatever_the_template_adds(start):
    proxy = await start()
    await proxy.client.post("/api/context/notes", json={"text": "The staging database listens on port 5433."})
    proxy.upstream.script += [lambda seen: {"text": "ok", "usage": (seen.conversation.tokens + 30, 1)}] * 2
    await proxy.sent([user("Hello")])
    before = await proxy.metrics()
    await proxy.sent([user("Which port does staging use?")])
    metrics = await proxy.metrics()
    tokens, costs = (
        {side: total - before.by("side", name)[side] for side, total in metrics.by("side", name).items()}
        for name in ("prompt_tokens_total", "prompt_cost_total")
    )
    assert 30 < tokens["received"] < tokens["sent"]
    assert costs == {"direct": pytest.approx(tokens["received"], abs=0.5), "sent": pytest.approx(tokens["sent"])}


async def test_a_run_saves_alike_in_every_dialect(start):
    history = opening()
    for n in range(16):
        rows = [{"id": f"row_{n}_{k}", "state": "open", "title": prose(k + 50 * n, 1)} for k in range(25)]
        results = [json.dumps(rows, indent=2), prose(n, 60)][: 1 + n % 2]
        history += step(n, *results, name="run_command", arguments={"command": f"job {n}"}, text="Next.")
        history += [user("Keep going.")] * (n == 7)
    ratios = []
    for dialect in CHAT_DIALECTS:
        policy = "cache: {rule: prefix, write_price: 1}"
        proxy = await start(policy, store=f"sqlite:///{start.folder / dialect}.db")
        for messages in requests_of(history):
            proxy.upstream.script.append({"text": "ok", "usage": None})
            await proxy.sent(messages, dialect, tools=TOOLS)
        metrics = await proxy.metrics()
        tokens, costs = metrics.by("side", "prompt_tokens_total"), metrics.by("side", "prompt_cost_total")
        assert tokens["sent"] == sum(seen.conversation.tokens for seen in proxy.upstream.prompts)
        ratios.append((tokens["sent"] / tokens["received"], costs["sent"] / costs["direct"]))
    assert max(ratios[0]) < 0.9
    assert ratios == [pytest.approx(ratios[0], abs=0.03)] * 4


async def test_once_an_agent_is_known_to_resend_its_history_responses_saves_as_much_as_chat(start):
    history, ratios = opening("Please deal with topic7."), []
    for n in range(6):
        history += step(n, prose(n, 10), name="handle_topic7", arguments={"item": str(n)})
    for dialect in ("openai", "responses"):
        proxy = await start(store=f"sqlite:///{start.folder / dialect}.db")
        for task in ("Please deal with topic7.", "Deal with topic7 again."):
            await proxy.idle()
            proxy.upstream.prompts.clear()
            before = await proxy.metrics()
            for messages in requests_of(opening(task) + history[2:]):
                await proxy.sent(messages, dialect, tools=many_tools(80))
        sizes = (await proxy.metrics()).by("side", "prompt_tokens_total")
        sent, direct = (sizes[side] - before.total("prompt_tokens_total", side=side) for side in ("sent", "received"))
        ratios.append(sent / direct)
    assert ratios[1] == pytest.approx(ratios[0], abs=0.03)
    assert all(later.extends(earlier) for earlier, later in pairwise(proxy.upstream.prompts))
