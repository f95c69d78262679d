"""One conversation in every dialect: requests to send, replies to script, and a reader for what a client got.

Written apart from `trimtab.dialects`, so that it can check them. A dialect is named as in `PATHS`. A call is
`(name, arguments)` or `(name, arguments, id)`, with a dict or JSON text for arguments. Usage is `(prompt, output)`.
"""

import json
from typing import NamedTuple

PATHS = {
    "openai": "/v1/chat/completions",
    "ollama": "/api/chat",
    "responses": "/v1/responses",
    "messages": "/v1/messages",
    "generate": "/api/generate",
}
CHAT_DIALECTS = ("openai", "ollama", "responses", "messages")


class Received(NamedTuple):
    text: str
    calls: list  # of (name, arguments as a dict)
    end_markers: int  # an unstreamed reply counts as one
    usage: tuple | None


def convert(dialect, request):
    """An OpenAI chat request in the given dialect. `stream` is always stated, since the defaults differ."""
    rest = {"stream": False} | request
    if dialect == "openai":
        return rest
    messages, tools = rest.pop("messages"), [tool["function"] for tool in rest.pop("tools", [])]
    limit = rest.pop("max_completion_tokens", None) or rest.get("max_tokens")
    choice = rest.pop("tool_choice", None)
    for key in ("max_tokens", "stream_options"):
        rest.pop(key, None)
    converter = {"ollama": _ollama, "responses": _responses, "messages": _messages, "generate": _generate}[dialect]
    converted = converter(messages, tools, choice, limit)
    if "options" in rest:
        converted["options"] = (converted.get("options") or {}) | rest["options"]
    return rest | {key: value for key, value in converted.items() if value or key in ("messages", "input")}


def _text(content):
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content or [] if "text" in part)


def _images(content):
    return [part["image_url"]["url"] for part in content if "image_url" in part] if isinstance(content, list) else []


def _parsed(arguments):
    return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments


def _calls(message):
    calls = message.get("tool_calls") or []
    return [(call["function"]["name"], call["function"]["arguments"], call.get("id", "")) for call in calls]


def _ollama(messages, tools, choice, limit):
    converted, names = [], {}
    for message in messages:
        wire = {"role": message["role"].replace("developer", "system"), "content": _text(message.get("content"))}
        if images := _images(message.get("content")):
            wire["images"] = [url.rpartition(",")[2] for url in images]
        if calls := _calls(message):
            wire["tool_calls"] = [{"function": {"name": name, "arguments": _parsed(text)}} for name, text, _ in calls]
            names = {call_id: name for name, _, call_id in calls}
        if message["role"] == "tool":
            wire["tool_name"] = names.get(message.get("tool_call_id", ""), "")
        converted.append(wire)
    offered = [{"type": "function", "function": tool} for tool in tools]
    return {"messages": converted, "tools": offered, "options": limit and {"num_predict": limit}}


def _generate(messages, tools, choice, limit):
    system = "\n".join(_text(message["content"]) for message in messages if message["role"] == "system")
    prompt = "\n".join(_text(message.get("content")) for message in messages if message["role"] != "system")
    return {"system": system, "prompt": prompt, "options": limit and {"num_predict": limit}}


