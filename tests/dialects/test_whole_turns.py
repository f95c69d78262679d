"""After our calls were taken out of a reply, the next request must repeat what the model wrote."""

import json

import pytest

from tests.dialects.test_request_shapes import hidden_entries, text
from tests.support.splicing import READ, RECALL, new_reply, parse, splice
from tests.support.wire import CHAT_DIALECTS, reply_body, reply_events
from trimtab.conversation.model import Entry, Message, Prompt, Role
from trimtab.dialects.base import Overrides

every_chat = pytest.mark.parametrize("dialect", CHAT_DIALECTS)
GO = {"role": "user", "content": "go"}
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "s"}


def key_of(dialect):
    return "input" if dialect == "responses" else "messages"


def turn_in(dialect, body):
    reply = json.loads(body)
    if dialect == "messages":
        return [{"role": "assistant", "content": reply["content"]}]
    return reply.get("output") or [reply.get("message") or reply["choices"][0]["message"]]


def results_for(dialect, answers):
    if dialect == "messages":
        blocks = [{"type": "tool_result", "tool_use_id": call.id, "content": said} for call, said in answers]
        return [{"role": "user", "content": blocks}]
    if dialect == "responses":
        return [{"type": "function_call_output", "call_id": call.id, "output": said} for call, said in answers]
    return [
        {"role": "tool", "tool_call_id": call.id, "content": said}
        | ({"tool_name": call.name} if dialect == "ollama" else {})
        for call, said in answers
    ]


def sent_with(dialect, history, added, **flags):
    request = parse(dialect, {key_of(dialect): history})
    first, *rest = Prompt.unchanged(request.conversation).entries
    entries = [entry._replace(**flags) for entry in (first, *added, *rest)]
    return json.loads(request.render(Prompt(entries, []), Overrides()))[key_of(dialect)]


@every_chat
@pytest.mark.parametrize("calls", [[RECALL, READ], [READ, RECALL], [READ, RECALL, READ]])
def test_a_hidden_and_a_mixed_reply_go_back_as_the_model_wrote_them(dialect, calls):
    first = reply_body(dialect, "Wait. ", [RECALL], reasoning="Hm.")
    second = reply_body(dialect, "Both.", calls, reasoning="So.", reply_id="2")
    seen, (hidden, mixed) = splice(new_reply(dialect, stream=False), first, second)
    theirs = [(call, "read") for call in mixed.client_calls]
    answers = theirs.copy()
    answers.insert(calls.index(RECALL), (mixed.own_calls[0], "found"))
    history = [GO, *turn_in(dialect, seen), *results_for(dialect, theirs)]
    assert sent_with(dialect, history, [*hidden_entries(hidden), *hidden_entries(mixed)]) == [
        GO,
        *turn_in(dialect, first),
        *results_for(dialect, [(hidden.own_calls[0], "found")]),
        *turn_in(dialect, second),
        *results_for(dialect, answers),
    ]


@every_chat
def test_a_streamed_mixed_reply_is_stored_as_an_unstreamed_one_is(dialect):
    script = (dialect, "Both.", [READ, RECALL, READ])
    _, (streamed,) = splice(new_reply(dialect), reply_events(*script, reasoning="Hm."))
    _, (whole,) = splice(new_reply(dialect, stream=False), reply_body(*script, reasoning="Hm."))
    assert json.loads(streamed.wire) == json.loads(whole.wire)
    assert b"a.py" not in whole.wire


@pytest.mark.parametrize("dialect", ["messages", "responses"])
def test_a_client_that_joins_the_text_and_drops_the_rest_still_loses_the_hidden_text(dialect):
    _, (hidden,) = splice(new_reply(dialect, stream=False), reply_body(dialect, "Wait. ", [RECALL], reasoning="Hm."))
    sent = sent_with(dialect, [GO, {"role": "assistant", "content": "Wait. Done."}], hidden_entries(hidden))
    assert sent[-1]["content"] in ("Done.", [text("Done.")])


