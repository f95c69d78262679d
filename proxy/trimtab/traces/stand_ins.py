"""Stands in for the system prompt and the tools that an agent's log leaves out, at the size that its usage shows."""

from trimtab.conversation.model import ToolSet
from trimtab.dialects import codec
from trimtab.dialects.base import ProxyError, Unreadable
from trimtab.dialects.codec import Json, as_text
from trimtab.dialects.registry import DIALECTS
from trimtab.traces.logged import Logged

# The proxy treats a request with tools as an agent's, and offers its own tools only there.
STAND_IN_TOOL: Json = {"name": "shell", "description": "Runs a command.", "parameters": {"type": "object"}}
FILLER = " text"  # one token
MAX_FILLER_TOKENS = 200_000
# A smaller gap is the difference between tokenizers, and no missing text.
LEAST_GAP_TOKENS = 200


def with_stand_ins(logged: Logged) -> Logged:
    body, missing = dict(logged.body), []
    is_chat = logged.route.endswith("completions")
    key = "input" if "input" in body else "messages"
    has_system = body.get("system") or body.get("instructions") or any(m.get("role") == "system" for m in body[key][:1])
    if not has_system:
        missing.append("the system prompt")
    if not body.get("tools"):
        missing.append("tool definitions")
        body["tools"] = [_tool_for(logged.route)]
    if not missing:
        return logged
    turns, gap = logged.turns, _gap(logged._replace(body=body), key)
    if gap and gap >= LEAST_GAP_TOKENS:
        filler = FILLER * min(gap, MAX_FILLER_TOKENS)
        if is_chat:
            body[key] = [{"role": "system", "content": filler}, *body[key]]
            turns = [turn._replace(items=turn.items + 1) for turn in turns]
        else:
            field = "instructions" if key == "input" else "system"
            body[field] = as_text(body.get(field)) + filler
    remedy = (
        "left out where no usage is recorded"
        if gap is None
        else "sized from the recorded usage, and no saving on them is shown"
    )
    return logged._replace(body=body, turns=turns, lacks=[*logged.lacks, f"{' and '.join(missing)}: {remedy}"])


def has_stand_in_tools(toolset: ToolSet) -> bool:
    return [tool.description for tool in toolset.tools] == [STAND_IN_TOOL["description"]]


def _tool_for(route: str) -> Json:
    if route.endswith("messages"):
        return {"name": "shell", "description": STAND_IN_TOOL["description"], "input_schema": {"type": "object"}}
    return {"type": "function"} | (STAND_IN_TOOL if route.endswith("responses") else {"function": STAND_IN_TOOL})


def _gap(logged: Logged, key: str) -> int | None:
    """How many more tokens the provider counted than the log holds, at the first request with usage."""
    for turn in logged.turns:
        if turn.usage and turn.usage.prompt:
            try:
                request = DIALECTS[logged.route].parse(codec.dumps(logged.body | {key: logged.body[key][: turn.items]}))
            except (Unreadable, ProxyError, RecursionError):
                return None  # the whole record is parsed later, and its fault is named then
            return turn.usage.prompt - request.conversation.tokens
    return None
