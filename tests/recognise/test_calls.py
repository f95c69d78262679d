import json

import pytest

from trimtab.recognise.calls import first_line_printed, only_searches, reads_a_file
from trimtab.recognise.source_text import shows_source


@pytest.mark.parametrize(
    ("name", "arguments", "reads", "searches", "first"),
    [
        ("Read", {"file_path": "a.py"}, True, False, 1),
        ("Grep", {"pattern": "rate"}, True, True, 1),
        ("bash", {"command": "rg -n rate src | head"}, False, True, 1),
        ("bash", {"command": "rg -n rate src; cat hits.txt"}, True, False, 1),
        ("exec_command", {"cmd": "sed -n '40,90p' a.py"}, True, False, 40),
        ("exec_command", {"cmd": "sed -n '40,90p' a.py && sed -n '5,9p' b.py"}, True, False, 1),
        ("read_pdf", {"path": "a.pdf"}, False, False, 1),
        ("get_order", {"id": "A1"}, False, False, 1),
    ],
)
def test_what_a_call_does(name, arguments, reads, searches, first):
    text = json.dumps(arguments)
    assert (reads_a_file(name, text), only_searches(name, text), first_line_printed(text)) == (reads, searches, first)


@pytest.mark.parametrize(
    ("text", "is_source"),
    [
        ("1\tx = 1\n2\ty = 2", True),
        ("a.py:3:x = 1", True),
        ("@@ -1 +1 @@\n-a\n+b", True),
        ("12:30:01 started\n12:30:02 done", False),
    ],
)
def test_source_is_known_by_its_lines(text, is_source):
    assert shows_source(text) == is_source
