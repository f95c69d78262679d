"""Claude on Bedrock, Vertex and Foundry, through each one's real SDK, on stand-ins that keep its rules."""

import asyncio
import json
import re

import anthropic
import botocore.exceptions
import openai
import pytest
from aiohttp import web

from tests.support import aws, wire
from tests.support.cloud_clients import STAND_INS, CloudClient, boto
from tests.support.histories import TOOLS, assistant, many_tools, prose, run, step, user
from tests.support.providers import without
from tests.support.providers_client import reads
from tests.support.providers_clouds import EVENT_STREAM, PROFILE_ARN, Bedrock

pytestmark = pytest.mark.usefixtures("aws_env")

CLEARING = "cache: {breaks: always}\nresults: {keep_last: 1}\n"
FITTING = "budget: {max_tokens: 6000}\nresults: {keep_last: off}\n"
SDK_ERRORS = (anthropic.APIError, botocore.exceptions.ClientError)
own_endpoints = pytest.mark.parametrize("endpoint", ["invoke", "converse", "vertex"])
on_bedrock = pytest.mark.parametrize("endpoint", ["invoke", "converse"])
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def cloud(start, tmp_path):
    """A proxy with a store of its own, its upstream, and a client of it."""

    async def started(endpoint, policy="", limit=1_000_000, **options):
        provider = await start.enter_async_context(STAND_INS[endpoint](limit).running())
        sign = "aws" if endpoint in ("invoke", "converse") else ""
        proxy = await start(policy, upstream=provider, sign=sign, store=f"sqlite:///{tmp_path}/{endpoint}.db")
        client = CloudClient(endpoint, proxy.url, **options)
        start.push_async_callback(client.close)
        return proxy, provider, client

    return started


def body_of(history, tools=TOOLS):
    body = wire.convert("messages", {"model": "m", "messages": history, "tools": tools, "max_tokens": 1000})
    # The stand-in numbers its calls as the history does.
    return json.loads(json.dumps(without(body, "model", "stream")).replace("call_", "old_"))


def recalling(text="", also=()):
    return lambda seen: {
        "text": text,
        "calls": [
            ("context_recall", {"ref": re.search(r"<user>.*?ref=([\w-]+)", seen.text, re.S)[1], "lines": "1-3"}),
            *also,
        ],
    }


def following(body, answer, lines=100):
    """The next request, with a result for each call of the answer."""
    calls = [block for block in answer.content if block["type"] == "tool_use"]
    results = [
        {
            "type": "tool_result",
            "tool_use_id": call["id"],
            "content": [{"type": "text", "text": prose(call["id"], lines)}],
        }
        for call in calls
    ]
    turns = [{"role": "assistant", "content": answer.content}, {"role": "user", "content": results or "Go on."}]
    return body | {"messages": [*body["messages"], *turns]}


def marked(body):
    """With breakpoints where agents put them."""
    body, control = json.loads(json.dumps(body)), {"cache_control": {"type": "ephemeral"}}
    body["system"] = [{"type": "text", "text": body["system"]} | control]
    last = body["messages"][-1]
    last["content"] = (
        [{"type": "text", "text": last["content"]}] if isinstance(last["content"], str) else last["content"]
    )
    last["content"][-1] |= control
    body["tools"][-1] |= control
    return body


@pytest.mark.parametrize("mark", [marked, dict], ids=["client's breakpoints", "ours"])
async def test_every_endpoint_gets_the_prompts_and_the_bill_of_messages(cloud, mark):
    seen = {}
    for endpoint in ("messages", "invoke", "converse", "vertex", "foundry"):
        # Its thinking is not bound, and no tool can join it late, which Invoke could not carry.
        model = "claude-sonnet-4-5" + "-20250929-v1:0" * (STAND_INS[endpoint] is Bedrock)
        proxy, provider, client = await cloud(endpoint, CLEARING, model=model, stream=True)
        provider.script += [*reads(4)[:-1], recalling(), *reads(1, first=4)]
        body = body_of(run(0), [*TOOLS, *many_tools(6)])
        for _ in range(7):
            body = following(body, await client.send(mark(body)))
        assert (provider.refused, getattr(provider, "turned_away", [])) == ([], [])
        seen[endpoint] = [(prompt.text, prompt.usage) for prompt in provider.prompts]
        spent = (await proxy.metrics()).total("bill_usd_total", side="sent")
        regional = 1.1 if "anthropic." in client.model else 1
        if endpoint != "messages":
            assert seen[endpoint] == seen["messages"], endpoint
        assert spent == pytest.approx(provider.usd * regional, rel=0.01), endpoint
    assert (
        len(seen["messages"]) == 8
        and "item_call_1_0_50" not in seen["messages"][-1][0]
        and seen["messages"][-1][1].read
    )


