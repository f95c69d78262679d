"""What was sent stays sent, whatever changes while a conversation runs."""

import asyncio
import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from tests.support.edge import CLEARING, eventually
from tests.support.histories import TASK, TOOLS, assistant, many_tools, tool, user
from tests.support.providers_client import reads
from tests.support.providers_runs import REF, ROUTES, breaks_in, recall_of, records_in, share_clock, through_proxy
from trimtab.recognise.agents import COMPACTION_OPENINGS
from trimtab.rewrite import strategy
from trimtab.rewrite.facts import Quote
from trimtab.rewrite.write import allowance, marks
from trimtab.store.base import StoreUnavailable

BOUND = ROUTES["messages, bound"]
ADDRESS = "dana.w@acme-corp.example"
bound_or_not = pytest.mark.parametrize("route", [BOUND, ROUTES["responses"]], ids=["messages", "responses"])


async def under_way(start, route=BOUND, policy=CLEARING, **options):
    """A run whose first request has been cut, at a moment when a turn of the second awaits its results."""
    provider, proxy, agent = await through_proxy(start, route, policy, **options)
    provider.script.extend(reads(4))
    await agent.ask(TASK)
    agent.history.append(user("Go on."))
    await work(provider, agent, 2)
    return provider, proxy, agent


async def work(provider, agent, steps, *proxies):
    """Gives the places, among these steps' prompts and the one before, of those that broke."""
    first = max(len(provider.answered) - 1, 0)
    for number in range(steps):
        agent.client = proxies[number % len(proxies)].client if proxies else agent.client
        provider.script.append(reads(1, first=len(agent.history))[0])
        await agent.step()
    return breaks_in(provider.answered[first:])


async def another(start, provider, policy=""):
    """A new worker on the same store."""
    return (await through_proxy(start, BOUND, policy, provider))[1]


async def recalls(provider, agent, **arguments):
    provider.script.append({"calls": [recall_of(REF.findall(provider.last.text)[0], **arguments)]})
    await work(provider, agent, 1)


@bound_or_not
@pytest.mark.parametrize("policy", ["extends: lossless", "extends: off", "mode: shadow", "rollout: 0.001"])
async def test_a_new_policy_on_a_new_worker_applies_from_the_next_step_on(start, route, policy):
    provider, _, agent = await under_way(start, route)
    proxy = await another(start, provider, policy)
    assert await work(provider, agent, 2, proxy) == []
    await recalls(provider, agent, lines="1-5")
    assert provider.refused == provider.unoffered == [] and "context_recall" not in str(agent.history)


@bound_or_not
async def test_a_conversation_that_ran_in_shadow_is_edited_only_from_the_next_step_on(start, route):
    tools = [tool | {"function": tool["function"] | {"parameters": {"title": "Slimmed away"}}} for tool in TOOLS]
    provider, _, agent = await under_way(start, route, "mode: shadow\n" + CLEARING, tools=tools)
    assert await work(provider, agent, 2, await another(start, provider, "extends: lossless")) == []
    assert provider.refused == []


async def test_a_run_that_went_direct_keeps_its_bound_thinking_when_it_joins(start):
    provider, _, agent = await under_way(start, policy="extends: off", tools=TOOLS + many_tools(60))
    proxy = await start(upstream=provider, store=f"sqlite:///{start.folder / 'new.db'}")
    assert await work(provider, agent, 2, proxy) == [] and provider.refused == []


async def test_the_same_run_again_in_shadow_is_untouched(start):
    provider, _, _ = await under_way(start, ROUTES["chat"])
    agent, first = ROUTES["chat"].agent((await another(start, provider, "mode: shadow")).client), len(provider.prompts)
    provider.script.extend(reads(4))
    await agent.ask(TASK)
    assert not any("ref=" in prompt.text for prompt in provider.prompts[first:])


