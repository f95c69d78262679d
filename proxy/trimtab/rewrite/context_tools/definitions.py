"""Our own tools: what they look like, and which of them a prompt has or lacks."""

from typing import Any

from trimtab.conversation.model import Conversation, Tool
from trimtab.rewrite import rules
from trimtab.rewrite.facts import Facts
from trimtab.rewrite.view import View

# OpenAI refuses a longer list.
MAX_TOOLS = 128
_TEXT = {"type": "string"}


def _schema(required: list[str], **properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": required}


_TOOLS = {
    "recall": (
        "Get back the text behind a ref=ID mark: all, lines (10-40) or a search.",
        _schema(["ref"], ref=_TEXT, lines=_TEXT, search=_TEXT, offset={"type": "integer"}),
    ),
    "find_tools": (
        "More tools exist than are listed. Describe what you need, and those that match are added.",
        _schema(["query"], query=_TEXT),
    ),
    "remember": (
        "Save a fact, a constraint or a plan step so that it outlasts this context. A key replaces its earlier note.",
        _schema(
            ["text"],
            text=_TEXT,
            kind={"type": "string", "enum": ["fact", "constraint", "plan"]},
            key=_TEXT,
            status={"type": "string", "description": "Of a plan step: todo, doing, done or blocked"},
            evidence=_TEXT,
        ),
    ),
    "ask": (
        "Have a helper read all the text that a ref=ID mark stands for, and answer one question about it.",
        _schema(["ref", "question"], ref=_TEXT, question=_TEXT),
    ),
}
MAX_CLIENT_TOOLS = MAX_TOOLS - len(_TOOLS)
READERS = ("recall", "ask")
DID_NOT_WORK = "Error: this did not work. Carry on without it."


def own_tool(job: str, conversation: Conversation, hint: str = "") -> Tool:
    description, parameters = _TOOLS[job]
    return Tool(_name_of(job, conversation), description + hint, parameters)


def own_names(view: View, facts: Facts) -> frozenset[str]:
    """The calls to hide from the client. Once one of our tools is on offer, a model may guess at the others."""
    others = (_name_of(job, facts.conversation) for job in _TOOLS if facts.may_offer(job))
    return frozenset([*view.own_tools, *others] if view.own_tools else ())


def job_of(name: str) -> str:
    return name.removeprefix("context_").rstrip("_")


def has_reader(view: View) -> bool:
    """Whether a tool that follows references is on offer."""
    return any(job_of(name) in READERS for name in view.own_tools)


def cut_adds_tools(view: View, facts: Facts) -> bool:
    """Whether a cut now would change the list of tools, and so lose the whole cache."""
    return not has_reader(view) and facts.can_fetch and not rules.adds_tools_freely(view, facts)


def _name_of(job: str, conversation: Conversation) -> str:
    """A client's tool keeps its name, and ours steps aside."""
    name, taken = f"context_{job}", {tool.name for tool in conversation.toolset.tools}
    while name in taken:
        name += "_"
    return name
