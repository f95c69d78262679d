"""What the client changed since its last request, and what it has done with its tools."""

import pytest

from trimtab.conversation.model import Call, Conversation, Message, Role, Tool, ToolSet
from trimtab.engine.outline import place_in_system, place_in_tools, sketch_system, sketch_tools
from trimtab.engine.tool_use import tool_use_of

RULES = [f"Rule {n}." for n in range(1, 21)]
TOOLS = ["read", "mcp__jira__search", "mcp__jira__create", "mcp__git__log", "write"]


def step(number, tool="read", size=1):
    call = Call(tool, f'{{"n": {number}}}', f"c{number}")
    return [Message(Role.ASSISTANT, calls=(call,)), Message(Role.RESULT, f"Result {number}. " * size, call_id=call.id)]


def talk(steps=3, rules=RULES, tools=TOOLS):
    messages = [Message(Role.SYSTEM, "\n".join(rules)), Message(Role.USER, "Go.")]
    messages += [message for number in range(steps) for message in step(number)]
    return Conversation(messages, ToolSet([Tool(name) for name in tools]))


@pytest.mark.parametrize(
    ("rules", "place"),
    [
        ([*RULES[:6], "It is 09:05.", *RULES[7:]], "line 7 of the system prompt"),
        ([*RULES[:6], "Inserted.", *RULES[6:]], "line 7 of the system prompt"),
        ([*RULES, "One more."], "line 21 of the system prompt"),
        (RULES[:-1], "line 20 of the system prompt"),
    ],
)
def test_the_line_that_changed(rules, place):
    assert place_in_system(sketch_system(talk()), talk(rules=rules)) == place


def test_the_tool_that_changed():
    before = sketch_tools(talk())
    assert place_in_tools(before, talk(tools=[*TOOLS[:2], "fetch", *TOOLS[2:]])) == "the list of tools, at `fetch`"
    assert place_in_tools(before, talk(tools=TOOLS[:-1])) == "the list of tools"


def test_a_sketch_stays_small_however_long_the_prompt():
    rules = [f"Rule {n}." for n in range(1, 1001)]
    before = sketch_system(talk(rules=rules))
    rules[500] = "It is 09:05."
    assert len(before.stretches) == 250
    assert place_in_system(before, talk(rules=rules)) == "one of lines 501 to 504 of the system prompt"


def test_tool_use_names_idle_servers_and_the_largest_results():
    conversation = talk(0)
    conversation.messages.extend([*step(0, "read", 200), *step(1, "mcp__git__log", 20)])
    use = tool_use_of(conversation, conversation.toolset.tools)
    assert (use.idle, list(use.idle_servers), use.used_servers) == (3, ["jira"], ["git"])
    assert list(use.results) == ["read", "mcp__git__log"] and 80 < use.results["read"] < 90
    assert tool_use_of(talk(0), conversation.toolset.tools) is None