@pytest.mark.parametrize("policy", ["mode: shadow", "extends: off"])
async def test_a_conversation_that_backs_out_keeps_its_guard(start, policy):
    provider, _, agent = await under_way(start, ROUTES["chat"], "guard: {window: 4500}")
    provider.limit = 4500
    await work(provider, agent, 6, await another(start, provider, policy))
    assert provider.refused == []


async def test_a_new_key_and_a_new_model_keep_the_prompt_and_its_hidden_turns(start):
    provider, _, agent = await under_way(start, headers={"x-api-key": "first"})
    await recalls(provider, agent, lines="1-5")
    agent.headers, agent.fields["model"] = {"x-api-key": "second"}, "claude-fable-5-1"
    before = provider.last.text
    await work(provider, agent, 1)
    assert provider.refused == [] and provider.last.text.startswith(before)


async def test_a_clock_in_the_system_prompt_leaves_it_one_conversation(start):
    provider, _, agent = await under_way(start, ROUTES["chat"], system="It is Thu 31 Dec, 11:59 PM.")
    await recalls(provider, agent, search="ocelot")
    agent.system = "It is Fri 1 Jan, 12:00 AM."
    await work(provider, agent, 1)
    assert "ocelot" in provider.last.text and "Fri 1 Jan" in provider.last.text


async def test_a_hidden_turn_that_names_an_address_is_repeated_by_another_worker_and_not_readable_in_the_store(start):
    provider, _, agent = await under_way(start)
    await recalls(provider, agent, search=ADDRESS)
    assert await work(provider, agent, 2, await another(start, provider, CLEARING)) == []
    stored = b"".join(path.read_bytes() for path in start.folder.glob("store.db*"))
    assert ADDRESS in provider.last.text and b"acme-corp" not in stored and b"tokens cleared" not in stored


async def test_a_release_that_is_tuned_and_worded_otherwise_makes_no_break(start, monkeypatch):
    provider, _, agent = await under_way(start, ROUTES["responses"], "history: {blocks: off}")
    await work(provider, agent, 12)
    assert "ref=" in provider.last.text
    monkeypatch.setattr(strategy, "WAIT_SHARE", 100)
    monkeypatch.setattr(allowance, "MIN_CHARS", 900)
    monkeypatch.setattr(marks, "citing", lambda ref, before=" ": f"{before}id={ref}")
    assert await work(provider, agent, 2, await another(start, provider, "history: {blocks: off}")) == []


def past_a_size(estimate, view, facts):
    """A second strategy, whole: cut all that can go once the prompt is large, whatever the cache would say."""
    return Quote(min(estimate.savings), gain=1) if view.tokens > 6000 else None


async def test_another_strategy_takes_over_in_mid_run_and_leaves_what_was_sent(start):
    provider, proxy, agent = await under_way(start, ROUTES["chat"], "history: {blocks: off}")
    runtime, first = proxy.app.runtime, len(provider.answered) - 1
    runtime.engine = replace(runtime.engine, strategy=past_a_size)
    broke = await work(provider, agent, 12)
    sizes = [prompt.usage.prompt for prompt in provider.answered[first:]]
    assert len(broke) > 2 and all(sizes[place - 1] > 4500 for place in broke) and max(sizes[1:]) < 6100


async def test_a_retry_gets_the_same_prompt_though_the_cache_has_expired_since(start):
    provider, _, agent = await under_way(start, ROUTES["messages"], "cache: {lifetime: client}")
    provider.script.extend([{"text": "Done."}] * 2)
    await agent.send()
    provider.wait(1000)
    await agent.send()
    assert provider.prompts[-1].body == provider.prompts[-2].body


async def test_the_same_history_with_other_tools_is_no_retry(start):
    provider, _, agent = await under_way(start, ROUTES["chat"], "tools: {never: [drop_*]}")
    await agent.send()
    agent.fields["tools"] = [*TOOLS, tool("drop_table"), tool("list_tables")]
    await agent.send()
    assert "list_tables" in provider.last.tools and "drop_table" not in provider.last.tools