def test_our_calls_keep_their_order_when_the_client_drops_parts_of_a_mixed_turn():
    body = reply_body("messages", "Both.", [RECALL, READ], reasoning="Hm.")
    seen, (mixed,) = splice(new_reply("messages", stream=False), body)
    turn = {"role": "assistant", "content": json.loads(seen)["content"][-1:]}
    history = [GO, turn, *results_for("messages", [(mixed.client_calls[0], "read")])]
    assert sent_with("messages", history, hidden_entries(mixed))[1]["content"] == json.loads(body)["content"][-2:]


@pytest.mark.parametrize("calls", [[RECALL], [RECALL, READ]])
def test_an_empty_reasoning_content_comes_back(calls):
    body = json.loads(reply_body("openai", "", calls))
    body["choices"][0]["message"]["reasoning_content"] = ""
    _, (read,) = splice(new_reply("openai", stream=False), json.dumps(body).encode())
    assert sent_with("openai", [GO], hidden_entries(read))[1]["reasoning_content"] == ""


def test_half_a_mixed_turn_from_the_first_release_stays_a_turn_of_its_own():
    def use(name):
        return {"role": "assistant", "content": [{"type": "tool_use", "id": name, "name": name, "input": {}}]}

    ours = parse("messages", {"messages": [use("context_recall")]}).conversation.messages[0]
    added = [Entry(ours, wire=json.dumps(use("context_recall")).encode()), Entry(Message(Role.RESULT, "found"))]
    answer = results_for("messages", [(ours.calls[0], "found")])
    assert sent_with("messages", [GO, use("read")], added) == [GO, use("context_recall"), *answer, use("read")]


@pytest.mark.parametrize(
    ("dialect", "fields", "left"),
    [
        ("messages", {"content": [THINKING, {"type": "redacted_thinking", "data": "d"}, text("a")]}, [text("a")]),
        ("openai", {"content": [THINKING, text("a")]}, [text("a")]),
        ("openai", {"content": "a", "thinking_blocks": [THINKING], "reasoning_content": "Hm."}, "a"),
        ("openai", {"content": "a", "reasoning_details": [{"type": "reasoning.text", "signature": "s"}]}, "a"),
    ],
)
def test_signed_thinking_is_seen_and_can_be_dropped(dialect, fields, left):
    turn = {"role": "assistant", **fields}
    assert parse(dialect, {"messages": [turn]}).conversation.messages[0].signature
    assert sent_with(dialect, [GO, turn], [], drop_thinking=True) == [GO, {"role": "assistant", "content": left}]


@pytest.mark.parametrize("origin", ["openai-responses-v1", "google-gemini-v1"])
def test_other_providers_reasoning_is_not_signed_thinking(origin):
    details = [{"type": "reasoning.encrypted", "data": "d", "format": origin}]
    turn = {"role": "assistant", "content": "a", "reasoning_details": details}
    assert not parse("openai", {"messages": [turn]}).conversation.messages[0].signature
    assert sent_with("openai", [GO, turn], [], drop_thinking=True) == [GO, turn]


def test_dropped_thinking_leaves_no_empty_turn_and_leaves_a_hidden_turn_too():
    _, (hidden,) = splice(new_reply("messages", stream=False), reply_body("messages", "", [RECALL], reasoning="Hm."))
    history = [GO, {"role": "assistant", "content": [THINKING]}, GO]
    sent = sent_with("messages", history, hidden_entries(hidden), drop_thinking=True)
    assert [message["role"] for message in sent] == ["user", "assistant", "user", "user"]
    assert [block["type"] for block in sent[1]["content"]] == ["tool_use"]


def test_a_gateways_streamed_thinking_is_stored_as_one_signed_block():
    fragments = [{"thinking": "H"}, {"thinking": "m."}, {"thinking": "", "signature": "s"}]
    deltas = [{"thinking_blocks": [{"type": "thinking", **fragment}]} for fragment in fragments]
    chunks = [b"data: %b\n\n" % json.dumps({"choices": [{"index": 0, "delta": delta}]}).encode() for delta in deltas]
    _, (hidden,) = splice(new_reply("openai"), chunks + reply_events("openai", "", [RECALL]))
    assert json.loads(hidden.wire)["thinking_blocks"] == [THINKING]