@own_endpoints
@streamed_or_not
async def test_a_recall_is_answered_inside_one_reply_and_comes_back_in_the_next_prompt(cloud, endpoint, stream):
    _, provider, client = await cloud(endpoint, FITTING, stream=stream)
    provider.script += [recalling("Looking. "), {"text": "Found it."}]
    answer = await client.send(body := marked(body_of(run(9))))
    first, second = provider.prompts
    assert prose(0, 3) in second.text and second.extends(first)
    assert (answer.text, answer.stop_reason) == ("Looking. Found it.", "end_turn")
    assert answer.output_tokens == first.usage.output + second.usage.output
    assert "context_" not in str(answer)
    await client.send(following(body, answer, lines=1))
    assert provider.last.extends(second) and provider.refused + provider.turned_away == []


@own_endpoints
@streamed_or_not
async def test_beside_a_clients_call_ours_is_answered_on_the_next_request(cloud, endpoint, stream):
    _, provider, client = await cloud(endpoint, FITTING, stream=stream)
    provider.script.append(recalling(also=[("read_file", {"path": "a"})]))
    answer = await client.send(body := body_of(run(9)))
    assert [(block["name"], block["input"]) for block in answer.content[1:]] == [("read_file", {"path": "a"})]
    await client.send(following(body, answer, lines=1))
    assert prose(0, 3) in provider.last.text and provider.refused == []


@own_endpoints
async def test_tools_are_pruned_and_a_found_one_joins_in_a_way_that_the_service_takes(cloud, endpoint):
    _, provider, client = await cloud(endpoint, "tools: {max: 8}")
    tools = [*TOOLS, *many_tools(60)]
    wanted = tools[-1]["function"]["name"]
    provider.script += [{"calls": [("context_find_tools", {"query": wanted})]}, {"calls": [(wanted, {})]}]
    answer = await client.send(marked(body_of(run(0), tools)))
    assert len(provider.prompts[0].tools) < 20 and wanted not in provider.prompts[0].tools
    assert (answer.content[-1]["name"], provider.unoffered, provider.refused) == (wanted, [], [])
    assert (b"tool_addition" in provider.last.sent) == (endpoint == "vertex")


@own_endpoints
async def test_a_history_is_folded_to_fit_and_what_cannot_fit_is_refused_in_the_services_shape(cloud, endpoint):
    _, provider, client = await cloud(endpoint, "guard: {window: 6000}\nresults: {keep_last: off}")
    await client.send(marked(body_of(run(12))))
    assert provider.last.usage.prompt < 6000 and provider.refused == []
    with pytest.raises(SDK_ERRORS, match="trimtab") as refusal:
        await client.send(body_of(run(0)) | {"system": prose(1, 600)})
    assert type(refusal.value).__name__ == ("ValidationException" if endpoint == "converse" else "BadRequestError")
    assert len(provider.prompts) == 1


@own_endpoints
@streamed_or_not
async def test_the_services_own_overflow_is_met_with_a_shorter_prompt(cloud, endpoint, stream):
    _, provider, client = await cloud(endpoint, "results: {keep_last: off}", limit=10_000, stream=stream)
    assert (await client.send(body_of(run(14)))).text == "ok"
    assert provider.refused and all("too long" in refusal for refusal in provider.refused)


@on_bedrock
async def test_an_overflow_inside_a_stream_is_met_too(cloud, endpoint):
    async def too_long(request):
        frame = aws.frame("validationException", {"message": "Input is too long for requested model."}, "exception")
        return web.Response(body=frame, content_type=EVENT_STREAM)

    _, provider, client = await cloud(endpoint, "results: {keep_last: off}", stream=True)
    provider.script.append(too_long)
    assert (await client.send(body_of(run(14)))).text == "ok"
    assert len(provider.last.sent) < len(provider.prompts[0].sent)


@own_endpoints
async def test_a_side_call_goes_unstreamed_to_the_same_model(cloud, endpoint):
    policy = "cache: {breaks: always}\nhistory: {keep_last: 2, summary: model}"
    proxy, provider, client = await cloud(endpoint, policy, stream=True)
    await client.send(body_of([turn for n in range(8) for turn in (user(prose(n, 30)), assistant("Noted."))][:-1]))
    await proxy.idle()
    side = [prompt for prompt in provider.answered if not prompt.tools]
    assert side and not any(prompt.json["stream"] or "stream" in prompt.target.lower() for prompt in side)
    assert provider.refused + provider.turned_away == []


