"""AWS's event streams at every split of their bytes, and what is particular to Converse."""

import base64
import json
import struct
import zlib
from functools import cache

import pytest
from botocore.eventstream import EventStreamBuffer

from tests.support import aws, converse
from tests.support.providers_clouds import invoke_frames
from tests.support.splicing import OWN_TOOLS
from trimtab.conversation.model import Entry, Message, Offer, Prompt, Role
from trimtab.dialects.base import Overrides, ProxyError, Unreadable
from trimtab.dialects.endpoints import CONVERSE, INVOKE
from trimtab.dialects.event_stream import EventStreamFramer
from trimtab.dialects.registry import detect, dialect_for

HELLO = {"max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
STREAMS = {
    "invoke": (INVOKE, "invoke-with-response-stream", HELLO | {"anthropic_version": "v"}, invoke_frames),
    "converse": (CONVERSE, "converse-stream", converse.request_of(HELLO), converse.frames_of),
}


def whole(*content):
    usage = {"input_tokens": 7, "cache_read_input_tokens": 100, "output_tokens": 5}
    stop = "tool_use" if content[-1]["type"] == "tool_use" else "end_turn"
    head = {"id": "m", "type": "message", "role": "assistant", "model": "claude"}
    return head | {"content": list(content), "usage": usage, "stop_reason": stop, "stop_sequence": None}


RECALLS = whole({"type": "text", "text": "Sö…"}, {"type": "tool_use", "id": "a", "name": "context_recall", "input": {}})
READS = whole({"type": "tool_use", "id": "b", "name": "read", "input": {"path": "é"}})


@cache
def request_for(name):
    endpoint, verb, body, _ = STREAMS[name]
    return endpoint.parse(json.dumps(body).encode(), f"/model/m/{verb}")


def spliced(name, rounds, own_tools=OWN_TOOLS):
    reply, sent, results = request_for(name).reply(rendered=True, own_tools=own_tools, reported_prompt=None), b"", []
    for chunks in rounds:
        sent += b"".join(map(reply.feed, chunks))
        results.append(reply.end_round())
    return sent + reply.finish(), results


def decoded(data):
    buffer = EventStreamBuffer()
    buffer.add_data(data)
    return [(message.headers[":event-type"], json.loads(message.payload)) for message in buffer]


@pytest.mark.parametrize("name", STREAMS)
def test_rounds_are_spliced_alike_at_every_split(name):
    first, second = (b"".join(STREAMS[name][3](reply)) for reply in (RECALLS, READS))
    sent, (hidden, last) = expected = spliced(name, [[first], [second]])
    events = [json.loads(base64.b64decode(e["bytes"])) if kind == "chunk" else {kind: e} for kind, e in decoded(sent)]
    assert "context_recall" not in str(events) and "'read'" in str(events)
    assert str(events).lower().replace("_", "").count("messagestop") == 1
    assert (hidden.only_own_calls, hidden.text, last.client_calls[0].arguments) == (True, "Sö…", '{"path":"é"}')
    assert (last.usage.prompt, last.usage.cache_read, last.usage.completion) == (107, 100, 5)
    for at in range(max(len(first), len(second))):
        assert spliced(name, [[first[:at], first[at:]], [second[:at], second[at:]]]) == expected
    assert spliced(name, [[bytes([byte]) for byte in data] for data in (first, second)]) == expected


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.parametrize("own_tools", [OWN_TOOLS, frozenset()])
def test_with_nothing_to_hide_the_client_gets_the_upstreams_bytes(name, own_tools):
    data = b"".join(STREAMS[name][3](READS))
    for at in range(len(data)):
        sent, [only] = spliced(name, [[data[:at], data[at:]]], own_tools)
        assert (sent, only.complete, only.usage.prompt, only.client_calls[0].name) == (data, True, 107, "read")


def test_any_damaged_byte_is_found_after_the_sound_frames():
    frame = aws.frame("messageStart", {"role": "assistant"})
    for at in range(len(frame)):
        framer = EventStreamFramer()
        assert framer.feed(frame + frame[:at] + bytes([frame[at] ^ 4]) + frame[at + 1 :]) == [frame]
        with pytest.raises(ProxyError, match="checksum"):
            framer.feed(b"")


@pytest.mark.parametrize("lengths", [(0, 0), (20, 5), (1 << 31, 0)])
def test_an_impossible_length_is_refused_at_once(lengths):
    prelude = struct.pack(">II", *lengths)
    with pytest.raises(ProxyError, match="impossible length"):
        EventStreamFramer().feed(prelude + struct.pack(">I", zlib.crc32(prelude)))


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/model/us.anthropic.claude-opus-4-8/invoke", "invoke"),
        ("/bedrock/model/arn:aws:bedrock:r:1:provisioned-model/x/invoke-with-response-stream", "invoke"),
        ("/model/amazon.titan-embed-text-v2:0/invoke", None),
        ("/model/amazon.nova-pro-v1:0/converse-stream", "converse"),
        ("/v1/projects/p/locations/l/publishers/anthropic/models/claude-haiku-4-5@20251001:rawPredict", "vertex"),
        ("/v1/projects/p/locations/l/publishers/anthropic/models/count-tokens:rawPredict", None),
        ("/v1/projects/p/locations/l/publishers/mistralai/models/m:rawPredict", None),
        ("/anthropic/v1/messages", "messages"),
    ],
)
def test_a_path_names_its_endpoint(path, name):
    assert getattr(dialect_for(path), "name", None) == name


