"""Gemini's format: what is read, what is written back, and replies at every split of their bytes."""

import json

import pytest

from tests.support.gemini import MODEL, SKIP, check, framed, parts_for, responses_for, signature
from tests.support.splicing import OWN_TOOLS, READ, RECALL, splice
from trimtab.conversation.model import Entry, Message, Offer, Prompt, Role, Tool
from trimtab.dialects.base import Overrides, ProxyError, SideCall, Usage
from trimtab.dialects.framing import ArrayFramer
from trimtab.dialects.overflow import Opening, Overflow, read_overflow
from trimtab.dialects.registry import dialect_for, error_dialect

PATH = f"/v1beta/models/{MODEL}:"
TOOLS = [{"functionDeclarations": [{"name": "read", "parameters": {"type": "OBJECT"}}, {"name": "write"}]}]
PICTURE = {"inlineData": {"mimeType": "image/png", "data": "QUJD"}}
OURS = Offer(Tool("context_recall", "Recalls.", {"type": "object"}))


def user(*parts):
    return {"role": "user", "parts": [{"text": part} if isinstance(part, str) else part for part in parts]}


def model(text="", calls=()):
    return {"role": "model", "parts": parts_for(text, calls)}


def answer(response, **more):
    return {"functionResponse": {"name": "read", "response": response, **more}}


def parse(*contents, path=PATH + "generateContent", **fields):
    body = {"contents": contents, **fields}
    body = {"model": MODEL, "project": "p", "request": body} if "internal" in path else body
    return dialect_for(path).parse(json.dumps(body).encode(), path)


def rendered(request, entries=None, offers=None, **overrides):
    same = Prompt.unchanged(request.conversation)
    prompt = Prompt(entries or same.entries, same.offers if offers is None else offers)
    body = json.loads(request.render(prompt, Overrides(**overrides)))
    check(body.get("request", body), request.model)
    return body


@pytest.mark.parametrize(
    ("path", "name", "stream"),
    [
        ("/v1/models/gemini-4-pro:generateContent", "gemini-4-pro", False),
        ("/gateway/v1beta/models/gemini-4-pro:streamGenerateContent", "gemini-4-pro", True),
        ("/v1beta1/projects/p/locations/l/publishers/google/models/g@1:streamGenerateContent", "g@1", True),
        ("/v1internal:streamGenerateContent", MODEL, True),
    ],
)
def test_the_endpoint_names_the_model_and_the_stream(path, name, stream):
    request = parse(user("go"), path=path, model="models/other")
    assert (request.model, request.stream) == (name, stream)
    assert rendered(request) == json.loads(request.body)


@pytest.mark.parametrize("path", [PATH + "embedContent", "/v1internal:loadCodeAssist", "/v1beta/files"])
def test_other_routes_are_not_read_but_get_its_errors(path):
    body = json.loads(error_dialect(path).error_body(ProxyError(401, "no_key", "A key is needed.")))
    assert dialect_for(path) is None and (body["error"]["code"], body["error"]["status"]) == (401, "UNAUTHENTICATED")


@pytest.mark.parametrize(
    ("response", "text", "failed", "edited"),
    [
        ({"output": "a\nb"}, "a\nb", False, {"output": "cut"}),
        ({"error": "no such file"}, "no such file", True, {"error": "cut"}),
        ({"result": [{"id": 1}]}, '[{"id":1}]', False, {"result": "cut"}),
        ({"denied": "rm"}, '{"denied":"rm"}', False, {"output": "cut"}),
        ({"error": "x", "code": 2}, '{"error":"x","code":2}', True, {"error": "cut"}),
    ],
)
def test_a_result_is_the_text_within_its_object(response, text, failed, edited):
    request = parse(user("go"), model(calls=[READ]), user(answer(response), "and be brief"))
    task, turn, result, said = Prompt.unchanged(request.conversation).entries
    assert (result.message.text, result.message.failed, said.message.text) == (text, failed, "and be brief")
    body = rendered(request, [task, turn, Entry(result.message.with_text("cut"), 2, True), said])
    assert body["contents"][-1] == user(answer(edited), "and be brief")


