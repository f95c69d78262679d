"""One request's way through the fold, resumed from the state that an earlier request left in the cache."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from hashlib import blake2b
from itertools import takewhile
from typing import NamedTuple

from trimtab.conversation.cache import BoundedCache
from trimtab.conversation.model import Call, Conversation, Entry, Message, Role, digest_of
from trimtab.conversation.steps import Kind, lineage_of, parts_of, request_in, step_ends
from trimtab.rewrite.choices import Choice
from trimtab.rewrite.fold import advance
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.state import FoldState, Slot

REPLY_CHARS = 64
# A shorter id, such as call_0, may be a server's counter, which every conversation shares.
UNIQUE_ID_CHARS = 12
NONCE_TOKENS = 32
# A call that the client wrote out as text, as smolagents does.
_SPELLED_CALL = re.compile(rf"""["']id["']: ?["']([\w-]{{{UNIQUE_ID_CHARS},}})["'], ?["']type["']: ?["']function""")


class Checkpoint(NamedTuple):
    choice: Choice  # of its own step, which a later request may settle otherwise
    state: FoldState
    replies: tuple[str, ...] = ()  # if the choice has hidden turns, the ids of the reply that followed them
    unpinned: tuple[tuple[int, Choice], ...] = ()  # the choices of earlier steps that may not have reached the store


Checkpoints = BoundedCache[str, Checkpoint]


class History:
    """Call `checkpoint_before`, then `settle` with the choices from there on, then `decide` as often as need be."""

    def __init__(
        self,
        conversation: Conversation,
        settings: Settings,
        seed: str,
        checkpoints: Checkpoints,
    ) -> None:
        self.conversation, self.settings = conversation, settings
        self._seed, self._checkpoints = seed, checkpoints
        messages = conversation.messages
        # The start of a reply, written by the client. It never comes back as it is, so it is in no step and no key.
        self._prefill = messages[-1] if len(messages) > 1 and messages[-1].role is Role.ASSISTANT else None
        self.prefill_tokens = self._prefill.tokens if self._prefill else 0
        self._ends = step_ends(messages[:-1] if self._prefill else messages)
        self._chain = _chain_of(messages, self._ends)
        self.newest = len(self._ends) - 1
        self.settled = FoldState()  # as the previous request left it
        self.last_overflow: int | None = None  # the latest step at which `settle` had to fit
        self.failures: list[tuple[str, Exception]] = []
        self.unpinned: dict[int, Choice] = {}  # by step; checkpoints carry them until the store has them

    @cached_property
    def lineage(self) -> list[str]:
        return lineage_of(self.conversation.messages, self._ends)

    def key(self, step: int) -> str:
        return self._seed + self._chain[step]

    def link(self, step: int) -> str:
        """The part of `key` that the history alone decides."""
        return self._chain[step]

    def end_of(self, step: int) -> int:
        return self._ends[step]

    def step_of(self, index: int) -> int:
        return bisect_right(self._ends, index)

    def reply_ids(self, step: int) -> tuple[str, ...]:
        """Of the reply that the client says it got to this step."""
        turn = self.conversation.messages[self._ends[step]]
        spelled = None if turn.calls else _SPELLED_CALL.search(turn.text)
        return (*reply_ids(turn.text, turn.calls), *([digest_of(spelled[1]).hex()] if spelled else []))

    def request_at(self, step: int) -> str:
        start = self._ends[step - 1] if step else 0
        return request_in(self.conversation, parts_of(self.conversation, start, self._ends[step]))

    def checkpoint_before(self, step: int) -> tuple[int, Checkpoint | None]:
        """The latest cached step before this one; -1 if there is none."""
        for earlier in range(step - 1, -1, -1):
            checkpoint = self._checkpoints.get(self.key(earlier))
            if checkpoint and checkpoint.choice.hidden and set(checkpoint.replies).isdisjoint(self.reply_ids(earlier)):
                continue  # another conversation's, which opened alike
            if checkpoint and (state := _with_system_prompt(checkpoint.state, self.conversation.messages)):
                return earlier, checkpoint._replace(state=state)
        return -1, None

    def settle(self, checkpoint: Checkpoint | None, choices: Mapping[int, Choice]) -> None:
        """Folds every step but the newest. `choices` has one for each step after the checkpoint's."""
        if checkpoint and checkpoint.state.step == self.newest - 1:
            self.settled = checkpoint.state
            return
        state = checkpoint.state.copy() if checkpoint else FoldState()
        for step in range(state.step + 1, self.newest):
            advance(state, self.conversation, self.settings, self._ends[step], choices[step])
            self.last_overflow = step if state.report.overflowed else self.last_overflow
        self.settled = self._without_failures(state)
        if self.newest:
            self.keep(choices[self.newest - 1], self.settled, self.reply_ids(self.newest - 1))

    def decide(self, choice: Choice) -> FoldState:
        state, prefill = self.settled.copy(), self._prefill
        advance(state, self.conversation, self.settings, self._ends[-1], choice)
        self._without_failures(state)
        if prefill:
            state.append(Slot(Entry(prefill, state.end), prefill.tokens, prefill, Kind.TURN, state.step, prefill.text))
            state.received += prefill.tokens
        return state

    def keep(self, choice: Choice, state: FoldState, replies: tuple[str, ...] = ()) -> None:
        if self._prefill and state.step == self.newest:
            size = self.prefill_tokens
            state = replace(state, slots=state.slots[:-1], tokens=state.tokens - size, received=state.received - size)
        unpinned = tuple(pair for pair in self.unpinned.items() if pair[0] < state.step)
        self._checkpoints.put(self.key(state.step), Checkpoint(choice, state, replies, unpinned), _bytes_held(state))
        # One step back serves a retry. Older states would only push other conversations out.
        if state.step > 2:
            self._checkpoints.discard(self.key(state.step - 2))

    def _without_failures(self, state: FoldState) -> FoldState:
        self.failures += state.failures
        state.failures = []
        return state


