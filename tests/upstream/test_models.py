import asyncio
import json

import pytest

from tests.support.lab import free_port
from tests.support.model_servers import FakeClock, ScriptedServer, connected, ollama_routes, request_for, vllm_routes
from trimtab.conversation.model import MEDIA_TOKENS, Prompt
from trimtab.dialects.registry import DIALECTS
from trimtab.upstream.client import UpstreamError
from trimtab.upstream.models import Models
from trimtab.upstream.probe_cache import Failure, ProbeCache
from trimtab.upstream.profile import Count, ModelProfile

GOOD, BAD = [(b"authorization", b"Bearer good")], [(b"authorization", b"Bearer bad")]
HOSTED = {"/v1/models": {"data": [{"id": "m", "owned_by": "openai"}]}}
VOCABULARY = {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "qwen2"}
VOCABULARY |= {"tokenizer.ggml.tokens": ["a", "b", "ab"], "tokenizer.ggml.merges": ["a b"]}


async def window(models, model="m", auth=(), sets_window=True, **fields):
    return (await models.profile(request_for(model, **fields), sets_window, auth)).window


async def count(models, content="hi", dialect="openai", **fields):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": content}], **fields}).encode()
    request = DIALECTS["/v1/chat/completions"].parse(body)
    return await models.count(request, Prompt.unchanged(request.conversation), body, dialect, None, [])


@pytest.mark.parametrize(
    ("routes", "kind"),
    [
        (ollama_routes(), "Ollama"),
        (vllm_routes(), "vLLM"),
        ({"/v1/models": {"data": [{"owned_by": "llamacpp"}]}, "/api/version": {"version": "1"}}, "llama-server"),
        (HOSTED, "other"),
        ({"/v1/models": {"data": 3}, "/api/version": ["odd"]}, "other"),
    ],
)
async def test_many_requests_share_one_recognition(routes, kind):
    async with ScriptedServer(routes) as server:
        models = Models(server.upstream, FakeClock())
        assert await asyncio.gather(*(models.kind([]) for _ in range(20))) == [kind] * 20
        assert await models.kind(BAD) == kind
    assert len(server.calls) == 2


async def test_an_unknown_server_is_not_local_and_is_not_asked_to_count():
    async with ScriptedServer(HOSTED) as server:
        models = Models(server.upstream, FakeClock())
        assert await models.profile(request_for("m"), False, []) == ModelProfile()
        assert await count(models) is None
    assert len(server.calls) == 2


async def test_a_dead_server_raises_nothing():
    async with connected(f"127.0.0.1:{free_port()}") as upstream:
        models = Models(upstream)
        assert (await models.kind([]), await window(models), await count(models)) == (None, None, None)


async def test_one_clients_bad_key_does_not_affect_another():
    async with ScriptedServer(vllm_routes(), key="good") as server:
        models = Models(server.upstream, FakeClock())
        assert await asyncio.gather(window(models, auth=BAD), window(models, auth=GOOD)) == [None, 2000]


async def test_a_server_that_was_starting_is_recognised_soon_after():
    async with ScriptedServer({"/v1/models": 503}) as server:
        models = Models(server.upstream, clock := FakeClock())
        assert await models.kind([]) == "other"
        server.routes = vllm_routes()
        assert await models.kind([]) == "other"
        clock.now += 1
        assert await models.kind([]) == "vLLM"


async def test_a_probe_that_hung_rests_for_every_caller():
    clock, started = FakeClock(), []

    async def hang():
        started.append(clock.now)
        clock.now += 3
        raise UpstreamError("silent", timed_out=True)

    findings = ProbeCache(10, clock)
    for second in range(100):
        clock.now += 1
        assert await findings.get("", [(b"x-api-key", b"%d" % second)], hang) == Failure(None)
    assert len(started) == 2


