"""The native request that Ollama makes of each /v1 request, as far as it shapes the prompt.

Only the native routes render a prompt without truncating it. Images are left out: they get a fixed allowance.
"""

import json
from collections.abc import Iterator

from trimtab.dialects.codec import Json, as_object, as_objects, as_text
from trimtab.upstream.calls import parsed

# Parts that are text, or that get the allowance for an image. A bare `text` has no type.
_KNOWN_PARTS = (None, "text", "input_text", "output_text", "image", "input_image", "image_url")
_EFFORTS = {"low": "low", "medium": "medium", "high": "high", "xhigh": "high", "max": "max"}
# Stands for the function that Ollama declares in place of a provider's search tool.
_WEB_SEARCH = {"name": "web_search", "description": "Searches the web for information that is up to date."}
_QUERY = {
    "type": "object",
    "required": ["query"],
    "properties": {"query": {"type": "string", "description": "A query."}},
}


class Reader:
    """Reads one request. What it cannot place as Ollama does, it puts in as text, and `understood` turns false."""

    def __init__(self, expands_namespaces: bool, thinks: bool) -> None:
        self._expands_namespaces, self._thinks = expands_namespaces, thinks
        self.understood = True

    def native_request(self, body: Json, dialect_name: str) -> Json | None:
        """None for a dialect that Ollama does not speak."""
        match dialect_name:
            case "openai":
                fields = _from_chat_completions(body)
                for message in as_objects(body.get("messages")):
                    self.understood &= all(
                        part.get("type") in _KNOWN_PARTS for part in as_objects(message.get("content"))
                    )
            case "responses":
                fields = self._from_responses(body)
            case "messages":
                fields = self._from_messages(body)
            case "generate":
                return _without_images(body)
            case "ollama":
                return body | {"messages": [_without_images(message) for message in as_objects(body.get("messages"))]}
            case _:
                return None
        return {"model": body.get("model"), **fields}

    def _from_responses(self, body: Json) -> Json:
        messages = _system(as_text(body.get("instructions")))
        items = body.get("input")
        thinking = ""
        for item in [{"role": "user", "content": items}] if isinstance(items, str) else as_objects(items):
            if item.get("type") == "reasoning":
                thinking = as_text(item.get("encrypted_content"))
                continue
            self._add_item(item, messages)
            if thinking and messages and messages[-1].get("role") == "assistant":
                messages[-1]["thinking"], thinking = thinking, ""
        if thinking:
            messages.append({"role": "assistant", "thinking": thinking})
        tools = [tool for declared in as_objects(body.get("tools")) for tool in self._functions(declared)]
        effort = as_object(body.get("reasoning")).get("effort")
        return {"messages": messages, "tools": tools, "think": False if effort == "none" else effort}

    def _add_item(self, item: Json, messages: list[Json]) -> None:
        match item.get("type") or "message":
            case "message":
                messages.append({"role": item.get("role"), "content": self._joined(item.get("content"))})
            case "function_call":
                if not messages or messages[-1].get("role") != "assistant":
                    messages.append({"role": "assistant"})
                self.understood &= not item.get("namespace")  # whether the name gains it varies by release
                call = _call(item.get("call_id"), item.get("name"), parsed(as_text(item.get("arguments"))))
                messages[-1]["tool_calls"] = [*as_objects(messages[-1].get("tool_calls")), call]
            case "function_call_output":
                messages.append(_result(item.get("call_id"), self._joined(item.get("output"))))
            case "web_search_call":
                pass  # the model sees only the answer that followed it
            case "compaction":
                self.understood = False
                messages += _expanded(parsed(as_text(item.get("encrypted_content"))))
            case "tool_search_output":
                messages.append(_result(item.get("call_id"), self._as_text(item.get("tools"))))
            case _:
                messages.append({"role": "user", "content": self._as_text(item)})

    def _functions(self, tool: Json, prefix: str = "") -> Iterator[Json]:
        kind, name = tool.get("type"), as_text(tool.get("name"))
        if kind == "namespace" and self._expands_namespaces:
            for member in as_objects(tool.get("tools")):
                yield from self._functions(member, f"{prefix}{name}." if name else prefix)
        elif kind == "web_search":
            yield self._web_search()
        else:
            self.understood &= kind in ("function", "namespace")
            # On this route a schema passes through a Go map, which sorts its keys.
            schema = json.loads(json.dumps(tool.get("parameters"), sort_keys=True))
            yield _tool(tool | {"name": prefix + name.removeprefix(prefix)}, schema) | {"type": kind}

    def _from_messages(self, body: Json) -> Json:
        messages = _system(self._joined(body.get("system")))
        for message in as_objects(body.get("messages")):
            turn: Json = {"content": as_text(message.get("content")), "tool_calls": []}
            has_image = False
            for block in as_objects(message.get("content")):
                match block.get("type"):
                    case "tool_use" | "server_tool_use":
                        call = _call(block.get("id"), block.get("name"), as_object(block.get("input")))
                        turn["tool_calls"].append(call)
                    case "tool_result":
                        messages.append(_result(block.get("tool_use_id"), self._joined(block.get("content"))))
                    case "thinking":
                        turn["thinking"] = as_text(block.get("thinking"))
                    case "image":
                        has_image = True
                    case _:
                        turn["content"] += self._joined([block])
            if has_image or any(turn.values()):
                messages.append({"role": message.get("role"), **turn})
        tools = [
            self._web_search()
            if as_text(tool.get("type")).startswith("web_search")
            else _tool(tool, tool.get("input_schema"))
            for tool in as_objects(body.get("tools"))
        ]
        # This route lets a model that cannot think ignore the wish. The native one would refuse it.
        return {"messages": messages, "tools": tools, "think": _think_of(body) if self._thinks else None}

    def _joined(self, content: object) -> str:
        return as_text(content) or "".join(
            as_text(part.get("text")) if part.get("type") in _KNOWN_PARTS else self._as_text(part)
            for part in as_objects(content)
        )

    def _web_search(self) -> Json:
        self.understood = False  # Ollama also runs the searches, whose results we never see
        return _tool(_WEB_SEARCH, _QUERY)

    def _as_text(self, value: object) -> str:
        self.understood = False
        return json.dumps(_without_blobs(value), ensure_ascii=False, separators=(",", ":"))


