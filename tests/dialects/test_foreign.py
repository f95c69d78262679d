"""Calls and results that are not ours to edit, what a provider skips or wants repeated, and recalled media."""

import json
import logging

import pytest

from tests.support.splicing import parse
from tests.support.wire import CHAT_DIALECTS, convert, unpaired
from trimtab.conversation.model import Call, Entry, Message, Prompt, Role
from trimtab.dialects.base import Overrides
from trimtab.recognise.call_fields import HARMLESS_FIELDS
from trimtab.telemetry.foreign_fields import MAX_LOGGED_FIELDS, ForeignFields

ASK = {"role": "user", "content": "go"}
TOOLS = [{"name": name, "input_schema": {}} for name in ("read", "job")]


def use(call_id, name="read", **fields):
    return {"type": "tool_use", "id": call_id, "name": name, "input": {}, **fields}


def result(call_id, **fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": "rows", **fields}


def claude(*contents, **fields):
    turns = [{"role": ("assistant", "user")[at % 2], "content": content} for at, content in enumerate(contents)]
    return parse("messages", {"model": "m", "messages": [ASK, *turns], "tools": TOOLS, **fields})


def step(dialect, on_call, on_result):
    if dialect == "messages":
        return claude([use("a", **on_call)], [result("a", **on_result)])
    if dialect == "responses":
        call = {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"}
        output = {"type": "function_call_output", "call_id": "a", "output": "rows"}
        return parse(dialect, {"input": [ASK, {"type": "reasoning"}, call | on_call, output | on_result]})
    turn = {"role": "assistant", "tool_calls": [{"function": {"name": "read", "arguments": "{}"}} | on_call]}
    return parse(dialect, {"messages": [ASK, turn, {"role": "tool", "content": "rows"} | on_result]})


def flags(request):
    return [message.foreign for message in request.conversation.messages[1:]]


@pytest.mark.parametrize("dialect", CHAT_DIALECTS)
def test_an_unknown_field_flags_its_holder_and_a_call_flags_its_result(dialect):
    assert flags(step(dialect, {"reader": "script"}, {})) == [("reader",), ("reader",)]
    assert flags(step(dialect, {}, {"sealed": False})) == [(), ("sealed",)]
    assert flags(step(dialect, {}, {})) == [(), ()], "the flag stuck to a cached message"


@pytest.mark.parametrize("dialect", CHAT_DIALECTS)
def test_harmless_and_unset_fields_flag_nothing(dialect):
    usual = dict.fromkeys(HARMLESS_FIELDS - {"id", "name"}, 1) | {"new": None, "cache_control": {"type": "ephemeral"}}
    assert flags(step(dialect, usual, usual)) == [(), ()]


@pytest.mark.parametrize(
    ("dialect", "on_call", "on_result", "expected"),
    [
        ("messages", {"caller": {"type": "direct"}}, {"status": "failed"}, ()),
        ("messages", {"caller": {"type": "code_execution_20260120", "tool_id": "s"}}, {}, ("caller",)),
        ("messages", {}, {"status": "running"}, ("status",)),
        ("messages", {}, {"content": [{"type": "text", "text": "rows", "schema": "v2"}]}, ("schema",)),
        ("responses", {"status": "completed", "async": False, "caller": {"type": "direct"}}, {}, ()),
        ("responses", {"async": True}, {}, ("async",)),
        ("responses", {}, {"caller": {"type": "program", "caller_id": "p"}}, ("caller",)),
        ("responses", {}, {"status": "in_progress"}, ("status",)),
    ],
)
def test_some_fields_depend_on_their_value(dialect, on_call, on_result, expected):
    assert flags(step(dialect, on_call, on_result))[-1] == expected


def test_only_the_flagged_call_passes_it_on_and_only_until_its_id_is_used_again():
    request = claude([use("a", reader="x"), use("b")], [result("b"), result("a")], [use("a")], [result("a")])
    assert flags(request) == [("reader",), (), ("reader",), (), ()]


def test_a_running_call_keeps_its_tool_and_its_late_result():
    request = claude([use("j", "job")], [result("j", status="running")], [use("a")], [result("j"), result("a")])
    late, other = request.conversation.messages[-2:]
    assert (late.indispensable, late.foreign, other.indispensable) == (True, (), False)
    assert request.conversation.chosen_tools == {"job"}


def test_a_tool_that_an_update_names_stays_declared():
    update = {"type": "configuration_update", "tools": {"remove": [{"type": "function", "name": "job"}]}}
    request = parse("responses", {"input": [ASK, update], "tools": [{"type": "function", "name": "job"}]})
    assert request.conversation.chosen_tools == {"job"}


def test_each_field_is_logged_once_as_text_and_within_a_bound(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("trimtab"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("trimtab"), "propagate", False)
    log, request = ForeignFields(), step("messages", {"a\nb" + "c" * 500: "secret"}, {})
    log.note(request.foreign_fields)
    log.note(request.foreign_fields)
    (line,) = caplog.messages
    assert '"a\\nbccc' in line and "secret" not in line and len(line) < 250
    log.note({str(number) for number in range(1000)})
    log.note({"more"})
    assert len(caplog.messages) == MAX_LOGGED_FIELDS


@pytest.mark.parametrize(("summary", "skipped"), [("So far.", range(1, 4)), (None, range(0))])
def test_what_stands_before_a_compaction_is_superseded(summary, skipped):
    request = claude([use("a")], [result("a")], [{"type": "compaction", "content": summary}], "on", system="Rules.")
    assert request.conversation.superseded == skipped


def test_a_token_that_binds_the_prompt_marks_a_repeat():
    assert claude(fallback_credit_token="t").must_repeat
    assert claude(resumption={"type": "enabled", "token": "t"}).must_repeat
    assert not claude(resumption={"type": "enabled"}).must_repeat


@pytest.mark.parametrize("dialect", CHAT_DIALECTS)
def test_a_result_of_ours_shows_a_picture_again(dialect):
    data = "QUJD" * 8000
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    request = parse(dialect, convert(dialect, {"messages": [{"role": "user", "content": [picture]}]}))
    calls = (Call("context_recall", "{}", "x"), Call("context_recall", "{}", "y"))
    uses = [{"id": call.id, "function": {"name": call.name, "arguments": "{}"}} for call in calls]
    turn = convert(dialect, {"messages": [{"role": "assistant", "tool_calls": uses}]})
    entries = [
        Entry(request.conversation.messages[0], 0, drop_media=True),
        Entry(Message(Role.ASSISTANT, calls=calls), wire=json.dumps(turn.get("input") or turn["messages"][0]).encode()),
        Entry(Message(Role.RESULT, "Here.", call_id="x"), media_from=(0,)),
        Entry(Message(Role.RESULT, "None.", call_id="y")),
    ]
    body = request.render(Prompt(entries, []), Overrides())
    assert body.count(data.encode()) == 1 and body.index(data.encode()) > body.index(b"Here.")
    assert unpaired(dialect, json.loads(body)) is None
