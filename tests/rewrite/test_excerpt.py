import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.conversation.model import Call
from trimtab.rewrite.excerpt.draft import GAP, Draft
from trimtab.rewrite.excerpt.lines import LINE_CHARS, is_name, shown_by, shown_by_last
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
LONG_SOURCE = "\n".join([*OTHERS * 16, *SETTLE])


def kept(lines, call=SHELL, chars=2000, visible=(), spoken=()):
    text = lines if isinstance(lines, str) else "\n".join(lines)
    return [line for line in excerpt(text, chars, call, set(visible), set(spoken)).text.split("\n") if line != GAP]


@given(st.lists(st.text(alphabet='ab_ /.(\t\\n\x00:#-=|{}"', max_size=400), max_size=30), st.integers(0, 3000))
def test_an_excerpt_is_verbatim_within_its_room_and_marks_exactly_its_gaps(lines, chars):
    text = "\n".join(lines)
    shown = excerpt(text, chars, READ, set(), set()).text
    assert len(shown) <= chars
    # Each mark stands for some text, and nothing but blank space is missing anywhere else.
    runs = ["".join(run.split()) for run in shown.split(GAP)]
    assert not shown or re.fullmatch(".*".join(map(re.escape, runs)), "".join(text.split()), re.DOTALL)
    assert f"{GAP}\n{GAP}" not in shown


@pytest.fixture
def only_chosen_lines(monkeypatch):
    """The texts of these tests are short enough to be completed, which would hide a wrong heading."""
    monkeypatch.setattr(Draft, "complete", lambda _: None)


def noise(margin="", lines=12):
    return "\n".join(f"{margin}{word} is as it should be" for word in (["all", "this", "that"] * lines)[:lines])


FAILURE = "ERROR: the disk is full"
ROWS = [(name, "up", "fine") for name in ("ant", "bee", "cat", "dog", "eel")]
TABLE = [("host", "state", "note"), *ROWS, ("fox", "down", FAILURE), *ROWS]


@pytest.mark.parametrize(
    "heading",
    [
        "=== {} ===",
        "--- {} ---",
        "==> {} <==",
        "[{}]",
        "{}:",
        "## {}",
        "\n{}",
        "{}\n-----",
        "Host {}",
        "TASK [{}] ******",
    ],
)
def test_a_failure_stays_under_its_own_host(heading):
    hosts = {"web_1": "wrote out/app.tar", "beta": FAILURE, "gamma": "done"}
    text = "\n".join(f"{heading.format(host)}\n{noise()}\n{line}\n{noise()}" for host, line in hosts.items())
    shown = "\n".join(kept(text))
    assert re.findall(f"web_1|beta|gamma|{FAILURE}", shown)[:3] == ["web_1", "beta", FAILURE]


@pytest.mark.parametrize(
    "text, above",
    [
        (f"a:\n  b:\n{noise('    ')}\nc:\n  d:\n{noise('    ')}\n    e: {FAILURE}", ["c:", "  d:"]),
        (f"pods:\n- name: a\n{noise('  ')}\n- name: b\n{noise('  ')}\n  e: {FAILURE}", ["pods:", "- name: b"]),
        (f"# A\n## B\n{noise()}\n## C\n```\n# note\n```\n### D\n{noise()}\n{FAILURE}", ["# A", "## C", "### D"]),
        (f"== a ==\n-- out --\n{noise()}\n== b ==\n-- err --\n{noise()}\n{FAILURE}", ["== b ==", "-- err --"]),
        (json.dumps([{"id": "a", "x": "", "e": ""}, {"id": "b", "x": "", "e": FAILURE}], indent=1), ['  "id": "b",']),
        *(
            (f"{noise()}\n" + "\n".join(map(separator.join, TABLE)), [separator.join(TABLE[0])])
            for separator in ("\t", ",", "|", "   ")
        ),
    ],
)
@pytest.mark.usefixtures("only_chosen_lines")
def test_a_line_stays_under_its_keys_headings_and_table_header(text, above):
    shown = kept(text)
    before = shown[: next(index for index, line in enumerate(shown) if FAILURE in line)]
    assert [line for line in before if line in above] == above
    assert not {"a:", "- name: a", "## B", "# note", "== a ==", "-- out --"}.intersection(before)


@pytest.mark.parametrize("view", ["{1}", "{0}\t{1}"])
@pytest.mark.usefixtures("only_chosen_lines")
def test_a_statement_stays_under_its_definition_and_its_branch(view):
    source = [
        "import os",
        "class Till:",
        "    def open(self):",
        "        return self.float_left",
        "    def close(",
        "        self,",
        "    ) -> int:",
        "        if self:",
        "            pass",
        "# a note at the margin",
        "        else:",
        "            return self.takings_today",
        "        pass",
    ]
    numbered = [view.format(n, line) for n, line in enumerate(source, 1)]
    known = shown_by("\n".join(line for line in source if "_" not in line))
    shown = excerpt("\n".join(numbered), 2000, READ, known, set()).text.split("\n")
    assert shown == [GAP, *numbered[1:5], GAP, numbered[7], GAP, *numbered[10:12], GAP]


