"""What each kind of server tells of its windows, and what Ollama is asked to count."""

import json

import pytest

from tests.support.model_servers import FakeClock, ScriptedServer, ollama_routes, request_for
from trimtab.conversation.model import Prompt
from trimtab.upstream.models import Models
from trimtab.upstream.profile import Count, ModelProfile

VOCABULARY = {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "qwen2"}
VOCABULARY |= {"tokenizer.ggml.tokens": ["a", "b", "ab"], "tokenizer.ggml.merges": ["a b"]}
NO_SUCH_ROUTE = {"error": "Unexpected endpoint or method. (GET /api/version)"}
FUNCTION = {"type": "function", "name": "send", "parameters": {"type": "object"}}
HI = {"role": "user", "content": "hi"}


async def count(models, dialect, **body):
    return await models.count(request_for("m"), Prompt([], []), json.dumps(body).encode(), dialect, None)


async def rendered(dialect, body, version="0.33.0", **shown):
    """The native request that Ollama is asked to render, and whether the count is called exact."""
    routes = ollama_routes(model_info=VOCABULARY, **shown) | {"/api/version": {"version": version}}
    async with ScriptedServer(routes | {"/api/chat": {"_debug_info": {"rendered_template": "ab"}}}) as server:
        exact = (await count(Models(server.upstream), dialect, **body)).exact
    return server.bodies("/api/chat")[-1], exact


@pytest.mark.parametrize(
    ("version", "names"),
    [("0.32.6", ["mail"]), *((version, ["mail.send", "mail.read"]) for version in ("0.32.7", "0.40.0-rc1", "0.0.0"))],
)
async def test_a_namespace_counts_as_its_members_where_ollama_expands_it(version, names):
    space = {"type": "namespace", "name": "mail", "tools": [FUNCTION, FUNCTION | {"name": "mail.read"}]}
    native, exact = await rendered("responses", {"input": "hi", "tools": [space]}, version)
    assert ([tool["function"]["name"] for tool in native["tools"]], exact) == (names, True)


def compaction(content):
    return {"type": "compaction", "encrypted_content": content}


def blocks(*content):
    return {"messages": [{"role": "user", "content": list(content)}]}


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        ("responses", {"input": [compaction(json.dumps({"type": "ollama_compaction", "summary": "SEEN"}))]}),
        (
            "responses",
            {"input": [compaction(json.dumps({"type": "ollama_compaction", "retained": [HI | {"content": "SEEN"}]}))]},
        ),
        ("responses", {"input": [compaction("SEALED"), HI | {"content": "SEEN"}]}),
        ("responses", {"input": [{"type": "tool_search_output", "tools": [FUNCTION | {"description": "SEEN"}]}]}),
        ("responses", {"input": [{"type": "of next year", "text": "SEEN", "encrypted_content": "SEALED"}]}),
        ("responses", {"input": "hi", "tools": [{"type": "custom", "name": "SEEN"}]}),
        ("messages", blocks({"type": "document", "source": {"type": "text", "data": "SEEN"}})),
        ("messages", blocks({"type": "document", "title": "SEEN", "source": {"type": "base64", "data": "SEALED"}})),
        ("messages", blocks({"type": "tool_result", "content": [{"type": "tool_reference", "tool_name": "SEEN"}]})),
        ("openai", blocks({"type": "text", "text": "SEEN"}, {"type": "file", "file": {"file_data": "SEALED"}})),
    ],
)
async def test_what_is_not_understood_is_counted_all_the_same_but_not_exactly(dialect, body):
    native, exact = await rendered(dialect, body)
    assert ("SEEN" in str(native), "SEALED" in str(native), exact) == (True, False, False)


@pytest.mark.parametrize(("dialect", "kind"), [("responses", "web_search"), ("messages", "web_search_20250305")])
async def test_web_search_counts_as_a_function_with_a_schema(dialect, kind):
    native, exact = await rendered(dialect, {"input": "hi", "messages": [HI], "tools": [{"type": kind}]})
    assert (native["tools"][0]["function"]["parameters"]["required"], exact) == (["query"], False)


@pytest.mark.parametrize(
    ("thinking", "capability", "think"),
    [("adaptive", "thinking", "high"), ("disabled", "thinking", False), ("enabled", "tools", None)],
)
async def test_effort_sets_think_for_a_model_that_can(thinking, capability, think):
    body = {"messages": [HI], "thinking": {"type": thinking}, "output_config": {"effort": "xhigh"}}
    native, exact = await rendered("messages", body, capabilities=["completion", capability])
    assert (native["think"], exact) == (think, True)


