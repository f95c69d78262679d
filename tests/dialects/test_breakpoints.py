import json
from dataclasses import replace

import pytest

from tests.support.splicing import parse
from tests.support.wire import convert
from trimtab.conversation.model import OPENING, TOOLS, Entry, Message, Prompt, Role
from trimtab.dialects.base import Overrides

ANTHROPIC, OPENAI = "cache_control", "prompt_cache_breakpoint"
SHORT, LONG, EXPLICIT = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}, {"mode": "explicit"}
CALL = {"id": "c", "type": "function", "function": {"name": "read", "arguments": "{}"}}
RUN = [
    {"role": "system", "content": "system"},
    {"role": "user", "content": "task"},
    {"role": "assistant", "content": "look", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "result"},
    {"role": "assistant", "content": "done"},
    {"role": "user", "content": "more"},
]


def found(value, key):
    """Each breakpoint in a body, with the text that it ends."""
    if isinstance(value, list):
        return [pair for element in value for pair in found(element, key)]
    if not isinstance(value, dict):
        return []
    own = [(value.get("text") or value.get("content") or value.get("name"), value[key])] if key in value else []
    return found(list(value.values()), key) + own


def placed(dialect, body, indices, key, recap_at=None):
    request = parse(dialect, body)
    whole = Prompt.unchanged(request.conversation)
    entries = list(whole.entries)
    if recap_at is not None:
        entries.insert(recap_at, Entry(Message(Role.USER, "recap")))
    points = indices if isinstance(indices, dict) else dict.fromkeys(indices, 300)
    sent = json.loads(request.render(Prompt(entries, whole.offers, points), Overrides(breakpoint_key=key)))
    return dict(found([sent.get(part) for part in ("tools", "system", "messages", "input")], key or ANTHROPIC))


def claude(last=None, system=None, **fields):
    body = convert("messages", {"messages": RUN}) | fields
    body["system"] = [{"type": "text", "text": "system"} | ({ANTHROPIC: system} if system else {})]
    body["messages"][-1]["content"] = [{"type": "text", "text": "more"} | ({ANTHROPIC: last} if last else {})]
    return body


def test_ours_go_in_by_priority_while_there_is_room_and_a_marked_place_takes_none():
    body = claude(SHORT, SHORT)
    assert set(placed("messages", body, [5, -1, 3, 3, 1, 4], ANTHROPIC)) == {"system", "task", "result", "more"}
    assert set(placed("messages", body, [3], "")) == {"system", "more"}


def test_those_on_tools_and_at_the_top_count_too():
    body = claude(None, SHORT, tools=[{"name": "read", "input_schema": {}, ANTHROPIC: SHORT}], cache_control=SHORT)
    assert set(placed("messages", body, [5, 3, 1], ANTHROPIC)) == {"read", "system", "result"}


@pytest.mark.parametrize(("last", "ours", "seconds"), [(LONG, LONG, 3600), (SHORT, SHORT, 300), (None, SHORT, 3600)])
def test_ours_lives_as_long_as_the_next_one(last, ours, seconds):
    assert placed("messages", claude(last, LONG), [1], ANTHROPIC)["task"] == ours
    assert parse("messages", claude(last, LONG)).caching.breakpoint_seconds == seconds
    assert parse("messages", claude()).caching.breakpoint_seconds == 0


@pytest.mark.parametrize("dialect", ["openai", "responses"])
def test_openais_lifetime_is_read_from_the_requests_options(dialect):
    def asked(**fields):
        return parse(dialect, convert(dialect, {"messages": RUN}) | fields).caching.retention_seconds

    assert [asked(), asked(prompt_cache_options={"ttl": "12h"}), asked(prompt_cache_options="12h")] == [0, 43_200, 0]


def test_an_hour_lengthens_the_clients_breakpoints_before_it_and_none_after():
    body = claude(SHORT, SHORT, tools=[{"name": "read", "input_schema": {}, ANTHROPIC: SHORT}])
    assert placed("messages", body, {1: 3600}, ANTHROPIC) == {"read": LONG, "system": LONG, "task": LONG, "more": SHORT}
    assert placed("messages", body, {OPENING: 3600}, ANTHROPIC) == {"read": LONG, "system": LONG, "more": SHORT}
    assert placed("messages", body, {5: 3600}, ANTHROPIC) == {"read": LONG, "system": LONG, "more": LONG}


