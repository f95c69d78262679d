"""The tools that end an agent's run. No request mentions them, and an agent without its own never stops."""

import re
from collections.abc import Sequence

from trimtab.conversation.model import Tool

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


def finishing_places(tools: Sequence[Tool]) -> set[int]:
    """Frameworks that force a call add the answer's schema as a tool: last in the list, and named as its class is."""
    classes = [place for place, tool in enumerate(tools) if _CLASS_NAME.fullmatch(tool.name)]
    schemas = classes if len(classes) <= MOST_SCHEMAS else [place for place in classes if place == len(tools) - 1]
    return set(schemas) | {
        place
        for place, tool in enumerate(tools)
        if is_finishing(tool.name) or _DESCRIPTION.search(tool.description[:DESCRIPTION_CHARS])
    }