@pytest.mark.usefixtures("only_chosen_lines")
def test_a_changed_line_stays_under_its_file_and_hunk():
    diff = "\n".join(
        f"diff --git a/{name} b/{name}\n--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n one\n@@ -9 +9 @@\n two\n+{added}"
        for name, added in (("a", "three"), ("b", "retry_limit = 3"))
    )
    known = shown_by(diff.replace("retry_limit", ""))
    assert kept(diff, visible=known) == ["diff --git a/b b/b", "+++ b/b", "@@ -9 +9 @@", "+retry_limit = 3"]


@pytest.mark.parametrize("count", ["Treffer: 4093", "4 093 résultats", "共4093条", "Znaleziono 4.093", "النتائج ٤٠٩٣"])
@pytest.mark.parametrize("layout", ["{0}\n{1}", "{1}\n{0}", "Id: a\nTime: b\nCode: c\nSize: d\nOutput:\n{0}\n{1}"])
def test_a_count_stays_in_any_language(count, layout):
    hits = "\n".join(f"lager/halle.py:{n}:    kiste = suche({n})" for n in range(30))
    assert count in kept(layout.format(count, hits), API, chars=5)


@pytest.mark.parametrize("shape", ['{{"anzahl":4093,"zeilen":[{}]}}', '{{"zeilen":[{}],"anzahl":4093}}'])
def test_a_count_stays_beside_a_list_in_one_line_of_json(shape):
    assert '"anzahl":4093' in "".join(kept(shape.format(",".join(['{"ort":"Ulm"}'] * 200)), API, chars=5))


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


def test_numbers_count_for_more_in_a_tools_data_than_in_a_commands_output():
    lines = [
        f"an order was placed by a customer, who paid for it by card, and given the id {90210 + n}" for n in range(40)
    ]
    assert len(kept(lines, API)) == 13  # a third of the list
    assert kept(lines, SHELL) == lines[-1:]


def test_the_ids_of_a_long_list_are_not_kept():
    lines = [f"order[{n}] {90210 + n}" for n in range(120)]
    assert kept(lines, API) == lines[-1:]


def test_a_definition_that_was_spoken_of_keeps_more():
    assert SETTLE[1] in kept(LONG_SOURCE, READ, spoken={"settle"})
    assert SETTLE[1] not in kept(LONG_SOURCE, READ)


def test_source_that_the_prompt_shows_anyway_goes_whatever_its_line_numbers():
    numbered = [f"{n:6}\t{line}" for n, line in enumerate(SOURCE.split("\n"), 1)]
    assert f"28\t{SETTLE[1]}" in kept(numbered, READ)
    assert f"28\t{SETTLE[1]}" not in kept(numbered, READ, visible=shown_by(f"   212\t{SETTLE[1]}"))


def test_a_large_result_keeps_less_than_the_same_lines_would_in_a_small_one():
    lines = [f"made part_{chr(97 + n)}" for n in range(20)]
    assert kept(lines) == lines
    assert not set(lines) & set(kept([*lines, *CHATTER * 8]))


def test_risk_grows_with_what_had_to_be_left_out():
    rows = "\n".join(f"order[{n}] {90210 + n}" for n in range(40))
    assert excerpt(rows, 100, API, set(), set()).risk == 1
    assert excerpt("\n".join(CHATTER), 100, SHELL, set(), set()).risk < 0.3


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


@given(st.lists(st.text("ab1.: \n", max_size=12), min_size=1, max_size=6), st.integers(1, 60))
def test_texts_show_apart_what_they_show_joined(texts, chars):
    shown_by_last(texts, chars).add("a caller's own line")
    assert shown_by_last(texts, chars) == shown_by("\n".join(texts)[-chars:])


def test_a_short_list_is_kept_whole_or_not_at_all():
    rules = ["Do not:", "- push", "- rebase", "  a shared branch", "- touch deploy/prod.yaml", "- skip the tests"]
    lines = kept([*CHATTER[:20], "", *rules, "", *CHATTER[20:]])
    assert lines[lines.index(rules[0]) :][: len(rules)] == rules
    assert not set(rules[1:]) & set(kept([*CHATTER[:20], "", *rules, "", *CHATTER[20:]], visible={"deploy/prod.yaml"}))


def test_a_short_function_that_is_mostly_kept_is_kept_whole():
    function = ["def weigh(crate):", "    gross = read_scale(crate.dock_id)", "    log()", "    return net_of(gross)"]
    assert "\n".join(function) in "\n".join(kept([*OTHERS[:9], *function, *OTHERS[9:18]], READ))


def test_a_long_listing_and_a_drawing_leave_little():
    listing = [f"node_modules/left-pad/lib/part_{n}.js" for n in range(400)]
    drawing = '<path d="' + " ".join(f"L{n}.25,{n * 7}.75" for n in range(300)) + '"/>'
    assert len(kept(listing, chars=5000)) <= 3 and len("".join(kept(drawing, chars=5000))) <= LINE_CHARS
