"""The window guard, in front of a real Ollama or llama-server."""

import json

import pytest

from tests.support.histories import TASK, TOOLS, prose, run, user
from tests.support.small_ollama import MODEL, WINDOW
from tests.support.stand_in import StandIn
from tests.support.wire import CHAT_DIALECTS, PATHS, convert, read_reply

LONG_RUN = run(6, lines=8)
HELLO = [user("Hello")]
WHOLE_AND_STREAMED = ({}, {"stream": True, "stream_options": {"include_usage": True}})
on_llama_servers_routes = pytest.mark.parametrize("dialect", ["openai", "responses", "messages"])


def check_count(response, dialect):
    assert response.status_code == 200, response.text
    evaluated = read_reply(dialect, response.content).usage[0]
    assert evaluated <= int(response.headers["x-trimtab-tokens-sent"]) <= evaluated * 1.02
    return evaluated


async def test_the_guard_loads_the_model_no_more_often_than_the_client_would(start, small_ollama):
    small_ollama.unload()
    loads = small_ollama.loads()
    for _ in ("before it is loaded", "after"):
        proxy = await start(upstream=small_ollama)
        for dialect in PATHS:
            check_count(await proxy.chat(HELLO, dialect, model=MODEL, max_tokens=1), dialect)
        assert small_ollama.loads() == loads + 1


async def test_fit_keeps_the_task_and_counts_as_ollama_does(start, small_ollama):
    proxy, truncations = await start(upstream=small_ollama), small_ollama.truncations()
    for dialect in CHAT_DIALECTS:
        for streaming in WHOLE_AND_STREAMED:
            read = len(small_ollama.prompts())
            response = await proxy.chat(LONG_RUN, dialect, model=MODEL, tools=TOOLS, max_tokens=3, **streaming)
            assert check_count(response, dialect) + 3 <= WINDOW < int(response.headers["x-trimtab-tokens-received"])
            (prompt,) = small_ollama.prompts()[read:]
            assert TASK in prompt
            assert "ref=" in prompt
    assert small_ollama.truncations() == truncations


async def test_refuse_gives_the_real_window_and_never_runs_the_model(start, small_ollama):
    proxy, read = await start("guard: {on_overflow: refuse}", upstream=small_ollama), len(small_ollama.prompts())
    for dialect in PATHS:
        response = await proxy.chat(LONG_RUN, dialect, model=MODEL, tools=TOOLS, max_tokens=3)
        assert response.status_code == 400
        assert f"context_length_exceeded: This model's maximum context length is {WINDOW} tokens." in response.text
    assert len(small_ollama.prompts()) == read


async def test_a_flat_prompt_that_ollama_would_cut_is_refused(start, small_ollama):
    proxy, read = await start(upstream=small_ollama), len(small_ollama.prompts())
    response = await proxy.client.post("/api/generate", json={"model": MODEL, "prompt": prose(0, 60)})
    assert response.status_code == 400
    assert f"maximum context length is {WINDOW} tokens" in response.json()["error"]
    assert len(small_ollama.prompts()) == read


@pytest.mark.parametrize("dialect", ["ollama", "generate"])
async def test_grow_sends_the_whole_prompt_for_one_load(start, small_ollama, dialect):
    proxy = await start("guard: {on_overflow: grow}", upstream=small_ollama)
    small_ollama.create("narrow", num_ctx=128)
    fields, text = {"model": "narrow", "max_tokens": 1}, prose(0, 8)
    check_count(await proxy.chat(HELLO, dialect, **fields), dialect)
    loads, truncations = small_ollama.loads(), small_ollama.truncations()

    response = await proxy.chat([user(text)], dialect, **fields)
    assert check_count(response, dialect) > 128
    assert response.headers["x-trimtab-overflow"] == "grow"
    assert json.dumps(text)[1:-1] in small_ollama.prompts()[-1]

    check_count(await proxy.chat(HELLO, dialect, **fields), dialect)
    assert list(small_ollama.loaded().values()) == [8192]
    assert (small_ollama.loads(), small_ollama.truncations()) == (loads + 1, truncations)


@on_llama_servers_routes
async def test_a_run_that_llama_server_refuses_is_made_to_fit(start, llama_server, dialect):
    tap = await start.enter_async_context(StandIn(llama_server).running())
    proxy, fields = await start(upstream=tap), {"model": "smol", "tools": TOOLS, "max_tokens": 1}
    direct = convert(dialect, fields | {"messages": LONG_RUN})
    assert "exceed_context_size_error" in (await proxy.client.post(tap.url + PATHS[dialect], json=direct)).text

    for streaming in WHOLE_AND_STREAMED:
        sent = len(tap.real)
        response = await proxy.chat(LONG_RUN, dialect, **fields, **streaming)
        assert check_count(response, dialect) < 1024
        (seen,) = tap.real[sent:]
        assert TASK in seen.text


@on_llama_servers_routes
async def test_refuse_gives_llama_servers_window(start, llama_server, dialect):
    proxy = await start("guard: {on_overflow: refuse}", upstream=llama_server)
    response = await proxy.chat(LONG_RUN, dialect, model="smol", tools=TOOLS, max_tokens=1)
    assert response.status_code == 400
    assert "maximum context length is 1024 tokens" in response.json()["error"]["message"]
