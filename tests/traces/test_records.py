import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import wire
from tests.support.traces import calls_run, json_lines, written
from trimtab.traces.documents import TraceError
from trimtab.traces.records import read_records
from trimtab.traces.runs import runs_of

RUNS = [calls_run("Café:\u2028count the books."), calls_run("Count the maps.")]
TEXTS = [[message["content"] for message in run["messages"]] for run in RUNS]
LINES = json_lines(RUNS)
MESSAGES = [message for run in RUNS for message in run["messages"]]

FILES = {
    "json lines": LINES,
    "no final line end": LINES.rstrip(),
    "crlf and blank lines": "\r\n" + LINES.replace("\n", "\r\n \r\n"),
    "cr": LINES.replace("\n", "\r"),
    "bom": LINES.encode("utf-8-sig"),
    "joined files with boms": b"".join(json_lines([run]).encode("utf-8-sig") for run in RUNS),
    "utf-16": LINES.encode("utf-16"),
    "utf-16 without a bom": LINES.encode("utf-16-be"),
    "gzip": gzip.compress(LINES.encode()),
    "joined gzip of utf-16": b"".join(gzip.compress(json_lines([run]).encode("utf-16")) for run in RUNS),
    "array": json.dumps(RUNS),
    "indented array": json.dumps(RUNS, indent=2),
    "indented values in a row": "".join(json.dumps(run, indent=2) for run in RUNS),
    "extra keys": [run | {"reward": 1, "prompt": "x", "meta": {"tags": []}} for run in RUNS],
    "under request": [{"at": 1, "request": run, "response": {"message": MESSAGES[-1]}} for run in RUNS],
    "under body, as text": [{"body": json.dumps(run)} for run in RUNS],
    "twice wrapped": [{"request": {"url": "/v1/chat/completions", "body": run}} for run in RUNS],
    "under a key of its own": [{"prompt": "x", "trajectory": run["messages"], "tools": run["tools"]} for run in RUNS],
    "under input": [{"input": run["messages"], "tools": run["tools"]} for run in RUNS],
    "columns as text": [{key: json.dumps(run[key]) for key in ("messages", "tools")} for run in RUNS],
    "runs under a key": json.dumps({"runs": RUNS}),
}
FILES_WITHOUT_TOOLS = {
    "bare lists": [run["messages"] for run in RUNS],
    "array of bare lists": json.dumps([run["messages"] for run in RUNS], indent=1),
    "one message a line": MESSAGES,
    "labelled messages, interleaved": [
        {"session_id": label, "message": message}
        for pair in zip(RUNS[0]["messages"], RUNS[1]["messages"], strict=True)
        for label, message in zip("ab", pair, strict=True)
    ],
}


def read(tmp_path, content):
    warnings = []
    return list(read_records(written(tmp_path, content, "trace"), warnings.append)), warnings


@pytest.mark.parametrize("form", FILES | FILES_WITHOUT_TOOLS)
def test_every_form_holds_the_same_runs(tmp_path, form):
    records, warnings = read(tmp_path, (FILES | FILES_WITHOUT_TOOLS)[form])
    conversations = [record.request.conversation for record in records]
    assert [[message.text for message in each.messages] for each in conversations] == TEXTS
    assert [len(each.toolset.tools) for each in conversations] == [int(form in FILES)] * 2
    assert [each.messages[2].calls[0].name for each in conversations] == ["shelf"] * 2
    assert warnings == []


@pytest.mark.parametrize("dialect", ["ollama", "responses", "messages"])
@pytest.mark.parametrize("form", ["request", "list", "lines"])
def test_each_dialect_is_recognised_without_its_envelope(tmp_path, dialect, form):
    request = wire.convert(dialect, RUNS[1])
    messages = request.get("messages") or request["input"]
    [record], _ = read(tmp_path, {"request": [request], "list": [messages], "lines": messages}[form])
    assert record.dialect.name == dialect
    assert [len(run.steps) for run in runs_of([record])] == [4]


def test_a_logged_route_settles_the_dialect(tmp_path):
    body = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
    records, _ = read(tmp_path, [{"path": path, "body": body} for path in ("/t/a/api/chat", "/v1/messages?beta=1")])
    assert [record.dialect.name for record in records] == ["ollama", "messages"]


