import random

import pytest

from trimtab.conversation.model import Call
from trimtab.rewrite.compact.hits import with_hits_grouped
from trimtab.rewrite.compact.results import compact_result
from trimtab.rewrite.excerpt.select import excerpt

SEARCH = Call("bash", '{"command": "rg -n rate src"}')
HITS = "\n".join(f"src/depot/{name}.py:{n}:  rate_{name}{n} = 1" for name in ("gate", "dock") for n in range(1, 30))


def ungrouped(text):
    lines, heading = [], ""
    for line in text.split("\n"):
        if line.endswith(".py:"):
            heading = line[:-1]
        else:
            lines.append(heading + line.lstrip("0123456789")[0] + line if line[:1].isdigit() else line)
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(40))
def test_every_hit_can_be_read_back_with_its_file(seed):
    pick, lines = random.Random(seed).choice, []
    for number in range(1, 30):
        path, mark = pick(["a/b-1-c.py", "a/b.py", "d.py"]), pick(":-")
        lines += pick([["--"], ["a remark"], *[[f"{path}{mark}{number}{mark}\t x.py:3: "] * 2] * 6])
    assert ungrouped(with_hits_grouped("\n".join(lines))) == "\n".join(lines)


def test_only_a_search_is_grouped():
    assert compact_result(HITS, SEARCH, lossy=True).startswith("src/depot/gate.py:\n1:  rate_gate1 = 1\n2:")
    assert compact_result(HITS, Call("bash", '{"command": "cat hits.txt"}'), lossy=True) == HITS


def test_the_hits_of_a_search_in_one_file_never_come_under_another():
    assert with_hits_grouped(f"{HITS}\n7:rate") == f"{HITS}\n7:rate"


def test_an_excerpt_keeps_a_hit_under_its_own_file():
    known = {f"rate_{name}{n}" for name in ("gate", "dock") for n in range(30)} - {"rate_dock9"}
    lines = excerpt(with_hits_grouped(HITS), 2000, SEARCH, known, set()).text.split("\n")
    assert [line for line in lines[: lines.index("9:  rate_dock9 = 1")] if ".py" in line][-1] == "src/depot/dock.py:"
