"""What the client changed since its last request, and what it has done with its tools."""

import pytest

from trimtab.conversation.model import Call, Conversation, Message, Role, Tool, ToolSet
from trimtab.engine.outline import compare
from trimtab.engine.tool_use import tool_use_of

RULES = [f"Rule {n}." for n in range(1, 21)]
TOOLS = ["read", "mcp__jira__search", "mcp__jira__create", "mcp__git__log", "write"]


def step(number, tool="read", size=1):
    call = Call(tool, f'{{"n": {number}}}', f"c{number}")
    return [Message(Role.ASSISTANT, calls=(call,)), Message(Role.RESULT, f"Result {number}. " * size, call_id=call.id)]


def talk(steps=3, rules=RULES, tools=TOOLS, edit=None):
    messages = [Message(Role.SYSTEM, "\n".join(rules)), Message(Role.USER, "Go.")]
    messages += [message for number in range(steps) for message in step(number)]
    if edit:
        messages[edit] = messages[edit].with_text("Edited.")
    return Conversation(messages, ToolSet([Tool(name) for name in tools]))


def difference(before, after, model="m"):
    return compare(compare(b"", "m", before)[1], model, after)[0]


@pytest.mark.parametrize(
    ("after", "place"),
    [
        (talk(4), ""),
        (talk(2), ""),
        (talk(4, rules=[*RULES[:6], "It is 09:05.", *RULES[7:]]), "line 7 of the system prompt"),
        (talk(4, rules=[*RULES, "One more."]), "line 21 of the system prompt"),
        (talk(4, rules=RULES[:-1]), "line 20 of the system prompt"),
        (talk(4, tools=[*TOOLS[:2], "fetch", *TOOLS[2:]]), "the list of tools, at `fetch`"),
        (talk(4, tools=TOOLS[:-1]), "the list of tools"),
        (talk(4, edit=3), "message 3 of the history"),
        (talk(4, edit=7), "the end of its previous request"),
    ],
)
def test_the_place_of_a_change(after, place):
    assert difference(talk(), after).place == place


def test_another_model_is_a_change():
    assert difference(talk(), talk(4), model="other").place == "the model"


def test_what_is_new():
    assert [difference(talk(), after).first_new for after in (talk(), talk(5), talk(5, edit=3))] == [8, 8, 10]
    assert compare(b"", "m", talk())[0] == compare(b"damaged", "m", talk())[0] == ("", 0)


def test_an_outline_is_small_and_holds_no_text_however_long_the_prompt():
    rules, tools = [f"Rule {n}." for n in range(1, 1001)], [f"tool_{n}" for n in range(500)]
    outline = compare(b"", "m", talk(400, rules, tools))[1]
    assert len(outline) < 700 and b"Rule" not in outline and b"tool_" not in outline
    rules[500] = "It is 09:05."
    assert compare(outline, "m", talk(401, rules, tools))[0].place == "one of lines 501 to 504 of the system prompt"


def test_tool_use_names_idle_servers_and_the_largest_results():
    conversation = talk(0)
    conversation.messages.extend([*step(0, "read", 200), *step(1, "mcp__git__log", 20)])
    use = tool_use_of(conversation, conversation.toolset.tools)
    assert (use.idle, list(use.idle_servers), use.used_servers) == (3, ["jira"], ["git"])
    assert list(use.results) == ["read", "mcp__git__log"] and 80 < use.results["read"] < 90
    assert tool_use_of(talk(0), conversation.toolset.tools) is None
