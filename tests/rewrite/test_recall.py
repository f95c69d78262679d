import json

import pytest

from trimtab.conversation.model import Call, Message, Role
from trimtab.rewrite.context_tools.recall import recall
from trimtab.rewrite.write.marks import ref_of

RULES = [f"rule {chr(97 + n)} holds" for n in range(20)]
HEADER = "Chunk ID: 4f\nWall time: 0.1 seconds\nProcess exited with code 0\nOutput:\n"


def recalled(arguments, output, whole_step=False, **asked):
    messages = [Message(Role.ASSISTANT, calls=(Call("tool", json.dumps(arguments)),)), Message(Role.RESULT, output)]
    return recall({"ref": ref_of(messages, 0, 1) if whole_step else ref_of(messages, 1), **asked}, messages, 4000)


@pytest.mark.parametrize(
    ("arguments", "output", "hit", "number"),
    [
        ({"cmd": "cat a"}, HEADER + "\n".join(RULES), "11: rule k holds", 11),
        ({"cmd": "sed -n '100,119p' a"}, HEADER + "\n".join(RULES), "110: rule k holds", 110),
        ({"path": "a"}, "\n".join(f"  {n}→{line}" for n, line in enumerate(RULES, 200)), "  210→rule k holds", 210),
    ],
)
@pytest.mark.parametrize("whole_step", [False, True])
def test_search_and_lines_go_by_the_files_numbers(arguments, output, hit, number, whole_step):
    found = recalled(arguments, output, whole_step, search="Rule K").split("\n")[whole_step:]
    assert found[3] == hit and [line[-12:] for line in found] == RULES[7:14]
    lines = recalled(arguments, output, whole_step, lines=f"{number}-{number + 1}").split("\n")[whole_step:]
    assert [line[-12:] for line in lines] == RULES[10:12]


def test_a_gap_between_hits_is_marked():
    assert recalled({}, "\n".join(["seal", *RULES, "seal"]), search="seal").split("\n")[3:6] == [
        "4- rule c holds",
        "…",
        "19- rule r holds",
    ]


def test_lines_that_are_not_there_name_those_that_are():
    assert recalled({}, "200\ta\n201\tb", lines="1-5").endswith("Its lines are 200-201.")


def test_an_argument_comes_back_as_it_was_written():
    patch = '*** Begin Patch\n-\tprint("a\\n")\n+\tprint("b")\n*** End Patch'
    assert patch in recalled({"input": patch}, "Done.", whole_step=True)