def reply_ids(text: str, calls: Sequence[Call]) -> tuple[str, ...]:
    """Two ways to know a reply again, the surer first. A client may reword it or rename its calls, but seldom both."""
    said = [part for call in calls for part in (call.name, call.arguments)] or ["".join(text.split())[-REPLY_CHARS:]]
    ids = [call.id for call in calls[:1] if len(call.id) >= UNIQUE_ID_CHARS]
    return tuple(digest_of(*parts).hex() for parts in (ids, said) if parts)


def _chain_of(messages: Sequence[Message], ends: Sequence[int]) -> list[str]:
    """For each step, the id that its pins hang on.

    The system prompt is left out, since it may hold a clock or a nonce. Signatures are in: thinking that was signed
    for one conversation is not valid in another that reads alike.
    """
    start = next((index for index, message in enumerate(messages) if message.role is not Role.SYSTEM), 0)
    links = [message.digest + message.signature for message in messages]
    ids, hasher = [], blake2b(digest_size=16)
    for end in ends:
        hasher.update(b"".join(links[start:end]))
        ids.append(hasher.hexdigest())
        start = end
    return ids


def _with_system_prompt(state: FoldState, messages: Sequence[Message]) -> FoldState | None:
    """The cached state under this request's system prompt; None if that differs by more than a clock or a nonce."""
    old = list(takewhile(lambda slot: slot.kind is Kind.SYSTEM, state.slots))
    new = list(takewhile(lambda message: message.role is Role.SYSTEM, messages))
    if len(old) != len(new):
        return None
    for index, (slot, message) in enumerate(zip(old, new, strict=True)):
        if slot.original.digest != message.digest:
            if abs(growth := message.tokens - slot.tokens) > NONCE_TOKENS:
                return None
            intact, state = state.intact, replace(state.copy(), intact=0, received=state.received + growth)
            state.opening_received += growth
            state.put(index, Slot(Entry(message, index), message.tokens, message, Kind.SYSTEM, 0, message.text), "")
            state.intact = intact
    return state


def _bytes_held(state: FoldState) -> int:
    """Roughly. Slots keep each result's original, and two states of a conversation share nearly everything."""
    held = state.received if not state.recap.steps else sum(slot.original.tokens for slot in state.slots)
    sets = (value for memo in state.memos.values() for value in memo if isinstance(value, frozenset))
    remembered = sum(map(len, sets)) + len(state.decisions)
    indexes = sum(getattr(value, "nbytes", 0) for memo in state.memos.values() for value in memo)
    return 2000 + indexes + 5 * held + 600 * len(state.slots) + 120 * remembered
