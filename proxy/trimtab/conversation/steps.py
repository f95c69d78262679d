"""The shape of a history: where its steps end, and what part each message plays.

The opening is all that comes before the model first answers. Each later step is one model turn and what answered it,
so every step ends where the client once sent a request.
"""

import re
from collections.abc import Sequence
from enum import StrEnum
from hashlib import blake2b
from typing import NamedTuple

from trimtab.conversation.model import Call, Conversation, Message, Role

ACTION_CHARS = 2000  # a bound on the text that is kept of an action
# Agents without native calls join a follow-up onto the last observation.
FOLLOW_UP = "\nNew task:"

_WRITTEN_CALL = re.compile(
    r"^(?:Action(?: Input)?|Calling tools?):|<(?:function|tool_call|tool_use|invoke|execute|code>)", re.MULTILINE
)
_CLOSING_TAG = re.compile(r"</([\w-]{1,40})>\Z")
_OUTPUT_LABEL = re.compile(
    r"\s{0,8}(?:<(?:\w{1,12}[_-])?(?:returncode|output|stdout|stderr|results?|observation|response|exit_?code)[> ]"
    r"|\[[^\]\n]{1,200}\] Result|(?:observation|call id|exit ?code|std(?:out|err)"
    r"|(?:tool|function|command|execution) (?:result|response|output|logs))(?: of [^\n:]{1,60})?:)",
    re.IGNORECASE,
)
# People open a message with these too.
_WEAK_LABEL = re.compile(r"\s{0,8}(?:error|result|output):", re.IGNORECASE)
_OUTPUT_COMES_BACK = re.compile(
    r"\b(?:(?:will be|is|are|gets?) (?:executed|run)|you(?: will|'ll) (?:receive|see|get|be (?:given|shown))"
    r"|you can (?:interact|execute|run)|wait for (?:an?|the) (?:response|output|result)|observations?)\b",
    re.IGNORECASE,
)
BRIEFING_CHARS = 20_000  # a bound on the text that is searched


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
            _, joint, rest = message.text.rpartition(FOLLOW_UP)
            parts.append(Part(index, Kind.RESULT, Call("", turn.text[-ACTION_CHARS:]), joint and joint + rest))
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

    It tells an agent whose observations carry no label. People write "you can run it" too, so a code block counts
    only where the system prompt says so.
    """
    text, opening = turn.text.strip(), conversation.messages[:2]
    if not (_WRITTEN_CALL.search(text) or (text.startswith("{") and text.endswith("}"))):
        opening = [message for message in opening if message.role is Role.SYSTEM and _final_action(text)]
    return any(_OUTPUT_COMES_BACK.search(message.text[:BRIEFING_CHARS]) for message in opening)


def _is_observation(conversation: Conversation, turn: Message, answer: Message) -> bool:
    """Whether a user message is an action's output. Two signs must agree, since a person's words must not be lost."""
    if turn.calls:
        return False
    labelled = _OUTPUT_LABEL.match(answer.text) is not None
    if (labelled or _WEAK_LABEL.match(answer.text)) and _WRITTEN_CALL.search(turn.text):
        return True
    if conversation.toolset.tools:
        return False
    opener = _final_action(turn.text)
    if labelled:
        return bool(opener) or "```" in turn.text
    first = conversation.messages[0]
    briefing = first.text[:BRIEFING_CHARS] if first.role is Role.SYSTEM else ""
    return bool(opener) and opener in briefing and _OUTPUT_COMES_BACK.search(briefing) is not None


def _final_action(text: str) -> str:
    """How the block that ends this text opens: a code fence with its language, or a tag."""
    text = text.rstrip()
    if text.endswith("```"):
        start = text.rfind("```", 0, len(text) - 3)
        return text[start : start + 40].split("\n")[0].strip() if start >= 0 else ""
    tag = _CLOSING_TAG.search(text[-44:])
    return f"<{tag[1]}" if tag else ""
