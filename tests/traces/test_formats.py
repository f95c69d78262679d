import copy
import json
import random
import sqlite3
from contextlib import closing

import pytest

from tests.support import logs
from tests.support.logs import claude_line, codex_line
from tests.support.traces import json_lines, written
from trimtab.traces.documents import TraceError
from trimtab.traces.finding import named_records
from trimtab.traces.records import read_records
from trimtab.traces.runs import runs_of

LOGS = {
    logs.claude_code: ("messages", logs.CLAUDE, "shell"),
    logs.codex: ("responses", logs.GPT, "shell"),
    logs.gemini_cli: ("openai", logs.GEMINI, "shell"),
    logs.gemini_cli_document: ("openai", logs.GEMINI, "shell"),
    logs.qwen_code: ("openai", logs.QWEN, "shell"),
    logs.pi: ("messages", logs.CLAUDE, "shell"),
    logs.opencode: ("openai", logs.GPT, "shell"),
    logs.atif: ("openai", logs.GPT, "shelf"),
    logs.litellm: ("openai", logs.GPT, "shelf"),
    logs.litellm_spend_logs: ("openai", logs.GPT, "shelf"),
    logs.otel_console: ("openai", logs.GPT, "shelf"),
    logs.otlp: ("openai", logs.GPT, "shelf"),
}


@pytest.fixture
def runs(tmp_path):
    return lambda lines, warn=pytest.fail: runs_of(read_records(written(tmp_path, lines), warn))


def said(step):
    return [message.text for message in step.conversation.messages if message.role != "system"]


def assert_is_the_session(run):
    history = [logs.TASK]
    for step, (at, prompt, cached, text, calls) in zip(run.steps, logs.session(), strict=True):
        assert said(step) == history
        assert (step.turn.at, step.turn.usage.prompt, step.turn.usage.cache_read) == (at, prompt, cached)
        assert (step.turn.usage.completion, step.reply.text, len(step.reply.calls)) == (9, text, len(calls))
        history += [text, *(output for _, _, output in calls)]


@pytest.mark.parametrize("log", LOGS)
def test_every_format_gives_the_same_requests(runs, log):
    [run] = runs(log())
    assert_is_the_session(run)
    request = run.steps[-1].request()
    assert (run.first.dialect.name, request.model, request.conversation.toolset.tools[0].name) == LOGS[log]


@pytest.mark.parametrize("log", [logs.claude_code, logs.codex, logs.atif])
def test_a_log_is_read_however_it_was_saved(runs, log):
    for content in (json_lines(log()).replace("\n", "\r\n").encode("utf-16"), json.dumps(log(), indent=2)):
        assert_is_the_session(*runs(content))


def test_opencodes_database_is_read_and_no_other(tmp_path):
    assert_is_the_session(*runs_of(read_records(logs.opencode_database(tmp_path / "open code.db"), pytest.fail)))
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE pets (name)")
    with pytest.raises(TraceError, match="cannot be read as opencode's"):
        list(read_records(str(tmp_path / "other.db"), pytest.fail))


def test_joined_logs_come_apart(runs):
    found = runs([*logs.claude_code(), *logs.codex(), *logs.pi(), *logs.litellm()])
    assert [(run.first.format, len(run.steps)) for run in found] == [
        (name, 3) for name in ("Claude Code", "Codex", "pi", "LiteLLM")
    ]


@pytest.mark.parametrize("log", [logs.claude_code, logs.codex, logs.pi, logs.opencode])
def test_what_a_log_leaves_out_is_sized_from_its_usage(runs, log):
    [run] = runs(log())
    assert run.steps[0].conversation.tokens == pytest.approx(5000, abs=10)
    assert "tool definitions: sized from the recorded usage" in run.first.lacks[0]


@pytest.mark.parametrize("log", [logs.claude_code, logs.codex, logs.pi])
def test_requests_that_a_resumed_session_repeats_count_once(tmp_path, log):
    files = [written(tmp_path, log(), name) for name in "ab"]
    [run] = runs_of(record for file in files for record in read_records(file, pytest.fail))
    assert len(run.steps) == 3


def test_claude_codes_requests_have_its_breakpoints_and_signed_thinking(runs):
    [run] = runs(logs.claude_code())
    body = json.loads(run.steps[1].request().body)
    _, reply, results = body["messages"]
    assert [block["type"] for block in reply["content"]] == ["thinking", "text", "tool_use", "tool_use"]
    assert reply["content"][0]["signature"] == "sig0" and json.dumps(body).count("cache_control") == 2
    marks = [blocks[-1]["cache_control"] for blocks in (body["system"], results["content"])]
    assert marks == [{"type": "ephemeral", "ttl": "1h"}] * 2


def answer(uuid, parent, model=logs.CLAUDE):
    return claude_line(uuid, parent, "assistant", [{"type": "text", "text": "Fine."}], id=uuid, model=model)