def test_snake_case_and_a_turn_in_chunks_read_the_same():
    camel = parse(
        user("go"), model(calls=[READ]), user(answer({"output": "x"})), systemInstruction=user("S"), tools=TOOLS
    )
    snake = parse(
        {"parts": {"text": "go"}},
        {"role": "model", "parts": [{"function_call": {"name": READ[0], "args": READ[1]}, "thought_signature": "s"}]},
        {"role": "model", "parts": [{"text": ""}]},
        {"role": "function", "parts": [{"function_response": {"name": "read", "response": {"output": "x"}}}]},
        system_instruction={"parts": {"text": "S"}},
        tools=[{"function_declarations": [each]} for each in TOOLS[0]["functionDeclarations"]],
    )
    assert snake.conversation == camel.conversation


def test_a_result_that_will_continue_is_not_ours_to_edit():
    request = parse(user("go"), model(calls=[READ]), user(answer({"output": "x"}, willContinue=True)))
    assert [message.foreign for message in request.conversation.messages] == [(), (), ("willContinue",)]


def test_built_in_tools_stay_and_get_no_company():
    assert not parse(user("go"), tools=[{"googleSearch": {}}]).conversation.toolset.tools
    calling = {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["read", "write"]}}
    request = parse(user("go"), tools=[TOOLS[0] | {"googleSearch": {}}], toolConfig=calling)
    assert request.conversation.must_call
    body = rendered(request, offers=[Prompt.unchanged(request.conversation).offers[0], OURS])
    assert [each["name"] for each in body["tools"][0]["functionDeclarations"]] == ["read", "context_recall"]
    assert body["toolConfig"]["functionCallingConfig"]["allowedFunctionNames"] == ["read"]
    assert rendered(request, offers=[]) == {"contents": [user("go")], "tools": [{"googleSearch": {}}]}


def test_overrides():
    request = parse(user("go"), tools=TOOLS, generationConfig={"maxOutputTokens": 900, "topK": 1})
    body = rendered(request, final_round=True, reply_allowance=100)
    assert body["generationConfig"] == {"maxOutputTokens": 100, "topK": 1}
    assert body["toolConfig"] == {"functionCallingConfig": {"mode": "NONE"}}
    assert parse(user("go"), continuationToken="t").must_repeat


def test_turns_that_a_cut_makes_meet_become_one():
    request = parse(user("go"), model("Yes."), user("on"), model(calls=[READ]), user(answer({})))
    entries = [entry for entry in Prompt.unchanged(request.conversation).entries if entry.source != 2]
    assert [content["role"] for content in rendered(request, entries)["contents"]] == ["user", "model", "user"]


def hidden(last, **result):
    turn = Entry(Message(Role.ASSISTANT, last.text, last.own_calls), wire=last.wire)
    return [turn, Entry(Message(Role.RESULT, "Recalled.", call_id=last.own_calls[0].id), **result)]


def reply_to(framing, wrapped=False, own_tools=OWN_TOOLS, reported_prompt=None):
    verb = "generateContent" if framing == "whole" else "streamGenerateContent"
    request = parse(user("go"), path=("/v1internal:" if wrapped else PATH) + verb)
    return request.reply(rendered=True, own_tools=own_tools, reported_prompt=reported_prompt)


def body_for(framing, wrapped=False, usage=(10, 5), **turn):
    return framed(responses_for(parts_for(**turn), usage, framing != "whole"), framing, wrapped)


def received(body, framing, wrapped=False):
    """The parts, the reasons and the last usage that a client reads."""
    if framing == "sse":
        responses = [json.loads(line[6:]) for line in body.splitlines() if line]
    else:
        responses = json.loads(body) if framing == "array" else [json.loads(body)]
    responses = [each["response"] for each in responses] if wrapped else responses
    candidates = [candidate for each in responses for candidate in each["candidates"]]
    reasons = [candidate["finishReason"] for candidate in candidates if "finishReason" in candidate]
    return [part for each in candidates for part in each["content"]["parts"]], reasons, responses[-1]["usageMetadata"]


