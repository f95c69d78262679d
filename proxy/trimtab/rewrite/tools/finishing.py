"""The tools that end an agent's run. No request mentions them, and an agent without its own never stops."""

import re
from collections.abc import Sequence

from trimtab.conversation.model import Tool
from trimtab.recognise.tools import ends_a_run

# A bound on how many tools may be taken for schemas.
MOST_SCHEMAS = 3
_CLASS_NAME = re.compile(r"[A-Z][A-Za-z0-9]*")


def is_finishing(name: str) -> bool:
    return ends_a_run(name)


def finishing_places(tools: Sequence[Tool], core: Sequence[int]) -> set[int]:
    """The tools that end a run, by name or description, and those that may be the schema of a final answer.

    Frameworks that force a call add that schema as a tool: last in the list, and named as its class is. Where a `core`
    tool is named so too, as `Bash` is, it is only the agent's style.
    """
    classes = [place for place, tool in enumerate(tools) if _CLASS_NAME.fullmatch(tool.name)]
    classes = classes if set(core).isdisjoint(classes) else []
    schemas = classes if len(classes) <= MOST_SCHEMAS else [place for place in classes if place == len(tools) - 1]
    return set(schemas) | {place for place, tool in enumerate(tools) if ends_a_run(tool.name, tool.description)}