async def test_sglang_is_local_under_any_name_and_counts_with_every_template_field():
    listing = {"data": [{"id": "org/m", "owned_by": "sglang", "max_model_len": 9000}]}
    fields = {"reasoning_effort": "low", "documents": [{"text": "d"}], "response_format": {"type": "json_object"}}
    async with ScriptedServer({"/v1/models": listing, "/tokenize": {"count": 7}}) as server:
        models = Models(server.upstream)
        profile = await models.profile(request_for("default"), False)
        assert await count(models, "openai", messages=[HI], stream=True, **fields) == Count(7, True)
        assert await count(models, "openai", **blocks({"type": "video_url"})) == Count(7, False)
    assert profile == ModelProfile(9000, local=True, reply_counts=True)
    assert "--context-length 20000" in profile.advice(20000)
    assert server.bodies("/tokenize")[0] == {"model": "m", "messages": [HI], **fields}


def lm_studio(**windows):
    instances = [{"id": name, "config": {"context_length": window}} for name, window in windows.items()]
    model = {"type": "llm", "key": "org/m", "max_context_length": 32768, "loaded_instances": instances}
    models = [model, {"type": "embedding", "key": "e", "max_context_length": 512, "loaded_instances": []}]
    return {"/v1/models": {"data": []}, "/api/version": NO_SUCH_ROUTE, "/api/v1/models": {"models": models}}


async def test_lm_studio_gives_each_loaded_instance_its_own_window():
    async with ScriptedServer(lm_studio(big=16384, m=4096)) as server:
        models = Models(server.upstream)
        profiles = [await models.profile(request_for(name), False) for name in ("m", "big", "absent")]
        assert [report.name for report in await (await models.recognised()).survey([], False)] == ["big", "m"]
    assert [(profile.window, profile.local) for profile in profiles] == [(4096, True), (16384, True), (None, True)]
    assert "--context-length 8192" in profiles[0].advice(8192)


async def test_lm_studio_is_read_again_after_a_load_and_its_last_window_is_only_advice():
    async def windows():
        profile = await models.profile(request_for("org/m"), False)
        return profile.window, profile.advised

    async with ScriptedServer(lm_studio()) as server:
        models = Models(server.upstream, clock := FakeClock())
        assert await windows() == (32768, None)
        server.routes = lm_studio(**{"org/m": 4096})
        assert await windows() == (4096, None)
        server.routes = lm_studio()
        clock.now += 20
        assert await windows() == (32768, 4096)


async def test_an_older_lm_studio_is_read_by_its_older_route():
    model = {"id": "m", "type": "llm", "max_context_length": 32768, "loaded_context_length": 2048}
    routes = {"/v1/models": {"data": [{"id": "m", "owned_by": "organization_owner"}]}, "/api/v1/models": NO_SUCH_ROUTE}
    async with ScriptedServer(routes | {"/api/v0/models": {"data": [model]}}) as server:
        assert await Models(server.upstream).profile(request_for("m"), False) == ModelProfile(2048, 32768, True, True)


async def test_an_mlx_model_is_fitted_to_its_advised_window_and_refused_only_at_its_maximum(start):
    async def send(*texts):
        messages = [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(texts)]
        response = await proxy.chat(messages, max_tokens=400)
        return response, server.bodies("/v1/chat/completions")[-1]

    routes = ollama_routes(default=2048, maximum=8192, details={"format": "safetensors"})
    reply = {"choices": [{"message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}]}
    async with ScriptedServer(routes | {"/v1/chat/completions": reply}) as server:
        proxy = await start(upstream=server)
        response, _ = await send(*(f"Turn {turn}. " + "word " * 100 for turn in range(41)))
        figures = [int(response.headers[f"x-trimtab-tokens-{side}"]) for side in ("sent", "received")]
        assert figures[0] < 2048 < 4096 < figures[1]
        response, sent = await send("word " * 6000)
        assert (response.status_code, sent["messages"][0]["content"], sent["max_tokens"]) == (200, "word " * 6000, 400)
        briefed = [
            {"role": "system", "content": "rule " * 2500},
            HI,
            {"role": "assistant", "content": "word " * 900},
            HI,
        ]
        await proxy.chat(briefed)
        assert server.bodies("/v1/chat/completions")[-1]["messages"] == briefed
        response, _ = await send("word " * 9000)
        assert "maximum context length is 8192" in response.text
