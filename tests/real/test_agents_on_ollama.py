"""Unchanged clients run past a real Ollama's window. A script makes the calls, and the real model gives the answer."""

import json

import pytest

from tests.support.agents import AGENTS, Errand, run_agent
from tests.support.histories import TASK, prose
from tests.support.lab import MODEL_FILES
from tests.support.recipes import require
from tests.support.small_ollama import MODEL
from tests.support.stand_in import StandIn, calling
from tests.support.wire import PATHS, read_reply

# The model reads slowly. With an oversized result last but one, little is left for it to read on the direct run.
FILES = {"a.txt": prose(0, 12), "b.txt": prose(1, 60), "c.txt": "The disk is full."}
CALL_TOKENS = 32


def calling_once(small_ollama, name, **arguments):
    """A model that really makes this call, so that it arrives as Ollama spells it."""
    template = (MODEL_FILES / "call-once.tmpl").read_text()
    template = template.replace("TOOL_NAME", name).replace("TOOL_ARGUMENTS", json.dumps(arguments))
    small_ollama.create_primed(name, template, num_predict=CALL_TOKENS, stop=["Friday", "<|im_end|>"])
    return name


@pytest.mark.parametrize("agent", ["openai chat", "ollama", "anthropic", "openai-agents", "pydantic-ai"])
async def test_a_run_loses_its_task_direct_and_keeps_it_through_the_proxy(start, small_ollama, monkeypatch, agent):
    recipe, _, route = AGENTS[agent]
    require(recipe)
    stand_in = await start.enter_async_context(StandIn(small_ollama).running())

    async def last_prompt_of_a_run(url, stream):
        stand_in.script += [calling("read_file", path=path) for path in FILES]
        read = len(small_ollama.prompts())
        assert (await run_agent(agent, url, Errand(MODEL, FILES, stream), monkeypatch)).strip()
        (prompt,) = small_ollama.prompts()[read:]
        assert stand_in.real[-1].target.partition("?")[0] == route
        assert FILES["c.txt"] in prompt
        return prompt

    for stream in (False, True):
        truncations = small_ollama.truncations()
        assert TASK not in await last_prompt_of_a_run(stand_in.url, stream)
        assert small_ollama.truncations() > truncations

    proxy = await start(upstream=stand_in)
    truncations, loads = small_ollama.truncations(), small_ollama.loads()
    for stream in (False, True):
        assert TASK in await last_prompt_of_a_run(proxy.url, stream)
    assert (small_ollama.truncations(), small_ollama.loads()) == (truncations, loads)
    assert (await proxy.metrics()).total("fail_opens_total") == 0


@pytest.mark.parametrize("agent", ["openai chat", "ollama", "openai responses", "anthropic"])
async def test_a_call_of_ours_as_ollama_spells_it_is_hidden_from_the_client(start, small_ollama, monkeypatch, agent):
    model = calling_once(small_ollama, "context_recall", ref="r1")
    stand_in = await start.enter_async_context(StandIn(small_ollama).running())
    proxy = await start("cache: {breaks: always}\nresults: {keep_last: 1}", upstream=stand_in)
    for stream in (False, True):
        stand_in.script += [calling("read_file", path=path) for path in ("a.txt", "c.txt")]
        sent = len(stand_in.real)
        answer = await run_agent(agent, proxy.url, Errand(model, FILES, stream, CALL_TOKENS), monkeypatch)
        first, second = stand_in.real[sent:]
        assert second.extends(first)
        assert [call.name for call in second.conversation.messages[-2].calls] == ["context_recall"]
        dialect = next(name for name, path in PATHS.items() if second.target.startswith(path))
        assert answer.strip() == read_reply(dialect, stand_in.replies[-1]).text.strip() != ""
    assert (await proxy.metrics()).total("requests_total") == 6, "each run has two calls and an answer"


async def test_a_turn_that_the_openai_sdk_pieced_together_from_the_stream_is_guarded(start, small_ollama, monkeypatch):
    errand = Errand(calling_once(small_ollama, "read_file", path="c.txt"), FILES, True, CALL_TOKENS)
    proxy = await start(upstream=small_ollama)
    assert (await run_agent("openai chat", proxy.url, errand, monkeypatch)).strip()
    assert (await proxy.metrics()).by("outcome", "requests_total") == {"unchanged": 2}
