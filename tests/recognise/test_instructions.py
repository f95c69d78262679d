import pytest

from trimtab.recognise.instructions import brings_instructions, holds_users_words, reads_rules, sounds_like_a_rule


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
        (sounds_like_a_rule, ["Never push to main."], True),
        (sounds_like_a_rule, ["Thanks, go on."], False),
    ],
)
def test_rules_and_peoples_words(test, given, expected):
    assert test(*given) == expected
