"""Finds an agent's tools for running commands and reading files. With these it can do without most others."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from trimtab.conversation.model import Tool

# Bounds: a tool needs this many points, and only so many of a kind count, however many servers offer one.
LEAST_POINTS = 2
MOST_OF_A_KIND = 2

_NAMESPACE = re.compile(r"__|[./:]")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


class _Kind(NamedTuple):
    name: re.Pattern[str]  # for the words of a name, joined by spaces: 2 points for all of them, 1 for some
    parameter: re.Pattern[str]  # 1 point
    description: re.Pattern[str]  # 1 point, for how it opens


_RUN = _Kind(
    re.compile(
        r"\b(?:(?:run|exec|execute|local) (?:in )?)?(?:bash|(?:power ?)?shell|sh|zsh|terminal|exec)(?: command| cmd)?\b"
        r"|\b(?:run|execute) (?:commands?|cmd|code|script|i?python)\b"
    ),
    re.compile(r"commands?|cmd|command_?line|argv|script|code", re.IGNORECASE),
    re.compile(r"\b(?:run|execute)s?\b[^.]{0,60}\b(?:commands?|shell|terminal|scripts?|code)\b", re.IGNORECASE),
)
_READ = _Kind(
    re.compile(r"\b(?:(?:read|view|open|cat) (?:text )?files?|(?:file|fs) read|read|view|cat|str replace editor)\b"),
    re.compile(r"(?:absolute_?|target_?|relative_?)?(?:file_?(?:path|name)?|path)s?", re.IGNORECASE),
    re.compile(
        r"^(?:\w+ ){0,2}(?:read|view|show|print|display|open)s?\b[^.]{0,60}\b(?:files?|disk|filesystem)\b",
        re.IGNORECASE,
    ),
)


def core_places(tools: Sequence[Tool]) -> list[int]:
    """The best tool for running, the best for reading, and then their equals."""
    ranked = sorted(pair for kind in (_RUN, _READ) for pair in _ranked(tools, kind))
    return list(dict.fromkeys(place for _, place in ranked))


def _ranked(tools: Sequence[Tool], kind: _Kind) -> list[tuple[tuple[int, bool], int]]:
    points = [_points(tool, kind) for tool in tools]
    least = max([LEAST_POINTS, *points])
    # The agent's own tools have no namespace, and come before those of an attached server.
    best = sorted((bool(_NAMESPACE.search(tools[p].name)), p) for p, got in enumerate(points) if got == least)
    return [((rank, kind is _READ), place) for rank, (_, place) in enumerate(best[:MOST_OF_A_KIND])]


def _points(tool: Tool, kind: _Kind) -> int:
    name = " ".join(_NAME_WORD.findall(_NAMESPACE.split(tool.name[:200])[-1])).lower()
    properties = tool.parameters.get("properties")
    return (
        (2 if kind.name.fullmatch(name) else bool(kind.name.search(name)))
        + (isinstance(properties, dict) and any(map(kind.parameter.fullmatch, properties)))
        + bool(kind.description.search(tool.description[:120].lstrip()))
    )
