"""What only one dialect's requests have."""

import json

import pytest

from tests.support.splicing import RECALL, new_reply, parse, splice
from tests.support.wire import reply_body
from trimtab.conversation.model import MEDIA_TOKENS, Entry, Message, Offer, Prompt, Role, Tool
from trimtab.dialects.base import Overrides

MARK = {"cache_control": {"type": "ephemeral"}}
OURS = Offer(Tool("context_recall", "Ours.", {"type": "object"}))


def text(words, **more):
    return {"type": "text", "text": words, **more}


def render(request, *, edits=None, drop=(), offers=None, add=(), at=None, **overrides):
    whole, edits = Prompt.unchanged(request.conversation), edits or {}
    entries = [
        Entry(entry.message.with_text(edits[index]), index, True) if index in edits else entry
        for index, entry in enumerate(whole.entries)
        if index not in drop
    ]
    at = len(entries) if at is None else at
    prompt = Prompt([*entries[:at], *add, *entries[at:]], whole.offers if offers is None else offers)
    return json.loads(request.render(prompt, Overrides(**overrides)))


def offers_of(request, *indices):
    return [Offer(request.conversation.toolset.tools[index], index) for index in indices]


def hidden_entries(hidden):
    turn = Entry(Message(Role.ASSISTANT, calls=hidden.own_calls), wire=hidden.wire)
    return [turn, Entry(Message(Role.RESULT, "found", call_id=hidden.own_calls[0].id))]


@pytest.mark.parametrize("dialect", ["openai", "messages"])
def test_marks_and_shape_are_no_part_of_the_meaning(dialect):
    def message(content):
        return parse(dialect, {"messages": [{"role": "user", "content": content}]}).conversation.messages[0]

    image = {"type": "image", "source": {"type": "url", "url": "u"}}
    assert message("a") == message([text("a", **MARK)])
    assert message([image]) == message([image | MARK]) != message([image | {"source": {}}])


@pytest.mark.parametrize("dialect", ["openai", "messages"])
def test_an_attachment_keeps_the_parts_and_a_replacement_keeps_the_mark(dialect):
    odd = {"type": "novel", "x": 1}
    request = parse(dialect, {"messages": [{"role": "user", "content": [text("a"), odd, text("b", **MARK)]}]})
    assert render(request, edits={0: "a\nb+"})["messages"][0]["content"] == [text("a"), odd, text("b+", **MARK)]
    assert render(request, edits={0: "c"})["messages"][0]["content"] == [text("c", **MARK), odd]


@pytest.mark.parametrize("dialect", ["openai", "messages"])
def test_a_dropped_messages_mark_closes_the_same_part_of_the_prompt(dialect):
    contents = ["task", [text("a", **MARK)], [text("b", **MARK)], "c", [text("d", **MARK)]]
    request = parse(dialect, {"messages": [{"role": "user", "content": content} for content in contents]})
    sent = render(request, drop={1, 2}, add=[Entry(Message(Role.USER, "summary"))], at=1)
    assert [message["content"] for message in sent["messages"]] == ["task", [text("summary", **MARK)], *contents[3:]]
    assert json.dumps(render(request, drop={2, 3})).count("cache_control") == 2


def test_the_mark_on_the_last_tool_follows_the_end_of_the_list():
    tools = [{"name": "a", "input_schema": {}}, {"name": "b", "input_schema": {}, **MARK}]
    request = parse("messages", {"messages": [], "tools": tools})
    for offers in (offers_of(request, 0), [*offers_of(request, 1, 0), OURS]):
        marks = ["cache_control" in tool for tool in render(request, offers=offers)["tools"]]
        assert marks == [False] * (len(offers) - 1) + [True]