@pytest.mark.parametrize(("framing", "wrapped"), [("sse", False), ("sse", True), ("array", False), ("whole", True)])
def test_a_recall_is_spliced_out_at_every_split(framing, wrapped):
    said = 'Let me {"look"} \\ é.'
    first = body_for(framing, wrapped, text=said, calls=[RECALL])
    second = body_for(framing, wrapped, (30, 7, 20), text="Found.", calls=[READ], seed=1)
    sent, rounds = splice(reply_to(framing, wrapped), first, second)
    parts, reasons, usage = received(sent, framing, wrapped)
    assert (parts, reasons) == ([*parts_for(said), *parts_for("Found.", [READ], seed=1)], ["STOP"])
    assert (usage["promptTokenCount"], usage["candidatesTokenCount"], usage["totalTokenCount"]) == (30, 10, 42)
    assert [each.usage for each in rounds] == [Usage(10, 5, 0), Usage(30, 7, 20)]
    assert rounds[0].only_own_calls and json.loads(rounds[0].wire) == model(said, [RECALL])
    for at in range(max(len(first), len(second))):
        reply, pieces = reply_to(framing, wrapped), []
        for body, expected in zip((first, second), rounds, strict=True):
            pieces += [reply.feed(body[:at]), reply.feed(body[at:])]
            assert reply.end_round() == expected
        assert b"".join(pieces) + reply.finish() == sent


@pytest.mark.parametrize("framing", ["sse", "array", "whole"])
def test_a_reply_with_nothing_to_hide_is_the_upstreams(framing):
    body = body_for(framing, text="Hello.", calls=[READ], thought="Hm.")
    assert splice(reply_to(framing, own_tools=frozenset()), body, size=1)[0] == body
    sent, (last,) = splice(reply_to(framing), body, size=1)
    assert received(sent, framing) == received(body, framing)
    assert (last.complete, last.text, [call.name for call in last.client_calls]) == (True, "Hello.", ["read"])


@pytest.mark.parametrize("framing", ["sse", "array", "whole"])
def test_a_last_round_with_only_our_call_still_ends(framing):
    sent, _ = splice(reply_to(framing), body_for(framing, calls=[RECALL]))
    assert received(sent, framing)[:2] == ([{"text": ""}], ["STOP"])


@pytest.mark.parametrize("framing", ["sse", "whole"])
@pytest.mark.parametrize("calls", [[RECALL, READ], [READ, RECALL]])
def test_each_half_of_a_mixed_turn_is_valid_alone_and_they_join_as_written(framing, calls):
    sent, (last,) = splice(reply_to(framing), body_for(framing, text="Both.", calls=calls))
    theirs = {"role": "model", "parts": received(sent, framing)[0]}
    assert theirs["parts"][-1]["thoughtSignature"] == (SKIP if calls[0] is RECALL else signature(0))
    request = parse(user("go"), theirs, user(answer({"output": "x"})))
    task, *step = Prompt.unchanged(request.conversation).entries
    rendered(request)
    rendered(request, [task, *hidden(last)])
    assert rendered(request, [task, *hidden(last), *step])["contents"][1] == model("Both.", calls)


def test_the_clients_turn_does_not_repeat_a_hidden_one():
    _, (last,) = splice(reply_to("sse"), body_for("sse", text="Looking. ", calls=[RECALL]))
    request = parse(user("go"), {"role": "model", "parts": [{"text": "Looking. Found."}]}, user("on"))
    task, *rest = Prompt.unchanged(request.conversation).entries
    assert rendered(request, [task, *hidden(last), *rest])["contents"][3]["parts"] == [{"text": "Found."}]