def test_bytes_of_another_encoding_are_replaced_with_a_warning(tmp_path):
    [record], [warning] = read(tmp_path, b"\n" + json_lines([calls_run("Café")]).encode("cp1252"))
    assert record.request.conversation.messages[1].text == "Caf\ufffd"
    assert "trace:2: " in warning and "not UTF-8" in warning


def test_whatever_is_left_out_is_named_with_its_line(tmp_path):
    lines = [
        RUNS[0],
        {"event": "started"},
        {"input": "more", "previous_response_id": "resp_1"},
        {"url": "/v1/embeddings", "body": {"input": "a word"}},
        {"chosen": RUNS[0]["messages"], "rejected": RUNS[1]["messages"]},
        7,
    ]
    records, warnings = read(tmp_path, lines)
    assert [record.place.line for record in records] == [1, 5]
    told = "\n".join(warnings)
    for expected in (
        "lines 2, 6: JSON that holds no chat",
        "line 3: a request whose history",
        "line 4: ",
        "line 5: further",
    ):
        assert expected in told


@pytest.mark.parametrize("end", ["", "\n", "\r\n\r\n"])
@pytest.mark.parametrize("kept", [1, 14, 60])
def test_a_last_line_that_is_cut_short_costs_only_itself(tmp_path, kept, end):
    records, [warning] = read(tmp_path, LINES + LINES[:kept] + end)
    assert [record.place.line for record in records] == [1, 2]
    assert "trace:3: skipped the last line" in warning


ROBOT = {"role": "robot", "content": "beep"}
BAD_FILES = {
    "a line cut short": (LINES + LINES[:60] + "\n" + LINES, r"trace:3: not valid JSON"),
    "a line without its brace": (LINES + '{"messages": []\n' + LINES, r"trace:4: .*starts on line 3"),
    "a file cut short": (LINES[:14], r"trace:1: not valid JSON: the file ends"),
    "a fault in an indented file": ('{\n "messages": [\n  oops\n ]\n}', r"trace:3: not valid JSON"),
    "an unknown role": ([RUNS[0], [MESSAGES[0], ROBOT]], r'trace:2: .*unknown role \(message 2, role "robot"'),
    "an unknown role in an array": (f"[\n{json.dumps(RUNS[0])},\n\n{json.dumps([ROBOT])}]", r"trace:4: .*unknown role"),
    "an unknown role on its own line": ([*MESSAGES[:2], ROBOT], r"trace:3: .*unknown role"),
    "messages that are no list": ([RUNS[0], {"messages": 5}], r"trace:2: not a request"),
    "deep nesting": ("\n" + "[" * 100_000, r"trace:2: .*nested too deeply"),
    "empty": ("\n", r"trace: nothing to read \(it is empty\)"),
    "other JSON": ([{"name": "x"}], r"trace: nothing to read \(line 1: JSON that holds no chat"),
    "damaged gzip": (gzip.compress(LINES.encode())[:-20], r"trace: the gzip data is damaged"),
    "damaged utf-16": (LINES.encode("utf-16")[:-1], r"trace:\d: the utf-16 text is damaged"),
    "zip": (b"PK\x03\x04" + bytes(40), r"trace: .*unpack it"),
}


@pytest.mark.parametrize(("content", "error"), BAD_FILES.values(), ids=list(BAD_FILES))
def test_a_bad_file_is_named_with_its_line(tmp_path, content, error):
    with pytest.raises(TraceError, match=error):
        read(tmp_path, content)


KEYS = st.sampled_from(["messages", "role", "content", "input", "prompt", "tools", "request", "type", "call_id", "id"])
LEAVES = st.none() | st.integers() | st.sampled_from(["user", "assistant", "function_call", "[", '{"messages":[]}'])


@given(st.lists(st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner))))
def test_any_json_gives_runs_or_an_error_that_names_the_file(tmp_path, values):
    try:
        runs = runs_of(read(tmp_path, values)[0])
    except TraceError as error:
        assert str(error).startswith(str(tmp_path / "trace"))
    else:
        assert runs and all(run.steps for run in runs)