async def test_a_client_that_hangs_up_does_not_fail_those_who_wait_with_it():
    release, findings = asyncio.Event(), ProbeCache(10, FakeClock())
    first, second = (asyncio.create_task(findings.get("", [], release.wait)) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    release.set()
    assert await second is True


@pytest.mark.parametrize(
    ("parameters", "fields", "expected", "loads"),
    [
        ("", {}, 16384, True),
        ("stop    x\nnum_ctx    2048", {}, 2048, False),
        ("num_ctx 1.048576e+06", {}, 32768, False),
        ("num_ctx 2048", {"num_ctx": 9000}, 9000, False),
        ("num_ctx 2048", {"num_ctx": 9000, "sets_window": False}, 2048, False),
        ("", {"num_ctx": 10**6}, 32768, False),
    ],
)
async def test_ollamas_window_in_order_of_precedence(parameters, fields, expected, loads):
    async with ScriptedServer(ollama_routes(parameters=parameters)) as server:
        models = Models(server.upstream, FakeClock())
        assert await window(models, **fields) == expected
        calls = len(server.calls)
        assert await window(models, **fields) == expected
    assert len(server.calls) == calls
    assert bool(server.bodies("/api/chat")) == loads
    assert not any(body["messages"] for body in server.bodies("/api/chat"))


@pytest.mark.parametrize(("asked", "sent"), [(0, 30), ("0s", 30), (0.0, 30), ("10m", "10m"), (-1, -1)])
async def test_the_load_probe_leaves_the_model_loaded(asked, sent):
    async with ScriptedServer(ollama_routes()) as server:
        await window(Models(server.upstream), keep_alive=asked, options={"num_gpu": 1}, shift=False)
    probe = server.bodies("/api/chat")[0]
    assert (probe["keep_alive"], probe["options"], probe["shift"]) == (sent, {"num_gpu": 1}, False)


async def test_a_reload_by_another_client_between_our_calls_is_not_believed():
    readings = iter([32768, 4096])
    listing = {"/api/ps": lambda _: {"models": [{"name": "m:latest", "context_length": next(readings)}]}}
    async with ScriptedServer(ollama_routes() | listing) as server:
        assert await window(Models(server.upstream)) == 4096


@pytest.mark.parametrize("broken", [{"/api/chat": 500}, {"/api/ps": {"models": []}}, {"/api/show": 500}])
async def test_a_failed_probe_falls_back_to_the_safe_window(broken):
    async with ScriptedServer(ollama_routes() | broken) as server:
        assert await window(Models(server.upstream)) == 4096


async def test_one_clients_bad_options_do_not_shrink_anothers_window():
    async with ScriptedServer(ollama_routes() | {"/api/chat": lambda body: 400 if body["options"] else {}}) as server:
        models = Models(server.upstream, FakeClock())
        assert [await window(models, options={"top_k": "x"}), await window(models)] == [4096, 16384]


async def test_a_window_expires_survives_a_failed_check_and_can_be_forgotten():
    async with ScriptedServer(ollama_routes()) as server:
        models = Models(server.upstream, clock := FakeClock())
        assert await window(models) == 16384
        server.routes = ollama_routes(default=8192)
        clock.now += 20
        assert await window(models) == 8192
        server.routes = ollama_routes(default=2048)
        models.forget("m")
        assert await window(models) == 2048
        server.routes |= {"/api/show": 500, "/api/chat": 500}
        clock.now += 20
        assert await window(models) == 2048


@pytest.mark.parametrize(("model", "shown"), [("m:120b-cloud", {}), ("m:cloud", {}), ("m", {"remote_host": "far"})])
async def test_a_cloud_model_is_not_local_and_is_not_loaded(model, shown):
    async with ScriptedServer(ollama_routes(**shown)) as server:
        profile = await Models(server.upstream).profile(request_for(model, num_ctx=100), True, [])
    assert profile == ModelProfile(32768, 32768)
    assert not server.bodies("/api/chat")


async def test_with_no_vocabulary_nothing_is_rendered():
    async with ScriptedServer(ollama_routes()) as server:
        models = Models(server.upstream, clock := FakeClock())
        assert await count(models) is None
        calls = len(server.calls)
        clock.now += 30
        assert await count(models) is None
    assert len(server.calls) == calls
    assert not server.bodies("/api/chat")


async def test_the_vocabulary_is_fetched_once_and_rendering_never_truncates():
    rendering = {"/api/chat": {"_debug_info": {"rendered_template": "ababa"}}}
    async with ScriptedServer(ollama_routes(model_info=VOCABULARY) | rendering) as server:
        models = Models(server.upstream)
        assert await asyncio.gather(count(models), count(models, "\ud800")) == [Count(3, True)] * 2
    assert sum("verbose" in body for body in server.bodies("/api/show")) == 1
    assert [(b["truncate"], b["_debug_render_only"]) for b in server.bodies("/api/chat")] == [(False, True)] * 2


async def test_an_ollama_too_old_to_render_runs_the_model_once_for_one_token():
    async with ScriptedServer(ollama_routes(model_info=VOCABULARY) | {"/api/chat": {"prompt_eval_count": 9}}) as server:
        models = Models(server.upstream)
        assert [await count(models), await count(models)] == [None, None]
    assert [body["options"] for body in server.bodies("/api/chat")] == [{"num_predict": 1}]


async def test_vllm_states_its_window_and_counts():
    async with ScriptedServer(vllm_routes()) as server:
        models = Models(server.upstream)
        assert await models.profile(request_for("m"), False, []) == ModelProfile(2000, local=True, reply_counts=True)
        assert [await window(models, "adapter"), await window(models, "absent")] == [2000, None]
        assert await count(models, stream=True, chat_template_kwargs={"a": 1}) == Count(77, True)
        assert await count(models, dialect="responses") == Count(77, False)
        image = [{"type": "image_url", "image_url": {"url": "data:,"}}]
        assert await count(models, image) == Count(77 + MEDIA_TOKENS, False)
    chat, converted, with_image = server.bodies("/tokenize")
    assert converted == {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    assert chat == converted | {"chat_template_kwargs": {"a": 1}}
    assert with_image["messages"][0]["content"] == []


@pytest.mark.parametrize(("status", "calls"), [(404, 1), (400, 2)])
async def test_only_a_missing_tokenize_route_stops_later_counts(status, calls):
    async with ScriptedServer(vllm_routes() | {"/tokenize": status}) as server:
        models = Models(server.upstream)
        assert [await count(models), await count(models)] == [None, None]
    assert len(server.bodies("/tokenize")) == calls


@pytest.mark.parametrize("routes", [vllm_routes(), ollama_routes(model_info=VOCABULARY)])
async def test_a_dialect_that_the_server_does_not_know_gets_no_count(routes):
    rendering = {"/api/chat": {"_debug_info": {"rendered_template": "ab"}}}
    async with ScriptedServer(routes | rendering) as server:
        models = Models(server.upstream)
        assert await count(models)
        assert await count(models, dialect="a new one") is None


@pytest.mark.parametrize(
    ("routes", "fields", "words"),
    [
        (ollama_routes(), {}, "OLLAMA_CONTEXT_LENGTH=20000"),
        (ollama_routes(parameters="num_ctx 2048"), {}, "PARAMETER num_ctx 20000"),
        (ollama_routes(parameters="num_ctx 2048"), {"num_ctx": 512}, "`num_ctx: 20000` in the request"),
        (vllm_routes(), {}, "--max-model-len 20000"),
    ],
)
async def test_advice_names_the_setting_that_decides_the_window(routes, fields, words):
    async with ScriptedServer(routes) as server:
        assert words in (await Models(server.upstream).profile(request_for("m", **fields), True)).advice(20000)


@pytest.mark.parametrize("routes", [HOSTED, ollama_routes(remote_host="far")])
async def test_there_is_no_advice_where_nothing_would_help(routes):
    async with ScriptedServer(routes) as server:
        assert (await Models(server.upstream).profile(request_for("m"), True)).advice(20000) == ""