@own_endpoints
async def test_a_question_about_a_cut_result_is_put_to_the_same_endpoint(cloud, endpoint):
    def asking(seen):
        ref = re.search(r"<user>.*?ref=([\w-]+)", seen.text, re.S)[1]
        return {"calls": [("context_ask", {"ref": ref, "question": "Which item?"})]}

    _, provider, client = await cloud(endpoint, CLEARING + "own_tools: [ask]")
    provider.script += [asking, {"text": "The ocelot."}]
    await client.send(body_of(run(4)))
    assert provider.refused == [] and "The ocelot." in provider.last.text


async def test_a_new_oauth_token_does_not_change_what_was_sent(cloud):
    _, provider, client = await cloud("vertex", FITTING)
    provider.script += [*reads(6)[:-1], recalling(), {"text": "Found it."}]
    body = body_of(run(0))
    for _ in range(7):
        body = following(body, await client.send(body))
    before = provider.last
    provider.token = client.sdk.access_token = "token-2"
    await client.send(body)
    assert provider.last.extends(before) and provider.refused == []


async def test_behind_an_arn_claude_is_cached_and_billed_by_the_model_that_replies(cloud):
    proxy, provider, client = await cloud("invoke", model=PROFILE_ARN, stream=True)
    await client.send(body_of(run(3)))
    await client.send(body_of([*run(3), *step(3, "short")]))
    assert provider.last.usage.read > 0.9 * provider.last.usage.prompt
    assert (await proxy.metrics()).total("bill_usd_total", side="sent") == pytest.approx(provider.usd, rel=0.01)


def flipped(at):
    def damage(frames):
        frame = bytearray(frames[3])
        frame[at] ^= 1
        return [*frames[:3], bytes(frame), *frames[4:]]

    return damage


THROTTLED = aws.frame("throttlingException", {"message": "Slow down."}, "exception")


@on_bedrock
@pytest.mark.parametrize("policy", [CLEARING, "extends: off"])
async def test_a_damaged_stream_ends_in_an_error_that_names_the_cause(cloud, endpoint, policy):
    _, provider, client = await cloud(endpoint, policy, stream=True)
    for provider.damage, cause in [
        (flipped(40), "a frame's checksum is wrong"),
        (flipped(0), "the checksum of a frame's length is wrong"),
        (lambda frames: [*frames[:3], frames[3][:30]], "reply broke off"),
        (lambda frames: [*frames[:3], THROTTLED], "Slow down"),
    ]:
        with pytest.raises(SDK_ERRORS) as error:
            await client.send(body_of(run(4)))
        assert cause in str(error.value).replace("\\", "")


async def test_boto3_invokes_claude_and_any_other_model_as_it_is(cloud):
    proxy, provider, _ = await cloud("invoke", CLEARING)
    provider.script += [recalling(), {"text": "Found it."}]
    body = {"anthropic_version": "bedrock-2023-05-31"} | body_of(run(4))

    def invoke(model, body):
        reply = boto(proxy.url).invoke_model_with_response_stream(modelId=model, body=json.dumps(body))
        return [json.loads(event["chunk"]["bytes"]) for event in reply["body"]]

    events = await asyncio.to_thread(invoke, PROFILE_ARN, body)
    assert [event["type"] for event in events].count("message_stop") == 1 and "context_" not in str(events)
    for model in ("us.amazon.nova-pro-v1:0", PROFILE_ARN):
        with pytest.raises(botocore.exceptions.ClientError, match="anthropic_version"):
            await asyncio.to_thread(invoke, model, other := {"messages": body["messages"]})
        assert provider.last.sent == json.dumps(other).encode()


async def test_an_openai_client_reaches_bedrocks_chat_route_signed(start):
    async def completions(request):
        aws.check_caller(request, sent := await request.read(), "bedrock")
        assert b"item_0_30" not in sent and b"item_3_30" in sent
        return web.Response(body=wire.reply_body("openai", text="ok"), content_type="application/json")

    proxy = await start(CLEARING, sign="aws")
    proxy.upstream.routes["/openai/v1/chat/completions"] = completions
    async with openai.AsyncOpenAI(base_url=f"{proxy.url}/openai/v1", api_key="unused", max_retries=0) as client:
        reply = await client.chat.completions.create(model="openai.gpt-oss-120b-1:0", messages=run(4), tools=TOOLS)
    assert reply.choices[0].message.content == "ok"
