"""A small agent for the stand-in providers. It sends each reply back as it came, thinking included."""

import copy
import json

from tests.support import wire
from tests.support.histories import SYSTEM, TOOLS, prose


def reads(steps, first=0):
    """A script for one request: a call of `read_file` a step, and then an answer."""
    numbers = range(first, first + steps)
    return [*({"calls": [("read_file", {"path": f"src/part_{n}.py"})]} for n in numbers), {"text": "Done."}]


class Agent:
    """`client` is an httpx client with a base URL, and `dialect` is `messages`, `responses` or `openai`.

    `run_tool` makes a result from a call's name and arguments. With a `ttl`, which is the default on `messages`, it
    puts a cache breakpoint on the system prompt and on the last block. `fields` go into every request.
    """

    def __init__(self, client, dialect, model, *, stream=False, tools=TOOLS, system=SYSTEM, lines=60, **fields):
        self.client, self.dialect, self.system, self.history = client, dialect, system, []
        self.ttl = fields.pop("ttl", "5m" if dialect == "messages" else None)
        self.headers = fields.pop("headers", {})
        self.run_tool = fields.pop("run_tool", lambda name, arguments: prose(arguments.get("path", name), lines))
        opening = {"model": model, "stream": stream, "messages": []} | ({"tools": tools} if tools else {})
        self.fields = wire.convert(dialect, opening) | fields
        if stream and dialect == "openai":
            self.fields.setdefault("stream_options", {"include_usage": True})

    async def ask(self, text):
        """Works on a request of the user's until a reply has no calls, and returns that reply's text."""
        self.history.append({"role": "user", "content": text})
        while (reply := await self.step()).calls:
            pass
        return reply.text

    async def step(self):
        """Sends the history, which must be accepted, and adds the reply and the results of its calls."""
        response = await self.send()
        assert response.status_code == 200, response.text
        reply = wire.read_reply(self.dialect, response.content)
        assert reply.end_markers == 1, response.text
        results = [self.run_tool(name, arguments) for name, arguments in reply.calls]
        turn = {"messages": _messages_turn, "responses": _responses_turn, "openai": _chat_turn}[self.dialect]
        self.history += turn(wire.events_in(response.content), results)
        return reply

    async def send(self, body=None):
        return await self.client.post(wire.PATHS[self.dialect], json=body or self.body(), headers=self.headers)

    def body(self):
        """The next request, as a copy that a test may alter."""
        history = copy.deepcopy([{"role": "system", "content": self.system}, *self.history])
        if self.dialect == "responses":
            return copy.deepcopy(self.fields) | {"store": False, "input": history}
        for message in (history[0], history[-1]) if self.ttl else ():
            if isinstance(message["content"], str):
                message["content"] = [{"type": "text", "text": message["content"]}]
            message["content"][-1]["cache_control"] = {"type": "ephemeral", "ttl": self.ttl}
        system = {"system": history.pop(0)["content"]} if self.dialect == "messages" else {}
        return copy.deepcopy(self.fields) | system | {"messages": history}


def _messages_turn(events, results):
    blocks, arguments = events[0].get("content", []), {}
    for event in events:
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
        elif event["type"] == "content_block_delta":
            index, delta = event["index"], event["delta"]
            arguments[index] = arguments.get(index, "") + delta.get("partial_json", "")
            for key in delta.keys() & {"text", "thinking", "signature"}:
                blocks[index][key] = blocks[index].get(key, "") + delta[key]
    for index, text in arguments.items():
        blocks[index] |= {"input": json.loads(text)} if text else {}
    calls = zip((block["id"] for block in blocks if block["type"] == "tool_use"), results, strict=True)
    answers = [{"type": "tool_result", "tool_use_id": call_id, "content": result} for call_id, result in calls]
    return [{"role": "assistant", "content": blocks}, *([{"role": "user", "content": answers}] if answers else [])]


def _responses_turn(events, results):
    items = events[0].get("output") or [e["item"] for e in events if e["type"] == "response.output_item.done"]
    calls = zip((item["call_id"] for item in items if item["type"] == "function_call"), results, strict=True)
    return items + [{"type": "function_call_output", "call_id": call_id, "output": out} for call_id, out in calls]


def _chat_turn(events, results):
    message, calls = {"role": "assistant", "content": None}, {}
    for choice in (choice for event in events if event != "[DONE]" for choice in event["choices"]):
        for key, value in (choice.get("message") or choice["delta"]).items():
            if key not in ("role", "tool_calls") and value:
                message[key] = message[key] + value if message.get(key) else value
            for position, piece in enumerate(value or [] if key == "tool_calls" else []):
                empty = {"id": piece.get("id"), "type": "function", "function": {"name": "", "arguments": ""}}
                function = calls.setdefault(piece.get("index", position), empty)["function"]
                function |= {part: function[part] + (piece["function"].get(part) or "") for part in function}
    message |= {"tool_calls": list(calls.values())} if calls else {}
    answers = zip(calls.values(), results, strict=True)
    return [message, *({"role": "tool", "tool_call_id": call["id"], "content": out} for call, out in answers)]
