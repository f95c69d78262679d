"""Agent runs to test with, in the shape of OpenAI's chat requests."""

import json
import random

WORDS = [
    "amber",
    "basin",
    "cedar",
    "delta",
    "ember",
    "fjord",
    "grove",
    "heron",
    "inlet",
    "jetty",
    "knoll",
    "ledge",
    "marsh",
    "north",
    "orchard",
    "prairie",
]
SYSTEM = "You are a careful build agent."
TASK = "Find out why the nightly export fails. The code word is PELICAN-7."


def tool(name, description="", **properties):
    parameters = {"type": "object", "properties": {key: {"type": kind} for key, kind in properties.items()}}
    description = description or f"Use {name.replace('_', ' ')}."
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


TOOLS = [tool("read_file", path="string"), tool("run_command", command="string")]


def many_tools(count, words=150):
    """Each is about a subject of its own, `topicN`."""
    filler = " ".join(WORDS[index % len(WORDS)] for index in range(words))
    return [tool(f"handle_topic{n}", f"Deals with topic{n}. {filler}", item="string") for n in range(count)]


def prose(seed, lines):
    """About 12 tokens a line, and no line is like another."""
    pick = random.Random(seed).choices
    return "\n".join(f"{' '.join(pick(WORDS, k=7))} item_{seed}_{line}" for line in range(lines))


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def call(name, arguments, call_id):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def step(number, *results, name="read_file", arguments=None, call_id=None, text=""):
    """One turn with a call for each result, and the results."""
    ids = [call_id or f"call_{number}_{place}" for place in range(len(results))]
    calls = [call(name, arguments or {"path": f"src/part_{number}_{n}.py"}, id_) for n, id_ in enumerate(ids)]
    answers = [{"role": "tool", "tool_call_id": id_, "content": body} for id_, body in zip(ids, results, strict=True)]
    return [{"role": "assistant", "content": text, "tool_calls": calls}, *answers]


def opening(task=TASK):
    return [{"role": "system", "content": SYSTEM}, user(task)]


def run(steps, lines=60, task=TASK):
    return opening(task) + [message for number in range(steps) for message in step(number, prose(number, lines))]


def requests_of(messages):
    """The histories that a client would send, one for each step."""
    ends = [index for index, message in enumerate(messages) if index and message["role"] == "assistant"]
    return [messages[:end] for end in [*ends, len(messages)]]
