"""Names each step of a history by a hash of all that came before it."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from hashlib import blake2b
from itertools import takewhile

from trimtab.conversation.cache import BoundedCache
from trimtab.conversation.model import Call, Conversation, Message, Role, digest_of
from trimtab.conversation.steps import lineage_of, parts_of, request_in, step_ends
from trimtab.recognise.clocks import without_clocks

# A reply with no calls is known by its end, since hidden rounds may have added to its start.
REPLY_CHARS = 64
# So many replies of a model are beyond guessing even with no signature and no unique id in them.
LATEST_REPLIES = 3
# A shorter id, such as call_0, may be a server's counter, which every conversation shares.
UNIQUE_ID_CHARS = 12
# A call that the client wrote out as text, as smolagents does.
_SPELLED_CALL = re.compile(rf"""["']id["']: ?["']([\w-]{{{UNIQUE_ID_CHARS},}})["'], ?["']type["']: ?["']function""")


class Chain:
    """It is made from the history, the system prompt less its clocks, and the owner's labels.

    The policy, the mode, the model, the release and the key are left out, since any of them may change in mid-run.
    Signatures are in: thinking that was signed for one conversation is not valid in another that reads alike.
    """

    def __init__(self, conversation: Conversation, owner: Sequence[str], systems: BoundedCache[bytes, bytes]) -> None:
        self.conversation, messages = conversation, conversation.messages
        # The start of a reply, written by the client. It never comes back as it is, so it is in no step.
        self.prefill = messages[-1] if len(messages) > 1 and messages[-1].role is Role.ASSISTANT else None
        self.ends = step_ends(messages[:-1] if self.prefill else messages)
        self.newest = len(self.ends) - 1
        system = [_steady_digest(each, systems) for each in takewhile(lambda each: each.role is Role.SYSTEM, messages)]
        links, start = [message.digest + message.signature for message in messages], len(system)
        self._exact_system = links[:start]
        hasher, self._hashes = blake2b(digest_of(*owner, *system), digest_size=32), []
        for end in self.ends:
            hasher.update(b"".join(links[start:end]))
            self._hashes.append(hasher.digest())
            start = end
        # What stands in braces picks the hash slot of a Redis cluster, so one conversation's keys stay together.
        self.prefix = f"j:{{{self._hashes[0][:8].hex()}}}:"

    def name(self, step: int) -> str:
        return self.prefix + self._hashes[step][:16].hex()

    def secret(self, step: int) -> bytes:
        """The other half of the step's hash. It is never stored, so only who holds the history has it."""
        return self._hashes[step][16:]

    @cached_property
    def lineage(self) -> list[str]:
        """For each step, the id by which stored notes know its history."""
        return lineage_of(self.conversation.messages, self.ends)

    def step_of(self, index: int) -> int:
        return bisect_right(self.ends, index)

    def request_at(self, step: int) -> str:
        start = self.ends[step - 1] if step else 0
        return request_in(self.conversation, parts_of(self.conversation, start, self.ends[step]))

    def reply_ids(self, step: int) -> tuple[str, str]:
        """Of the reply that the client says it got to this step."""
        turn = self.conversation.messages[self.ends[step]]
        return _unique_id(turn), reply_ids(turn.text, turn.calls)[1]

    def detail(self, step: int, key: str) -> str:
        """Tells apart runs that share this step's name, by what names leave out because some clients change it.

        That is the last unique id in the latest replies, or in a short history the key and the system prompt with its
        numbers. Empty if there is neither, or if a signature tells the runs apart.
        """
        if self.is_signed(step):
            return ""
        call_id = next(filter(None, map(_unique_id, self._latest_replies(step))), "")
        return call_id or (digest_of(key, *self._exact_system).hex() if step < LATEST_REPLIES else "")

    def is_signed(self, step: int) -> bool:
        """Whether the step's name holds a signature, which only its owner has been given."""
        return any(turn.signature for turn in self._latest_replies(step))

    def _latest_replies(self, step: int) -> list[Message]:
        return [self.conversation.messages[end] for end in reversed(self.ends[max(step - LATEST_REPLIES, 0) : step])]


def reply_ids(text: str, calls: Sequence[Call]) -> tuple[str, str]:
    """Two ways to know a reply again: by its call's unique id, if it has one, and by what it says.

    A client may reword a reply or rename its calls, but seldom both.
    """
    said = [part for call in calls for part in (call.name, call.arguments)] or ["".join(text.split())[-REPLY_CHARS:]]
    is_unique = bool(calls) and len(calls[0].id) >= UNIQUE_ID_CHARS
    return digest_of(calls[0].id).hex() if is_unique else "", digest_of(*said).hex()


def _unique_id(turn: Message) -> str:
    if turn.calls:
        return digest_of(turn.calls[0].id).hex() if len(turn.calls[0].id) >= UNIQUE_ID_CHARS else ""
    spelled = _SPELLED_CALL.search(turn.text)
    return digest_of(spelled[1]).hex() if spelled else ""


def _steady_digest(message: Message, known: BoundedCache[bytes, bytes]) -> bytes:
    if (digest := known.get(message.digest)) is None:
        known.put(message.digest, digest := digest_of(without_clocks(message.text)), 0)
    return digest
