"""Tools that are not simply listed at the top: deferred, added later, or declared in an item."""

import json

import pytest

from tests.dialects.test_breakpoints import RUN
from tests.dialects.test_request_shapes import MARK, OURS, offers_of, render, text
from tests.support.splicing import RECALL, new_reply, parse, splice
from tests.support.wire import convert, reply_body
from trimtab.conversation.model import Entry, Message, Prompt, Role

READ = {"name": "read", "input_schema": {}}
LATE = {"name": "late", "description": "word " * 500, "input_schema": {}, "defer_loading": True}
ADDITION = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "context_recall"}}
BETA = b"mid-conversation-tool-changes-2026-07-01"
GO, DONE = {"role": "user", "content": "go"}, {"role": "assistant", "content": "done"}
NAMESPACE = {
    "type": "namespace",
    "name": "functions",
    "tools": [{"type": "custom", "name": "exec", "description": "word " * 500}],
}
DECLARED = {"type": "additional_tools", "role": "developer", "tools": [NAMESPACE]}


def claude(*messages, tools=(READ,), **fields):
    return parse("messages", {"messages": messages, "tools": tools, **fields})


@pytest.mark.parametrize(("after", "place"), [(1, 1), (2, 3), (3, 3), (4, 5), (5, 5)])
def test_a_tool_joins_anthropics_prompt_at_the_next_legal_place(after, place):
    body = convert("messages", {"messages": RUN}) | {"tools": [READ | MARK]}
    request = parse("messages", body)
    sent = render(request, offers=[*offers_of(request, 0), OURS._replace(after=after)])
    assert sent["messages"].pop(place) == {"role": "system", "content": [ADDITION]}
    assert sent["tools"].pop()["defer_loading"] is True
    assert sent == body


def test_it_shares_the_clients_system_message():
    request = claude(GO, {"role": "system", "content": "news", "output_config": {}}, DONE)
    sent = render(request, offers=[*offers_of(request, 0), OURS._replace(after=0)])
    assert sent["messages"] == [GO, {"role": "system", "content": [text("news"), ADDITION], "output_config": {}}, DONE]


def test_a_tool_that_cannot_join_later_is_listed_plainly():
    request = claude(GO, DONE)
    for offers in ([*offers_of(request, 0), OURS._replace(after=1)], [OURS._replace(after=0)]):
        sent = render(request, offers=offers)
        assert (sent["messages"], "defer_loading" in sent["tools"][-1]) == ([GO, DONE], False)


def test_the_beta_is_added_once_and_only_when_needed():
    request, given = claude(GO), [(b"Anthropic-Beta", b"a"), (b"x", b"y")]
    late = Prompt([], [OURS._replace(after=0)])
    assert request.headers(Prompt([], [OURS]), given) == given
    assert request.headers(late, request.headers(late, given)) == [(b"x", b"y"), (b"anthropic-beta", b"a," + BETA)]
    assert parse("responses", {"input": "go"}).headers(late, given) == given


def test_system_messages_that_a_cut_strands_meet_before_the_next_turn():
    one, two = ({"role": "system", "content": words} for words in ("one", "two"))
    request = claude(GO, one, DONE, GO, two, DONE)
    sent = render(request, drop={2, 3}, add=[Entry(Message(Role.USER, "recap"))], at=2)["messages"]
    assert sent == [GO, {"role": "user", "content": "recap"}, one | {"content": [text("one"), text("two")]}, DONE]
    assert render(claude(one, GO, DONE))["messages"] == [one, GO, DONE]


@pytest.mark.parametrize(("after", "before"), [(1, "look"), (2, "done"), (3, "done")])
def test_a_tool_joins_a_responses_prompt_by_an_item_that_parts_no_call_from_its_output(after, before):
    body = convert("responses", {"messages": RUN}) | {"tools": [{"type": "function", "name": "read"}]}
    request = parse("responses", body)
    sent = render(request, offers=[*offers_of(request, 0), OURS._replace(after=after)])
    place = next(place for place, item in enumerate(sent["input"]) if item.get("type") == "additional_tools")
    item = sent["input"].pop(place)
    assert (item["role"], [tool["name"] for tool in item["tools"]], sent) == ("developer", ["context_recall"], body)
    assert before in json.dumps(sent["input"][place])


def test_a_deferred_tool_changes_no_digest_takes_no_room_and_always_goes():
    before, after = claude(GO), claude(GO, tools=[READ, LATE])
    assert after.conversation.toolset.digest == before.conversation.toolset.digest
    assert after.conversation.tokens == before.conversation.tokens
    assert render(after)["tools"] == [READ, LATE]
    assert render(after, offers=[OURS])["tools"][1:] == [LATE]


def test_a_deferred_tool_takes_room_once_it_is_loaded_and_its_reference_gets_no_text():
    result = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "tool_reference", "tool_name": "late"}]}
    loads = {"role": "user", "content": [result]}
    request = claude(loads, DONE, loads, tools=[READ, LATE])
    assert [message.tokens > 500 for message in request.conversation.messages] == [True, False, False]
    assert render(request, edits={0: "cut"})["messages"][0] == loads


@pytest.mark.parametrize("kind", ["tool_addition", "tool_removal"])
def test_a_tool_that_a_block_names_is_chosen(kind):
    change = {"type": kind, "tool": {"type": "tool_reference", "name": "read"}}
    compaction = {
        "role": "assistant",
        "content": [{"type": "compaction", "content": "So far.", "tool_changes": [change]}],
    }
    for message in ({"role": "system", "content": [change]}, compaction):
        conversation = claude(GO, message).conversation
        assert (conversation.chosen_tools, conversation.messages[1].indispensable) == ({"read"}, True)


@pytest.mark.parametrize("kind", ["create", "continue"])
def test_a_thread_is_passed_on_from_its_start(kind):
    request = claude(GO, thread={"type": kind})
    assert (request.bypass, "`thread`" in request.advice) == ("server_history", True)


def test_tools_in_an_item_alone_are_the_requests_tools_and_ours_join_them():
    request = parse("responses", {"input": [DECLARED, GO]})
    assert request.conversation.tokens - 20 < request.conversation.toolset.tokens > 500
    assert render(request) == {"input": [DECLARED, GO]}
    sent = render(request, offers=[*offers_of(request, 0), OURS])
    assert sent["input"][0]["tools"].pop()["name"] == "context_recall"
    assert sent == {"input": [DECLARED, GO]}


@pytest.mark.parametrize(
    ("namespace", "member", "hidden"),
    [("functions", "exec", True), ("functions", "context_recall", False), ("crm", "exec", False)],
)
def test_our_call_is_ours_in_the_default_namespace_too(namespace, member, hidden):
    declared = DECLARED | {"tools": [NAMESPACE | {"tools": [{"type": "function", "name": member}]}]}
    body = json.loads(reply_body("responses", "", [RECALL]))
    body["output"][-1]["namespace"] = namespace
    seen, (read,) = splice(new_reply("responses", stream=False, input=[declared, GO]), json.dumps(body).encode())
    assert (bool(read.own_calls), b"context_recall" not in seen) == (hidden, hidden)
