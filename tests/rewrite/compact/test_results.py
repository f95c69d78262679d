import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from trimtab.conversation.model import Call
from trimtab.conversation.tokens import count_tokens
from trimtab.rewrite.compact.padding import with_yaml_unfolded
from trimtab.rewrite.compact.results import compact_result

PARTS = [
    {"part_number": f"P-{n}", "stock": {"shelf": "top left", "count": n}, "barcode": f"00{n}", "fragile": n == 2}
    for n in (1, 2, 3)
]
PRETTY = json.dumps(PARTS, indent=2)
TABLE = """[3 rows:
part_number|stock.shelf|stock.count|barcode|fragile
P-1|top left|1|"001"|false
P-2|top left|2|"002"|true
P-3|top left|3|"003"|false
]"""
CODE = "".join(f'def greet_{n}(name):\n    print("hello,\\n", name)   \n\n\n' for n in range(8))


def call(name, **arguments):
    return Call(name, json.dumps(arguments))


def test_like_objects_become_a_table():
    assert compact_result(PRETTY, call("list_parts", shelf="top"), lossy=False) == TABLE


def test_a_python_repr_becomes_the_same_table():
    expected = TABLE.replace('"', "'").replace("false", "False").replace("true", "True")
    assert compact_result(f"Observation:\n{PARTS!r}", None, lossy=False) == f"Observation:\n{expected}"


def test_values_keep_their_spelling():
    text = '{ "a": 1.10, "a": 1e3, "big": 123456789012345678901234567890, "gap": "x' + " " * 30 + 'y", "z": -0.0 }'
    expected = '{"a":1.10,"a":1e3,"big":123456789012345678901234567890,"gap":"x' + " " * 30 + 'y","z":-0.0}'
    assert compact_result(text, None, lossy=True) == expected


def test_letters_are_unescaped_but_invisible_characters_are_not():
    text = json.dumps({"city": "Москва 東京 😀", "odd": "\u200b\ud800\x00"})
    assert compact_result(text, None, lossy=False) == '{"city":"Москва 東京 😀","odd":"\\u200b\\ud800\\u0000"}'


def test_layers_of_escapes_are_peeled():
    text = f"Reply(text={json.dumps({'body': PRETTY})!r})"
    assert compact_result(text, None, lossy=False) == f'Reply(text=````\n{{"body":```\n{TABLE}\n```}}\n````)'


def test_a_payload_sent_as_text_and_as_data_is_shown_once():
    compact = compact_result(json.dumps({"text": PRETTY, "data": PARTS}), None, lossy=False)
    assert compact == f'{{"text":```\n{TABLE}\n```,"data":[the data of the block above]}}'


def test_a_list_that_was_cut_short_is_not_shown_as_whole():
    compact = compact_result(PRETTY[: PRETTY.rindex("left")], None, lossy=False)
    assert compact.startswith("[first 2 rows:\n")
    assert compact.endswith(',{"part_number":"P-3","stock":{"shelf":"top ')


@pytest.mark.parametrize(
    "read",
    [
        call("read_file", path="parts"),
        call("Read", file_path="/srv/parts"),
        call("workspace", command="view", path="/srv/parts.lock"),
        call("fetch_it", target="config/parts.json"),
        call("shell", command="python -m json.tool config/parts.json"),
        call("shell", command="./show --from=parts.json --pretty"),
        call("shell", command="cat parts"),
        call("shell", command="cd /srv && sed -n '1,40p' parts"),
        call("shell", command="cd /srv\nhead -50 parts"),
        call("shell", command=["bash", "-lc", "git -C /srv show HEAD:parts"]),
        call("shell", command=["cat", "parts"]),
        call("shell", command="grep -h -A30 part parts"),
        call("python", code="print(open(name).read())"),
        Call("", "Let me look.\n\n```bash\ncat parts\n```"),
        Call("", "<read_file>\n<path>data/parts.txt</path>\n</read_file>"),
    ],
)
def test_json_read_from_a_file_keeps_every_byte(read):
    text = PRETTY.replace("\n", "\r\n")
    assert compact_result(text, read, lossy=True) is text


@pytest.mark.parametrize(
    "other",
    [
        call("shell", command="curl -s https://example.com/parts.json | head -50"),
        call("shell", command="cat > run.py <<EOF\nprint(parts)\nEOF\npython run.py"),
        call("http_get", path="/v1/parts"),
        call("extract_tables", file_path="catalogue.pdf"),
    ],
)
def test_other_calls_are_not_taken_for_reads(other):
    assert compact_result(PRETTY, other, lossy=False) == TABLE


