import asyncio

import pytest

from tests.support.model_servers import ScriptedServer
from tests.support.wire import PATHS
from trimtab.dialects.base import SideCall, Usage
from trimtab.dialects.registry import DIALECTS
from trimtab.upstream.client import UpstreamError
from trimtab.upstream.completion import Completion, complete

CHAT = "/v1/chat/completions"
ANSWER = {
    "choices": [{"message": {"content": "short"}}],
    "usage": {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}},
}


async def ask(server, dialect, runner_fields=None, headers=(), seconds=60, **more):
    call = SideCall("m", "Sum up.", "long", 8, runner_fields or {}, **more)
    return await complete(server.upstream, DIALECTS[PATHS[dialect]], call, headers, seconds)


@pytest.mark.parametrize(("other_model", "deployment"), [(False, "prod"), (True, "m")])
async def test_a_side_call_goes_to_the_clients_own_path(other_model, deployment):
    target = "/openai/deployments/prod/chat/completions?api-version=1"
    async with ScriptedServer({f"/openai/deployments/{deployment}/chat/completions": ANSWER}) as server:
        assert (await ask(server, "openai", target=target, other_model=other_model)).text == "short"


async def test_a_server_that_wants_max_completion_tokens_gets_it():
    refusal = (400, {"error": {"message": "Use 'max_completion_tokens' instead."}})
    async with ScriptedServer({CHAT: lambda body: refusal if "max_tokens" in body else ANSWER}) as server:
        assert await ask(server, "openai") == Completion("short", Usage(9, 2, 4))
    assert server.bodies(CHAT)[1]["max_completion_tokens"] == 8


async def test_the_clients_key_goes_along_but_nothing_that_describes_its_request():
    headers = [(b"Authorization", b"Bearer k"), (b"content-encoding", b"gzip"), (b"Idempotency-Key", b"1")]
    async with ScriptedServer({CHAT: ANSWER}, key="k") as server:
        await ask(server, "openai", headers=[*headers, (b"accept-encoding", b"br")])
    assert set(map(str.lower, server.calls[0].headers)) == {"host", "authorization", "content-type", "content-length"}


async def test_on_ollama_the_runners_options_are_kept():
    fields = {"options": {"num_ctx": 9000, "num_predict": 500, "stop": ["\n"]}, "keep_alive": "1h"}
    async with ScriptedServer(
        {"/api/chat": {"message": {"content": "short"}, "eval_count": 2, "done": True}}
    ) as server:
        assert await ask(server, "generate", fields) == Completion("short", Usage(completion=2))
    sent = server.calls[0].body
    assert (sent["options"], sent["keep_alive"], sent["truncate"]) == ({"num_ctx": 9000, "num_predict": 8}, "1h", False)
    assert fields["options"]["stop"] == ["\n"]


async def test_a_response_is_not_stored_and_its_reasoning_is_not_the_answer():
    output = [
        {"type": item, "content": [{"type": kind, "text": kind}]}
        for item, kind in (("reasoning", "reasoning_text"), ("message", "output_text"))
    ]
    async with ScriptedServer({"/v1/responses": {"output": output}}) as server:
        assert await ask(server, "responses") == Completion("output_text", Usage())
    assert server.calls[0].body["store"] is False


async def test_a_messages_prompt_includes_its_cached_parts():
    usage = {"input_tokens": 1, "cache_read_input_tokens": 10, "cache_creation_input_tokens": 100, "output_tokens": 2}
    async with ScriptedServer({"/v1/messages": {"content": [{"type": "text", "text": "a"}], "usage": usage}}) as server:
        assert await ask(server, "messages") == Completion("a", Usage(111, 2, 10, 100))
    assert "anthropic-version" in server.calls[0].headers


@pytest.mark.parametrize(("answer", "words"), [((401, {"error": "bad key secret"}), "status 401"), ([], "no text")])
async def test_a_failure_raises_without_the_servers_words(answer, words):
    async with ScriptedServer({CHAT: answer}) as server:
        with pytest.raises(UpstreamError, match=words) as raised:
            await ask(server, "openai")
    assert "secret" not in str(raised.value)


async def test_the_deadline_holds():
    async with ScriptedServer({CHAT: lambda _: asyncio.Event().wait()}) as server:
        with pytest.raises(UpstreamError) as raised:
            await ask(server, "openai", seconds=0.05)
    assert raised.value.timed_out
