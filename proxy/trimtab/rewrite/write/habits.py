"""Finds what the calls of one block have in common, so that the block says it once."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple

from trimtab.rewrite.excerpt.lines import masked
from trimtab.rewrite.write.outcome import SUCCESS, Outcome

# Fewer calls do not repay a line about their tool.
LEAST_CALLS = 3
# Bounds on an argument and on a result that are said once.
ARGUMENT_CHARS, RECEIPT_CHARS = 200, 400
# A shorter path costs about what its abbreviation does.
PATH_CHARS = 36

_PATH = re.compile(rf"/[\w./@+-]{{{PATH_CHARS},400}}+")
# Only a path that is a whole argument is shortened: the model repeats its commands word for word.
_PATH_ARGUMENT = re.compile(rf"(?<=[=(]){_PATH.pattern}(?=, \w+=|\)|$)")


class Made(NamedTuple):
    """A call, and what came of it."""

    name: str
    arguments: dict[str, str]
    outcome: Outcome | None  # None if it has no result
    receipt: str


class Habit(NamedTuple):
    """Of one tool."""

    arguments: dict[str, str]  # those that every call has, with one value
    succeeds: bool  # every call has a status, and several have 0
    receipt: str  # what most calls got back


NO_HABIT = Habit({}, False, "")


def receipt_of(outcome: Outcome | None, arguments: Iterable[str]) -> str:
    """A short result that reports no failure, less the names that it repeats from its call; empty for any other."""
    if outcome is None or outcome.failed or len(outcome.output) > RECEIPT_CHARS:
        return ""
    return masked(outcome.output, "\n".join(arguments)).replace("/…", "…")


def habits_of(calls: Iterable[Made]) -> dict[str, Habit]:
    by_tool = defaultdict(list)
    for call in calls:
        by_tool[call.name].append(call)
    habits = {name: _habit_of(made) for name, made in by_tool.items() if len(made) >= LEAST_CALLS}
    return {name: habit for name, habit in habits.items() if habit != NO_HABIT}


def _habit_of(calls: Sequence[Made]) -> Habit:
    shared = {
        name: value
        for name, value in calls[0].arguments.items()
        if name and len(value) <= ARGUMENT_CHARS and "\n" not in value
        if all(call.arguments.get(name) == value for call in calls)
    }
    endings = [call.outcome.ending if call.outcome else "" for call in calls]
    receipt, count = Counter(call.receipt for call in calls).most_common(1)[0]
    succeeds = all(endings) and endings.count(SUCCESS) >= LEAST_CALLS
    return Habit(shared, succeeds, receipt if count >= LEAST_CALLS and 2 * count > len(calls) else "")


class Paths:
    """Shortens each long path that the prompt shows whole elsewhere, to an end that no other path in it has."""

    def __init__(self, arguments: Iterable[str], visible: Set[str]) -> None:
        """`visible` holds the prompt's terms, among which a path has no leading slash."""
        paths = set(filter(_PATH.fullmatch, arguments))
        self._paths = frozenset(paths)
        self._mentioned = {path for path in paths if path[1:] in visible}
        if roots := tuple({path[1 : path.find("/", 1) + 1] for path in self._mentioned}):
            paths.update(f"/{term}" for term in visible if term.startswith(roots) and " " not in term)
        self._endings = Counter(ending for path in paths for ending in _endings_of(path))

    def shortened(self, text: str) -> str:
        return _PATH_ARGUMENT.sub(self._mention, text)

    def _mention(self, found: re.Match[str]) -> str:
        path = found[0]
        if path not in self._mentioned or path not in self._paths:
            self._mentioned.add(path)
            return path
        return next((f"…/{ending}" for ending in _endings_of(path) if self._endings[ending] == 1), path)


def _endings_of(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[-count:]) for count in range(2, min(len(parts) - 2, 6))]
