"""What we cut comes back when it is needed, and is not paid for twice."""

import json

import pytest

from tests.support.edge import CLEARING, every_chat_dialect
from tests.support.histories import TASK, TOOLS, assistant, opening, prose, run, step, user
from tests.support.providers_client import reads
from tests.support.providers_runs import REF, ROUTES, recall_of, through_proxy

FILE = prose("file", 60)
UNCHANGED = "File unchanged since last read. Refer to the earlier result."
COMPACT = "Your task is to create a detailed summary of the conversation so far."


def read(number, result, path="a.py", **more):
    return step(number, result, arguments={"path": path, **more})


def others(count):
    return [message for number in range(100, 100 + count) for message in step(number, prose(number, 60))]


@every_chat_dialect
@pytest.mark.parametrize("more", [{}, {"offset": 1}], ids=["same call", "other range"])
async def test_a_file_that_we_cut_comes_back_when_the_agent_calls_it_unchanged(start, dialect, more):
    proxy, history = await start(CLEARING), [*opening(), *read(0, FILE), *others(2)]
    assert FILE not in (await proxy.sent(history, dialect, tools=TOOLS)).text
    sent = await proxy.sent(history + read(1, UNCHANGED, **more), dialect, tools=TOOLS)
    assert sent.results[-1].startswith(UNCHANGED) and sent.results[-1].endswith(FILE)


async def test_it_is_the_latest_version_of_that_very_file_that_comes_back(start):
    newer = prose("newer", 60)
    history = [*opening(), *read(0, FILE), *read(1, newer), *read(2, prose("b", 60), "b.py"), *others(2)]
    proxy = await start(CLEARING)
    assert (await proxy.sent(history + read(3, UNCHANGED), tools=TOOLS)).results[-1].endswith(newer)
    assert (await proxy.sent(history + read(3, UNCHANGED, "c.py"), tools=TOOLS)).results[-1] == UNCHANGED


async def test_an_unchanged_file_is_held_once_before_and_after_its_first_read_is_cleared(start):
    proxy = await start("cache: {breaks: always}\nresults: {keep_last: 3}")
    history = [*opening(), *read(0, FILE), *read(1, UNCHANGED)]
    assert (await proxy.sent(history, tools=TOOLS)).results == [FILE, UNCHANGED]
    results = (await proxy.sent(history + others(2), tools=TOOLS)).results
    assert [FILE in result for result in results] == [False, True, False, False]


@pytest.mark.parametrize("policy", [CLEARING, ""], ids=["clearing", "blocks"])
@pytest.mark.parametrize("name", ["messages", "responses", "chat"])
async def test_recalled_text_is_never_held_twice_and_is_cleared_again(start, name, policy):
    provider, _, agent = await through_proxy(start, ROUTES[name], policy, lines=120)
    provider.script.extend(reads(14))
    await agent.ask(TASK)
    first = len(provider.prompts)

    def recall(prompt):
        return {"calls": [recall_of(REF.findall(provider.prompts[first].text)[0 if policy else 1])]}

    one, *rest = reads(14, first=14)
    provider.script.extend([recall, recall, one, recall, *rest])
    await agent.ask("Go on.")
    await agent.ask("And then?")
    lines = prose("src/part_0.py", 120).split("\n")
    copies = [prompt.text.count("\n".join(lines[40:80])) for prompt in provider.prompts[first:]]
    assert provider.refused == provider.unoffered == []
    assert (copies[:5], max(copies), copies[-1]) == ([0, 1, 1, 1, 1], 1, 0)


@every_chat_dialect
@pytest.mark.parametrize("sign", ["instruction", "header"])
async def test_an_agents_own_compaction_extends_the_prompt_with_recall_on_offer(start, dialect, sign):
    proxy = await start(CLEARING)
    before = await proxy.sent(run(5), dialect, tools=TOOLS)
    headers = {"x-codex-turn-metadata": json.dumps({"request_kind": "compaction"})} if sign == "header" else {}
    history = [*run(6), user("Sum up." if headers else COMPACT)]
    sent = await proxy.sent(history, dialect, tools=TOOLS, headers=headers)
    assert "ref=" in before.text and sent.results[:5] == before.results and b"context_recall" in sent.body


@pytest.mark.parametrize("speaker", [user, assistant])
async def test_a_ref_that_survives_into_a_summary_is_disowned_and_fetches_nothing(start, speaker):
    proxy, work = await start(CLEARING), others(4)
    opened = [*opening(), *([assistant("Looking.")] if speaker is user else [])]
    # By chance, the old reference is also the name of a message of the new history.
    ref = REF.findall((await proxy.sent([*opened, speaker("Summary."), user("Go on."), *work], tools=TOOLS)).text)[0]
    proxy.upstream.script.append({"calls": [recall_of(ref)]})
    sent = await proxy.sent([*opened, speaker(f"The log is at ref={ref}."), user("Go on."), *work], tools=TOOLS)
    assert "Go on.\n\n[Any ref=ID above is from before a summary" in sent.text
    assert sent.results[-1].startswith("Error: that ref is from before")


async def test_a_model_that_reads_again_after_a_pointer_gets_the_text(start):
    history = [*opening(), *(message for number in range(3) for message in read(number, FILE))]
    results = (await (await start()).sent(history, tools=TOOLS)).results
    assert [result == FILE for result in results] == [True, False, True]


async def test_the_same_failing_call_twice_ends_the_hidden_rounds(start):
    proxy = await start(CLEARING)
    proxy.upstream.script += [{"calls": [recall_of("ID")]}] * 2
    await proxy.sent(run(5), tools=TOOLS)
    assert [b'"name":"context_recall","description"' in seen.body for seen in proxy.upstream.prompts] == [
        True,
        True,
        False,
    ]


async def test_a_compaction_is_cut_to_the_window_and_not_to_the_budget(start):
    proxy = await start("budget: {max_tokens: 3000}", window=8192)
    sent = await proxy.sent([*run(12), assistant("Done."), user(COMPACT)], tools=TOOLS)
    assert 3000 < sent.conversation.tokens < 8192 and sent.texts[-1] == COMPACT


@pytest.mark.parametrize("name", ["messages, bound", "gateway"])
async def test_a_compaction_is_not_refused_for_thinking_that_was_bound_to_our_cuts(start, name):
    provider, _, agent = await through_proxy(start, ROUTES[name], CLEARING)
    for request in range(2):
        provider.script.extend(reads(3, first=3 * request))
        await agent.ask(TASK)
    assert "ref=" in provider.last.text
    await agent.ask(COMPACT)
    assert provider.refused == [] and provider.last.extends(provider.prompts[-2])
