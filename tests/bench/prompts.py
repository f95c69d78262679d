"""Seeded requests that look like a coding agent's: listings, logs and JSON, and no result twice."""

import json
import random

from tests.support import wire

MODEL = "gpt-4o"
STEP_BYTES = 2000
_WORDS = """account batch buffer cache client config count cursor event field handler header index item key limit
line name node offset order parser path queue record request result row schema session size state stream table
token total user value worker"""
_ARGUMENTS = {"read_file": "path", "run": "command", "query": "sql"}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": f"Takes a {argument} and gives back what the machine answers.",
            "parameters": {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]},
        },
    }
    for name, argument in _ARGUMENTS.items()
]


def encoded(messages, dialect="openai", **fields):
    return json.dumps(wire.convert(dialect, {"model": MODEL, "stream": True, "messages": messages, **fields})).encode()


def question(number, chunks=1, pause_ms=0, **fields):
    """A small request that no proxy has seen, for a reply of so many chunks."""
    return encoded([{"role": "user", "content": f"Question {number}: chunks={chunks} pause_ms={pause_ms}"}], **fields)


class Run:
    """One conversation, of about `size` bytes at first. A step is a call and its result."""

    def __init__(self, seed, size, step_bytes=STEP_BYTES, model=MODEL):
        self._model = model
        self._random, self._step_bytes, self._words = random.Random(seed), step_bytes, _WORDS.split()
        self._messages = [
            {"role": "system", "content": "You are a careful engineer. Use the tools, and then say what you did."},
            {"role": "user", "content": f"Ticket {seed}: find out why {self._name()} fails, and mend it."},
        ]
        while size > 0:
            size -= len(json.dumps(self._step()))

    def body(self, dialect="openai"):
        return encoded(self._messages, dialect, tools=TOOLS, model=self._model)

    def ask_again(self):
        self._messages += [
            {"role": "assistant", "content": "Done."},
            {"role": "user", "content": f"Now {self._name()}."},
        ]

    def next_body(self, dialect="openai"):
        self._step()
        return self.body(dialect)

    def _step(self):
        tool, call_id = self._random.choice(["read_file", "read_file", "run", "query"]), f"call_{len(self._messages)}"
        argument = {"read_file": "src/{}.py", "run": "pytest -k {}", "query": "select * from {}"}[tool]
        call = {"name": tool, "arguments": json.dumps({_ARGUMENTS[tool]: argument.format(self._name())})}
        turn = {"role": "assistant", "content": f"Next I will look at {self._name()}."}
        turn["tool_calls"] = [{"id": call_id, "type": "function", "function": call}]
        self._messages += [turn, {"role": "tool", "tool_call_id": call_id, "content": self._result(tool)}]
        return self._messages[-2:]

    def _result(self, tool):
        count, name, number = max(self._step_bytes // 60, 1), self._name, self._random.randrange
        if tool == "query":
            rows = [{"id": number(10**6), "name": name(), "open": bool(number(2))} for _ in range(count)]
            return json.dumps(rows)
        if tool == "run":
            return "\n".join(f"tests/test_{name()}.py::test_{name()} PASSED [{number(100)}%]" for _ in range(count))
        return "\n".join(f"    {name()} = self.{name()}({name()}, {number(100)})" for _ in range(count))

    def _name(self):
        return "_".join(self._random.choices(self._words, k=2))