def test_legacy_functions_stay_legacy():
    function_call = {"name": "context_recall", "arguments": '{"ref":"r1"}'}
    messages = [
        {"role": "assistant", "content": None, "function_call": {"name": "f", "arguments": "{}"}},
        {"role": "function", "name": "f", "content": "long"},
    ]
    request = parse("openai", {"messages": messages, "functions": [{"name": "f"}], "function_call": "auto"})
    chunk = {"choices": [{"index": 0, "delta": {"function_call": function_call}, "finish_reason": "function_call"}]}
    seen, (hidden,) = splice(new_reply("openai"), b"data: %b\n\ndata: [DONE]\n\n" % json.dumps(chunk).encode())
    offers = [*offers_of(request, 0), OURS]
    sent = render(request, edits={1: "cut"}, add=hidden_entries(hidden), offers=offers, final_round=True)
    assert b"function_call" not in seen
    assert sent["messages"][1:] == [
        messages[1] | {"content": "cut"},
        messages[0] | {"function_call": function_call},
        {"role": "function", "name": "context_recall", "content": "found"},
    ]
    assert [function["name"] for function in sent["functions"]] == ["f", "context_recall"]
    assert (sent["function_call"], set(sent)) == ("none", {"messages", "functions", "function_call"})


def test_allowed_tools_are_chosen_and_never_name_a_tool_that_is_gone():
    tools = [{"type": "function", "function": {"name": name}} for name in "abc"]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": tools[:2]}}
    request = parse("openai", {"messages": [], "tools": tools, "tool_choice": choice})
    assert (request.conversation.chosen_tools, request.conversation.must_call) == ({"a", "b"}, True)
    assert render(request, offers=offers_of(request, 1, 2))["tool_choice"]["allowed_tools"]["tools"] == tools[1:2]


def test_usage_is_asked_for_only_on_a_stream():
    assert "stream_options" not in render(parse("openai", {"messages": []}))
    sent = render(parse("openai", {"messages": [], "stream": True, "stream_options": {"x": 1}}))
    assert sent["stream_options"] == {"x": 1, "include_usage": True}


def test_only_ollamas_own_route_heeds_a_window():
    body = {"messages": [{"role": "user", "content": "a"}], "options": {"num_ctx": 2048, "top_p": 0.5}, "think": False}
    request = parse("ollama", body)
    assert (request.num_ctx, request.stream, parse("openai", body).num_ctx) == (2048, True, None)
    assert request.runner_fields == {"options": body["options"], "think": False}
    assert render(request, num_ctx=8192)["options"] == {"num_ctx": 8192, "top_p": 0.5}
    assert parse("ollama", body | {"_debug_render_only": True}).bypass == "no_prompt"


def test_generate_counts_all_of_its_prompt_and_is_never_edited():
    body = {"system": "s", "prompt": "p", "suffix": "x", "images": ["AAAA"], "context": [7] * 3000}
    request = parse("generate", body)
    assert not request.editable
    assert 0 < request.conversation.tokens - 3000 - MEDIA_TOKENS < 20
    assert render(request, drop={0}, num_ctx=8192) == body | {"options": {"num_ctx": 8192}, "truncate": False}


def test_results_stay_first_in_their_message_and_keep_their_flags():
    result = {"type": "tool_result", "tool_use_id": "a", "content": "long", "is_error": True, **MARK}
    request = parse(
        "messages", {"system": [text("s", **MARK)], "messages": [{"role": "user", "content": [result, text("u")]}]}
    )
    assert [(m.role, m.text, m.failed) for m in request.conversation.messages] == [
        (Role.SYSTEM, "s", False),
        (Role.RESULT, "long", True),
        (Role.USER, "u", False),
    ]
    content = [result | {"content": "cut"}, text("u+")]
    assert render(request, edits={1: "cut", 2: "u+"})["messages"] == [{"role": "user", "content": content}]


def test_a_text_document_counts_against_the_window():
    document = {"type": "document", "source": {"type": "text", "data": "word " * 5000}}
    assert parse("messages", {"messages": [{"role": "user", "content": [document]}]}).conversation.tokens > 5000


@pytest.mark.parametrize(("limit", "expected"), [(9000, (9000, 8000)), (4000, (4000, 3999)), (100, (1025, 1024))])
def test_a_thinking_budget_stays_below_a_lowered_limit(limit, expected):
    request = parse("messages", {"messages": [], "max_tokens": 16000, "thinking": {"budget_tokens": 8000}})
    sent = render(request, reply_allowance=limit)
    assert (sent["max_tokens"], sent["thinking"]["budget_tokens"]) == expected


