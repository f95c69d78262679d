"""Windows, counts and side calls, against what Ollama and llama-server really do."""

import json
from types import SimpleNamespace

import pytest

from tests.support.lab import llama_server_running, ollama_running
from tests.support.model_servers import FakeClock, connected, request_for
from tests.support.tokenizer_texts import CODE, PROSE, SCRIPTS, SPECIALS, mixed
from tests.support.wire import PATHS
from trimtab.cli.main import main
from trimtab.conversation.model import MEDIA_TOKENS, Prompt
from trimtab.dialects.base import SideCall
from trimtab.dialects.registry import DIALECTS
from trimtab.upstream.completion import complete
from trimtab.upstream.models import Models
from trimtab.upstream.profile import Count, ModelProfile
from trimtab.upstream.tokenizer import Tokenizer
from trimtab.upstream.word_patterns import PATTERNS

SCHEMA = {"type": "object", "required": ["city"], "properties": {"unit": {"enum": ["C"]}, "city": {"type": "string"}}}
FUNCTION = {"name": "weather", "description": "Weather <now>", "parameters": SCHEMA}
ARGUMENTS = {"unit": "C", "city": "Tromsø"}
RESULT = '{"temp": -12.5, "sky": "雪"}'


def parts(kind, *texts):
    return [{"type": kind, "text": text} for text in texts]


def chat_call(call_id):
    return {"id": call_id, "type": "function", "function": {"name": "weather", "arguments": json.dumps(ARGUMENTS)}}


OPENAI = {
    "max_tokens": 1,
    "tools": [{"type": "function", "function": FUNCTION}],
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": parts("text", "Weather?", "In two towns.")},
        {"role": "assistant", "content": None, "tool_calls": [chat_call("a"), chat_call("b")]},
        {"role": "tool", "tool_call_id": "a", "content": RESULT},
        {"role": "tool", "tool_call_id": "b", "content": parts("text", "rain", "wind")},
        {"role": "assistant", "content": parts("text", "Again."), "tool_calls": [chat_call("c")]},
        {"role": "tool", "tool_call_id": "c", "content": parts("text", "sun")},
        {"role": "user", "content": PROSE},
    ],
}
NATIVE = {
    "options": {"num_predict": 1},
    "tools": OPENAI["tools"],
    "messages": [
        {"role": "user", "content": CODE + " \ud800"},
        {"role": "assistant", "tool_calls": [{"function": {"name": "weather", "arguments": ARGUMENTS}}]},
        {"role": "tool", "tool_name": "weather", "content": RESULT + "<|endoftext|>"},
    ],
}
RESPONSES = {
    "max_output_tokens": 1,
    "instructions": "Be brief.",
    "tools": [{"type": "function", **FUNCTION}],
    "input": [
        {"role": "developer", "content": "Use tools."},
        {"role": "user", "content": parts("input_text", "Weather?", "In two towns.")},
        {"type": "reasoning", "summary": [], "encrypted_content": "hmm"},
        {"type": "message", "role": "assistant", "content": parts("output_text", "Looking.")},
        {"type": "function_call", "call_id": "a", "name": "weather", "arguments": json.dumps(ARGUMENTS)},
        {"type": "function_call", "call_id": "b", "name": "weather", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": RESULT},
        {"type": "function_call_output", "call_id": "b", "output": parts("input_text", "rain", "wind")},
    ],
}
USE = {"type": "tool_use", "name": "weather", "input": ARGUMENTS}
MESSAGES = {
    "max_tokens": 1,
    "system": parts("text", "Be brief.", "Use tools."),
    "tools": [{"name": "weather", "description": "Weather <now>", "input_schema": SCHEMA}],
    "messages": [
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "content": [*parts("text", "Looking."), USE | {"id": "a"}, USE | {"id": "b"}]},
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "a", "content": RESULT},
                {"type": "tool_result", "tool_use_id": "b", "content": parts("text", "rain", "wind")},
                *parts("text", "And tomorrow?"),
            ],
        },
    ],
}
GENERATE = {"prompt": SCRIPTS, "system": "Be brief.", "options": {"num_predict": 1}}
REQUESTS = {
    "native": ("ollama", "/api/chat", NATIVE),
    "chat completions": ("openai", "/v1/chat/completions", OPENAI),
    "responses": ("responses", "/v1/responses", RESPONSES),
    "responses, a string": ("responses", "/v1/responses", {"input": "Hello", "max_output_tokens": 1}),
    "messages": ("messages", "/v1/messages", MESSAGES),
    "generate": ("generate", "/api/generate", GENERATE),
    "generate, raw": ("generate", "/api/generate", {"prompt": CODE, "raw": True, "options": {"num_predict": 1}}),
    "generate, continued": ("generate", "/api/generate", GENERATE | {"context": list(range(1000, 1020))}),
}
HELLO = [{"role": "user", "content": "Hello"}]