def test_an_hour_at_the_end_lengthens_the_top_level_breakpoint():
    request = parse("messages", claude(cache_control=SHORT))
    prompt = replace(Prompt.unchanged(request.conversation), breakpoints={5: 3600})
    assert found(json.loads(request.render(prompt, Overrides(breakpoint_key=ANTHROPIC))), ANTHROPIC) == [(None, LONG)]


def test_an_hour_reaches_claude_through_a_gateway():
    sent = placed("openai", {"messages": RUN}, {5: 300, 3: 3600, OPENING: 3600}, ANTHROPIC)
    assert sent == {"system": LONG, "result": LONG, "more": SHORT}


def test_an_hour_takes_the_slot_of_a_breakpoint_that_a_later_one_covers():
    body = claude(SHORT, SHORT, tools=[{"name": "read", "input_schema": {}, ANTHROPIC: SHORT}])
    body["messages"][3]["content"] = [{"type": "text", "text": "done", ANTHROPIC: SHORT}]
    assert set(placed("messages", body, {1: 300}, ANTHROPIC)) == {"read", "system", "done", "more"}
    assert set(placed("messages", body, {1: 3600}, ANTHROPIC)) == {"system", "task", "done", "more"}
    assert set(placed("messages", body, {1: 3600, 3: 3600}, ANTHROPIC)) == {"system", "task", "result", "more"}


@pytest.mark.parametrize("dialect", ["messages", "openai"])
def test_the_tools_alone_take_one(dialect):
    body = convert(dialect, {"messages": RUN, "tools": [{"type": "function", "function": {"name": "read"}}]})
    assert list(placed(dialect, body, [TOOLS], ANTHROPIC).values()) == [SHORT]
    assert "system" not in placed(dialect, body, [TOOLS], ANTHROPIC)


def test_a_client_caches_its_history_only_by_a_breakpoint_near_the_end():
    bodies = [claude(), claude(None, SHORT), claude(SHORT), claude(cache_control=SHORT)]
    assert [parse("messages", body).caching.marks_end for body in bodies] == [False, False, True, True]


def test_thinking_and_empty_text_pass_it_to_the_entry_before():
    body = claude()
    body["messages"][3]["content"] = [{"type": "thinking", "signature": "s"}, {"type": "text", "text": ""}]
    assert placed("messages", body, [4], ANTHROPIC) == {"result": SHORT}


def test_the_opening_is_the_system_prompt_or_else_the_tools():
    tools = [{"name": "read", "input_schema": {}}, {"name": "late", "input_schema": {}, "defer_loading": True}]
    assert placed("messages", claude(tools=tools), [-1], ANTHROPIC) == {"system": SHORT}
    assert placed("messages", claude(tools=tools) | {"system": None}, [-1], ANTHROPIC) == {"read": SHORT}
    assert placed("openai", {"messages": RUN}, [-1], ANTHROPIC) == {"system": SHORT}


@pytest.mark.parametrize(
    ("dialect", "key", "value"),
    [
        ("messages", ANTHROPIC, SHORT),
        ("openai", ANTHROPIC, SHORT),
        ("openai", OPENAI, EXPLICIT),
        ("responses", OPENAI, EXPLICIT),
    ],
)
def test_a_message_of_ours_takes_one_also_after_a_result(dialect, key, value):
    assert placed(dialect, convert(dialect, {"messages": RUN}), [4], key, recap_at=4) == {"recap": value}


@pytest.mark.parametrize("dialect", ["openai", "responses"])
def test_openais_never_go_on_the_models_text_and_leave_a_slot_for_its_own(dialect):
    body = convert(dialect, {"messages": RUN})
    assert set(placed(dialect, body, [4, 2, 5, 0], OPENAI)) == {"result", "task", "more"}
    assert not placed(dialect, body | {"prompt_cache_options": EXPLICIT}, [1], OPENAI)


@pytest.mark.parametrize(("dialect", "key"), [("ollama", ANTHROPIC), ("messages", OPENAI), ("responses", ANTHROPIC)])
def test_a_wire_gets_no_key_that_it_does_not_know(dialect, key):
    assert not placed(dialect, convert(dialect, {"messages": RUN}), [1], key)
