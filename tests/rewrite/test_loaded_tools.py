"""A deferred tool is shown only where a search loaded it, so that step outlasts a collapse."""

import json

import pytest

from tests.support import wire
from tests.support.folding import fold
from tests.support.histories import TOOLS, run
from trimtab.dialects.registry import DIALECTS

SEARCHES = {
    "messages": [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "s", "name": "ToolSearch", "input": {}}]},
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": "s",
                    "content": [{"type": "tool_reference", "tool_name": "late"}],
                }
            ],
        },
    ],
    "responses": [
        {"type": "tool_search_call", "call_id": "s", "execution": "client", "arguments": {}},
        {"type": "tool_search_output", "call_id": "s", "tools": [{"type": "function", "name": "late"}]},
    ],
}


@pytest.mark.parametrize("dialect", SEARCHES)
def test_the_step_that_loaded_a_tool_stays(dialect):
    body = wire.convert(dialect, {"model": "m", "messages": run(40), "tools": TOOLS})
    body["input" if dialect == "responses" else "messages"][3:3] = SEARCHES[dialect]
    state = fold(DIALECTS[wire.PATHS[dialect]].parse(json.dumps(body).encode()).conversation, limit=3000)
    assert state.collapsed_steps > 2
    assert [name for slot in state.slots for name in slot.original.tool_names] == ["late"]