def reported_prompt(reply):
    usage = reply.get("usage", {})
    return reply.get("prompt_eval_count") or usage.get("prompt_tokens") or usage["input_tokens"]


async def count(models, dialect, body, num_ctx=None):
    encoded = json.dumps(body).encode()
    return await models.count(request_for(body["model"]), Prompt([], []), encoded, dialect, num_ctx, [])


@pytest.fixture
async def on_ollama(ollama):
    clock = FakeClock()
    async with connected(ollama.url + "/v1") as upstream:
        yield SimpleNamespace(upstream=upstream, models=Models(upstream, clock), clock=clock)


@pytest.fixture
async def on_llama(llama_server):
    async with connected(llama_server.url) as upstream:
        yield SimpleNamespace(upstream=upstream, models=Models(upstream))


@pytest.mark.parametrize(("dialect", "path", "fields"), REQUESTS.values(), ids=list(REQUESTS))
async def test_count_equals_what_ollama_evaluates(ollama, on_ollama, dialect, path, fields):
    body = {"model": "smol", "stream": False, **fields}
    counted = await count(on_ollama.models, dialect, body)
    assert counted == Count(reported_prompt(ollama.call(path, body)), exact=True)


async def test_count_sees_past_the_window(on_ollama):
    messages = [{"role": "user", "content": "apple " * 5000}, {"role": "assistant", "content": "ok"}, *HELLO]
    counted = await count(on_ollama.models, "openai", {"model": "smol", "messages": messages})
    assert 5000 < counted.tokens < 5060


@pytest.mark.parametrize("after", [[], [{"role": "assistant", "content": "ok"}, *HELLO]], ids=["tokens", "messages"])
def test_the_lab_sees_both_kinds_of_silent_truncation(ollama, after):
    before, messages = ollama.truncations(), [{"role": "user", "content": "apple " * 300}, *after]
    for sent, cut in ((HELLO + after, False), (messages, True)):
        ollama.call("/v1/chat/completions", {"model": "smol-tiny", "messages": sent, "max_tokens": 1})
        assert (ollama.truncations() > before) == cut


async def test_an_image_gets_an_allowance(on_ollama):
    plain = await count(on_ollama.models, "ollama", {"model": "smol", "messages": HELLO})
    body = json.dumps({"model": "smol", "messages": [HELLO[0] | {"images": ["aGk="]}]}).encode()
    request = DIALECTS["/api/chat"].parse(body)
    counted = await on_ollama.models.count(request, Prompt.unchanged(request.conversation), body, "ollama", None, [])
    assert counted == Count(plain.tokens + MEDIA_TOKENS, exact=False)


async def test_stated_windows_need_no_load(ollama, on_ollama):
    loads, models = ollama.loads(), on_ollama.models
    assert await models.profile(request_for("smol-tiny"), False, []) == ModelProfile(256, 8192, True, True)
    assert (await models.profile(request_for("smol-tiny", num_ctx=512), True, [])).window == 512
    assert (await models.profile(request_for("smol", num_ctx=99_999), True, [])).window == 8192
    assert (await models.profile(request_for("absent"), True, [])).window is None
    assert ollama.loads() == loads


@pytest.mark.parametrize("fields", [{}, {"keep_alive": 0}, {"options": {"num_batch": 128}}], ids=str)
async def test_probes_and_side_calls_share_the_requests_one_load(ollama, on_ollama, fields):
    ollama.unload()
    loads = ollama.loads()
    body = {"model": "smol", "messages": HELLO, "stream": False, **fields}
    body["options"] = {"num_predict": 1, **fields.get("options", {})}
    request = DIALECTS["/api/chat"].parse(json.dumps(body).encode())
    assert (await on_ollama.models.profile(request, True, [])).window == 4096
    assert await count(on_ollama.models, "ollama", body)
    await complete(
        on_ollama.upstream,
        DIALECTS["/api/chat"],
        SideCall("smol", "Answer.", "Hello", 2, request.runner_fields),
        [],
        120,
    )
    ollama.call("/api/chat", body)
    assert ollama.loads() == loads + 1


async def test_another_clients_window_is_not_taken_for_the_default(ollama, on_ollama):
    ollama.call("/api/chat", {"model": "smol", "messages": [], "options": {"num_ctx": 6000}})
    assert ollama.loaded() == {"smol:latest": 6000}
    assert (await on_ollama.models.profile(request_for("smol"), False, [])).window == 4096