async def test_the_same_history_that_demands_a_pruned_tool_keeps_its_cuts(start, log):
    tools = TOOLS + many_tools(20)
    provider, _, agent = await under_way(start, ROUTES["chat"], CLEARING + "tools: {max: 3}", tools=tools)
    await agent.send()
    assert "handle_topic17" not in provider.last.tools
    await agent.send(agent.body() | {"tool_choice": {"type": "function", "function": {"name": "handle_topic17"}}})
    assert "handle_topic17" in provider.last.tools and "tokens cleared" in provider.last.text
    assert not records_in(log)[-1].failed_stages


@pytest.mark.parametrize("policy", [CLEARING, "mode: shadow"])
async def test_a_store_that_has_dropped_a_checkpoint_costs_one_counted_break_and_no_error(start, log, policy):
    provider, _, agent = await under_way(start)
    await work(provider, agent, 6)
    with closing(sqlite3.connect(start.folder / "store.db")) as store, store:
        assert store.execute("DELETE FROM pins WHERE key LIKE 'j:%' AND length(key) = 45").rowcount
    before = len(records_in(log))
    broke = await work(provider, agent, 4, await another(start, provider, policy))
    assert len(broke) <= 1 and [bool(each.breaks) for each in records_in(log)[before:]] == [True, False, False, False]


async def test_an_edited_run_goes_on_in_shadow_after_its_whole_journal_is_lost(start):
    provider, _, agent = await under_way(start)
    await work(provider, agent, 6)
    await work(
        provider, agent, 4, await start("mode: shadow", upstream=provider, store=f"sqlite:///{start.folder}/new")
    )
    assert len(provider.refused) == 1


async def test_the_agents_own_compaction_request_gets_no_notes(start):
    provider, proxy, agent = await under_way(start, ROUTES["chat"])
    await proxy.client.post("/api/context/notes", json={"text": "The ocelot ledger is rebuilt by the walrus job."})
    question = "How is the ocelot ledger rebuilt?"
    for opening, has_note in ((COMPACTION_OPENINGS[0], False), ("Tell me.", True)):
        body = agent.body()
        await agent.send(body | {"messages": [*body["messages"], user(f"{opening}\n{question}")]})
        assert ("walrus" in provider.last.text) is has_note


def read_with_id(number, run):
    return {"calls": [("read_file", {"path": f"src/part_{number}.py"}, f"call_of_run_{run}_{number}")]}


@pytest.mark.parametrize("steps", [2, 5])
async def test_a_hidden_turn_follows_a_history_to_another_key_only_with_its_call_ids(start, steps):
    headers = {"authorization": "Bearer first"}
    provider, _, agent = await through_proxy(start, ROUTES["chat"], "own_tools: [remember]", headers=headers)
    agent.history.append(user(TASK))
    provider.script.append({"calls": [("context_remember", {"text": "ocelot"})]})
    for number in range(steps):
        provider.script.append(read_with_id(number, "one"))
        await agent.step()
    agent.headers = {"authorization": "Bearer second"}
    await agent.send(json.loads(json.dumps(agent.body()).replace("run_one", "run_two")))
    assert "ocelot" not in provider.last.text
    await agent.send()
    assert "ocelot" in provider.last.text


async def test_runs_that_read_alike_at_every_step_each_keep_their_own_hidden_turns(start):
    provider, proxy, first = await through_proxy(start, ROUTES["chat"], "own_tools: [remember]")
    runs = {"ocelot": first, "walrus": ROUTES["chat"].agent(proxy.client)}
    for number in range(5):
        for name, agent in runs.items():
            if not number:
                agent.history.append(user(TASK))
                provider.script.append({"calls": [("context_remember", {"text": name})]})
            provider.script.append(read_with_id(number, name))
            await agent.step()
            assert [each for each in runs if each in provider.last.text] == [name]


