import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.splicing import OWN_TOOLS, READ, RECALL, new_reply, splice
from tests.support.wire import CHAT_DIALECTS, PATHS, events_in, read_reply, reply_body, reply_events
from trimtab.conversation.model import Call
from trimtab.dialects.base import ProxyError, Usage

every_chat = pytest.mark.parametrize("dialect", CHAT_DIALECTS)
every_size = pytest.mark.parametrize("size", [1, 1 << 30])
both_forms = pytest.mark.parametrize(("stream", "write"), [(True, reply_events), (False, reply_body)])
NONE = frozenset()
TEXT = "žluťoučký 🐎\u2028"


def with_pings(dialect, events):
    return b"".join(event + (b"\n" if dialect in ("ollama", "generate") else b": ping\n\n") for event in events)


def chat_stream(*deltas, reason="tool_calls"):
    choices = [{"index": 0, "delta": delta} for delta in deltas] + [{"index": 0, "finish_reason": reason, "delta": {}}]
    return [b"data: %b\n\n" % json.dumps({"choices": [choice]}).encode() for choice in choices] + [b"data: [DONE]\n\n"]


@pytest.mark.parametrize("dialect", PATHS)
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_with_nothing_to_hide_each_byte_goes_on_at_once(dialect, newline):
    reply = new_reply(dialect, own_tools=NONE)
    data = with_pings(dialect, reply_events(dialect, TEXT, [READ])).replace(b"\n", newline)
    assert all(reply.feed(data[at : at + 1]) == data[at : at + 1] for at in range(len(data)))
    read = reply.end_round()
    assert (read.complete, read.usage.prompt, read.usage.completion, reply.finish()) == (True, 10, 5, b"")
    assert read.client_calls == (() if dialect == "generate" else (Call("read", '{"path":"a.py"}', "call_1_0"),))


@every_chat
@every_size
@both_forms
def test_a_reply_without_our_calls_keeps_its_bytes(dialect, size, stream, write):
    body = write(dialect, TEXT, [READ], reasoning="Hm.")
    body = b"".join(body).replace(b'":', b'": ') if stream else json.dumps(json.loads(body), indent=1).encode()
    seen, (read,) = splice(new_reply(dialect, stream=stream), body, size=size)
    assert (seen, read.text, read.own_calls) == (body, TEXT, ())


@every_chat
def test_text_streams_live_while_we_watch_for_our_calls(dialect):
    reply = new_reply(dialect)
    for event in reply_events(dialect, "AAAABBBB", [RECALL]):
        seen = reply.feed(event)
        assert b"AAAA" not in event or b"context_recall" in event or seen == event


@every_chat
@every_size
@both_forms
def test_hidden_rounds_make_one_reply(dialect, size, stream, write):
    bodies = [
        write(dialect, "One. ", [RECALL], (10, 5), reasoning="Hm."),
        write(dialect, "", [RECALL, RECALL], (20, 6), reasoning="So.", reply_id="2"),
        write(dialect, TEXT, [READ], (30, 7), reply_id="3"),
    ]
    seen, rounds = splice(new_reply(dialect, stream=stream), *bodies, size=size)
    assert read_reply(dialect, seen) == ("One. " + TEXT, [READ], 1, (30, 18))
    assert b"context_recall" not in seen
    assert [(r.complete, len(r.own_calls), r.usage.completion) for r in rounds] == [
        (True, 1, 5),
        (True, 2, 6),
        (True, 0, 7),
    ]


@every_chat
@every_size
@both_forms
def test_a_mixed_reply_shows_only_the_clients_calls(dialect, size, stream, write):
    body = write(dialect, "Both.", [RECALL, READ, RECALL, ("context", {})])
    seen, (read,) = splice(new_reply(dialect, stream=stream), body, size=size)
    assert read_reply(dialect, seen) == ("Both.", [READ, ("context", {})], 1, (10, 5))
    assert (len(read.own_calls), len(read.client_calls)) == (2, 2)
    assert b"context_recall" not in seen
    assert b'"stop"' not in seen or dialect == "ollama"
    assert b"end_turn" not in seen


