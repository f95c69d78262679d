"""Two results that differ in their data never compact to the same text, whatever the layout."""

import json
from itertools import product

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from trimtab.conversation.model import Call
from trimtab.rewrite.compact.results import compact_result

HEADER = ["account", "debit", "credit"]
CELLS = ["", "7", "77", "10%", "82%", "1/2", "5 MB/s", "████", "a b", "null", r"C:\temp\new\trace\run", "é"]
# Compaction acts only where it saves something, so each result has this beside it.
PADDED = json.dumps([{"crate": f"K-{n}", "dock": n} for n in range(40)], indent=4)


def delimited(separator, end):
    return lambda rows: "".join(separator.join(row) + end for row in [HEADER, *rows])


def fixed(pad, edge=""):
    return lambda rows: "\n".join(edge + "".join(pad(cell, 40) for cell in row) + edge for row in [HEADER, *rows])


def markdown(rows):
    return "\n".join("| " + " | ".join(cell.ljust(30) for cell in row) + " |" for row in [HEADER, ["---"] * 3, *rows])


def records(rows):
    return [dict(zip(HEADER, row, strict=True)) for row in rows]


LAYOUTS = {
    **{repr(s + end): delimited(s, end) for s, end in product([",", "\t", "\t ", "|"], ["\n", "\r", "\r\n"])},
    "left": fixed(str.ljust),
    "right": fixed(str.rjust),
    "boxed": fixed(str.ljust, "|"),
    "markdown": markdown,
    "json": lambda rows: json.dumps(records(rows), indent=2),
    "json lines": lambda rows: "\n".join(map(json.dumps, records(rows))),
    "repr": lambda rows: repr(records(rows)),
    "yaml": lambda rows: yaml.safe_dump(records(rows)),
}
WRAPPERS = [
    lambda text: text,
    lambda text: f"\x1b[1mReport\x1b[0m\n{text}",
    lambda text: json.dumps({"stdout": text}),
]


def neighbours(rows, at, cell):
    """The table, and tables that differ from it in one value, in a value's column, or by a row."""
    row = rows[at]
    edits = [[row], [], [row, row], [[row[0], row[2], row[1]]], [[row[1], row[0], row[2]]], [[row[0], cell, row[2]]]]
    return {json.dumps([*rows[:at], *edit, *rows[at + 1 :]]) for edit in edits}


@given(
    st.sampled_from(list(LAYOUTS)),
    st.lists(st.lists(st.sampled_from(CELLS), min_size=3, max_size=3), min_size=4, max_size=8),
    st.integers(0, 3),
    st.sampled_from(CELLS),
)
def test_tables_that_differ_stay_different(layout, rows, at, cell):
    for wrapper in WRAPPERS:
        texts = {f"{PADDED}\n{wrapper(LAYOUTS[layout](json.loads(table)))}" for table in neighbours(rows, at, cell)}
        compacted = {compact_result(text, None, lossy=True) for text in texts}
        assert len(compacted) == len(texts)


@pytest.mark.parametrize(
    "data",
    [
        "".join(f"2024-{n:02},{n * 5}%,{n}/12\r" for n in range(1, 13)),
        "".join(f"cpu {n}%\r" for n in range(10, 90, 10)),
        "████ 40% Ann\r██████ 60% Bob\r",
        "██████ 10 MB/s eth0\n████ 5 MB/s eth1",
        "\r".join(f"{day}/5/2026,https://shop.example/products/item/{day * 77},{day}.50" for day in range(1, 12)),
        "\r".join(f"{day}/03/2026;Container ETA {day + 5}:00;{day * 100}" for day in range(1, 12)),
        "\n".join(f"{'█' * (4 + n)} {n * 10}% ETA {n} days" for n in range(1, 9)),
        "\n".join(f"[{'#' * (4 + n)}] {n * 10}% 2026-03-0{n} commit/sha" for n in range(1, 9)),
        "[\n    1,500,\n    2,500,\n    3,750,\n    4,100\n]",
        "[900, 1,5, 2,75, 3,5, 4,25, 5,5, 6,75]",
        "\n".join(f"host{n} \x1b[{31 if n % 3 else 32}m●\x1b[0m" for n in range(12)),
        "shard 1: 40% [9it/s]\rshard 2: 60% [9it/s]",
        "account\tdebit\tcredit\nA1\t77\t\nA2\t\t77\nA3\t5\t late",
        "A1" + " " * 30 + "77\nA2" + " " * 60 + "77  ",
        "|  X   |\n| X    |",
        "12\x1b[5C34",
        "see \x1b]8;;https://example.com/a\x1b\\the log\x1b]8;;\x1b\\",
        "limit = \x1b[31m10\x1b[m\x1b[32m20\x1b[m",
        "".join(f"key{n}: {'a long line of output ' * 4}and more\n  a second line\n" for n in range(6)),
        r'"D:\teams\release\nightly\tests\regression\network\reports\run7\trace.log"',
        r'"\\builds\teams\release\nightly\tests\regression\network\reports\trace.log"',
        r'"teams\release\nightly\tests\regression\network\reports\run7\trace.log"',
        r'{"log":"D:\teams\release\nightly\tests\regression\network\reports\run7\trace.log"}',
        r'"the angle \theta \times \rho is not \nu \neq \tau, for any of the values given"',
    ],
)
def test_data_that_looks_like_noise_keeps_every_byte(data):
    compact = compact_result(f"{PADDED}\n{data}", None, lossy=True)
    assert compact.startswith("[40 rows:") and compact.endswith(f"\n{data}")


def test_a_tree_in_a_table_keeps_its_indentation():
    plan = "| step       | rows   |\n|------------|--------|\n| join       |     20 |\n|   scan     |      5 |"
    assert compact_result(f"{PADDED}\n{plan}", None, lossy=True).endswith("|---|---|\n| join|20|\n|   scan|5|")


def test_a_word_diff_keeps_its_colours():
    text = "\x1b[36m@@ -1 +1 @@\x1b[m\nthe limit is \x1b[31mnot\x1b[m raised\n" * 9
    assert compact_result(text, Call("shell", '{"command": "git diff --color-words"}'), lossy=True) is text
