"""A stand-in for OpenAI's `/v1/responses` and `/v1/chat/completions`."""

import json

from tests.support import wire
from tests.support.providers import Blocks, Provider, Reading, digest, require, without

BREAKPOINT = "prompt_cache_breakpoint"
EARLIER_ENDS = 20
_CALLS = ("function_call", "custom_tool_call", "tool_search_call")
_RESULTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")


class OpenAI(Provider):
    """On Responses it reasons on every turn, unless the script says `reasoning=""`. It stores nothing.

    A scripted call of a tool in a namespace is named `space.member`. A freeform tool's arguments are its text.
    """

    paths = ("/v1/responses", "/v1/chat/completions")

    def read(self, body, prompt, model):
        require("cache_control" not in body, "Unknown parameter: 'cache_control'.")
        walk = _Walk(body, model)
        if "/responses" in prompt.target:
            _read_responses(body, walk)
        else:
            _read_chat(body, walk)
        return walk.finish()

    def reply(self, prompt, model, usage, text, calls, reasoning):
        walk, number = prompt.reading.state, len(self.answered)
        calls = [(name, given if isinstance(given, str) else json.dumps(given), id_) for name, given, id_ in calls]
        if "/responses" not in prompt.target:
            return "openai", completion(walk.body["model"], number, usage, text, calls)
        items = []
        if reasoning:
            sealed = {"encrypted_content": f"{number}-{digest(str(number))}"}
            items.append({"type": "reasoning", "id": f"rs_{number}", "summary": [], **sealed})
        after = f"rs_{number}" if reasoning else str(number)
        if text:
            parts = [{"type": "output_text", "text": text, "annotations": []}]
            items.append({"type": "message", "id": f"msg_{after}", "role": "assistant", "content": parts})
        for place, (name, given, call_id) in enumerate(calls):
            space, _, member = name.rpartition(".")
            item = {"type": "function_call", "id": f"fc_{place}_{after}", "arguments": given}
            if walk.tools.get(name) == "custom":
                item = {"type": "custom_tool_call", "id": f"ctc_{place}_{after}", "input": given}
            items.append(item | {"call_id": call_id, "name": member} | ({"namespace": space} if space else {}))
        counts = {
            "input_tokens": usage.prompt,
            "input_tokens_details": _cached(usage),
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage.prompt + usage.output,
        }
        head = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": walk.body["model"]}
        return "responses", head | {"status": "completed", "output": items, "usage": counts}

    def events(self, dialect, whole, body):
        return wire.events_of(dialect, whole if dialect == "responses" else as_streamed(whole, body))


def _cached(usage):
    return {"cached_tokens": usage.read, "cache_write_tokens": sum(usage.written.values())}


def completion(model, number, usage, text, calls):
    whole = json.loads(wire.reply_body("openai", text, calls, (usage.prompt, usage.output), reply_id=number))
    return whole | {"model": model, "usage": whole["usage"] | {"prompt_tokens_details": _cached(usage)}}


def as_streamed(whole, body):
    """A stream of chat chunks reports usage only when asked to."""
    return whole if body.get("stream_options", {}).get("include_usage") else without(whole, "usage")


def _read_chat(body, walk):
    require(body.get("stream") or "stream_options" not in body, "'stream_options' is only allowed with 'stream'.")
    require(body.get("tools") != [], "Invalid 'tools': empty array.")
    require(body["messages"], "Invalid 'messages': empty array.")
    unpaired = wire.unpaired("openai", body, by_id=True)
    require(not unpaired, unpaired)
    walk.declare([tool | tool[tool["type"]] | {tool["type"]: None} for tool in body.get("tools", [])])
    for message in body["messages"]:
        role = message["role"]
        require(role in ("system", "developer", "user", "assistant", "tool"), f"Invalid value: '{role}'.")
        require(message.get("tool_calls") != [], "Invalid 'tool_calls': empty array.")
        require(message.get("content") is not None or message.get("tool_calls"), "'content': expected a string.")
        walk.message(role, message, "content", ("text", "image_url", "file", "input_audio", "refusal"))