def _think_of(body: Json) -> bool | str | None:
    effort = _EFFORTS.get(as_text(as_object(body.get("output_config")).get("effort")).strip().lower())
    return {"enabled": True, "disabled": False}.get(as_text(as_object(body.get("thinking")).get("type")), effort)


def _expanded(compaction: Json) -> list[Json]:
    """Ollama's own item holds a summary and native messages. It drops one that another provider wrote."""
    if compaction.get("type") != "ollama_compaction":
        return []
    call = {"role": "assistant", "tool_calls": [_call("summary", "ollama_compaction_summary", {"version": 1})]}
    retained = map(_without_images, as_objects(compaction.get("retained")))
    return [call, _result("summary", as_text(compaction.get("summary"))), *retained]


def _without_blobs(value: object) -> object:
    """Files and sealed content are base64, which no model reads as text."""
    if isinstance(value, list):
        return [_without_blobs(element) for element in value]
    if isinstance(value, dict):
        blobs = ("encrypted_content", "file_data", "image_url", *(() if value.get("type") == "text" else ("data",)))
        return {key: _without_blobs(part) for key, part in value.items() if key not in blobs or not as_text(part)}
    return value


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


def _without_images(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if name != "images"}


def _system(text: str) -> list[Json]:
    return [{"role": "system", "content": text}] if text else []


def _call(call_id: object, name: object, arguments: Json) -> Json:
    return {"id": call_id, "function": {"name": name, "arguments": arguments}}


def _result(call_id: object, text: str) -> Json:
    return {"role": "tool", "content": text, "tool_call_id": call_id}


def _tool(tool: Json, parameters: object) -> Json:
    function = {"name": tool.get("name"), "description": tool.get("description"), "parameters": parameters}
    return {"type": "function", "function": function}
