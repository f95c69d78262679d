"""Agents whose tools, names and output differ from the usual ones."""

import json

import pytest

from tests.support.folding import folded, texts
from tests.support.histories import TOOLS, many_tools, opening, prose, step, tool, user

KEEP_TWO = "cache: {breaks: always}\nresults: {keep_last: 2}"
QUIET = [f"Compiling module number {n} of the project with the usual flags" for n in range(60)]
WARNINGS = [f"src/unit_{n}.c:{n + 3}:5: warning: unused variable 'tmp_{n}'" for n in range(60)]
ROWS = [f"{n},cust_{n},Oslo" for n in range(300)]


@pytest.mark.parametrize("policy", ["", KEEP_TWO])
def test_a_call_that_gives_something_new_each_time_is_no_second_fetch(policy):
    steps = [m for n in range(60) for m in step(n, prose(n, 60), name="snapshot", arguments={"tab": 1})]
    shown = texts(folded(opening() + steps, policy, tools=[tool("snapshot")]))
    assert sum(prose(n, 60) in shown for n in range(60)) <= 30


@pytest.mark.parametrize(
    ("before", "line", "after"),
    [
        (WARNINGS, "src/pay.c:88:3: error: 'ledger' undeclared", [*WARNINGS[::-1], "make: *** [all] Error 1"]),
        (["test_errors.py::test_a PASSED", *QUIET], "E   AssertionError: 3 is not 4", [*QUIET, "1 failed, 1 passed"]),
        (["cc -Wall -Werror", *QUIET], "ERROR: connection refused", [*QUIET, "Build failed"]),
        (QUIET, "panic: index out of range", QUIET),
        ([], "Query returned 1234 customers", ROWS),
        ([], "Найдено 1234 записи", ROWS),
        ([], "找到 1234 条记录", ROWS),
    ],
)
def test_a_digest_keeps_the_error_and_the_count(before, line, after):
    output = "\n".join([*before, line, *after])
    history = opening() + step(0, output, name="run_command", arguments={"command": "make"})
    cleared = texts(folded(history + step(1, "ok") + step(2, "ok"), KEEP_TWO, tools=TOOLS))[3]
    assert "cleared" in cleared and line in cleared


@pytest.mark.parametrize("policy", ["", "tools: {max: 5}"])
@pytest.mark.parametrize(
    ("about", "asked"),
    [("Бронирует столик в ресторане", "Забронируй столик в ресторане"), ("预订餐厅座位", "帮我预订餐厅")],
)
async def test_an_agent_that_has_called_nothing_yet_still_gets_the_tool_asked_for(start, policy, about, asked):
    proxy, tools = await start(policy), [*many_tools(60), tool("book_table", about)]
    for number in range(5):
        assert "book_table" in (await proxy.sent([user(f"{asked} {number}")], tools=tools)).tools
        await proxy.idle()


@pytest.mark.parametrize(
    ("name", "about"),
    [
        ("complete", "Mark the task as complete."),
        ("submit_solution", "Submit your solution."),
        ("provide_final_answer", "Give the answer."),
        ("mcp__core__final_answer", "Answer."),
        ("task_completed", "Call when done."),
    ],
)
def test_a_finishing_tool_stays_however_it_is_named(name, about):
    state = folded([user("topic7")], tools=[*many_tools(80), tool(name, about)])
    assert name in [offer.tool.name for offer in state.offers]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("bash", {"command": "docker exec web cat /app/package.json"}),
        ("bash", {"command": "ssh box cat package.json"}),
        ("bash", {"command": "LC_ALL=C cat package.json"}),
        ("bash", {"command": "cat < package.json"}),
        ("fs_read", {"name": ".eslintrc"}),
        ("read_files", {"names": ["composer.lock"]}),
    ],
)
def test_json_keeps_every_byte_however_its_file_was_read(name, arguments):
    text = json.dumps({"scripts": {f"s{n}": f"node s{n}.js" for n in range(12)}}, indent=2)
    assert texts(folded(opening() + step(0, text, name=name, arguments=arguments)))[-1] == text
