"""Only an agent's notice brings a cut file back. A file's new text must never be followed by its old."""

import pytest

from tests.support.edge import CLEARING
from tests.support.folding import folded, texts
from tests.support.histories import TOOLS, opening, prose, step
from trimtab.rewrite.propose import unchanged


@pytest.mark.parametrize(
    ("second", "is_notice"),
    [
        ("File unchanged since last read.", True),
        ("[unchanged]", True),
        ("Datei unverändert.", True),
        ("state: unchanged", False),
        ("12\t    if file.unchanged:\n13\t        return", False),
        ("No changes to make: old_string and new_string are the same", False),
    ],
)
def test_a_short_file_is_not_taken_for_a_notice(second, is_notice):
    read, old = {"path": "state.txt"}, prose("old", 60)
    between = [message for number in (1, 2, 3) for message in step(number, prose(number, 60))]
    messages = [*opening(), *step(0, old, arguments=read), *between, *step(4, second, arguments=read)]
    assert (old in texts(folded(messages, CLEARING, tools=TOOLS))[-1]) == is_notice


def test_each_result_is_looked_at_a_few_times_however_many_notices_follow(monkeypatch):
    looks, real = [], unchanged.says_unchanged
    monkeypatch.setattr(unchanged, "says_unchanged", lambda call, text: looks.append(text) or real(call, text))
    old, notices = (
        prose("old", 20),
        (step(n, "[unchanged]", arguments={"path": "a.py", "limit": n}) for n in range(1, 60)),
    )
    messages = [*opening(), *step(0, old, arguments={"path": "a.py"}), *(each for turn in notices for each in turn)]
    assert old in folded(messages, tools=TOOLS).slots[-1].output and len(looks) < 3 * 60
