import pytest

from tests.support.folding import parsed
from tests.support.histories import TOOLS, opening, step
from trimtab.conversation.checks import BrokenPromise, check_promises
from trimtab.conversation.model import Call, Entry, Message, Prompt, Role

CHOICE = {"type": "function", "function": {"name": "run_command"}}
CONVERSATION = parsed({"messages": opening() + step(0, "a", "b"), "tools": TOOLS, "tool_choice": CHOICE}).conversation
WHOLE = Prompt.unchanged(CONVERSATION)
SYSTEM, TASK, TURN, FIRST, SECOND = WHOLE.entries


def edited(entry):
    return Entry(entry.message.with_text("other"), entry.source, edited=True)


BROKEN = {
    "system message was added": [SYSTEM, Entry(Message(Role.SYSTEM, "more")), TASK],
    "system message was dropped": [TASK],
    "task lost": [SYSTEM, edited(TASK)],
    "were parted": [SYSTEM, TASK, TURN, FIRST],
    "was edited": [SYSTEM, TASK, edited(TURN), FIRST, SECOND],
    "order": [SYSTEM, TASK, TURN, SECOND, FIRST],
    "no result": [SYSTEM, TASK, Entry(Message(Role.ASSISTANT, calls=(Call("context_recall", "{}"),)))],
}


@pytest.mark.parametrize("fault", BROKEN)
def test_each_fault_is_caught(fault):
    with pytest.raises(BrokenPromise, match=fault):
        check_promises(CONVERSATION, Prompt(BROKEN[fault], WHOLE.offers))


def test_only_the_tool_that_tool_choice_names_must_stay():
    check_promises(CONVERSATION, Prompt([SYSTEM, TASK], WHOLE.offers[1:]))
    with pytest.raises(BrokenPromise, match="pruned"):
        check_promises(CONVERSATION, Prompt(WHOLE.entries, WHOLE.offers[:1]))
