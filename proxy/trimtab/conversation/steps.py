"""The shape of a history: where its steps end, and what part each message plays.

The opening is all that comes before the model first answers. Each later step is one model turn and what answered it,
so every step ends where the client once sent a request.
"""

from collections.abc import Sequence
from enum import StrEnum
from hashlib import blake2b
from typing import NamedTuple

from trimtab.conversation.model import Call, Conversation, Message, Role
from trimtab.recognise import actions

ACTION_CHARS = 2000  # a bound on the text that is kept of an action


class Kind(StrEnum):
    SYSTEM = "system"
    TASK = "task"  # a user message of the opening
    REQUEST = "request"  # something that the user said later
    TURN = "turn"  # the model's
    RESULT = "result"  # of a call, or an observation in a user message


class Part(NamedTuple):
    index: int  # type: ignore[assignment]
    kind: Kind
    call: Call | None = None  # what produced a result; for an action written in text, the name is empty
    follow_up: str = ""  # the user's own words at the end of an observation


def step_ends(messages: Sequence[Message]) -> list[int]:
    start, assistant = task_index(messages) or 0, Role.ASSISTANT
    ends = [index for index, message in enumerate(messages) if message.role is assistant and index > start]
    return [*ends, len(messages)]


def task_index(messages: Sequence[Message]) -> int | None:
    """The first user message, unless the model was at work before it. A greeting is no work."""
    for index, message in enumerate(messages):
        if message.role is Role.USER:
            return index
        if message.calls or message.role is Role.RESULT:
            break
    return None


def lineage_of(messages: Sequence[Message], ends: Sequence[int]) -> list[str]:
    """For each step, an id of the history up to its end."""
    digests = [message.digest for message in messages]
    ids, hasher, start = [], blake2b(digest_size=16), 0
    for end in ends:
        hasher.update(b"".join(digests[start:end]))
        ids.append(hasher.hexdigest())
        start = end
    return ids


def parts_of(conversation: Conversation, start: int, end: int) -> list[Part]:
    """The messages of one step. Results pair with the turn before them; ids only settle their order within it."""
    parts: list[Part] = []
    turn: Message | None = None
    unanswered: list[Call] = []
    for index in range(start, end):
        message = conversation.messages[index]
        if message.role is Role.SYSTEM:
            parts.append(Part(index, Kind.SYSTEM))
        elif message.role is Role.ASSISTANT:
            turn, unanswered = message, list(message.calls)
            parts.append(Part(index, Kind.TURN))
        elif message.role is Role.RESULT:
            parts.append(Part(index, Kind.RESULT, take_call(unanswered, message.call_id)))
        elif start == 0:
            parts.append(Part(index, Kind.TASK))
        elif turn and parts[-1].kind is Kind.TURN and _is_observation(conversation, turn, message):
            action = Call("", turn.text[-ACTION_CHARS:])
            parts.append(Part(index, Kind.RESULT, action, actions.follow_up_in(turn.text, message.text)))
        else:
            parts.append(Part(index, Kind.REQUEST))
    return parts


def request_in(conversation: Conversation, parts: Sequence[Part]) -> str:
    """What the user said in these parts."""
    said = [
        conversation.messages[part.index].text if part.kind in (Kind.TASK, Kind.REQUEST) else part.follow_up
        for part in parts
    ]
    return "\n".join(filter(None, said))


def take_call(unanswered: list[Call], call_id: str) -> Call | None:
    if not unanswered:
        return None
    return unanswered.pop(next((place for place, call in enumerate(unanswered) if call.id == call_id), 0))


def is_briefed_action(conversation: Conversation, turn: Message) -> bool:
    """Whether `turn` looks like an action, in a history whose opening says that actions are run.

    It tells an agent whose observations carry no label.
    """
    return any(
        actions.is_briefed_action(turn.text, message.text, message.role is Role.SYSTEM)
        for message in conversation.messages[:2]
    )


def _is_observation(conversation: Conversation, turn: Message, answer: Message) -> bool:
    first = conversation.messages[0]
    system = first.text if first.role is Role.SYSTEM else ""
    return not turn.calls and actions.is_observation(turn.text, answer.text, system, bool(conversation.toolset.tools))