@every_chat
@both_forms
def test_rounds_used_up_end_in_an_ordinary_stop(dialect, stream, write):
    seen, _ = splice(new_reply(dialect, stream=stream), write(dialect, "", [RECALL]), write(dialect, "", [RECALL]))
    assert read_reply(dialect, seen) == ("", [], 1, (10, 10))
    assert not any(word in seen for word in (b"context_recall", b"tool_calls", b"tool_use"))


@every_chat
@both_forms
def test_our_call_gets_an_id_if_it_has_none(dialect, stream, write):
    _, (read,) = splice(new_reply(dialect, stream=stream), write(dialect, "", [(*RECALL, "")]))
    assert read.own_calls[0].id
    assert read.own_calls[0].id.encode() in read.wire


@every_chat
@pytest.mark.parametrize("own_tools", [NONE, OWN_TOOLS])
def test_a_stream_cut_anywhere_never_looks_complete(dialect, own_tools):
    data = b"".join(reply_events(dialect, "Hi", [RECALL])).rstrip()
    # A chat stream is whole once it has its finish reason.
    last = data.index(b'"finish_reason":"') if dialect == "openai" else len(data)
    for end in [*range(0, last, 23), len(data) - 1]:
        seen, (read,) = splice(new_reply(dialect, own_tools=own_tools), data[:end])
        assert not read.complete
        assert b"context_" not in seen if own_tools else seen == data[:end]
        assert not own_tools or not any(end in seen for end in (b"[DONE]", b"message_stop", b'"done":true'))


@pytest.mark.parametrize("own_tools", [NONE, OWN_TOOLS])
@pytest.mark.parametrize(("choices", "complete"), [(1, True), (2, False)])
def test_a_chat_stream_is_complete_without_done_once_each_choice_has_finished(own_tools, choices, complete):
    events = chat_stream({"content": "Hi"}, reason="stop")[:-1]
    seen, (read,) = splice(new_reply("openai", own_tools=own_tools, n=choices), events)
    assert (seen, read.complete) == (b"".join(events), complete)


@pytest.mark.parametrize(
    ("dialect", "more", "expected"),
    [
        ("messages", {"cache_creation": {"ephemeral_1h_input_tokens": 7}}, (7, False)),
        ("messages", {"server_tool_use": {"web_search_requests": 0}, "iterations": [{}]}, (None, False)),
        ("messages", {"server_tool_use": {"web_search_requests": 2}}, (None, True)),
        ("messages", {"iterations": [{}, {}]}, (None, True)),
        ("openai", {"server_tool_use": {"web_search_requests": 1}}, (None, True)),
    ],
)
def test_usage_tells_long_writes_and_sums_over_passes(dialect, more, expected):
    body = json.loads(reply_body(dialect, "Hi"))
    body["usage"] |= more
    _, (read,) = splice(new_reply(dialect, stream=False), json.dumps(body).encode())
    assert (read.usage.long_cache_write, read.usage.summed) == expected


def test_a_response_with_a_call_that_the_server_ran_has_summed_usage():
    body = json.loads(reply_body("responses", "Hi", [READ]))
    assert not splice(new_reply("responses", stream=False), json.dumps(body).encode())[1][0].usage.summed
    body["output"].insert(0, {"type": "web_search_call", "id": "ws"})
    assert splice(new_reply("responses", stream=False), json.dumps(body).encode())[1][0].usage.summed


@every_chat
def test_an_empty_round_is_incomplete(dialect):
    seen, rounds = splice(new_reply(dialect), reply_events(dialect, "Hi", [RECALL]), b"")
    assert (rounds[1].complete, read_reply(dialect, seen).end_markers) == (False, 0)


