import pytest

from trimtab.recognise.tool_servers import server_of


@pytest.mark.parametrize(
    ("tool", "server"),
    [
        ("mcp__github__create_issue", "github"),
        ("mcp__plugin_docs_search__find", "plugin_docs_search"),
        ("mcp__linear", "linear"),
        ("mcp__linear.list_issues", "linear"),
        ("mcp_github_create_issue", "github"),
        ("github__create_issue", "github"),
        ("read_file", ""),
        ("__private", ""),
        ("", ""),
    ],
)
def test_the_server_of_a_tool(tool, server):
    assert server_of(tool) == server
