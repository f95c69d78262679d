"""What the examples share: calls of a running trimtab, at the address in the first argument."""

import json
import sys
import urllib.error
import urllib.request

URL = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:11435"
HINT = "Start the proxy with: trimtab serve --policies docs/examples/policies"


def post(team, route, body):
    request = urllib.request.Request(f"{URL}/t/{team}/api/context/{route}", json.dumps(body).encode())
    try:
        with urllib.request.urlopen(request) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        sys.exit(f"{error.read().decode()}\n{HINT}")
    except urllib.error.URLError as error:
        sys.exit(f"{URL}: {error.reason}\n{HINT}")


def inspect(team, messages, tools=()):
    """What trimtab would send. No model is called."""
    return post(team, "inspect", {"model": "example", "messages": messages, **({"tools": tools} if tools else {})})


def text_sent(answer):
    return "\n".join(message["content"] or "" for message in answer["request"]["messages"])


def tool(name, description, *parameters):
    schema = {"type": "object", "properties": {parameter: {"type": "string"} for parameter in parameters}}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def call(number, name, arguments, result):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return [
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": f"c{number}", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": f"c{number}", "content": result},
    ]
