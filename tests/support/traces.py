"""Small traces for the commands that read them."""

import json


def calls_run(task="Count the books.", steps=3, system="You are a clerk."):
    """A whole run: `steps` calls with their results, then an answer. That is `steps + 1` requests."""
    messages = [{"role": "system", "content": system}, {"role": "user", "content": task}]
    for step in range(steps):
        function = {"name": "shelf", "arguments": json.dumps({"number": step})}
        call = {"id": f"call_{step}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"Shelf {step} holds {step + 7}."})
    tool = {"type": "function", "function": {"name": "shelf", "description": "Count a shelf.", "parameters": {}}}
    return {"model": "m", "tools": [tool], "messages": [*messages, {"role": "assistant", "content": "Done."}]}


def requests_of(run):
    """The requests that the client sent."""
    messages = run["messages"]
    return [run | {"messages": messages[:at]} for at, message in enumerate(messages) if message["role"] == "assistant"]


def json_lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def written(folder, content, name="trace.jsonl"):
    """`content` is bytes, text, or a list of values for JSON Lines."""
    content = json_lines(content) if isinstance(content, list) else content
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode(errors="backslashreplace"))
    return str(folder / name)