def _read_responses(body, walk):
    require(not body.get("previous_response_id"), "Previous response not found.")
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    require(items, "Invalid 'input': empty array.")
    unpaired = wire.unpaired("responses", {"input": items}, by_id=True)
    require(not unpaired, unpaired)
    _check_reasoning(items)
    walk.declare(body.get("tools") or [])
    inputs = ("input_text", "input_image", "input_file")
    if body.get("instructions"):
        walk.message("developer", {"content": body["instructions"]}, "content", inputs)
    for item in items:
        kind = item.get("type", "message")
        if kind == "additional_tools":
            require(item["role"] == "developer", "Invalid 'role': only 'developer' is supported.")
            walk.declare(item["tools"], "developer")
        elif kind == "message":
            require(item["role"] in ("system", "developer", "user", "assistant"), f"Invalid value: '{item['role']}'.")
            walk.message(item["role"], item, "content", ("output_text",) if item["role"] == "assistant" else inputs)
        elif kind == "tool_search_output":
            walk.declare(item["tools"], "tool")
        elif kind in _RESULTS:
            walk.message("tool", item, "output", inputs)
        else:
            require(kind in (*_CALLS, "reasoning", "compaction"), f"Invalid value: '{kind}'.")
            walk.message("assistant", item, "content", ("reasoning_text",))


def _check_reasoning(items):
    """A reasoning item and what it led to come back together. The ids that this stand-in gives show the tie."""
    present = set()
    for item, following in zip(items, [*items[1:], {}], strict=True):
        name = item.get("id") or ""
        if item.get("type") == "reasoning":
            require(item.get("encrypted_content"), f"Item with id '{name}' not found.", status=404)
            number, _, seal = item["encrypted_content"].partition("-")
            require(seal == digest(number), "The encrypted content could not be verified.")
            led = following.get("type") in _CALLS or following.get("role") == "assistant"
            require(led, f"Item '{name}' of type 'reasoning' was provided without its required following item.")
            present.add(number)
        elif "_rs_" in name:
            tied = name.partition("_rs_")[2] in present
            require(tied, f"Item '{name}' was provided without its required 'reasoning' item.")


class _Walk:
    """`ends` holds each message's role and last block. `tools` maps a name to its type."""

    def __init__(self, body, model):
        self.body, self.model, self.options = body, model, body.get("prompt_cache_options") or {}
        require(not (model.interval and self.options), "prompt_cache_options is not supported on this model")
        self.blocks, self.ends, self.breakpoints, self.tools = Blocks(), [], [], {}

    def declare(self, tools, role=None):
        for tool in tools:
            require(not {BREAKPOINT, "cache_control"} & set(tool), "Unknown parameter in 'tools'.")
            require(tool["type"] != "function" or "name" in tool, "Missing required parameter: 'tools.name'.")
            if role or not tool.get("defer_loading"):
                space = f"{tool['name']}." if tool["type"] == "namespace" else ""
                for member in tool["tools"] if space else [tool]:
                    self.tools[space + member.get("name", member["type"])] = member["type"]
                self.blocks.add("tool", tool)
        if role and self.blocks:
            self.ends.append((role, len(self.blocks) - 1))

    def message(self, role, message, key, kinds):
        for name in (BREAKPOINT, "cache_control"):
            require(name not in message, f"Unknown parameter: '{name}'.")
        parts = message.get(key) or []
        rest = without(message, key, "role", "type", "id", "status")
        self.blocks.add(role, {name: value for name, value in rest.items() if value})
        for part in [{"type": kinds[0], "text": parts}] if isinstance(parts, str) else parts:
            require(part["type"] in kinds, f"Invalid value: '{part['type']}'. Supported values are: {kinds}.")
            require("cache_control" not in part, "Unknown parameter: 'cache_control'.")
            at = self.blocks.add("", without(part, BREAKPOINT, "annotations"))
            if BREAKPOINT in part:
                require(not self.model.interval, f"{BREAKPOINT} is not supported on this model")
                require(role != "assistant", f"Unknown parameter: '{BREAKPOINT}' on assistant content.")
                require(part[BREAKPOINT]["mode"] == "explicit", f"Invalid value for '{BREAKPOINT}.mode'.")
                self.breakpoints.append((at, part[BREAKPOINT].get("ttl")))
        self.ends.append((role.replace("system", "developer"), len(self.blocks) - 1))

    def finish(self):
        roles = [role for role, _ in self.ends] + [None]
        opening = next(number for number, role in enumerate(roles) if role != "developer")
        eligible = [
            at
            for number, (role, at) in enumerate(self.ends)
            if number == opening - 1 or role == "user" or (role == "tool" and roles[number + 1] != "tool")
        ]
        marks = self.breakpoints
        lookups, writes = [at for at, _ in marks[:2] + marks[-50:]], marks[-4:]
        if self.options.get("mode") != "explicit":
            lookups += eligible[-1 - EARLIER_ENDS :] + eligible[: bool(opening)]
            writes = marks[-3:] + [(at, None) for at in eligible[-1:]]
        writes = sorted((at, ttl or self.options.get("ttl", "30m")) for at, ttl in writes)
        require({ttl for _, ttl in writes} <= {"30m", "12h"}, "Invalid 'ttl': supported values are '30m' and '12h'.")
        return Reading(self.blocks, list(self.tools), lookups, writes, self)
