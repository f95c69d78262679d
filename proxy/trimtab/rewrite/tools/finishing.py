"""The tools that end an agent's run. No request mentions them, and an agent without its own never stops."""

import re
from collections.abc import Sequence

from trimtab.conversation.model import Tool

# Bounds: how much of a description is read, and how many tools may be taken for schemas.
DESCRIPTION_CHARS = 300
MOST_SCHEMAS = 3
_OUTCOME = r"(?:answer|result|response|output|task|solution|patch)"
_NAME = re.compile(
    r"(?:final(?:i[sz]e)?|finish|done|complete|submit|terminate|stop|exit|respond|answer|structured|json"
    r"|task_?(?:done|completed?|finished)|(?:attempt|mark)_?complet(?:e|ion)|end_?(?:turn|conversation|task)"
    rf"|(?:provide|give|send|submit)_?final|return(?=_?{_OUTCOME}))(?:_?{_OUTCOME}\w*)?",
    re.IGNORECASE,
)
_NAMESPACE = re.compile(r"__|[./:]")
_DESCRIPTION = re.compile(
    r"\bfinal (?:answer|response)"
    r"|\b(?:ends?|finish(?:es)?|terminates?) (?:the|this) (?:conversation|interaction|turn)"
    r"|\b(?:when|once|after) (?:you(?: are|'re| have) (?:done|finished|completed)"
    r"|(?:the|your) (?:task|work) (?:is|has been) (?:done|finished|complete))",
    re.IGNORECASE,
)
_CLASS_NAME = re.compile(r"[A-Z][A-Za-z0-9]*")


def is_finishing(name: str) -> bool:
    return _NAME.fullmatch(_NAMESPACE.split(name)[-1]) is not None


def finishing_places(tools: Sequence[Tool], core: Sequence[int]) -> set[int]:
    """The tools that end a run, by name or description, and those that may be the schema of a final answer.

    Frameworks that force a call add that schema as a tool: last in the list, and named as its class is. Where a `core`
    tool is named so too, as `Bash` is, it is only the agent's style.
    """
    classes = [place for place, tool in enumerate(tools) if _CLASS_NAME.fullmatch(tool.name)]
    classes = classes if set(core).isdisjoint(classes) else []
    schemas = classes if len(classes) <= MOST_SCHEMAS else [place for place in classes if place == len(tools) - 1]
    return set(schemas) | {
        place
        for place, tool in enumerate(tools)
        if is_finishing(tool.name) or _DESCRIPTION.search(tool.description[:DESCRIPTION_CHARS])
    }
