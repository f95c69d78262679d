"""A conversation's journal as a value: its entries, and the view that they give."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from trimtab.engine.journal.chain import Chain
from trimtab.engine.journal.entries import JournalEntry, UnreadableEntry, packed, unpacked
from trimtab.rewrite.apply import apply_in_place
from trimtab.rewrite.decide import Decided
from trimtab.rewrite.view import View

# Each step stores the entries since the last checkpoint again, so these bound a step's write. A cold read takes three
# round trips whatever the length: the step's head, the last checkpoint, and all the earlier ones that it lists.
CHECKPOINT_ENTRIES, CHECKPOINT_BYTES = 8, 1024


@dataclass(frozen=True, slots=True)
class Journal:
    view: View = field(default_factory=View)
    entries: tuple[JournalEntry, ...] = ()
    checkpoints: tuple[int, ...] = ()  # how many entries lie before the end of each
    stored: int = 0  # how many of the checkpoints the store has
    agreed: int = 0  # how many leading entries any worker can read in the store, or would decide alike

    @property
    def id(self) -> bytes:
        return self.entries[-1].nonce if self.entries else b""

    @property
    def tail(self) -> tuple[JournalEntry, ...]:
        return self.entries[self.checkpoints[-1] if self.checkpoints else 0 :]

    def extended(self, decided: Decided, chain: Chain) -> "Journal":
        """`decided` began from this journal's view, and nobody changes its view from here on."""
        entry = packed(decided.changes, max(decided.view.step, 0), decided.view.quoted, chain)
        is_agreed = self.agreed == len(self.entries) and not decided.by_choice
        return replace(self._with([entry]), view=decided.view, agreed=self.agreed + is_agreed)

    def replayed(self, entries: Sequence[JournalEntry], chain: Chain) -> "Journal":
        """Raises `UnreadableEntry`."""
        view = self.view.copy()
        try:
            for entry in entries:
                for change in unpacked(entry, chain):
                    apply_in_place(change, view, chain.conversation)
        except (IndexError, ValueError):
            raise UnreadableEntry from None
        return replace(self._with(entries), view=view, agreed=len(self.entries) + len(entries))

    def _with(self, new: Sequence[JournalEntry]) -> "Journal":
        """Checkpoints follow from the entries alone, so all workers cut them alike."""
        entries, checkpoints = (*self.entries, *new), [0, *self.checkpoints]
        for end in range(len(self.entries) + 1, len(entries) + 1):
            tail = entries[checkpoints[-1] : end]
            if len(tail) >= CHECKPOINT_ENTRIES or sum(len(entry.data) for entry in tail) >= CHECKPOINT_BYTES:
                checkpoints.append(end)
        return replace(self, entries=entries, checkpoints=tuple(checkpoints[1:]))
