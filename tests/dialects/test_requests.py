"""What holds for the requests of every dialect."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.splicing import READ, RECALL, new_reply, parse, splice
from tests.support.wire import CHAT_DIALECTS, PATHS, convert, reply_body, reply_events
from trimtab.conversation.model import Entry, Message, Offer, Prompt, Role, Tool
from trimtab.dialects.base import Overrides, ProxyError, Unreadable
from trimtab.dialects.codec import MAX_DEPTH, canonical_arguments
from trimtab.dialects.pieces import MAX_MESSAGES
from trimtab.dialects.registry import detect
from trimtab.dialects.toollist import MAX_TOOLS

every_chat = pytest.mark.parametrize("dialect", CHAT_DIALECTS)
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 300_000}}


def call(name, call_id):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": '{"path": "a.py"}'}}


CHAT = {
    "model": "m",
    "max_tokens": 4000,
    "tools": [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in ("read", "ls", "rm")],
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Fix it."},
        {"role": "assistant", "content": "Looking.", "tool_calls": [call("read", "a"), call("ls", "b")]},
        {"role": "tool", "tool_call_id": "a", "content": "one"},
        {"role": "tool", "tool_call_id": "b", "content": "two"},
        {"role": "user", "content": "Go on."},
        {"role": "assistant", "content": None, "tool_calls": [call("read", "c")]},
        {"role": "tool", "tool_call_id": "c", "content": "three"},
    ],
}


def digests(messages):
    return [message.digest for message in messages]


def array_key(dialect):
    return b"input" if dialect == "responses" else b"messages"


@every_chat
def test_one_history_means_the_same_in_every_dialect(dialect):
    wire = convert(dialect, CHAT)
    request, expected = parse(dialect, wire), parse("openai", CHAT).conversation
    assert digests(request.conversation.messages) == digests(expected.messages)
    assert request.conversation.toolset.digest == expected.toolset.digest
    assert (request.model, request.stream, request.reply_allowance, request.bypass) == ("m", False, 4000, "")


@pytest.mark.parametrize("dialect", PATHS)
def test_a_dialect_is_told_from_a_body(dialect):
    assert detect(convert(dialect, CHAT)).name == dialect


@every_chat
def test_an_unchanged_prompt_renders_the_same_request(dialect):
    wire = convert(dialect, CHAT)
    request = parse(dialect, wire)
    rendered = json.loads(request.render(Prompt.unchanged(request.conversation), Overrides()))
    assert rendered == wire | ({"truncate": False} if dialect == "ollama" else {})


@every_chat
def test_a_known_history_gives_the_same_objects(dialect):
    first, second = (parse(dialect, convert(dialect, CHAT)).conversation for _ in range(2))
    assert all(one is other for one, other in zip(first.messages, second.messages, strict=True))
    assert first.toolset is second.toolset


@every_chat
@given(
    dropped=st.sets(st.sampled_from([(2, 3, 4), (5,), (6, 7)])),
    edits=st.dictionaries(st.sampled_from([1, 3, 4, 5, 7]), st.text(min_size=1) | st.just("one\0")),
    tools=st.lists(st.integers(0, 2), unique=True),
    ours_at=st.sampled_from([2, 5, 6, 8]),
)
def test_what_is_rendered_reads_back_as_the_prompt(dialect, dropped, edits, tools, ours_at):
    request = parse(dialect, convert(dialect, CHAT))
    gone = {index for step in dropped for index in step}
    entries = []
    for index, message in enumerate(request.conversation.messages):
        if index not in gone:
            entries.append(Entry(message.with_text(edits.get(index, message.text)), index, index in edits))
        if index + 1 == ours_at:
            entries.append(Entry(Message(Role.USER, "Earlier steps.")))
    offers = [Offer(Tool(request.conversation.toolset.tools[at].name, "New.", SCHEMA), at, True) for at in tools]
    offers.append(Offer(Tool("context_recall", "Ours.", SCHEMA)))
    back = parse(dialect, request.render(Prompt(entries, offers), Overrides())).conversation
    assert digests(back.messages) == digests(entry.message for entry in entries)
    assert list(back.toolset.tools) == [offer.tool for offer in offers]


@every_chat
@pytest.mark.parametrize("write", [reply_body, reply_events])
@pytest.mark.parametrize("mixed", [False, True])
def test_a_hidden_turn_goes_back_with_its_results(dialect, write, mixed):
    calls = [RECALL, ("context_find_tools", {"query": "q"}), *([READ] if mixed else [])]
    body = write(dialect, "Wait.", calls, reasoning="Hm.")
    _, (hidden,) = splice(new_reply(dialect, stream=write is reply_events), body)
    request = parse(dialect, convert(dialect, CHAT))
    whole = Prompt.unchanged(request.conversation)
    added = [Entry(Message(Role.ASSISTANT, calls=hidden.own_calls), wire=hidden.wire)]
    added += [Entry(Message(Role.RESULT, f"for {own.name}", call_id=own.id)) for own in hidden.own_calls]
    rendered = request.render(Prompt([*whole.entries, *added], whole.offers), Overrides())
    turn, *results = parse(dialect, rendered).conversation.messages[-3:]
    assert (turn.text, turn.reasoning) == (("", "") if mixed else ("Wait.", "Hm."))
    assert turn.calls == hidden.own_calls
    assert [(result.call_id, result.text) for result in results] == [(c.id, f"for {c.name}") for c in turn.calls]
    last = json.loads(rendered)[array_key(dialect).decode()][-1]
    assert dialect != "ollama" or last["tool_name"] == "context_find_tools"
    assert dialect != "messages" or len(last["content"]) == 2
    assert dialect != "responses" or (b'"fc_' in rendered) != mixed


@every_chat
@pytest.mark.parametrize("bom", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize(
    "odd", [b"1.10", b"1e999", b"NaN", b"-Infinity", b"9" * 30, b"9" * 5000, b'"\\ud800"', b'{"a":[{"b":null}]}']
)
def test_unknown_fields_survive_at_every_depth(dialect, odd, bom):
    edited = b'{"role":"user","content":"old","x":%b}' % odd
    kept = b'{ "role" : "assistant", "content":"\\u0061", "y" : %b }' % odd
    request = parse(dialect, bom + b'{"z":%b,"%b":[%b , %b]}' % (odd, array_key(dialect), edited, kept))
    user, assistant = request.conversation.messages
    rendered = request.render(Prompt([Entry(user.with_text("new"), 0, True), Entry(assistant, 1)], []), Overrides())
    assert edited.replace(b"old", b"new").replace(b"\\ud800", "\ufffd".encode()) in rendered
    assert kept in rendered
    assert rendered.startswith(b'{"z":%b,' % odd)


@every_chat
def test_broken_utf8_is_read_and_keeps_its_bytes(dialect):
    message = b'{"role":"user","content":"a\xff\\ud800"}'
    request = parse(dialect, b'{"%b":[%b]}' % (array_key(dialect), message))
    assert request.conversation.messages[0].text == "a\ufffd\ufffd"
    assert message in request.render(Prompt.unchanged(request.conversation), Overrides())


@pytest.mark.parametrize("dialect", CHAT_DIALECTS)
def test_an_image_is_charged_an_allowance_and_outlives_an_edit(dialect):
    chat = {"messages": [{"role": "user", "content": [{"type": "text", "text": "Look."}, IMAGE]}]}
    request = parse(dialect, convert(dialect, chat))
    (message,) = request.conversation.messages
    assert (message.media, message.reasoning) == (1, "")
    rendered = request.render(Prompt([Entry(message.with_text("Cut."), 0, True)], []), Overrides())
    assert parse(dialect, rendered).conversation.messages == [message.with_text("Cut.")]


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        (['{"b": 1.0, "a": "\\u00e9"}', '{"a":"é","b":1}', {"b": 1, "a": "é"}], '{"a":"é","b":1}'),
        (['{"a": 1.50}', '{"a":15e-1}'], '{"a":1.5}'),
        (['{"a": 0.10000000000000000001}'], '{"a":0.10000000000000000001}'),
        (["", None, " {} "], "{}"),
        (['{"a": '], '{"a": '),
    ],
)
def test_arguments_have_one_spelling(spellings, expected):
    assert {canonical_arguments(spelling) for spelling in spellings} == {expected}


@every_chat
def test_overrides_lower_the_reply_limit_and_never_raise_or_add_one(dialect):
    def allowance(chat, limit):
        request = parse(dialect, convert(dialect, chat))
        rendered = request.render(Prompt.unchanged(request.conversation), Overrides(reply_allowance=limit))
        return parse(dialect, rendered).reply_allowance

    assert (allowance(CHAT, 500), allowance(CHAT, 9000)) == (500, 4000)
    assert dialect == "messages" or allowance(CHAT | {"max_tokens": None}, 500) is None


@pytest.mark.parametrize("dialect", ["openai", "responses", "messages"])
@pytest.mark.parametrize("choice", ["auto", "required", {"type": "function", "function": {"name": "ls"}}])
def test_the_final_round_forbids_calls_unless_the_client_demands_one(dialect, choice):
    wire = convert(dialect, CHAT | {"tool_choice": choice})
    request = parse(dialect, wire)
    assert request.conversation.must_call == (choice != "auto")
    assert request.conversation.chosen_tools == ({"ls"} if isinstance(choice, dict) else set())
    whole = Prompt.unchanged(request.conversation)
    sent = json.loads(request.render(whole, Overrides(final_round=True)))["tool_choice"]
    assert sent in (("none", {"type": "none"}) if choice == "auto" else (wire["tool_choice"],))
    assert not {"tools", "tool_choice"} & set(json.loads(request.render(Prompt(whole.entries, []), Overrides())))


@every_chat
@pytest.mark.parametrize("start", [b"", b'"a":NaN,'])
def test_limits_are_refused_by_name(dialect, start):
    def refusal(messages, tools=b""):
        with pytest.raises(ProxyError) as caught:
            parse(dialect, b'{%b"%b":[%b],"tools":[%b]}' % (start, array_key(dialect), messages, tools))
        return caught.value.status, caught.value.code

    for depth in (MAX_DEPTH + 1, 100_000):
        assert refusal(b'{"role":"user","x":%b}' % (b"[" * depth + b"]" * depth)) == (400, "too_deeply_nested")
    assert refusal(b"{}," * MAX_MESSAGES + b"{}") == (413, "too_many_messages")
    assert refusal(b"", b"{}," * MAX_TOOLS + b"{}") == (413, "too_many_tools")


@every_chat
def test_nesting_just_within_the_limit_is_served(dialect):
    nest = b'{"a":' * (MAX_DEPTH - 4) + b"NaN" + b"}" * (MAX_DEPTH - 4)
    request = parse(dialect, b'{"%b":[{"role":"user","content":[%b]}]}' % (array_key(dialect), nest))
    edited = Entry(request.conversation.messages[0].with_text("note"), 0, True)
    assert nest in request.render(Prompt([edited], []), Overrides())


@every_chat
@pytest.mark.parametrize("value", [b"[1]", b"{}", b'[{"role":"king"}]', b'[{"role":"user","content":3}]', b"[", b"[]}"])
def test_an_odd_body_is_unreadable(dialect, value):
    with pytest.raises(Unreadable):
        parse(dialect, b'{"%b":%b}' % (array_key(dialect), value))


@pytest.mark.parametrize("dialect", PATHS)
def test_a_request_without_a_prompt_is_bypassed(dialect):
    assert parse(dialect, {"model": "m", "messages": []}).bypass == "no_prompt"


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "text", "tool_result", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "text", "name"]), inner),
    max_leaves=4,
)


def places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


@pytest.mark.parametrize("dialect", PATHS)
@given(data=st.data())
def test_any_body_is_read_or_declined(dialect, data):
    wire = json.loads(json.dumps(convert(dialect, CHAT | {"tool_choice": "auto", "user": "u"})))
    for holder, key in data.draw(st.lists(st.sampled_from(list(places(wire))), min_size=1, max_size=3)):
        holder[key] = data.draw(JUNK)
    body = json.dumps(wire).encode()
    try:
        request = parse(dialect, body[: data.draw(st.sampled_from([None, None, None, len(body) // 2]))])
    except Unreadable:
        return
    whole = Prompt.unchanged(request.conversation)
    edited = [
        Entry(m.with_text("x"), at, True) if m.role is Role.RESULT else Entry(m, at) for m, at, *_ in whole.entries
    ]
    rendered = request.render(Prompt(edited, whole.offers[1:]), Overrides(8192, 100, final_round=True))
    assert request.conversation.tokens >= 0
    assert len(parse(dialect, rendered).conversation.messages) == len(edited)
