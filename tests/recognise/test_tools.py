import pytest

from trimtab.recognise.tools import EDIT, FIND, READ, RUN, SEARCH, WRITE, ends_a_run

JOBS = (RUN, READ, EDIT, WRITE, SEARCH, FIND)


@pytest.mark.parametrize(
    ("name", "parameter", "job"),
    [
        ("run_shell_command", "command", RUN),
        ("view_file", "path", READ),
        ("apply_patch", "input", EDIT),
        ("MultiEdit", "edits", EDIT),
        ("replace_in_file", "diff", EDIT),
        ("write_to_file", "path", WRITE),
        ("grep_search", "query", SEARCH),
        ("search_file_content", "pattern", SEARCH),
        ("Glob", "pattern", FIND),
        ("edit_issue", "title", None),
        ("search_flights", "origin", None),
        ("write_stdin", "chars", None),
        ("create_or_update_file", "path", None),
    ],
)
def test_a_tools_job(name, parameter, job):
    assert [each for each in JOBS if each.points(name, [parameter], "") >= 2] == ([job] if job else [])


@pytest.mark.parametrize(
    ("name", "description", "ends"),
    [
        ("final_answer", "", True),
        ("kit.attempt_completion", "", True),
        ("report", "Call this when you are done.", True),
        ("submit_order", "Places an order.", False),
    ],
)
def test_the_tool_that_ends_a_run(name, description, ends):
    assert ends_a_run(name, description) == ends
