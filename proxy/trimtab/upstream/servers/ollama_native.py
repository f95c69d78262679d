"""The native request that Ollama makes of each /v1 request, as far as it shapes the prompt.

Only the native routes render a prompt without truncating it. Images are left out: they get a fixed allowance.
"""

import json

from trimtab.dialects.codec import Json, as_object, as_objects, as_text
from trimtab.upstream.calls import parsed


def native_request(body: Json, dialect_name: str) -> Json | None:
    """None for a dialect that Ollama does not speak."""
    match dialect_name:
        case "openai":
            fields = _from_chat_completions(body)
        case "responses":
            fields = _from_responses(body)
        case "messages":
            fields = _from_messages(body)
        case "generate":
            return _without_images(body)
        case "ollama":
            return body | {"messages": [_without_images(message) for message in as_objects(body.get("messages"))]}
        case _:
            return None
    return {"model": body.get("model"), **fields}


def _from_chat_completions(body: Json) -> Json:
    messages: list[Json] = []
    sent = as_objects(body.get("messages"))
    names = {
        as_text(call.get("id")): as_object(call.get("function")).get("name")
        for message in sent
        for call in as_objects(message.get("tool_calls"))
    }
    for message in sent:
        role, content, call_id = message.get("role"), message.get("content"), as_text(message.get("tool_call_id"))
        calls = [
            _call(call.get("id"), function.get("name"), parsed(as_text(function.get("arguments"))))
            for call in as_objects(message.get("tool_calls"))
            for function in [as_object(call.get("function"))]
        ]
        details = {"tool_calls": calls, "thinking": as_text(message.get("reasoning")), "tool_call_id": call_id}
        if role == "tool":
            details["tool_name"] = as_text(message.get("name") or names.get(call_id))
        if isinstance(content, list):
            # Each part becomes a message of its own, and a result loses its name.
            messages += [{"role": role, "content": as_text(part.get("text"))} for part in as_objects(content)]
            if calls and messages:
                messages[-1] |= details
        else:
            messages.append({"role": role, "content": as_text(content), **details})
    effort = as_object(body.get("reasoning")).get("effort") or body.get("reasoning_effort")
    return {"messages": messages, "tools": body.get("tools"), "think": False if effort == "none" else effort}


def _from_responses(body: Json) -> Json:
    messages = _system(as_text(body.get("instructions")))
    items = body.get("input")
    thinking = ""
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else as_objects(items):
        match item.get("type") or "message":
            case "reasoning":
                thinking = as_text(item.get("encrypted_content"))
            case "message":
                messages.append({"role": item.get("role"), "content": _joined(item.get("content"))})
            case "function_call":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant"})
                call = _call(item.get("call_id"), item.get("name"), parsed(as_text(item.get("arguments"))))
                messages[-1].setdefault("tool_calls", []).append(call)
            case "function_call_output":
                messages.append(_result(item.get("call_id"), item.get("output")))
        if thinking and item.get("type") != "reasoning" and messages and messages[-1]["role"] == "assistant":
            messages[-1]["thinking"], thinking = thinking, ""
    if thinking:
        messages.append({"role": "assistant", "thinking": thinking})
    # On this route a schema passes through a Go map, which sorts its keys.
    tools = [
        _tool(tool, json.loads(json.dumps(tool.get("parameters"), sort_keys=True))) | {"type": tool.get("type")}
        for tool in as_objects(body.get("tools"))
    ]
    effort = as_object(body.get("reasoning")).get("effort")
    return {"messages": messages, "tools": tools, "think": False if effort == "none" else effort}


def _from_messages(body: Json) -> Json:
    messages = _system(_joined(body.get("system")))
    for message in as_objects(body.get("messages")):
        turn: Json = {"content": _joined(message.get("content")), "tool_calls": []}
        has_image = False
        for block in as_objects(message.get("content")):
            match block.get("type"):
                case "tool_use" | "server_tool_use":
                    turn["tool_calls"].append(_call(block.get("id"), block.get("name"), as_object(block.get("input"))))
                case "tool_result":
                    messages.append(_result(block.get("tool_use_id"), block.get("content")))
                case "thinking":
                    turn["thinking"] = as_text(block.get("thinking"))
                case "image":
                    has_image = True
        if has_image or any(turn.values()):
            messages.append({"role": message.get("role"), **turn})
    tools = [_tool(tool, tool.get("input_schema")) for tool in as_objects(body.get("tools"))]
    think = {"enabled": True, "disabled": False}.get(as_text(as_object(body.get("thinking")).get("type")))
    return {"messages": messages, "tools": tools, "think": think}


def _without_images(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if name != "images"}


def _joined(content: object) -> str:
    return as_text(content) or "".join(as_text(part.get("text")) for part in as_objects(content))


def _system(text: str) -> list[Json]:
    return [{"role": "system", "content": text}] if text else []


def _call(call_id: object, name: object, arguments: Json) -> Json:
    return {"id": call_id, "function": {"name": name, "arguments": arguments}}


def _result(call_id: object, content: object) -> Json:
    return {"role": "tool", "content": _joined(content), "tool_call_id": call_id}


def _tool(tool: Json, parameters: object) -> Json:
    function = {"name": tool.get("name"), "description": tool.get("description"), "parameters": parameters}
    return {"type": "function", "function": function}
