"""A request's stem is its history up to the model's last turn. Its ending is the rest, which the client has added."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from trimtab.conversation.model import Message, Role


class Stems(NamedTuple):
    """Places in a history, as counts of leading messages."""

    system: int
    own: int  # equal to `system` until the model has had a turn
    previous: int  # of the request that the model's last turn answered
    previous_end: int


def stems_of(messages: Sequence[Message]) -> Stems:
    system = len(list(takewhile(lambda message: message.role is Role.SYSTEM, messages)))

    def back(end: int, over_turns: bool) -> int:
        while end > system and (messages[end - 1].role is Role.ASSISTANT) == over_turns:
            end -= 1
        return end

    # A turn at the very end is the start of the reply, which the client has written.
    own = back(back(len(messages), over_turns=True), over_turns=False)
    previous_end = back(own, over_turns=True)
    return Stems(system, own, back(previous_end, over_turns=False), previous_end)