@pytest.mark.parametrize("dialect", PATHS)
@both_forms
def test_the_prompt_size_can_be_restated(dialect, stream, write):
    reply = new_reply(dialect, stream=stream, own_tools=NONE, reported_prompt=900)
    seen, (read,) = splice(reply, write(dialect, "Hi"))
    assert (read_reply(dialect, seen).usage, read.usage.prompt) == ((900, 5), 10)
    assert b'"total_tokens":15' not in seen


@every_chat
@every_size
@pytest.mark.parametrize("own_tools", [NONE, OWN_TOOLS])
@pytest.mark.parametrize(("stream", "write"), [(False, reply_events), (True, reply_body)])
def test_a_reply_in_the_other_form_still_arrives(dialect, size, own_tools, stream, write):
    body = write(dialect, "Hi")
    body = json.dumps(json.loads(body), indent=1).encode() if stream else b"".join(body)
    seen, (read,) = splice(new_reply(dialect, stream=stream, own_tools=own_tools), body, size=size)
    assert (seen, read.complete, read.usage.completion) == (body, True, 5)


@every_size
@pytest.mark.parametrize("own_tools", [NONE, OWN_TOOLS])
@pytest.mark.parametrize("asked", [False, True])
def test_usage_that_only_we_asked_for_is_hidden(size, own_tools, asked):
    events = reply_events("openai", "Hi")
    reply = new_reply("openai", own_tools=own_tools, rendered=True, stream_options={"include_usage": asked})
    seen, (read,) = splice(reply, events, size=size)
    assert (seen, read.usage.prompt) == (b"".join(events if asked else events[:-2] + events[-1:]), 10)


def test_cache_reads_and_writes_are_part_of_the_prompt():
    counts = b'"input_tokens":10,"cache_read_input_tokens":100,"cache_creation_input_tokens":20'
    body = b"".join(reply_events("messages", "Hi")).replace(b'"input_tokens":10', counts)
    seen, (read,) = splice(new_reply("messages", reported_prompt=900), body)
    assert (read.usage, read_reply("messages", seen).usage) == (Usage(130, 5, 100, 20, model="m"), (900, 5))


def test_a_name_may_come_late_or_in_pieces():
    pieces = [{"id": "a"}, {"function": {"name": "context_"}}, {"function": {"name": "recall"}}]
    pieces.append({"function": {"arguments": "{}"}})
    seen, (read,) = splice(new_reply("openai"), chat_stream(*({"tool_calls": [{"index": 0} | p]} for p in pieces)))
    assert (b"tool_calls" in seen, read.own_calls) == (False, (Call("context_recall", "{}", "a"),))


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_calls_that_share_an_index_are_told_apart(index):
    calls = [index | {"id": name, "function": {"name": name, "arguments": "{}"}} for name in ("context_recall", "ls")]
    seen, (read,) = splice(new_reply("openai"), chat_stream({"content": "Hi", "tool_calls": calls}))
    assert (read_reply("openai", seen).calls, len(read.own_calls)) == ([("ls", {})], 1)


def test_a_hidden_turn_keeps_reasoning_and_signatures_and_mends_broken_arguments():
    signed = {"extra_content": {"google": {"thought_signature": "S"}}}
    detail = {"type": "reasoning.text", "index": 0}
    deltas = [{"reasoning_content": half, "reasoning_details": [detail | {"text": half}]} for half in "ab"]
    deltas.append({"reasoning_details": [detail | {"signature": "T"}]})
    call = {"id": "a", "type": "function", "function": {"name": "context_recall", "arguments": "{"}} | signed
    _, (read,) = splice(new_reply("openai"), chat_stream(*deltas, {"tool_calls": [{"index": 0} | call]}))
    assert read.own_calls[0].arguments == "{"
    assert json.loads(read.wire) == {
        "role": "assistant",
        "content": None,
        "reasoning_content": "ab",
        "reasoning_details": [detail | {"text": "ab", "signature": "T"}],
        "tool_calls": [call | {"function": {"name": "context_recall", "arguments": "{}"}}],
    }


