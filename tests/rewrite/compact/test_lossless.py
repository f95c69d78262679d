"""Round trips: what runs with `lossy` off can be read back."""

import json
import re

import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support.compacted import documents, like_objects, prose, read
from trimtab.rewrite.compact.data import compact_data
from trimtab.rewrite.compact.results import compact_result
from trimtab.rewrite.compact.runs import with_runs_counted
from trimtab.rewrite.compact.strings import decoded


def tightened(text):
    """Without the test of whether it pays, which would let small examples through untouched."""
    return compact_data(text, tightened, with_runs_counted)


def without_runs(text):
    return compact_data(text, without_runs, lambda lines: lines)


def runs_restored(text):
    return re.sub(
        r"^(.*)\n\[the line above repeats (\d+) more times\]$",
        lambda run: "\n".join([run[1]] * (int(run[2]) + 1)),
        text,
        flags=re.MULTILINE,
    )


@given(documents)
def test_json_reads_back_with_every_value_as_it_was_spelled(document):
    assert read(without_runs(document)) == read(document)


@given(documents)
def test_a_whole_result_reads_back(document):
    assert read(runs_restored(compact_result(document, None, lossy=False))) == read(document)


@given(like_objects())
def test_json_lines_read_back(rows):
    compact = tightened("\n".join(rows))
    restored = read(compact) if compact.startswith("[") else [read(line) for line in compact.split("\n")]
    assert restored == [read(row) for row in rows]


@given(like_objects(), st.sampled_from([("Got: ", " (ok)"), ("<output>\n", "\n</output>"), ("```json\n", "\n```")]))
def test_the_text_around_data_stays(rows, around):
    before, after = around
    document = "[" + ", ".join(rows) + "]"
    compact = tightened(before + document + after)
    assert len(compact) < len(before + document + after)
    assert compact.startswith(before)
    assert compact.endswith(after)
    assert read(compact[len(before) : -len(after)]) == read(document)


@given(like_objects(), st.integers(1, 200))
def test_json_that_was_cut_short_reads_back_once_the_rest_is_added(rows, lost):
    document = '{"rows": [' + ", ".join(rows) + "]}"
    cut = max(len(document) - lost, 1)
    compact = without_runs(document[:cut]) + document[cut:]
    if table := re.fullmatch(r'\{"rows":\[first (\d+) rows:\n(.*\n)(.*)', compact, re.DOTALL):
        whole = read(f"[{table[1]} rows:\n{table[2]}]")
        assert whole + read('{"rows":[0' + table[3])[1][0][1][1:] == read(document)[1][0][1]
    else:
        assert read(compact) == read(document)


@given(st.text(st.characters() | st.sampled_from("\\'\"\n\t\x1b\xa0\u2028")))
def test_a_literal_decodes_to_what_its_writer_was_given(text):
    assert decoded(repr(text)) == text
    assert decoded(json.dumps(text)) == json.loads(json.dumps(text))


@given(prose)
def test_a_folded_yaml_string_decodes_to_what_its_writer_was_given(text):
    assert decoded(yaml.safe_dump(text, default_style='"', width=30).rstrip("\n")) == text


@given(prose)
def test_text_inside_a_repr_reads_back(text):
    text = "A first line that is long enough for the string to stand as data in the middle of a line. " * 2 + text
    compact = without_runs(f"Reply(text={text!r}, done=True)")
    assert read(compact.removeprefix("Reply(text=").removesuffix(", done=True)")) == text


@given(st.lists(st.tuples(st.sampled_from(["", "x", "retrying the connection", "\r"]), st.integers(1, 90))))
def test_counted_lines_read_back(runs):
    text = "\n".join(line for line, count in runs for _ in range(count))
    assert runs_restored(with_runs_counted(text)) == text


def test_a_text_that_holds_our_count_is_not_counted_again():
    text = "the same line again\n" * 9 + "[the line above repeats 3 more times]"
    assert with_runs_counted(text) == text
