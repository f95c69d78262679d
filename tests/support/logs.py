"""One made-up session, as each agent and gateway would log it: two rounds of two parallel calls, then an answer."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

from tests.support.histories import prose

TASK, SYSTEM = "Count the books.", "You are a clerk."
TOOL = {"name": "shelf", "description": "Count a shelf.", "parameters": {"type": "object"}}
BEGAN = 1_780_000_000
CLAUDE, GPT = "claude-opus-4-6", "gpt-5.5"
GEMINI, QWEN = "gemini-3.5-flash", "qwen3-coder-plus"


def session(rounds=2, lines=2, pause=20):
    """For each request: its time, its prompt and cached tokens, its reply's text, and its calls with their results."""
    for step in range(rounds + 1):
        calls = [(f"c{step}{n}", {"number": n}, prose(f"{step}{n}", lines)) for n in range(2 * (step < rounds))]
        yield BEGAN + pause * step, 5000 + 100 * step, 4900 + 100 * step if step else 0, f"Step {step}.", calls


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def claude_line(uuid, parent, role, content, **message):
    line = {"uuid": uuid, "parentUuid": parent, "isSidechain": False, "sessionId": "s1", "type": role}
    return line | {"message": {"role": role, "content": content, **message}}


def claude_code(steps=None):
    """A line a block. Each result hangs on its own call's line, and the first comes before the second call."""
    lines = [{"type": "mode", "mode": "normal", "sessionId": "s1"}, claude_line("u", None, "user", TASK)]
    for step, (at, prompt, cached, text, calls) in enumerate(steps or session()):
        usage = {"input_tokens": 0, "cache_read_input_tokens": cached, "cache_creation_input_tokens": prompt - cached}
        usage |= {"output_tokens": 9, "cache_creation": {"ephemeral_1h_input_tokens": prompt - cached}}
        blocks = [{"type": "thinking", "thinking": "", "signature": f"sig{step}"}, {"type": "text", "text": text}]
        blocks += [{"type": "tool_use", "id": id, "name": "shelf", "input": given} for id, given, _ in calls]
        parent = lines[-1]["uuid"]
        for number, block in enumerate(blocks):
            line = claude_line(
                f"a{step}{number}", parent, "assistant", [block], id=f"m{step}", model=CLAUDE, usage=usage
            )
            lines.append(line | {"timestamp": iso(at)})
            parent = line["uuid"]
            if number > 1:
                result = {"type": "tool_result", "tool_use_id": block["id"], "content": calls[number - 2][2]}
                lines.append(claude_line(f"r{step}{number}", parent, "user", [result]))
    return lines


def codex_line(kind, at=BEGAN, **payload):
    return {"timestamp": iso(at), "type": kind, "payload": payload}


def codex():
    lines = [codex_line("session_meta", id="s1", base_instructions={"text": SYSTEM})]
    lines.append(codex_line("turn_context", model=GPT))
    lines.append(codex_line("response_item", type="message", role="user", content=TASK))
    for at, prompt, cached, text, calls in session():
        items = [{"type": "reasoning", "summary": [], "encrypted_content": "x"}]
        items.append({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]})
        items += [
            {"type": "function_call", "name": "shelf", "call_id": id, "arguments": json.dumps(given)}
            for id, given, _ in calls
        ]
        usage = {"input_tokens": prompt, "cached_input_tokens": cached, "output_tokens": 9}
        lines += [codex_line("response_item", at, **item) for item in items]
        lines.append(codex_line("token_usage_record", at, usage=usage))
        lines += [codex_line("response_item", type="function_call_output", call_id=id, output=o) for id, _, o in calls]
        lines.append(codex_line("event_msg", at, type="token_count", info={"last_token_usage": usage}))
    return lines


def pi():
    messages = [{"role": "user", "content": TASK, "timestamp": BEGAN * 1000}]
    for at, prompt, cached, text, calls in session():
        content = [{"type": "text", "text": text}]
        content += [{"type": "toolCall", "id": id, "name": "shelf", "arguments": given} for id, given, _ in calls]
        usage = {"input": 3, "output": 9, "cacheRead": cached, "cacheWrite": prompt - cached - 3}
        messages.append(
            {"role": "assistant", "content": content, "model": CLAUDE, "usage": usage, "timestamp": at * 1000}
        )
        messages += [{"role": "toolResult", "toolCallId": id, "content": output} for id, _, output in calls]
    return [{"type": "session", "version": 3, "id": "s1", "cwd": "/"}] + [
        {"type": "message", "id": f"e{n}", "parentId": f"e{n - 1}" if n else None, "message": message}
        for n, message in enumerate(messages)
    ]


