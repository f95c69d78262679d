"""The promises, over generated histories in every dialect. Each is judged on the bytes that would be sent."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.folding import Session, fold, parsed
from tests.support.generated import runs
from tests.support.histories import requests_of
from tests.support.wire import CHAT_DIALECTS, PATHS
from trimtab.conversation.checks import check_promises
from trimtab.conversation.model import Role
from trimtab.dialects.base import Overrides
from trimtab.dialects.registry import DIALECTS
from trimtab.rewrite.apply import apply
from trimtab.rewrite.context_tools.recall import arguments_of, recall
from trimtab.rewrite.view import Form, View

policies = st.sampled_from(
    [
        "",
        "extends: lossless",
        "extends: aggressive",
        "cache: {breaks: always}\nresults: {keep_last: 1}",
        "cache: {breaks: always}\nhistory: {keep_last: 2}",
        "history: {summary: off}\ntools: {max: 4}",
    ]
)
limits = st.sampled_from([None, 1500, 2500, 6000])
pytestmark = pytest.mark.parametrize("dialect", CHAT_DIALECTS)


def rewritten(request, dialect, policy, limit, **options):
    """What the client sent and what the upstream would get, each read back from its bytes, and the fold's state."""
    sent = parsed(request, dialect)
    state = fold(sent.conversation, policy, limit, **options)
    check_promises(sent.conversation, state.prompt())
    body = sent.render(state.prompt(), Overrides())
    return sent.conversation, DIALECTS[PATHS[dialect]].parse(body).conversation, state


def of_role(conversation, role):
    return [message for message in conversation.messages if message.role is role]


def is_subsequence(some, everything):
    remaining = iter(everything)
    return all(item in remaining for item in some)


@given(runs())
def test_with_every_policy_off_nothing_changes(dialect, request_):
    conversation = parsed(request_, dialect).conversation
    assert not fold(conversation, "extends: off").prompt().differs_from(conversation)


@given(runs(), policies, limits)
def test_the_prompt_is_valid_on_task_and_fits(dialect, request_, policy, limit):
    sent, seen, state = rewritten(request_, dialect, policy, limit)
    owed = []
    for message in seen.messages:
        if message.role is Role.RESULT:
            assert message.call_id == owed.pop(0)
        else:
            assert not owed
            owed = [call.id for call in message.calls]
    assert not owed
    assert is_subsequence(of_role(seen, Role.ASSISTANT), of_role(sent, Role.ASSISTANT))
    assert of_role(seen, Role.SYSTEM) == of_role(sent, Role.SYSTEM)

    said = [message.text for message in of_role(sent, Role.USER) if message.text.startswith(("The task", "Request"))]
    for text in said[:1] * said[0].startswith("The task") + said[-1:] if said else ():
        assert any(message.text.startswith(text) for message in of_role(seen, Role.USER))
    if limit is None:
        assert all(any(text in message.text for message in seen.messages) for text in said)
    else:
        assert seen.tokens <= limit
    assert state.tokens == seen.tokens


@given(runs(), policies, limits)
def test_all_that_is_cut_leaves_a_mark_and_can_be_fetched_back(dialect, request_, policy, limit):
    sent, seen, state = rewritten(request_, dialect, policy, limit)
    shown = "\n".join(message.text for message in seen.messages)
    recalled = [recall({"ref": ref}, sent.messages, 10**7) for ref in set(re.findall(r"ref=([\w-]+)", shown))]
    slots = {slot.entry.source: slot for slot in state.slots}
    assert sent.toolset.tools or not any(f"ref={slot.ref}" in shown for slot in state.slots if slot.ref)
    for index, message in enumerate(sent.messages):
        if not sent.toolset.tools:
            whole = index in slots and slots[index].form is Form.WHOLE
            assert whole or "n't guess" in (slots[index].body if index in slots else shown)
        elif index in slots and slots[index].form is not Form.WHOLE:
            assert message.text in recalled
        elif index not in slots:
            parts = [message.text, *(v for call in message.calls for v in arguments_of(call.arguments).values())]
            assert any(all(part in text for part in parts if isinstance(part, str)) for text in recalled)
    if state.removed.keys() & {"clear", "cut", "window"} and sent.toolset.tools:
        assert "context_recall" in [tool.name for tool in seen.toolset.tools]
    whole = {slot.ref for slot in state.slots if slot.form is Form.WHOLE}
    assert all(whole.issuperset(slot.points_at) for slot in state.slots)


@given(runs(), policies, limits)
def test_each_step_extends_the_last_unless_it_reports_a_break_and_its_edits_give_it_again(
    dialect, request_, policy, limit
):
    live, before, history = Session(), None, []
    for messages in requests_of(request_["messages"]):
        request = {**request_, "messages": messages}
        # The Messages dialect gathers a late system message at the top, which makes it another conversation.
        if not is_prefix(history, history := parsed(request, dialect).conversation.messages):
            live, before = Session(), None
        if history[-1].role is Role.ASSISTANT or not any(message.role is Role.USER for message in history):
            continue
        sent, seen, state = rewritten(request, dialect, policy, limit, session=live)
        if before:
            assert state.broke or (seen.toolset == before.toolset and is_prefix(before.messages, seen.messages))
        before = seen
        assert apply(live.changes, View(), sent).prompt() == state.prompt()


def is_prefix(start, whole):
    return list(whole[: len(start)]) == list(start)
