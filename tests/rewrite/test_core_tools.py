import pytest

from trimtab.conversation.model import Tool
from trimtab.rewrite.tools.core import core_places


def tool(name, description="", *parameters):
    return Tool(name, description, {"type": "object", "properties": {key: {"type": "string"} for key in parameters}})


OTHERS = [
    tool("share_file", "Shares a file. Read the file first.", "path"),
    tool("read_inbox", "Reads the newest mail.", "folder"),
    tool("run_report", "Runs a saved report.", "id"),
    tool("set_airport", "Sets the terminal of a flight.", "code"),
]


@pytest.mark.parametrize(
    "core",
    [
        tool("Bash"),
        tool("runTerminalCommand"),
        tool("functions.exec_command", "", "cmd"),
        tool("launch", "Executes a command in the project.", "command"),
        tool("Read"),
        tool("mcp__fs__read_text_file"),
        tool("peek", "Shows a file with line numbers.", "file_path"),
    ],
    ids=lambda core: core.name,
)
def test_a_core_tool_is_known_by_its_name_or_by_its_parameters_and_description(core):
    assert core_places([*OTHERS, core]) == [len(OTHERS)]


def test_one_of_each_kind_comes_first_and_attached_servers_add_few():
    tools = [*(tool(f"mcp__box{n}__shell") for n in range(5)), tool("read"), tool("shell")]
    assert core_places(tools) == [6, 5, 0]


def test_a_coding_agents_tools_to_edit_and_search_follow_those_to_run_and_read():
    names = ["Glob", "Grep", "Write", "Edit", "Read", "Bash"]
    assert core_places([*map(tool, names), *OTHERS]) == [5, 4, 3, 2, 1, 0]
    assert core_places([*map(tool, names[:4]), *OTHERS]) == []