def opencode():
    messages = [{"info": {"role": "user"}, "parts": [{"type": "text", "text": TASK}]}]
    for at, prompt, cached, text, calls in session():
        states = {id: {"status": "completed", "input": given, "output": output} for id, given, output in calls}
        tokens = {"input": prompt - cached, "output": 5, "reasoning": 4, "cache": {"read": cached, "write": 0}}
        parts = [{"type": "step-start"}, {"type": "text", "text": text}]
        parts += [{"type": "tool", "tool": "shelf", "callID": id, "state": state} for id, state in states.items()]
        info = {"role": "assistant", "modelID": GPT, "time": {"created": at * 1000}}
        messages.append({"info": info, "parts": [*parts, {"type": "step-finish", "tokens": tokens}]})
    return [{"info": {"id": "s1"}, "messages": messages}]


def opencode_database(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(
            """CREATE TABLE session (id, time_created); INSERT INTO session VALUES ('s1', 0);
            CREATE TABLE message (id, session_id, time_created, data);
            CREATE TABLE part (id, message_id, session_id, data)"""
        )
        for number, message in enumerate(opencode()[0]["messages"]):
            database.execute("INSERT INTO message VALUES (?1, 's1', ?1, ?2)", (number, json.dumps(message["info"])))
            rows = [(f"p{number}{n}", number, json.dumps(part)) for n, part in enumerate(message["parts"])]
            database.executemany("INSERT INTO part VALUES (?, ?, 's1', ?)", rows)
    return str(path)


def atif():
    steps = [{"source": "system", "message": SYSTEM}, {"source": "user", "message": TASK}]
    for at, prompt, cached, text, calls in session():
        step = {"source": "agent", "message": text, "timestamp": iso(at)}
        step["tool_calls"] = [{"tool_call_id": id, "function_name": "shelf", "arguments": a} for id, a, _ in calls]
        step["observation"] = {"results": [{"source_call_id": id, "content": output} for id, _, output in calls]}
        steps.append(step | {"metrics": {"prompt_tokens": prompt, "cached_tokens": cached, "completion_tokens": 9}})
    agent = {"name": "clerk", "model_name": GPT, "tool_definitions": [{"type": "function", "function": TOOL}]}
    return [{"schema_version": "ATIF-v1.6", "session_id": "s1", "agent": agent, "steps": steps}]


def litellm():
    entries, messages = [], [{"role": "system", "content": SYSTEM}, {"role": "user", "content": TASK}]
    for at, prompt, cached, text, calls in session():
        made = [{"id": id, "function": {"name": "shelf", "arguments": json.dumps(given)}} for id, given, _ in calls]
        reply = {"role": "assistant", "content": text, "tool_calls": made}
        entry = {"call_type": "acompletion", "model": GPT, "startTime": at + 0.0, "messages": messages}
        entry["model_parameters"] = {"tools": [{"type": "function", "function": TOOL}]}
        entry["response"] = {
            "choices": [{"message": reply}],
            "usage": {"prompt_tokens_details": {"cached_tokens": cached}},
        }
        entries.append(entry | {"prompt_tokens": prompt, "completion_tokens": 9})
        messages = [*messages, reply, *({"role": "tool", "tool_call_id": id, "content": o} for id, _, o in calls)]
    return entries


def litellm_spend_logs():
    def row(entry):
        request = json.dumps({"messages": entry["messages"], **entry["model_parameters"]})
        hidden = {"messages": "{}", "model_parameters": None, "response": json.dumps(entry["response"])}
        return entry | hidden | {"startTime": iso(entry["startTime"]), "proxy_server_request": request}

    return [{"data": [row(entry) for entry in reversed(litellm())], "total": 3}]


def otel_console():
    spans, messages = [], [{"role": "user", "parts": [{"type": "text", "content": TASK}]}]
    for at, prompt, cached, text, calls in session():
        parts = [{"type": "tool_call", "id": id, "name": "shelf", "arguments": given} for id, given, _ in calls]
        reply = {"role": "assistant", "parts": [{"type": "text", "content": text}, *parts]}
        attributes = {
            "operation.name": "chat",
            "request.model": GPT,
            "system_instructions": json.dumps([{"type": "text", "content": SYSTEM}]),
            "tool.definitions": json.dumps([{"type": "function", **TOOL}]),
            "input.messages": json.dumps(messages),
            "output.messages": json.dumps([reply]),
            "usage.input_tokens": prompt,
            "usage.cache_read.input_tokens": cached,
            "usage.output_tokens": 9,
        }
        attributes = {f"gen_ai.{key}": value for key, value in attributes.items()}
        spans.append({"context": {"span_id": str(at)}, "start_time": iso(at), "attributes": attributes})
        results = [{"type": "tool_call_response", "id": id, "response": output} for id, _, output in calls]
        messages = [*messages, reply, {"role": "tool", "parts": results}]
    agent = spans[-1]["attributes"] | {"gen_ai.operation.name": "invoke_agent"}
    return [*spans, {"context": {"span_id": "agent"}, "attributes": agent}]


def otlp():
    def converted(span):
        pairs = span["attributes"].items()
        attributes = [{"key": k, "value": {"intValue" if type(v) is int else "stringValue": str(v)}} for k, v in pairs]
        began = span["context"]["span_id"]
        return {"spanId": began, "startTimeUnixNano": began + "0" * 9, "attributes": attributes}

    return [{"resourceSpans": [{"scopeSpans": [{"spans": list(map(converted, otel_console()))}]}]}]


def _answers(calls):
    return [{"functionResponse": {"id": id, "name": "shelf", "response": {"output": out}}} for id, _, out in calls]


def gemini_cli():
    """A reply is written again once its calls have ended, and their results once more as the user's."""
    lines = [{"sessionId": "s1", "projectHash": "h"}, {"id": "u", "type": "user", "content": [{"text": TASK}]}]
    for step, (at, prompt, cached, text, calls) in enumerate(session()):
        tokens = {"input": prompt, "cached": cached, "output": 6, "thoughts": 3}
        reply = {"id": f"a{step}", "timestamp": iso(at), "type": "gemini", "content": text, "model": GEMINI}
        lines += [reply | {"tokens": tokens}, {"$set": {"lastUpdated": iso(at)}}]
        made = [{"id": call[0], "name": "shelf", "args": call[1], "result": _answers([call])} for call in calls]
        if made:
            lines.append(lines[-2] | {"toolCalls": made})
            lines.append({"id": f"r{step}", "type": "user", "content": _answers(calls)})
    return [*lines, {"id": "i", "type": "info", "content": "An update is available."}]


def gemini_cli_document():
    """Older versions wrote one document, with the results only beside their calls."""
    messages = {line["id"]: line for line in gemini_cli() if "id" in line and not line["id"].startswith("r")}
    return [{"sessionId": "s1", "projectHash": "h", "messages": list(messages.values())}]


def qwen_line(uuid, parent, kind, parts=None, **fields):
    line = {"uuid": uuid, "parentUuid": parent, "sessionId": "s1", "type": kind, **fields}
    return line | ({"message": {"role": "model" if kind == "assistant" else "user", "parts": parts}} if parts else {})


def qwen_code():
    lines = [qwen_line("u", None, "user", [{"text": TASK}])]
    for step, (at, prompt, cached, text, calls) in enumerate(session()):
        lines.append(qwen_line(f"t{step}", lines[-1]["uuid"], "system", subtype="ui_telemetry", systemPayload={}))
        parts = [{"text": "Hm.", "thought": True}, {"text": text}]
        parts += [{"functionCall": {"id": id, "name": "shelf", "args": given}} for id, given, _ in calls]
        usage = {"promptTokenCount": prompt, "cachedContentTokenCount": cached, "totalTokenCount": prompt + 9}
        fields = {"model": QWEN, "timestamp": iso(at), "usageMetadata": usage | {"candidatesTokenCount": 9}}
        lines.append(qwen_line(f"q{step}", f"t{step}", "assistant", parts, **fields))
        for answer in _answers(calls):
            lines.append(qwen_line(answer["functionResponse"]["id"], lines[-1]["uuid"], "tool_result", [answer]))
    return lines