def _responses(messages, tools, choice, limit):
    items, instructions = [], None
    for position, message in enumerate(messages):
        role, content = message["role"], message.get("content")
        if isinstance(content, list) and role != "assistant":
            images = [{"type": "input_image", "image_url": url} for url in _images(content)]
            content = [{"type": "input_text", "text": part["text"]} for part in content if "text" in part] + images
        if role == "system" and position == 0:
            instructions = _text(content)
        elif role == "tool":
            call_id = message.get("tool_call_id", "")
            items.append({"type": "function_call_output", "call_id": call_id, "output": content or ""})
        elif role != "assistant":
            items.append({"role": role, "content": content})
        elif _text(content) or not _calls(message):
            items.append({"role": role, "content": _text(content)})
        for name, arguments, call_id in _calls(message):
            items.append({"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments})
    if isinstance(choice, dict):
        choice = {"type": "function", "name": choice["function"]["name"]}
    return {
        "instructions": instructions,
        "input": items,
        "tools": [{"type": "function", **tool} for tool in tools],
        "tool_choice": choice,
        "max_output_tokens": limit,
    }


def _blocks(content):
    if not isinstance(content, list):
        return [{"type": "text", "text": content}] if content else []
    images = [{"type": "image", "source": {"type": "url", "url": url}} for url in _images(content)]
    return [part for part in content if "text" in part] + images


def _messages(messages, tools, choice, limit):
    converted, system, after_result = [], [], False
    for message in messages:
        role, content = message["role"], message.get("content")
        content = content if isinstance(content, str) else _blocks(content)
        if role in ("system", "developer"):
            system.append(_text(content))
        elif role == "tool":
            converted += [] if after_result else [{"role": "user", "content": []}]
            result = {"type": "tool_result", "tool_use_id": message.get("tool_call_id", ""), "content": content}
            converted[-1]["content"].append(result)
        elif role == "user" and after_result:
            converted[-1]["content"] += _blocks(message.get("content"))
        elif calls := _calls(message):
            uses = [{"type": "tool_use", "id": id_, "name": name, "input": _parsed(text)} for name, text, id_ in calls]
            converted.append({"role": role, "content": _blocks(content) + uses})
        else:
            converted.append({"role": role, "content": content})
        after_result = role == "tool"
    if isinstance(choice, dict):
        choice = {"type": "tool", "name": choice["function"]["name"]}
    elif choice:
        choice = {"type": choice.replace("required", "any")}
    return {
        "system": "\n".join(system),
        "messages": converted,
        "tools": [{key.replace("parameters", "input_schema"): value for key, value in tool.items()} for tool in tools],
        "tool_choice": choice,
        "max_tokens": limit or 1024,
    }


def unpaired(dialect, body, by_id=False):
    """A provider's complaint about a call without its result, or a result without its call. Otherwise None.

    Lenient servers pair by position, and hosted ones `by_id`.
    """
    awaited = []
    for kind, call_id in _calls_and_results(dialect, body):
        call_id = call_id if by_id else "a call"
        if kind == "call":
            awaited.append(call_id)
        elif kind == "result" and call_id in awaited:
            awaited.remove(call_id)
        elif kind == "result":
            return f"No tool call found for the tool output of {call_id}."
        elif awaited:
            break
    return f"No tool output found for {awaited[0]}." if awaited else None


def _calls_and_results(dialect, body):
    """In order, with a "turn" wherever no call may still await its result."""
    items = body.get("input" if dialect == "responses" else "messages")
    for item in items if isinstance(items, list) else []:
        if dialect == "responses":
            if item.get("call_id") is not None:
                yield "result" if item["type"].endswith("_output") else "call", item["call_id"]
        elif item.get("role") == "tool":
            yield "result", item.get("tool_call_id")
        else:
            blocks = item["content"] if dialect == "messages" and isinstance(item["content"], list) else []
            yield from (("result", block["tool_use_id"]) for block in blocks if block["type"] == "tool_result")
            yield "turn", None
            yield from (("call", block["id"]) for block in blocks if block["type"] == "tool_use")
            yield from (("call", call.get("id")) for call in item.get("tool_calls") or [])


def content_type(dialect, stream):
    if not stream:
        return "application/json"
    return "application/x-ndjson" if dialect in ("ollama", "generate") else "text/event-stream"


def reply_body(dialect, text="", calls=(), usage=(10, 5), *, reasoning="", reply_id="1", model="m"):
    """An unstreamed reply."""
    return _json(_whole(dialect, text, _spelled(calls, reply_id), usage, reasoning, reply_id, model))


def reply_events(dialect, text="", calls=(), usage=(10, 5), *, reasoning="", reply_id="1", model="m"):
    """A streamed reply, an event an element. With `usage=None`, OpenAI's has no usage chunk."""
    return events_of(dialect, _whole(dialect, text, _spelled(calls, reply_id), usage, reasoning, reply_id, model))


def events_of(dialect, whole):
    """The stream that delivers this unstreamed reply."""
    if dialect in ("ollama", "generate"):
        return [_json(line) + b"\n" for line in _ollama_lines(whole)]
    if dialect == "openai":
        return [b"data: %b\n\n" % _json(chunk) for chunk in _openai_chunks(whole)] + [b"data: [DONE]\n\n"]
    events = _messages_events(whole)
    if dialect == "responses":
        events = [event | {"sequence_number": number} for number, event in enumerate(_responses_events(whole))]
    return [b"event: %b\ndata: %b\n\n" % (event["type"].encode(), _json(event)) for event in events]


def _json(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace")


def _spelled(calls, reply_id):
    return [
        (name, text if isinstance(text, str) else json.dumps(text), given[0] if given else f"call_{reply_id}_{number}")
        for number, (name, text, *given) in enumerate(calls)
    ]


def _halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _whole(dialect, text, calls, usage, reasoning, reply_id, model):
    prompt, output = usage or (0, 0)
    if dialect == "openai":
        message = {"role": "assistant", "content": text or (None if calls else "")}
        message |= {"reasoning_content": reasoning} if reasoning else {}
        uses = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for n, a, i in calls]
        message |= {"tool_calls": uses} if uses else {}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
        counts = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
        head = {"id": f"chatcmpl-{reply_id}", "object": "chat.completion", "created": 1, "model": model}
        return head | {"choices": [choice]} | ({"usage": counts} if usage else {})
    if dialect in ("ollama", "generate"):
        message = {"role": "assistant", "content": text} | ({"thinking": reasoning} if reasoning else {})
        uses = [
            {"id": call_id, "function": {"index": number, "name": name, "arguments": _parsed(arguments)}}
            for number, (name, arguments, call_id) in enumerate(calls)
        ]
        message |= {"tool_calls": uses} if uses else {}
        said = {"message": message} if dialect == "ollama" else {"response": text}
        counts = {"prompt_eval_count": prompt, "eval_count": output} if usage else {}
        return {
            "model": model,
            "created_at": "2026-01-01T00:00:00Z",
            **said,
            "done": True,
            "done_reason": "stop",
        } | counts
    if dialect == "messages":
        blocks = [{"type": "thinking", "thinking": reasoning, "signature": f"sig_{reply_id}"}] if reasoning else []
        blocks += _blocks(text)
        blocks += [{"type": "tool_use", "id": i, "name": n, "input": _parsed(a)} for n, a, i in calls]
        head = {"id": f"msg_{reply_id}", "type": "message", "role": "assistant", "model": model, "content": blocks}
        stop = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
        return head | stop | {"usage": {"input_tokens": prompt, "output_tokens": output}}
    summary = [{"type": "summary_text", "text": reasoning}]
    items = [{"type": "reasoning", "id": f"rs_{reply_id}", "summary": summary}] if reasoning else []
    if text:
        parts = [{"type": "output_text", "text": text, "annotations": []}]
        items.append({"type": "message", "id": f"msg_{reply_id}", "role": "assistant", "content": parts})
    items += [
        {"type": "function_call", "id": f"fc_{reply_id}_{number}", "call_id": i, "name": n, "arguments": a}
        for number, (n, a, i) in enumerate(calls)
    ]
    counts = {"input_tokens": prompt, "output_tokens": output, "total_tokens": prompt + output}
    counts |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    head = {"id": f"resp_{reply_id}", "object": "response", "created_at": 1, "model": model, "status": "completed"}
    return head | {"output": [item | {"status": "completed"} for item in items], "usage": counts if usage else None}


def _openai_chunks(whole):
    head = {"id": whole["id"], "object": "chat.completion.chunk", "created": 1, "model": whole["model"]}
    choice = whole["choices"][0]
    deltas = [{"role": "assistant", "content": ""}]
    for key in ("reasoning_content", "content"):
        deltas += [{key: half} for half in _halves(choice["message"].get(key) or "")]
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        pieces = [call | {"function": call["function"] | {"arguments": ""}}]
        pieces += [{"function": {"arguments": half}} for half in _halves(call["function"]["arguments"])]
        deltas += [{"tool_calls": [{"index": index} | piece]} for piece in pieces]
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if "usage" in whole:
        yield head | {"choices": [], "usage": whole["usage"]}


def _ollama_lines(whole):
    head = {"model": whole["model"], "created_at": whole["created_at"], "done": False}
    if "response" in whole:
        return [head | {"response": half} for half in _halves(whole["response"])] + [whole | {"response": ""}]
    message, empty = whole["message"], {"role": "assistant", "content": ""}
    deltas = [{key: half} for key in ("thinking", "content") for half in _halves(message.get(key, ""))]
    deltas += [{"tool_calls": message["tool_calls"]}] if "tool_calls" in message else []
    return [head | {"message": empty | delta} for delta in deltas] + [whole | {"message": empty}]


def _messages_events(whole):
    opening = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": whole | opening}
    for index, block in enumerate(whole["content"]):
        kind = block["type"]
        if kind == "tool_use":
            start = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": h} for h in _halves(json.dumps(block["input"]))]
        else:
            start = dict.fromkeys(block, "") | {"type": kind}
            deltas = [{"type": f"{kind}_delta", kind: half} for half in _halves(block[kind])]
            deltas += [{"type": "signature_delta", "signature": block["signature"]}] if kind == "thinking" else []
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": whole["usage"]["output_tokens"]}}
    yield {"type": "message_stop"}


def _responses_events(whole):
    for kind in ("response.created", "response.in_progress"):
        yield {"type": kind, "response": whole | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(whole["output"]):
        empty = {key: type(item[key])() for key in ("content", "arguments", "input") if key in item}
        opening = item | empty | {"status": "in_progress"}
        yield {"type": "response.output_item.added", "output_index": index, "item": opening}
        place = {"item_id": item["id"], "output_index": index}
        if item["type"] == "message":
            part, place = item["content"][0], place | {"content_index": 0}
            yield {"type": "response.content_part.added", **place, "part": part | {"text": ""}}
            for half in _halves(part["text"]):
                yield {"type": "response.output_text.delta", **place, "delta": half, "logprobs": []}
            yield {"type": "response.output_text.done", **place, "text": part["text"], "logprobs": []}
            yield {"type": "response.content_part.done", **place, "part": part}
        elif item["type"] == "function_call":
            for half in _halves(item["arguments"]):
                yield {"type": "response.function_call_arguments.delta", **place, "delta": half}
            yield {"type": "response.function_call_arguments.done", **place, "arguments": item["arguments"]}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": whole}


def events_in(body):
    """The JSON objects of a plain, NDJSON or SSE body, and `"[DONE]"` where it has that marker."""
    if body.lstrip().startswith(b"{"):
        try:
            return [json.loads(body)]
        except ValueError:
            return [json.loads(line) for line in body.splitlines() if line.strip()]
    payloads = [line[5:].strip() for line in body.splitlines() if line.startswith(b"data:")]
    return ["[DONE]" if payload == b"[DONE]" else json.loads(payload) for payload in payloads]


def read_reply(dialect, body):
    """What a client makes of a reply, streamed or not."""
    reader = {"openai": _read_openai, "responses": _read_responses, "messages": _read_messages}
    text, calls, markers, usage = reader.get(dialect, _read_ollama)(events_in(body))
    return Received(text, [(name, _parsed(arguments)) for name, arguments in calls], markers, usage)


def _read_openai(events):
    text, calls, markers, usage = "", {}, events.count("[DONE]"), None
    for event in (event for event in events if event != "[DONE]"):
        if counts := event.get("usage"):
            usage = (counts["prompt_tokens"], counts["completion_tokens"])
        for choice in event.get("choices", []):
            markers += "message" in choice
            said = choice.get("message") or choice["delta"]
            text += said.get("content") or ""
            for position, call in enumerate(said.get("tool_calls") or []):
                known = calls.setdefault(call.get("index", position), ["", ""])
                known[0] += call["function"].get("name") or ""
                known[1] += call["function"].get("arguments") or ""
    return text, [calls[index] for index in range(len(calls))], markers, usage


def _read_ollama(events):
    said = [event.get("message", {}) for event in events]
    text = "".join(event.get("response", event.get("message", {}).get("content", "")) for event in events)
    functions = [call["function"] for message in said for call in message.get("tool_calls", [])]
    ends = [event for event in events if event.get("done")]
    usage = next(((end["prompt_eval_count"], end["eval_count"]) for end in ends if "eval_count" in end), None)
    return text, [(function["name"], function["arguments"]) for function in functions], len(ends), usage


def _read_messages(events):
    blocks, markers, counts = [], 0, {}
    for event in events:
        markers += event["type"] in ("message", "message_stop")
        counts |= event.get("message", event).get("usage", {})
        blocks += event.get("content", [event["content_block"]] if "content_block" in event else [])
        if event["type"] == "content_block_delta":
            block = blocks[event["index"]]
            for key in ("text", "partial_json"):
                block[key] = block.get(key, "") + event["delta"].get(key, "")
    calls = [(block["name"], block.get("partial_json") or block["input"]) for block in blocks if "input" in block]
    prompt = sum(count or 0 for key, count in counts.items() if key.endswith("input_tokens"))
    usage = (prompt, counts["output_tokens"]) if counts else None
    return "".join(block.get("text", "") for block in blocks), calls, markers, usage


def _read_responses(events):
    if events and "output" in events[0]:
        finals, items = events, events[0]["output"]
        text = "".join(part["text"] for item in items if item["type"] == "message" for part in item["content"])
    else:
        finals = [
            event["response"] for event in events if event["type"] in ("response.completed", "response.incomplete")
        ]
        items = [event["item"] for event in events if event["type"] == "response.output_item.done"]
        text = "".join(event["delta"] for event in events if event["type"] == "response.output_text.delta")
    counts = finals and finals[-1].get("usage")
    calls = [(item["name"], item["arguments"]) for item in items if item["type"] == "function_call"]
    return text, calls, len(finals), (counts["input_tokens"], counts["output_tokens"]) if counts else None
