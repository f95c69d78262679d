import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.conversation.model import Call
from trimtab.rewrite.excerpt.lines import LINE_CHARS, is_name, shown_by
from trimtab.rewrite.excerpt.select import excerpt, key_line

SHELL = Call("shell", json.dumps({"command": "make check"}))
READ = Call("read_file", json.dumps({"path": "src/ledger.py"}))
API = Call("list_orders", "{}")
CHATTER = [f"worker is idle and waits for the queue to fill up, round {n}" for n in range(60)]
SETTLE = [
    "def settle(account):",
    "    balance = sum(entry.amount for entry in account.entries)",
    "    if balance > 0 and account and (balance or account):",
    "        notify(account, 'there is money left to return')",
    "    else:",
    "        close(account, 'there is nothing left to return')",
]
OTHERS = [f"def other{chr(97 + n)}(first):\n    return max(first, len(first) + {n}, min(first))" for n in range(26)]
SOURCE = "\n".join([*OTHERS[:13], *SETTLE, *OTHERS[13:]])


def kept(lines, call=SHELL, chars=2000, visible=(), spoken=()):
    text = lines if isinstance(lines, str) else "\n".join(lines)
    return excerpt(text, chars, call, set(visible), set(spoken)).text.split("\n")


@given(st.lists(st.text(alphabet="ab_1 /.(\t\\n\x00", max_size=400), max_size=30), st.integers(0, 3000))
def test_a_digest_is_verbatim_in_order_and_within_its_room(lines, chars):
    text, at = "\n".join(lines), 0
    shown = kept(text, READ, chars)
    for line in shown:
        at = text.index(line, at) + len(line)
    assert len("\n".join(shown)) <= chars


def test_lines_that_say_nothing_new_are_not_kept_to_fill_the_room():
    assert kept([*CHATTER, "all quiet"]) == ["all quiet"]


@pytest.mark.parametrize("total", ["Total: 4812", "4812 rows selected", "всего 4812", '"count": 4812,'])
def test_a_total_stays_however_little_room_there_is(total):
    assert kept([*CHATTER[:30], total, *CHATTER[30:]], chars=5) == [total]


def test_source_keeps_a_count_at_its_ends_but_not_one_in_its_code():
    shown = kept(["Found 27 matches", *OTHERS[:13], "    count = 0", *OTHERS[13:]], READ, chars=20)
    assert shown == ["Found 27 matches"]


def test_the_first_and_last_errors_stay():
    errors = [f"error in the {word} stage" for word in ("first", "second", "third")]
    assert kept([*errors, *CHATTER, "bye"]) == [errors[0], errors[2], "bye"]


def test_an_error_in_a_numbered_log_stays():
    lines = [*CHATTER[:30], "ERROR: the disk is full", *CHATTER[30:]]
    assert kept([f"{n:6}\t{line}" for n, line in enumerate(lines, 1)], READ) == ["31\tERROR: the disk is full"]


def test_the_closing_line_is_the_last_that_says_something_new():
    assert kept([*CHATTER, "all quiet", "</out>"], visible={"</out>"}) == ["all quiet"]


def test_a_path_stays_unless_it_is_visible_elsewhere():
    lines = ["wrote build/out_dir/app.tar", *CHATTER[:10]]
    assert lines[0] in kept(lines)
    assert lines[0] not in kept(lines, visible=shown_by("Unpack build/out_dir/app.tar next."))


def test_a_name_is_kept_once():
    lines = ["opened (cache_dir) to read", "opened (cache_dir) to write", "bye"]
    assert kept(lines) == [lines[0], "bye"]


def test_numbers_count_in_a_tools_data_but_not_in_a_commands_output():
    lines = [f"order[{n}] {90210 + n}" for n in range(40)]
    assert kept(lines, API) == lines
    assert kept(lines, SHELL) == lines[-1:]


def test_a_definition_that_was_spoken_of_stays_whole():
    assert "\n".join(SETTLE) in "\n".join(kept(SOURCE, READ, spoken={"settle"}))
    assert SETTLE[3] not in kept(SOURCE, READ)


def test_source_that_the_prompt_shows_anyway_goes_whatever_its_line_numbers():
    numbered = [f"{n:6}\t{line}" for n, line in enumerate(SOURCE.split("\n"), 1)]
    assert f"30\t{SETTLE[3]}" in kept(numbered, READ, spoken={"settle"})
    later_view = shown_by(f"   212\t{SETTLE[3]}")
    assert not any("money" in line for line in kept(numbered, READ, visible=later_view, spoken={"settle"}))


def test_a_large_result_keeps_less_than_the_same_lines_would_in_a_small_one():
    lines = [f"made part_{chr(97 + n)}" for n in range(20)]
    assert kept(lines) == lines
    assert not set(lines) & set(kept([*lines, *CHATTER * 3]))


def test_the_ids_of_a_long_list_are_not_kept():
    lines = [f"order[{n}] {90210 + n}" for n in range(120)]
    assert kept(lines, API) == lines[-1:]


def test_a_long_list_of_names_keeps_a_third_at_most():
    lines = [f"the column named field_{a}{b}" for a in "abcdefghij" for b in "abcdefghijkl"]
    assert 30 < len(kept(lines, API, chars=10_000)) <= 42


def test_doubt_grows_with_what_had_to_be_left_out():
    rows = "\n".join(f"order[{n}] {90210 + n}" for n in range(40))
    assert excerpt(rows, 100, API, set(), set()).doubt == 1
    assert excerpt("\n".join(CHATTER), 100, SHELL, set(), set()).doubt < 0.1


@pytest.mark.parametrize("text", ["a" * 1_000_000, "\\n" * 200_000, "1 " * 300_000, "\ud800_x\n" * 9000, "", " \n"])
def test_odd_text_gives_a_bounded_digest(text):
    shown = kept(text, API, chars=500)
    assert len("".join(shown)) <= 500 and max(map(len, shown)) <= LINE_CHARS


def test_plain_words_of_any_script_are_not_names():
    assert all(map(is_name, ["user_id", "getUser", "src/app", "4812", "app.py"]))
    assert not any(map(is_name, ["Hello", "WARNING", "привет", "你好世界啊", "a_1"]))


def test_the_key_line_is_a_total_or_else_an_error():
    assert key_line("error: one\n  12 tests ran\nbye") == "12 tests ran"
    assert key_line("hello\nerror: one") == "error: one"
    assert key_line("hello") == ""
