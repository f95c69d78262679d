import json

import pytest

from trimtab.recognise.envelopes import unwrapped, without_bookkeeping


def codex(state, output, command=""):
    echo = f"Command: /bin/zsh -lc '{command}'\n" if command else ""
    return f"{echo}Chunk ID: 4f2a\nWall time: 0.0312 seconds\n{state}\nOriginal token count: 9\nOutput:\n{output}"


@pytest.mark.parametrize(
    ("text", "ending", "output"),
    [
        (codex("Process exited with code 2", "no\n"), "exit 2", "no\n"),
        (codex("Process exited with code 0", "Exit code: 1", "cat a\ncat b"), "exit 0", "Exit code: 1"),
        (codex("Process running with session ID 71", ""), "still running, session ID 71", ""),
        ("Exit code: 1\nWall time: 0 seconds\nOutput:\nno", "exit 1", "no"),
        ("Script failed\nWall time 0.1 seconds\nOutput:\nno", "failed", "no"),
        ("<returncode>-9</returncode>\n<output>\nno\n</output>", "exit -9", "no\n"),
        ("Exit code 127\nno", "exit 127", "no"),
        ('{"output":"a\\nb","metadata":{"exit_code":3,"duration_seconds":0.1}}', "exit 3", "a\nb"),
    ],
)
def test_an_envelope_gives_its_status_and_its_output(text, ending, output):
    assert unwrapped(text) == (ending, output)
    assert unwrapped(without_bookkeeping(text, "{}")) == (ending, output)


@pytest.mark.parametrize(
    "text",
    [
        "Exit code 1 means that nothing matched.",
        "the log says\nExit code 1\n",
        "Command: make\nOutput:\nok",
        '{"output":"a","rows":2,"metadata":{"exit_code":3}}',
        '{"output":"a","metadata":{"exit_code":null}}',
        '{"output": "exit_code"',
    ],
)
def test_other_text_has_no_envelope(text):
    assert unwrapped(text) == ("", text) and without_bookkeeping(text, "{}") == text


def test_bookkeeping_goes_and_a_command_stays_only_if_the_call_does_not_show_it():
    text, kept = codex("Process exited with code 1", "Wall time: 3\n", 'echo "a"'), "Process exited with code 1\n"
    assert without_bookkeeping(text, json.dumps({"cmd": 'echo "a"'})) == f"{kept}Output:\nWall time: 3\n"
    assert without_bookkeeping(text, '{"session_id": 4}').startswith(f"Command: /bin/zsh -lc 'echo \"a\"'\n{kept}")


def test_the_records_that_a_script_prints_lose_their_bookkeeping_too():
    record = '{"chunk_id":"a2","wall_time_seconds":0.5,"exit_code":1,"original_token_count":7,"output":"no"}'
    text = f"Script completed\nWall time 0.6 seconds\nOutput:\n{record}"
    assert without_bookkeeping(text, "{}") == 'Script completed\nOutput:\n{"exit_code":1,"output":"no"}'