def test_claude_codes_rewinds_compactions_and_sub_agents_start_runs(runs):
    aside = {"isSidechain": True, "agentId": "x"}
    lines = [
        *logs.claude_code(),
        claude_line("s1", None, "user", "Look around.") | aside,
        claude_line("q1", "a21", "user", "And the maps?"),
        answer("s2", "s1") | aside,
        answer("error", "q1", "<synthetic>"),
        answer("b1", "error"),
        claude_line("q2", "a21", "user", "No, the globes."),
        answer("b2", "q2"),
        {"type": "system", "subtype": "compact_boundary", "uuid": "k", "parentUuid": None, "isSidechain": False},
        claude_line("q3", "k", "user", "A summary."),
        answer("b3", "q3"),
    ]
    assert [(len(run.steps), len(said(run.steps[-1])), said(run.steps[-1])[-1]) for run in runs(lines)] == [
        (4, 9, "And the maps?"),
        (1, 1, "Look around."),
        (1, 9, "No, the globes."),
        (1, 1, "A summary."),
    ]


def test_a_newer_claude_code_logs_its_system_prompt_tools_and_reminders(runs):
    mode, task, *rest = logs.claude_code()
    reminder = {"type": "attachment", "rendered": [{"content": "It is May."}], "renderedRole": "system"}
    shape = {"system": [{"type": "text", "text": logs.SYSTEM}], "tools": [{"name": "shelf", "input_schema": {}}]}
    [run] = runs(
        [
            mode,
            task,
            task | reminder | {"uuid": "x", "parentUuid": "u"},
            {"type": "api-request-shape", "shape": shape},
            *rest,
        ]
    )
    first = run.steps[0].conversation
    assert [message.text for message in first.messages] == [logs.SYSTEM, logs.TASK, "It is May."]
    assert first.toolset.tools[0].name == "shelf" and not run.first.lacks


def test_codexs_compactions_and_rollbacks_start_runs(runs):
    def turn(role, text):
        return codex_line("response_item", type="message", role=role, content=text)

    lines = [*logs.codex(), codex_line("compacted", replacement_history=[{"role": "user", "content": "A summary."}])]
    lines += [turn("user", "Maps?"), turn("assistant", "Two.")]
    lines += [codex_line("event_msg", type="thread_rolled_back", num_turns=1), turn("user", "Globes?")]
    _, compacted, rolled_back = runs([*lines, turn("assistant", "One.")])
    assert [said(*run.steps) for run in (compacted, rolled_back)] == [
        ["A summary.", "Maps?"],
        ["A summary.", "Globes?"],
    ]


def test_pis_branches_compactions_and_aborted_replies(runs):
    def entry(id, parent, role, text, **more):
        message = {"role": role, "content": [{"type": "text", "text": text}], "model": logs.CLAUDE, **more}
        return {"type": "message", "id": id, "parentId": parent, "message": message}

    lines = [
        *logs.pi(),
        entry("a", "e0", "assistant", "Cut o", stopReason="aborted"),
        entry("b", "a", "user", "Go on."),
    ]
    lines += [entry("c", "b", "assistant", "Yes."), entry("d", "c", "user", "Maps?")]
    lines += [{"type": "compaction", "id": "k", "parentId": "d", "summary": "A summary.", "firstKeptEntryId": "c"}]
    _, branch, compacted = runs([*lines, entry("f", "k", "assistant", "Two.")])
    assert list(map(said, branch.steps)) == [[logs.TASK], [logs.TASK, "Go on."]]
    assert said(*compacted.steps) == ["A summary.", "Yes.", "Maps?"]


def test_a_change_of_provider_changes_the_dialect_within_one_run(runs):
    lines = logs.pi()
    lines[-1]["message"]["model"] = logs.GPT
    [run] = runs(lines)
    assert_is_the_session(run)
    assert [step.source.dialect.name for step in run.steps] == ["messages", "messages", "openai"]


def test_litellm_entries_that_reached_no_model_or_lost_their_prompt_are_named(runs):
    first, warnings = logs.litellm()[0], []
    redacted = {"messages": [{"role": "user", "content": "redacted-by-litellm"}]}
    odd = [{"status": "failure"}, {"cache_hit": True}, {"call_type": "aembedding"}, redacted, {"messages": "{}"}]
    assert_is_the_session(*runs([*logs.litellm(), *(first | change for change in odd)], warnings.append))
    assert [warning.split(": ")[1] for warning in warnings] == [
        f"skipped on {lines}" for lines in ("lines 4, 5", "line 6", "lines 7, 8")
    ]


