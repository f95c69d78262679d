"""A stand-in for a gateway that serves Claude on the chat route, and carries its signed thinking."""

import json

from tests.support import wire
from tests.support.providers import Provider, require
from tests.support.providers_anthropic import Anthropic
from tests.support.providers_openai import as_streamed, completion


class Gateway(Anthropic):
    """`field` is where the thinking travels: LiteLLM's `thinking_blocks`, or OpenRouter's `reasoning_details`."""

    paths = ("/v1/chat/completions",)
    error = Provider.error

    def __init__(self, field="thinking_blocks", **options):
        super().__init__(**options)
        self.field = field

    def read(self, body, prompt, model):
        system, messages = [], []
        for message in body["messages"]:
            role, blocks = message["role"], self._blocks(message)
            if blocks and "cache_control" in message:
                blocks[-1] = blocks[-1] | {"cache_control": message["cache_control"]}
            if role in ("system", "developer"):
                system += blocks
            else:
                messages.append({"role": "assistant" if role == "assistant" else "user", "content": blocks})
        tools = [_tool(tool) for tool in body.get("tools", [])]
        kept = {key: body[key] for key in ("model", "thinking", "cache_control") if key in body}
        native = {"max_tokens": 4096, "system": system, "messages": messages, "tools": tools}
        return super().read(kept | native | {"tool_choice": _choice(body.get("tool_choice", "auto"))}, prompt, model)

    def _blocks(self, message):
        content = message.get("content") or []
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
        if message["role"] == "tool":
            return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": blocks}]
        thoughts = [
            {"type": "thinking", "thinking": part.get("thinking", part.get("text")), "signature": part["signature"]}
            for part in message.get(self.field) or []
        ]
        for call in message.get("tool_calls") or []:
            arguments = json.loads(call["function"]["arguments"] or "{}")
            require(isinstance(arguments, dict), "tool_use.input: Input should be a valid dictionary")
            blocks.append({"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": arguments})
        return thoughts + blocks

    def reply(self, prompt, model, usage, text, calls, reasoning):
        whole = completion(prompt.json["model"], len(self.answered), usage, text, calls)
        message, signed = whole["choices"][0]["message"], {"signature": prompt.reading.state.sign(reasoning)}
        if reasoning and self.field == "thinking_blocks":
            message["reasoning_content"] = reasoning
            message[self.field] = [{"type": "thinking", "thinking": reasoning} | signed]
        elif reasoning:
            detail = {"type": "reasoning.text", "text": reasoning, "format": "anthropic-claude-v1", "index": 0}
            message[self.field] = [detail | signed]
        return "openai", whole

    def events(self, dialect, whole, body):
        first, *rest = wire.events_of(dialect, as_streamed(whole, body))
        if thoughts := whole["choices"][0]["message"].get(self.field):
            chunk = json.loads(first.removeprefix(b"data: "))
            chunk["choices"][0]["delta"] = {self.field: thoughts}
            rest.insert(0, b"data: %b\n\n" % json.dumps(chunk).encode())
        return [first, *rest]


def _tool(tool):
    function = tool["function"]
    described = {"name": function["name"], "description": function.get("description", "")}
    control = tool.get("cache_control") or function.get("cache_control")
    return described | {"input_schema": function.get("parameters", {}), "cache_control": control}


def _choice(choice):
    if isinstance(choice, dict):
        return {"type": "tool", "name": choice["function"]["name"]}
    return {"type": choice.replace("required", "any")}