@pytest.mark.parametrize("first_text", ["", "Wait."])
@pytest.mark.parametrize("store", [False, True])
def test_indices_sequence_numbers_and_the_final_response_agree(first_text, store):
    first = reply_events("responses", first_text, [RECALL], reasoning="Hm.")
    second = reply_events("responses", "Done.", [RECALL, READ], reasoning="So.", reply_id="2")
    events = events_in(splice(new_reply("responses", store=store), first, second)[0])
    done = [event for event in events if event["type"] == "response.output_item.done"]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event["output_index"] for event in done] == list(range(len(done)))
    assert [event["item"] for event in done] == events[-1]["response"]["output"]
    assert [event["type"] for event in events].count("response.created") == 1
    assert any(event["item"]["id"] == "rs_1" for event in done) == bool(first_text)
    ids = {event["response"]["id"] for event in events if "response" in event}
    assert ids == {"resp_2" if store and not first_text else "resp_1"}


def test_an_unstreamed_response_has_the_last_rounds_id_and_only_the_clients_tools():
    last = json.loads(reply_body("responses", "Done.", reply_id="2")) | {"tools": [{"name": "context_recall"}]}
    first = reply_body("responses", "Wait.", [RECALL])
    seen = json.loads(splice(new_reply("responses", stream=False), first, json.dumps(last).encode())[0])
    assert (seen["id"], seen["tools"]) == ("resp_2", [])


ODD_VALUES = st.sampled_from([None, True, -1, 1.5, "", "\ud800", [], [1], [{}], {}, {"a": []}])


def spoil(value, data):
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    if not keys or data.draw(st.integers(0, 4)) == 4:
        return data.draw(ODD_VALUES)
    key = data.draw(st.sampled_from(keys))
    value[key] = spoil(value[key], data)
    return value


@every_chat
@given(data=st.data(), stream=st.booleans(), size=st.sampled_from([7, 1 << 30]), junk=st.binary(max_size=8))
def test_no_reply_can_make_the_reader_raise(dialect, data, stream, size, junk):
    script = (dialect, "Hi", [RECALL, READ][: data.draw(st.integers(1, 2))])
    events = reply_events(*script, reasoning="Hm.") if stream else [reply_body(*script, reasoning="Hm.")]
    for position in data.draw(st.sets(st.integers(0, len(events) - 1), max_size=4)):
        head, brace, rest = events[position].partition(b"{")
        spoiled = json.dumps(spoil(json.loads(brace + rest), data)).encode() if brace else junk
        events[position] = head + spoiled + b"\n\n"
    body = b"".join(events) + (junk if stream else b"")
    assert splice(new_reply(dialect, stream=stream, own_tools=NONE), body, size=size)[0] == body
    _, rounds = splice(new_reply(dialect, stream=stream, reported_prompt=9), body, body, size=size)
    assert all(bool(read.wire) == bool(read.own_calls) for read in rounds)


@every_chat
@pytest.mark.parametrize("calls", [[], [RECALL], [READ, RECALL]], ids=["text", "ours", "mixed"])
@pytest.mark.parametrize("kept", [0.5, 1], ids=["cut", "whole"])
def test_reading_plain_events_late_changes_nothing(dialect, calls, kept):
    events = reply_events(dialect, "lorem ipsum", calls, reasoning="Hm.")
    place = next(place for place, event in enumerate(events) if b"lorem" in event)
    events[place : place + 1] *= 100
    rounds = [events[: int(len(events) * kept)], *[reply_events(dialect, "more")] * (calls == [RECALL] and kept == 1)]
    late, at_once = new_reply(dialect), new_reply(dialect)
    assert late._reader.is_plain(events[place])
    at_once._reader.is_plain = lambda frame: False
    assert splice(late, *rounds, size=300) == splice(at_once, *rounds, size=300)
    error = ProxyError(502, "upstream_error", "gone")
    assert late.abort(error) == at_once.abort(error)
