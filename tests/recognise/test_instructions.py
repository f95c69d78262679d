import pytest

from trimtab.recognise.instructions import brings_instructions, holds_users_words, reads_rules


@pytest.mark.parametrize(
    ("test", "given", "expected"),
    [
        (brings_instructions, ["mcp__kit__load_skill"], True),
        (brings_instructions, ["list_tasks"], False),
        (holds_users_words, ["<tool_use_error>The user rejected this."], True),
        (holds_users_words, ["log: The user rejected the cookie banner"], False),
        (reads_rules, ["Read", '{"file_path": "docs/AGENTS.md"}', ()], True),
        (reads_rules, ["Write", '{"file_path": "docs/AGENTS.md"}', ()], False),
        (reads_rules, ["bash", '{"command": "cat runbooks/db.md"}', ("runbooks/*.md",)], True),
    ],
)
def test_rules_and_peoples_words(test, given, expected):
    assert test(*given) == expected
