"""Knows the calls in which an agent writes its to-do list."""

import re

_TODO_TOOL = re.compile(r"to_?do|(?:update|write|set)_?plan|task_?(?:list|tracker)|checklist", re.IGNORECASE)


def writes_todo_list(name: str, arguments: str) -> bool:
    return _TODO_TOOL.search(name) is not None
