"""One request's way through the fold, resumed from the state that an earlier request left in the cache."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from trimtab.conversation.cache import BoundedCache
from trimtab.conversation.model import Conversation, Entry, Role
from trimtab.conversation.steps import Kind, lineage_of, parts_of, request_in, step_ends
from trimtab.rewrite.choices import Choice
from trimtab.rewrite.fold import advance
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.state import FoldState, Slot


class Checkpoint(NamedTuple):
    choice: Choice  # of its own step, which a later request may settle otherwise
    state: FoldState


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
        self.lineage = lineage_of(conversation.messages, self._ends)
        self.newest = len(self._ends) - 1
        self.settled = FoldState()  # as the previous request left it
        self.last_overflow: int | None = None  # the latest step at which `settle` had to fit
        self.failures: list[tuple[str, Exception]] = []

    def key(self, step: int) -> str:
        return self._seed + self.lineage[step]

    def end_of(self, step: int) -> int:
        return self._ends[step]

    def step_of(self, index: int) -> int:
        return bisect_right(self._ends, index)

    def request_at(self, step: int) -> str:
        start = self._ends[step - 1] if step else 0
        return request_in(self.conversation, parts_of(self.conversation, start, self._ends[step]))

    def checkpoint_before(self, step: int) -> tuple[int, Checkpoint | None]:
        """The latest cached step before this one; -1 if there is none."""
        for earlier in range(step - 1, -1, -1):
            if checkpoint := self._checkpoints.get(self.key(earlier)):
                return earlier, checkpoint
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
            self.keep(choices[self.newest - 1], self.settled)

    def decide(self, choice: Choice) -> FoldState:
        state, prefill = self.settled.copy(), self._prefill
        advance(state, self.conversation, self.settings, self._ends[-1], choice)
        self._without_failures(state)
        if prefill:
            state.append(Slot(Entry(prefill, state.end), prefill.tokens, prefill, Kind.TURN, state.step, prefill.text))
            state.received += prefill.tokens
        return state

    def keep(self, choice: Choice, state: FoldState) -> None:
        if self._prefill and state.step == self.newest:
            size = self.prefill_tokens
            state = replace(state, slots=state.slots[:-1], tokens=state.tokens - size, received=state.received - size)
        self._checkpoints.put(self.key(state.step), Checkpoint(choice, state), _bytes_held(state))
        # One step back serves a retry. Older states would only push other conversations out.
        if state.step > 2:
            self._checkpoints.discard(self.key(state.step - 2))

    def _without_failures(self, state: FoldState) -> FoldState:
        self.failures += state.failures
        state.failures = []
        return state


def _bytes_held(state: FoldState) -> int:
    """Roughly. Slots keep each result's original, and two states of a conversation share nearly everything."""
    held = state.received if not state.recap.steps else sum(slot.original.tokens for slot in state.slots)
    sets = (value for memo in state.memos.values() for value in memo if isinstance(value, frozenset))
    remembered = sum(map(len, sets)) + len(state.decisions)
    indexes = sum(getattr(value, "nbytes", 0) for memo in state.memos.values() for value in memo)
    return 2000 + indexes + 5 * held + 600 * len(state.slots) + 120 * remembered