async def test_a_grown_model_is_not_loaded_back_to_its_default(ollama, on_ollama):
    await on_ollama.models.profile(request_for("smol"), True, [])
    await count(on_ollama.models, "ollama", {"model": "smol", "messages": HELLO}, num_ctx=8192)
    loads = ollama.loads()
    on_ollama.clock.now += 30
    assert (await on_ollama.models.profile(request_for("smol"), True, [])).window == 4096
    assert (ollama.loads(), ollama.loaded()) == (loads, {"smol:latest": 8192})


async def test_the_servers_default_and_a_changed_modelfile_are_noticed(tmp_path):
    with ollama_running(tmp_path, OLLAMA_CONTEXT_LENGTH="3000") as ollama:
        async with connected(ollama.url) as upstream:
            models = Models(upstream, clock := FakeClock())
            assert (await models.profile(request_for("smol"), False, [])).window == 3000
            ollama.create("twin", top_k=3)  # it shares the runner, which stays listed as smol
            assert (await models.profile(request_for("twin"), False, [])).window == 3000
            ollama.create("twin", num_ctx=700)
            clock.now += 30
            assert (await models.profile(request_for("twin"), False, [])).window == 700
            assert ollama.loads() == 1


@pytest.mark.parametrize("dialect", ["openai", "ollama", "responses", "messages", "generate"])
async def test_side_call_on_ollama(on_ollama, dialect):
    text, usage = await complete(
        on_ollama.upstream, DIALECTS[PATHS[dialect]], SideCall("smol", "Answer.", "Name a fruit.", 16), [], 120
    )
    assert text.strip()
    assert 10 < usage.prompt < 40
    assert 0 < usage.completion <= 16


def test_doctor_loads_models_only_when_told_to(ollama, tmp_path, capsys):
    command = ["doctor", "--upstream", ollama.url, "--store", f"sqlite:///{tmp_path}/store"]
    loads = ollama.loads()
    assert main(command) == 0
    printed = capsys.readouterr().out
    assert "smol:latest: window 4,096 of a possible 8,192 (assumed)" in printed
    assert "smol-tiny:latest: window 256 of a possible 8,192" in printed
    assert ollama.loads() == loads
    assert main([*command, "--load"]) == 0
    assert "OLLAMA_CONTEXT_LENGTH=8192" in capsys.readouterr().out


async def test_llama_servers_window_and_count(llama_server, on_llama):
    assert await on_llama.models.kind([]) == "llama-server"
    assert await on_llama.models.profile(request_for("any"), False, []) == ModelProfile(1024, 8192, local=True)
    body = {"model": "smol", **OPENAI}
    counted = await count(on_llama.models, "openai", body)
    assert counted == Count(reported_prompt(llama_server.call("/v1/chat/completions", body)), exact=True)


@pytest.mark.parametrize("name", ["responses", "messages"])
async def test_llama_servers_count_of_another_dialect_is_close(llama_server, on_llama, name):
    dialect, path, fields = REQUESTS[name]
    body = {"model": "smol", **fields}
    if name == "responses":  # llama-server refuses a reasoning item that has no text
        body["input"] = [item for item in body["input"] if item.get("type") != "reasoning"]
    request = DIALECTS[path].parse(json.dumps(body).encode())
    counted = await on_llama.models.count(request, Prompt.unchanged(request.conversation), request.body, dialect, None)
    reply = llama_server.call(path, body)
    actual = reported_prompt(reply) + reply["usage"].get("cache_read_input_tokens", 0)
    assert counted == Count(pytest.approx(actual, rel=0.05), exact=False)


async def test_llama_server_takes_one_stream_straight_after_another(on_llama):
    body = json.dumps({"messages": HELLO, "max_tokens": 1, "stream": True}).encode()
    for _ in range(30):
        response = await on_llama.upstream.open("POST", "/v1/chat/completions", [], body)
        received = b"".join([chunk async for chunk in response.raw()])
        await response.close()
        assert received.endswith(b"data: [DONE]\n\n")


@pytest.fixture(scope="module")
def gguf_metadata(ollama):
    return ollama.call("/api/show", {"model": "smol", "verbose": True})["model_info"]


@pytest.mark.parametrize("pre", ["llama-bpe", *{pattern: pre for pre, pattern in PATTERNS.items()}.values()])
def test_tokenizer_matches_llama_cpp_id_for_id(gguf_metadata, tmp_path, pre):
    tokenizer = Tokenizer.from_gguf(gguf_metadata | {"tokenizer.ggml.pre": pre})
    with llama_server_running(tmp_path, "--override-kv", f"tokenizer.ggml.pre=str:{pre}") as server:
        for text in (PROSE, CODE, SCRIPTS, SPECIALS, mixed(30_000)):
            ids = server.call("/tokenize", {"content": text, "add_special": True})["tokens"]
            assert tokenizer.encode(text) == ids
            assert tokenizer.count(text) == len(ids)
