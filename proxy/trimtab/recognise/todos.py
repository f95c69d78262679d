"""Knows the calls in which an agent writes its to-do list: by the words of their name, and a list in them."""

import json
import re

from trimtab.recognise.names import words_of

_TODO_TOOL = re.compile(r"\b(?:(?:write|update)?to ?dos?(?:write|list)?|check ?list)\b")
# Other things are called so too, so these need items that each have a status.
_PLAN_TOOL = re.compile(r"\b(?:plan|task ?(?:list|tracker))\b")
_CLOSED = frozenset({"completed", "complete", "done", "cancelled", "canceled", "skipped"})
_TICKED = re.compile(r"\W{0,8}\[[xX✓]\]")
_CHECK_BOX = re.compile(r"\[[ xX✓-]\] ")


def writes_todo_list(name: str, arguments: str) -> bool:
    return open_items(name, arguments) is not None


def open_items(name: str, arguments: str) -> list[str] | None:
    """What is still to do, a line for each item; None if the call writes no to-do list."""
    words = words_of(name)
    is_todo_tool = _TODO_TOOL.search(words) is not None
    return open_items_in(arguments, not is_todo_tool) if is_todo_tool or _PLAN_TOOL.search(words) else None


def open_items_in(arguments: str, needs_status: bool = False) -> list[str] | None:
    try:
        values = json.loads(arguments)
    except (ValueError, RecursionError):
        return None
    for value in values.values() if isinstance(values, dict) else [values]:
        if isinstance(value, str) and _CHECK_BOX.search(value):
            return [line for line in value.splitlines() if line.strip() and not _TICKED.match(line)]
        if isinstance(value, list) and not (needs_status and not (value and all(map(_status_of, value)))):
            return [_line_of(item) for item in value if _status_of(item) not in _CLOSED]
    return None


def _status_of(item: object) -> str:
    if not isinstance(item, dict):
        return ""
    return "done" if True in (item.get("done"), item.get("completed")) else str(item.get("status", "")).lower()


def _line_of(item: object) -> str:
    if not isinstance(item, dict):
        return str(item)
    # Claude Code's `activeForm` says the item again, for a spinner.
    said = [str(value) for key, value in item.items() if key not in ("status", "activeForm")]
    return f"[{_status_of(item) or ' '}] {'; '.join(said)}"