@pytest.mark.parametrize(
    ("dialect", "key", "unique"), [("messages", "messages", "sig_"), ("responses", "input", "rs_")]
)
def test_what_the_client_saw_of_a_hidden_turn_is_not_sent_twice(dialect, key, unique):
    first = reply_body(dialect, "Wait.", [RECALL], reasoning="Hm.")
    seen, (hidden, _) = splice(
        new_reply(dialect, stream=False), first, reply_body(dialect, "Done.", reasoning="So.", reply_id="2")
    )
    seen = json.loads(seen)
    resent = seen.get("output") or [{"role": "assistant", "content": seen["content"]}]
    request = parse(dialect, {key: [{"role": "user", "content": "go"}, *resent]})
    sent = json.dumps(render(request, add=hidden_entries(hidden), at=1))
    assert (sent.count(f"{unique}1"), sent.count(f"{unique}2")) == (1, 1)


def test_a_models_items_are_one_turn_and_every_output_is_a_result():
    items = [
        {"type": "compaction", "encrypted_content": "E" * 5000},
        {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "E" * 5000},
        {"type": "web_search_call", "id": "ws", "action": {"query": "q"}},
        {"type": "custom_tool_call", "call_id": "a", "name": "patch", "input": "x"},
        {"type": "shell_call", "call_id": "b", "action": {"commands": ["ls"]}},
        {"type": "custom_tool_call_output", "call_id": "a", "output": "ok"},
        {"type": "shell_call_output", "call_id": "b", "output": [{"stdout": "word " * 500}]},
    ]
    request = parse("responses", {"input": items})
    kept, turn, custom, shell = request.conversation.messages
    assert (kept.role, turn.role, custom.role, shell.role) == (Role.SYSTEM, Role.ASSISTANT, Role.RESULT, Role.RESULT)
    assert [(call.name, call.id) for call in turn.calls] == [("patch", "a"), ("shell", "b")]
    assert (shell.text, bool(shell.opaque), shell.tokens > 500, turn.tokens < 100) == ("", True, True, True)
    assert render(request, edits={2: "cut", 3: "cut"})["input"] == [*items[:5], items[5] | {"output": "cut"}, items[6]]
    assert render(request, drop={1, 2, 3})["input"] == items[:1]


def test_a_string_input_stays_a_string_until_it_changes():
    request = parse("responses", {"instructions": "s", "input": "go"})
    assert render(request) == {"instructions": "s", "input": "go"}
    assert render(request, edits={1: "go+"})["input"] == [{"role": "user", "content": "go+"}]


@pytest.mark.parametrize(
    ("dialect", "tool"),
    [
        ("openai", {"type": "custom", "custom": {"name": "t", "description": "word " * 100}}),
        ("responses", {"type": "custom", "name": "t", "format": {"definition": "word " * 100}}),
        ("responses", {"type": "mcp", "server_label": "t", "server_description": "word " * 100}),
        ("messages", {"type": "web_search_20250305", "name": "t", "allowed_domains": ["word"] * 100}),
        ("responses", {"type": "namespace", "name": "t", "tools": [{"name": "f", "description": "word " * 100}]}),
    ],
)
def test_built_in_and_custom_tools_are_fixed_and_counted(dialect, tool):
    (read,) = parse(dialect, {"messages": [], "tools": [tool]}).conversation.toolset.tools
    assert (read.name, read.fixed, read.tokens > 100) == ("t", True, True)


@pytest.mark.parametrize(
    ("fields", "bypass"),
    [
        ({"previous_response_id": "r"}, "server_history"),
        ({"conversation": {"id": "c"}}, "server_history"),
        ({"background": True}, "background"),
        ({"previous_response_id": None}, ""),
    ],
)
def test_a_history_on_the_server_is_bypassed(fields, bypass):
    assert parse("responses", {"input": "go"} | fields).bypass == bypass


def test_a_client_may_continue_from_a_stored_reply_until_it_resends_a_result():
    def flags(**fields):
        request = parse("responses", {"input": "go"} | fields)
        return request.stored, request.may_continue

    assert flags() == (True, True)
    assert flags(store=False) == (False, False)
    assert flags(input=[{"type": "function_call_output", "call_id": "a", "output": ""}]) == (True, False)


def test_a_role_joined_from_the_chunks_of_a_stream_is_the_assistants_and_keeps_its_spelling():
    turn = {"role": "assistant" * 3, "content": "Looking."}
    request = parse("openai", {"messages": [{"role": "user", "content": "a"}, turn]})
    assert request.conversation.messages[1].role is Role.ASSISTANT
    assert render(request, edits={0: "a+"})["messages"][1] == turn