@pytest.mark.parametrize(
    "source",
    [
        "\n".join(f"{n:6}\t{line}  " for n, line in enumerate(PRETTY.split("\n"), 1)),
        f"--- a/parts\n+++ b/parts\n@@ -1,3 +1,3 @@\n{PRETTY}",
        f"{CODE}\nPARTS = \\\n{PRETTY}",
        f"a/b.py:3:{json.dumps(PARTS)}\na/b.py:9:{json.dumps(PARTS)}",
        f'Traceback:\n  File "a.py", line 3\n    load({json.dumps(PARTS)})\nKeyError',
        f"PARTS = {PRETTY}",
    ],
)
def test_source_is_known_by_its_look_too(source):
    assert compact_result(source, None, lossy=True) is source


def test_code_in_an_envelope_is_shown_as_the_file_holds_it():
    text = json.dumps({"type": "text", "text": CODE})
    peeled = f'{{"type": "text", "text": ```\n{CODE}\n```}}'
    assert compact_result(text, call("read_file", path="greet.py"), lossy=True) == peeled
    assert compact_result(text, call("read_file", path="greet.json"), lossy=True) is text


LOSSY = {
    "colours": ("\x1b[1;32mok\x1b[0m one\r\n\x1b[?25l\x1b[31mbad\x1b[0m two\r\n", "ok one\nbad two\n"),
    "redrawn": (
        "get:  10% (1/10)\rget:  50% (5/10)\rget:  60% (6/10)\rwarning: 1/2 down\rget: 100% (10/10)\nend",
        "get:  60% (6/10)\rwarning: 1/2 down\rget: 100% (10/10)\nend",
    ),
    "bars": (
        "".join(f"{name}: {n}%|██████    | [9it/s]\n" for name in ("fit", "test") for n in (10, 60, 90)),
        "fit: 90%|| [9it/s]\ntest: 90%|| [9it/s]\n",
    ),
    "table": ("| a      | b      |\n|:-------|-------:|\n| left   |      2 |", "|a|b|\n|:---|---:|\n|left|2|"),
}


@pytest.mark.parametrize(("text", "expected"), LOSSY.values(), ids=list(LOSSY))
def test_terminal_noise_goes_only_when_loss_is_allowed(text, expected):
    assert compact_result(text, None, lossy=True) == expected
    assert compact_result(text, None, lossy=False) is text


@pytest.mark.parametrize("text", ["", "Done.", "[1, 2]", "a\t\tc\n1\t\t3\n" * 9, "0 ████ 40%\n1 ██████ 60%\n" * 9])
def test_the_same_string_comes_back_when_there_is_nothing_to_gain(text):
    assert compact_result(text, None, lossy=True) is text


def test_columns_go_only_from_what_ls_printed():
    text = "a.py\t\t  b.py\t   c.py\nd.py\t\t  e.py\t   f.py\n'g  h'\t  i.py"
    narrow = "a.py b.py c.py\nd.py e.py f.py\n'g  h'\t  i.py"
    assert compact_result(text, call("shell", command="cd src && ls -R ."), lossy=True) == narrow
    assert compact_result(text, call("shell", command="ls; ./report"), lossy=True) is text


@given(
    st.lists(st.lists(st.sampled_from(["word", "it's", "a: b", "- x", "\n"]), min_size=30).map(" ".join), min_size=3)
)
def test_unfolded_yaml_means_the_same(texts):
    data = [{"name": "tool", "about": {"long": text}} for text in [*texts, "plain words " * 20 + "end"]]
    folded = yaml.safe_dump(data)
    assert len(with_yaml_unfolded(folded)) < len(folded)
    assert yaml.safe_load(with_yaml_unfolded(folded)) == data


FRAGMENTS = [*"[]{}\"'\\,:=|`\n\r\x1b\x00\ud800 1", "\\n", "\\u12", '"key": ', "[{", "x" * 70, "\n{", "()"]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=60).map("".join), st.booleans())
def test_any_text_is_served_and_never_grows(text, lossy):
    compact = compact_result(text, Call("", text), lossy)
    assert compact is text or count_tokens(compact) < count_tokens(text)


@pytest.mark.parametrize("unit", ["[", '{"a":', '"', "\\", "a", "\ud800", "\x1b[", '="a', "[1,"])
def test_a_megabyte_of_one_thing_is_served_with_nothing_lost(unit):
    text = unit * (1_000_000 // len(unit))
    assert compact_result(text, None, lossy=True) is text


def test_a_result_of_codes_alone_is_not_left_blank():
    text = "\x1b[0m\x1b[2K   \x1b[0m\n" * 9
    assert compact_result(text, None, lossy=True) is text
