import json

import pytest

from trimtab.recognise.todos import open_items

ITEMS = [
    {"content": "Read", "activeForm": "Reading", "status": "completed"},
    {"content": "Mend", "activeForm": "Mending", "status": "in_progress"},
]


@pytest.mark.parametrize(
    ("name", "arguments", "items"),
    [
        ("TodoWrite", {"todos": ITEMS}, ["[in_progress] Mend"]),
        ("todowrite", {"todos": ITEMS[:1]}, []),
        ("mcp__deep__write_todos", {"todos": ["Mend"]}, ["Mend"]),
        ("update_todo_list", {"todos": "[x] Read\n[ ] Mend"}, ["[ ] Mend"]),
        ("update_plan", {"explanation": "Next.", "plan": [{"step": "Mend", "status": "pending"}]}, ["[pending] Mend"]),
        ("task_tracker", {"command": "plan", "task_list": [{"title": "Mend", "status": "todo"}]}, ["[todo] Mend"]),
        ("convert_to_docx", {"sources": ["a.md"]}, None),
        ("autodoc", {"sources": ["a.md"]}, None),
        ("todoist_add", {"labels": ["home"]}, None),
        ("TodoRead", {}, None),
        ("update_plan", {"plan": "premium", "lines": ["555-0100"]}, None),
        ("update_orders", {"orders": [{"id": 1, "status": "pending"}]}, None),
    ],
)
def test_a_list_is_known_by_whole_words_and_its_shape(name, arguments, items):
    assert open_items(name, json.dumps(arguments)) == items
