"""Finds a coding agent's own tools: to run, read, edit, write and search. With these it can do without most others."""

from collections.abc import Sequence

from trimtab.conversation.model import Tool
from trimtab.recognise.names import has_namespace
from trimtab.recognise.tools import EDIT, FIND, READ, RUN, SEARCH, WRITE, Job

# Bounds: a tool needs this many points, and only so many for a job count, however many servers offer one.
LEAST_POINTS = 2
MOST_FOR_A_JOB = 2


def core_places(tools: Sequence[Tool]) -> list[int]:
    """The best tool for each job, the most needed first, and then their equals."""
    best = [_best(tools, RUN), _best(tools, READ)]
    if any(best):  # an agent that can neither run nor read edits something other than code
        best += [_best(tools, job) for job in (EDIT, WRITE, SEARCH, FIND)]
    return list(dict.fromkeys(places[rank] for rank in range(MOST_FOR_A_JOB) for places in best if rank < len(places)))


def _best(tools: Sequence[Tool], job: Job) -> list[int]:
    points = [job.points(tool.name, _parameters_of(tool), tool.description) for tool in tools]
    least = max([LEAST_POINTS, *points])
    # The agent's own tools have no namespace, and come before those of an attached server.
    return sorted((p for p, got in enumerate(points) if got == least), key=lambda p: has_namespace(tools[p].name))


def _parameters_of(tool: Tool) -> list[str]:
    properties = tool.parameters.get("properties")
    return list(properties) if isinstance(properties, dict) else []