async def test_chats_whose_system_prompts_differ_only_in_a_number_keep_their_own_hidden_turns(start):
    provider, proxy, _ = await through_proxy(start, ROUTES["chat"], "own_tools: [remember]")
    chats = {number: ROUTES["chat"].agent(proxy.client, system=f"Serve customer {number}.") for number in (7001, 7002)}
    for number, agent in chats.items():
        provider.script.append({"calls": [("context_remember", {"text": f"Order {number} is late."})]})
        await agent.ask("Hello.")
    for number, agent in chats.items():
        await agent.ask("Where is it?")
        assert [each for each in chats if f"Order {each}" in provider.last.text] == [number]


@pytest.mark.parametrize("keeps_start", [False, True])
async def test_a_hang_up_in_a_hidden_round_costs_one_break_at_most(start, keeps_start):
    async def stalls(request):
        await asyncio.Event().wait()

    provider, proxy, agent = await under_way(start, stream=True)
    provider.script.extend([{"text": "One moment.", "calls": [recall_of(REF.findall(provider.last.text)[0])]}, stalls])
    sending = asyncio.create_task(agent.send())
    await eventually(lambda: not provider.script)
    sending.cancel()
    await proxy.idle()
    agent.history += [assistant("One moment."), user("Stop, and go on another way.")] * keeps_start
    await work(provider, agent, 1, other := await another(start, provider, "extends: lossless"))
    assert await work(provider, agent, 3, other) == [] and provider.refused == []


async def test_a_fallback_credit_repeats_the_last_round_under_another_policy_and_model(start):
    provider, _, agent = await under_way(start)
    provider.script.extend([{"calls": [recall_of(REF.findall(provider.last.text)[0])]}, {"text": "No."}])
    await agent.send()
    refused, agent.client = provider.last, (await another(start, provider, "extends: lossless")).client
    await agent.send(agent.body() | {"model": "claude-opus-4-8", "fallback_credit_token": "credit"})
    assert provider.last.text == refused.text and provider.last.json["tools"] == refused.json["tools"]


async def test_a_stray_400_costs_its_own_conversation_one_break_on_any_worker_and_others_nothing(start):
    provider, one, agent = await under_way(start)
    bystander, two = BOUND.agent(one.client, system="Another run."), await another(start, provider, CLEARING)
    provider.script.extend(reads(4))
    await bystander.ask(TASK)
    await bystander.ask("Go on.")
    before, provider.forbidden = provider.last, {b"tokens cleared": "Output blocked by content filtering policy"}
    await work(provider, agent, 1)
    provider.forbidden = {}
    assert await work(provider, agent, 4, two, one) == [] and len(provider.refused) == 1
    await bystander.ask("And then?")
    assert provider.last.extends(before)


@pytest.mark.parametrize(("workers", "most"), [(1, 0), (2, 1), (3, 6)])
async def test_a_full_store_costs_a_recall_few_refusals_and_not_one_a_step(start, monkeypatch, log, workers, most):
    async def full(*arguments, **options):
        raise StoreUnavailable

    provider, one, agent = await under_way(start)
    proxies = [*[await another(start, provider, CLEARING) for _ in range(workers - 1)], one]
    for proxy in proxies:
        share_clock(proxy, provider)
        monkeypatch.setattr(proxy.app.runtime.store, "write", full)
    await recalls(provider, agent, lines="1-5")
    broke = await work(provider, agent, 15, *proxies)
    assert len(provider.refused) <= most and not any(record.retries for record in records_in(log)[-6:])
    assert len(broke) <= most or workers > 2


async def test_a_client_that_rewords_each_ending_keeps_its_cuts(start, log):
    provider, _, agent = await through_proxy(start, ROUTES["chat"], CLEARING)
    agent.history.append(user(TASK))
    for number in range(6):
        agent.history.append(reminder := user("Remember the house rules."))
        provider.script.append(reads(1, first=number)[0])
        await agent.step()
        agent.history.remove(reminder)
    cleared = [[result for result in prompt.results if "tokens cleared" in result] for prompt in provider.prompts]
    assert cleared[-1][:3] == cleared[-2] and "drift" not in [why for each in records_in(log) for why in each.breaks]
