"""Our own tools: what they look like, and when they join a request's list."""

from typing import Any

from trimtab.conversation.model import Conversation, Offer, Tool
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.state import FoldState
from trimtab.rewrite.tools.memo import Pruning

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


def own_names(conversation: Conversation, settings: Settings) -> frozenset[str]:
    """Every name that our tools may take in this conversation."""
    return frozenset(_name_of(job, conversation) for job in _TOOLS if settings.may_offer(job, conversation))


def job_of(name: str) -> str:
    return name.removeprefix("context_").rstrip("_")


def _name_of(job: str, conversation: Conversation) -> str:
    """A client's tool keeps its name, and ours steps aside."""
    name, taken = f"context_{job}", {tool.name for tool in conversation.toolset.tools}
    while name in taken:
        name += "_"
    return name


def cut_adds_tools(state: FoldState, conversation: Conversation, settings: Settings) -> bool:
    """Whether a cut now would change the list of tools, and so lose the whole cache."""
    return not state.adds_tools_freely and bool(_missing(state, list(READERS), conversation, settings))


def note_cut(state: FoldState, conversation: Conversation, settings: Settings, cause: str) -> None:
    if not state.has_cut:
        state.has_cut = state.report.first_cut = True
    join(state, list(READERS), conversation, settings, cause)


def join(
    state: FoldState, jobs: list[str], conversation: Conversation, settings: Settings, cause: str, hint: str = ""
) -> None:
    for job in _missing(state, jobs, conversation, settings):
        name = _name_of(job, conversation)
        description, parameters = _TOOLS[job]
        tool = Tool(name, description + hint, parameters)
        state.add_offers([Offer(tool)], cause)
        state.own += (job,)
        state.record("own_tools", name, "offered from here on", -tool.tokens)


def withdraw_own_tools(state: FoldState, conversation: Conversation) -> None:
    """In a window this small, a request without them is better than a refusal."""
    theirs = tuple(offer for offer in state.offers if offer.source is not None)
    if state.own and (theirs or not conversation.must_call):
        before, state.own = state.tokens, ()
        state.set_offers(theirs, "overflow")
        state.record("own_tools", "all", "no room for them", before - state.tokens)


def _missing(state: FoldState, jobs: list[str], conversation: Conversation, settings: Settings) -> list[str]:
    missing = [job for job in jobs if job not in state.own and settings.may_offer(job, conversation)]
    if len(state.offers) > MAX_TOOLS:
        return missing
    # `tool_choice` can still bring back a tool that the policy hides, so its place stays free.
    listed = len(conversation.toolset.tools)
    taken = len(state.offers) if state.memo(Pruning).active or listed > MAX_TOOLS else listed + len(state.own)
    return missing[: max(MAX_TOOLS - taken, 0)]