@pytest.mark.parametrize("name", [MODEL, "gemini-2.5-pro"])
def test_a_picture_goes_and_comes_back_where_the_model_takes_it(name):
    _, (last,) = splice(reply_to("sse"), body_for("sse", calls=[RECALL]))
    contents = user("go"), model(calls=[READ]), user(answer({"output": "x"}, parts=[PICTURE]))
    request = parse(*contents, path=f"/v1/models/{name}:generateContent")
    task, turn, result = Prompt.unchanged(request.conversation).entries
    body = rendered(request, [task, turn, result._replace(drop_media=True), *hidden(last, media_from=(2,))])
    assert json.dumps(body).count("QUJD") == json.dumps(body["contents"][-1]).count("QUJD") == 1


def test_arguments_that_vertex_streams_are_put_together():
    def fragment(*arguments, **more):
        return {"functionCall": {"partialArgs": arguments, "willContinue": True, **more}}

    parts = [
        fragment(name="context_recall") | {"thoughtSignature": signature(0)},
        fragment({"jsonPath": "$.ref", "stringValue": "r", "willContinue": True}),
        fragment({"jsonPath": "$.ref", "stringValue": "1"}, {"jsonPath": "$.at[0].line", "numberValue": 4}),
        {"functionCall": {}},
    ]
    sent, (last,) = splice(reply_to("sse"), framed(responses_for(parts), "sse"))
    assert b"functionCall" not in sent
    assert json.loads(last.wire) == model(calls=[("context_recall", {"ref": "r1", "at": [{"line": 4}]})])


@pytest.mark.parametrize("own_tools", [OWN_TOOLS, frozenset()])
def test_an_array_that_breaks_off_ends_in_our_error(own_tools):
    reply, body = reply_to("array", own_tools=own_tools), body_for("array", text="Hello.")
    sent = reply.feed(body[: body.index(b"\n,")])
    assert not reply.end_round().complete
    *_, last = json.loads(sent + reply.abort(ProxyError(502, "upstream_error", "gone")))
    assert last["error"]["status"] == "UNAVAILABLE"


def test_an_endless_object_in_an_array_is_passed_on_and_not_kept():
    framer, data = ArrayFramer(max_event_bytes=100), b'[{"a":"' + b"x\\\\" * 300 + b'"},{}'
    frames = [frame for at in range(0, len(data), 10) for frame in framer.feed(data[at : at + 10])]
    assert b"".join(frames) == data and max(map(len, frames)) <= 110 and frames[-1] == b",{}"


@pytest.mark.parametrize("spell", [bytes, lambda error: b"[%b]" % error, lambda error: b"data: %b\n\n" % error])
def test_an_overflow_within_a_200_is_read(spell):
    words = "The input token count (1196265) exceeds the maximum number of tokens allowed (1048576)."
    framing = parse(user("go")).transport.framing
    error = Opening(framing).feed(spell(json.dumps({"error": {"code": 400, "message": words}}).encode()))
    assert read_overflow(200, error) == Overflow(1048576, 1196265)
    assert Opening(framing).feed(body_for("array", text="Hello.")[:-50]) == b""


def test_a_bare_error_in_mid_stream_is_the_upstreams_own():
    body = body_for("sse", text="Hello.").split(b"\r\n\r\n")[0] + b'\r\n\r\n{\n "error": {"code": 503}\n}\n'
    sent, (last,) = splice(reply_to("sse"), body, size=7)
    assert (sent, last.failed) == (body, True)


def test_side_calls_are_unstreamed_and_repeat_the_wrapper():
    ask = SideCall(
        "other", "Sum up.", "text", 50, target=f"{PATH}streamGenerateContent?alt=sse&key=k", other_model=True
    )
    target, body = dialect_for(PATH + "generateContent").side_call(ask)
    check(body)
    assert target == "/v1beta/models/other:generateContent?key=k"
    path = "/v1internal:streamGenerateContent"
    repeated = parse(user("go"), path=path).endpoint_fields
    ask = SideCall(MODEL, "Sum up.", "text", 50, target=f"{path}?alt=sse", endpoint_fields=repeated)
    assert dialect_for(path).side_call(ask) == (
        "/v1internal:generateContent",
        {"model": MODEL, "project": "p", "request": body},
    )
    assert dialect_for(path).read_reply(body_for("whole", True, text="Short.")).text == "Short."