def test_gemini_clis_history_goes_on_after_a_resume_and_branches_at_a_rewind_or_a_compression(runs):
    lines = logs.gemini_cli()
    resumed = {"$set": {"messages": logs.gemini_cli_document()[0]["messages"]}}
    reply = {"type": "gemini", "content": "Done.", "model": logs.GEMINI}
    ask, summary = ({"id": text, "type": "user", "content": text} for text in ("Again.", "A summary."))
    [run] = runs([*lines, resumed, ask, reply | {"id": "x"}])
    assert (len(run.steps), said(run.steps[-1])[-2:]) == (4, ["Step 2.", "Again."])
    first, second = runs([*lines, {"$rewindTo": "a1"}, ask, reply | {"id": "x"}])
    assert [said(step) for step in second.steps] == [[*said(first.steps[1]), "Again."]]
    own_turn = {"id": "ack", "type": "gemini", "content": [{"text": "Got it."}]}
    first, second = runs(
        [*lines, summary, own_turn, {"$set": {"messages": [summary, own_turn]}}, ask, reply | {"id": "x"}]
    )
    assert_is_the_session(first)
    assert [said(step) for step in second.steps] == [["A summary.", "Got it.", "Again."]]


def test_qwen_codes_history_branches_at_a_rewind_or_a_compression(runs):
    lines = logs.qwen_code()
    reply = logs.qwen_line("y", "x", "assistant", [{"text": "Done."}], model=logs.QWEN)
    first, second = runs([*lines, logs.qwen_line("x", "c01", "user", [{"text": "Again."}]), reply])
    assert [said(step) for step in second.steps] == [[*said(first.steps[1]), "Again."]]
    payload = {"compressedHistory": [{"role": "user", "parts": [{"text": "A summary."}]}]}
    first, second = runs([*lines, logs.qwen_line("x", "q2", "system", systemPayload=payload), reply])
    assert_is_the_session(first)
    assert [said(step) for step in second.steps] == [["A summary."]]


FOREIGN = {
    "claude -p": {"type": "assistant", "session_id": "s", "parent_tool_use_id": None, "message": {}},
    "ATIF-v2": {"schema_version": "ATIF-v2.0", "steps": []},
    "AI SDK": {"messages": [{"role": "assistant", "content": [{"type": "tool-call"}]}]},
    "ShareGPT": {"conversations": [{"from": "human", "value": "Hi"}]},
    "OpenInference": {"context": {}, "attributes": {"llm.input_messages.0.message.role": "user"}},
    "CAPTURE_MESSAGE_CONTENT": {"context": {}, "attributes": {"gen_ai.operation.name": "chat"}},
}


@pytest.mark.parametrize("name", FOREIGN)
def test_a_form_that_is_not_read_is_refused_by_name(runs, name):
    with pytest.raises(TraceError, match=name):
        runs([FOREIGN[name]])


def slots_in(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots_in(value[key])


@pytest.mark.parametrize("log", LOGS)
def test_a_field_of_the_wrong_type_gives_runs_or_an_error_that_names_the_file(runs, log):
    dice, whole = random.Random(0), json.loads(json.dumps(log()))
    for _ in range(30):
        lines = copy.deepcopy(whole)
        for holder, key in dice.sample(list(slots_in(lines)), 3):
            holder[key] = dice.choice([None, -1, 1e300, True, "", "x", [], [[]], {}, [{}]])
        try:
            found = runs(lines, lambda warning: None)
        except TraceError as error:
            assert "trace.jsonl" in str(error)
        else:
            assert all(step.request().model is not None for run in found for step in run.steps)


def steps_in(folder, *files):
    for number, lines in enumerate(files):
        written(folder, lines, f"{number}.jsonl")
    return [step for run in runs_of(named_records(str(folder), lambda warning: None)) for step in run.steps]


@pytest.mark.parametrize("has_ordinals", [True, False])
def test_the_history_that_a_codex_sub_agent_inherits_is_no_request(tmp_path, has_ordinals):
    parent = logs.codex()
    copied = [line for line in parent if line["type"] not in ("event_msg", "token_usage_record")]
    start = {"subagent_history_start_ordinal": 1 + len(copied)} if has_ordinals else {}
    child = [
        codex_line("session_meta", id="child", forked_from_id="s1", **start),
        *copied,
        codex_line("response_item", type="message", role="user", content="Count the maps."),
        codex_line("response_item", type="message", role="assistant", content=[{"text": "Nine."}]),
        codex_line("token_usage_record", usage={"input_tokens": 9000, "output_tokens": 9}),
    ]
    child = [line | {"ordinal": number} for number, line in enumerate(child)] if has_ordinals else child
    *own, forked = steps_in(tmp_path, parent, child)
    assert len(own) == len(list(logs.session())) and forked.source.name == "child"
    assert len(forked.conversation.messages) > len(own[-1].conversation.messages)


def test_codexs_tier_goes_with_its_usage(tmp_path):
    opening, *rest = logs.codex()
    settings = codex_line("event_msg", type="thread_settings_applied", thread_settings={"service_tier": "priority"})
    assert {step.turn.usage.tier for step in steps_in(tmp_path, [opening, settings, *rest])} == {"priority"}


def test_an_extensions_transcript_beside_a_pi_session_does_not_count(tmp_path):
    messages = [line["message"] for line in logs.pi()[1:]]
    copy = [{"version": 1, "recordType": "message", "role": one["role"], "message": one} for one in messages]
    assert len(steps_in(tmp_path, copy, logs.pi())) == len(list(logs.session()))