POINT = {"cachePoint": {"type": "default", "ttl": "1h"}}
PICTURE = {"image": {"format": "png", "source": {"bytes": "iVBORw0K" + "A" * 40_000}}}
RESULT = {"toolUseId": "a", "content": [{"json": {"rows": [1, 2]}}], "status": "error"}
REQUEST = {
    "system": [{"text": "Be brief."}, POINT],
    "toolConfig": {
        "tools": [{"toolSpec": {"name": "read", "inputSchema": {"json": {}}}}, POINT, {"systemTool": {"name": "web"}}],
        "toolChoice": {"tool": {"name": "read"}},
    },
    "inferenceConfig": {"maxTokens": 9000, "temperature": 1},
    "additionalModelRequestFields": {"thinking": {"type": "enabled", "budget_tokens": 8000}},
    "messages": [
        {"content": [{"text": "Look."}, PICTURE, POINT], "role": "user"},
        {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": "a", "name": "read", "input": {"cache_control": 1}}}],
        },
        {"role": "user", "content": [{"toolResult": RESULT}, POINT, {"text": "And?"}]},
    ],
}


def rendered(change=list, tools=True, **overrides):
    request = CONVERSE.parse(json.dumps(REQUEST).encode(), "/model/m/converse")
    entries = change([Entry(message, at) for at, message in enumerate(request.conversation.messages)])
    offers = [Offer(tool, at) for at, tool in enumerate(request.conversation.toolset.tools)] * tools
    return json.loads(request.render(Prompt(entries, offers), Overrides(**overrides)))


def test_a_converse_request_is_written_back_as_it_was():
    assert detect(REQUEST) is CONVERSE
    assert rendered() == REQUEST


def test_a_cache_point_is_no_part_of_a_messages_meaning():
    def read(*blocks):
        body = json.dumps({"messages": [{"role": "user", "content": list(blocks)}]}).encode()
        return CONVERSE.parse(body, "/model/m/converse")

    plain, marked = read({"text": "Hi"}), read({"text": "Hi"}, POINT)
    assert plain.conversation.messages == marked.conversation.messages
    assert (plain.caching.breakpoint_seconds, marked.caching.breakpoint_seconds) == (0, 3600)
    with pytest.raises(Unreadable):
        read("Hi")


def test_a_cut_result_keeps_its_status_and_its_cache_point():
    def cut(entries):
        assert (entries[3].message.text, entries[3].message.failed) == ('{"rows":[1,2]}', True)
        return [*entries[:3], Entry(Message(Role.RESULT, "cut", call_id="a"), 3, edited=True), entries[4]]

    result = {"toolResult": RESULT | {"content": [{"text": "cut"}]}}
    assert rendered(cut)["messages"][2]["content"] == [result, POINT, {"text": "And?"}]


def test_a_message_of_ours_joins_its_neighbour_so_that_roles_alternate():
    messages = rendered(lambda entries: [*entries[:2], Entry(Message(Role.USER, "Recap."), None), *entries[2:]])[
        "messages"
    ]
    assert messages[0]["content"] == [*REQUEST["messages"][0]["content"], {"text": "Recap."}]
    assert messages[1:] == REQUEST["messages"][1:]


def test_a_history_with_calls_keeps_a_tool_config():
    [(key, [tool])] = rendered(tools=False)["toolConfig"].items()
    assert (key, tool["toolSpec"]["name"]) == ("tools", "no_tool")


def test_a_lower_limit_lowers_the_thinking_budget_too():
    body = rendered(reply_allowance=2000)
    assert body["inferenceConfig"] == {"maxTokens": 2000, "temperature": 1}
    assert body["additionalModelRequestFields"]["thinking"]["budget_tokens"] == 1999


def test_a_counted_body_is_written_back_inside_its_wrapper():
    inner = json.dumps(STREAMS["invoke"][2]).encode()
    body = json.dumps({"input": {"invokeModel": {"body": base64.b64encode(inner).decode()}}}).encode()
    request = INVOKE.parse(body, "/model/m/count-tokens")
    written = json.loads(request.render(Prompt([Entry(request.conversation.messages[0], 0)], []), Overrides()))
    assert json.loads(base64.b64decode(written["input"]["invokeModel"]["body"])) == json.loads(inner)
