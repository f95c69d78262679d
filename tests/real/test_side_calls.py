"""A model's summary and `context_ask` against a real Ollama: the protocol, not the quality."""

import re

from tests.support.histories import TASK, TOOLS, opening, prose, run, step
from tests.support.small_ollama import MODEL
from tests.support.stand_in import StandIn, calling
from tests.support.wire import read_reply

FIELDS = {"model": MODEL, "tools": TOOLS[:1], "max_tokens": 3}
DONE = {"text": "Done.", "usage": None}


async def test_the_models_summary_is_written_once_and_joins_the_prompt(start, small_ollama):
    stand_in = await start.enter_async_context(StandIn(small_ollama).running())
    policy = "cache: {breaks: always}\nhistory: {keep_last: 1, summary: model, summary_seconds: 180}\nown_tools: []"
    proxy = await start(policy, upstream=stand_in)
    small_ollama.call("/api/generate", {"model": MODEL})
    loads, truncations = small_ollama.loads(), small_ollama.truncations()

    stand_in.script += [DONE, DONE]
    first = await proxy.sent(run(2, lines=4), "ollama", **FIELDS)
    retried = await (await start(policy, upstream=stand_in)).sent(run(2, lines=4), "ollama", **FIELDS)

    (side_call,) = stand_in.real
    assert prose(0, 1) in side_call.text
    summary = read_reply("ollama", stand_in.replies[0]).text.strip()
    assert summary and summary in first.texts[1]
    assert retried.body == first.body
    assert (small_ollama.loads(), small_ollama.truncations()) == (loads, truncations)
    assert (await proxy.metrics()).total("fail_opens_total") == 0


async def test_ask_has_the_real_model_read_a_cleared_result(start, small_ollama):
    def asking(seen):
        return calling("context_ask", ref=re.search(r"ref=([\w-]+)", seen.text)[1], question="Which item is first?")

    stand_in = await start.enter_async_context(StandIn(small_ollama).running())
    proxy = await start("cache: {breaks: always}\nresults: {keep_last: 1}\nown_tools: [ask]", upstream=stand_in)
    small_ollama.call("/api/generate", {"model": MODEL})
    loads, truncations = small_ollama.loads(), small_ollama.truncations()

    stand_in.script.append(asking)
    report = prose(0, 12)
    response = await proxy.chat([*opening(), *step(0, report), *step(1, "Nothing more.")], **FIELDS)

    reply = read_reply("openai", response.content)
    assert reply.text.strip() and not reply.calls
    *side_calls, last = stand_in.real
    assert all(any(line in seen.text for seen in side_calls) for line in report.split("\n"))
    assert not any(TASK in seen.text for seen in side_calls)
    assert last.results[-1] == read_reply("openai", stand_in.replies[-2]).text.strip()
    assert TASK in small_ollama.prompts()[-1]
    assert (small_ollama.loads(), small_ollama.truncations()) == (loads, truncations)
    assert (await proxy.metrics()).total("fail_opens_total") == 0
