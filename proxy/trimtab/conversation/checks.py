"""The promises that every rewritten prompt is checked against before it is sent.

A client's history may be invalid already. It is the client's, so we check only that we added no fault.
"""

from trimtab.conversation.model import Conversation, Prompt, Role
from trimtab.conversation.steps import Kind, parts_of, task_index

# These are read for every message of every request, and an enum's attributes are slow to look up.
_SYSTEM, _USER, _ASSISTANT, _RESULT = Role.SYSTEM, Role.USER, Role.ASSISTANT, Role.RESULT


class BrokenPromise(Exception):
    pass


def check_promises(conversation: Conversation, prompt: Prompt) -> None:
    _check_edits(conversation, prompt)
    _check_survivors(conversation, prompt)
    _check_tools(conversation, prompt)


def _check_edits(conversation: Conversation, prompt: Prompt) -> None:
    owed, messages = 0, conversation.messages
    for message, source, edited, _, _, _, _ in prompt.entries:
        role = message.role
        if source is None:
            _require(role is not _SYSTEM, "a system message was added")
            _require((role is _RESULT) == (owed > 0), "a hidden call and its result were parted")
            owed += len(message.calls) - (role is _RESULT)
        elif owed:
            break
        elif edited and role is not _RESULT and role is not _USER:
            raise BrokenPromise("a system or assistant message was edited")
        elif role is not messages[source].role:
            raise BrokenPromise("a message changed its role")
    _require(not owed, "a hidden call has no result")


def _check_survivors(conversation: Conversation, prompt: Prompt) -> None:
    sources = [entry.source for entry in prompt.entries if entry.source is not None]
    kept = set(sources)
    _require(sources == sorted(kept), "messages changed their order")
    task = task_index(conversation.messages)
    turn: int | None = None
    for index, message in enumerate(conversation.messages):
        role = message.role
        if role is _ASSISTANT:
            turn = index
        elif role is _RESULT and turn is not None and (index in kept) != (turn in kept):
            raise BrokenPromise("a call and its result were parted")
        elif role is _SYSTEM and index not in kept:
            raise BrokenPromise("a system message was dropped")
    if task is not None and _needs_its_task(conversation, task):
        shown = next((entry.message.text for entry in prompt.entries if entry.source == task), None)
        _require(shown is not None and shown.startswith(conversation.messages[task].text), "the task lost its text")


def _needs_its_task(conversation: Conversation, task: int) -> bool:
    """Whether this is a run from its first step on, or a lone message. A chat's opening may be cut or collapsed."""
    messages = conversation.messages
    later = [index for index in range(task + 1, min(task + 8, len(messages))) if messages[index].role is not _SYSTEM]
    if conversation.toolset.tools or not later:
        return True
    first_step = parts_of(conversation, later[0], later[:2][-1] + 1)
    return any(part.kind is Kind.RESULT for part in first_step)


def _check_tools(conversation: Conversation, prompt: Prompt) -> None:
    tools = conversation.toolset.tools
    offered = {offer.source for offer in prompt.offers}
    if len(offered - {None}) < len(tools):
        needed = {index for index, tool in enumerate(tools) if tool.fixed or tool.name in conversation.chosen_tools}
        _require(needed <= offered, "a tool that the request needs was pruned")
        _require(bool(offered) or not conversation.must_call, "a call is required, and no tool is left")


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise BrokenPromise(fault)
