"""Finds a history's journal and saves it: in the store, and in this worker's memory for when the store is out of reach.

Each request leaves a *head* under its step's name, which points at the journal as it then stood. A *twin* is another
request for the same step: a retry, or a run that reads alike. So at an opening, beside a twin, and after hidden turns,
a head is also left under the reply that it got, and the next request looks there first. A journal's entries never
change, so none is ever mixed with another.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from trimtab.conversation.cache import BoundedCache
from trimtab.conversation.memos import Caches, Use
from trimtab.engine.journal.account import Account
from trimtab.engine.journal.chain import LATEST_REPLIES, Chain
from trimtab.engine.journal.entries import JournalEntry, UnreadableEntry
from trimtab.engine.journal.journal import Journal
from trimtab.engine.offload import computed
from trimtab.rewrite.apply import with_system_prompt
from trimtab.rewrite.view import View
from trimtab.store.base import Store
from trimtab.telemetry.record import RequestRecord

Stored = TypeVar("Stored", bound=Struct)

# Where the last step left no head, so many earlier ones are looked for in the first call, and in each later call.
NEAR_STEPS, STEPS_A_CALL = 8, 200
# What it takes to apply an entry again, in new characters that take as long to count and cut.
ENTRY_CHARS = 150


class Head(Struct, frozen=True, omit_defaults=True):
    """A stored format."""

    account: Account
    checkpoint: bytes = b""  # the id of the last one
    tail: tuple[JournalEntry, ...] = ()
    parent: bytes = b""  # the id of the journal that its request found
    inherited: int = 0  # how many entries that request began from; the others are its own
    terms: bytes = b""  # a digest of the policy, the key and the client's window, which a retry must share
    answered: bool = False
    agreed: int | None = None  # as in `Journal`, until the store has it


class _Checkpoint(Struct, frozen=True, array_like=True):
    earlier: tuple[bytes, ...]  # the ids of all before it
    entries: tuple[JournalEntry, ...]


class _Names(NamedTuple):
    """Where one head may stand, the surest first. An empty name is not used."""

    by_detail: str
    by_key: str
    for_anyone: str


@dataclass(frozen=True, slots=True)
class Journals:
    """What one worker holds of all conversations. It may vanish at any time."""

    writes: bool
    replayed: BoundedCache[bytes, Journal]  # by id
    copies: BoundedCache[str, bytes]  # by the store's key
    systems: BoundedCache[bytes, bytes]

    @classmethod
    def within(cls, caches: Caches, writes: bool) -> "Journals":
        return cls(writes, *(caches.by_use[use] for use in (Use.JOURNALS, Use.JOURNAL_COPIES, Use.SYSTEM_PROMPTS)))


class Found(NamedTuple):
    """The latest earlier step of a history that left a head."""

    journal: Journal
    account: Account | None = None  # None for a history that was never seen
    is_unsent: bool = False  # that step was never sent as it is here: the client has since reworded its ending
    repeat: Head | None = None  # of a request for this very step: an earlier try, or a run that reads alike

    @property
    def is_lost(self) -> bool:
        """The store has the head, and has dropped a part of the journal that it points at."""
        return self.account is not None and not self.journal.entries

    @property
    def was_edited(self) -> bool:
        """Whether what went upstream may differ from the client's history."""
        return (
            self.account is not None and not self.account.shadow and (self.is_lost or bool(self.journal.view.decisions))
        )


class Storage:
    """One request's way to its conversation's journal."""

    def __init__(
        self, store: Store, journals: Journals, chain: Chain, key: str, terms: bytes, record: RequestRecord
    ) -> None:
        """`key` is a digest of the caller's."""
        self._store, self._journals, self._chain, self._key, self._record = store, journals, chain, key, record
        self.terms, self.is_shared = terms, True  # until the store fails
        self._has_twin = False
        self._held: bytes = b""  # the id of the journal that this worker keeps in memory for the conversation

    async def find(self, last_round: bool) -> Found:
        """`last_round`: a repeat is to be of the earlier request's last round, with its hidden turns."""
        chain, step = self._chain, self._chain.newest - 1
        own = [self._last_round_name()] * last_round + list(filter(None, self._names(chain.newest)))
        earlier = self._names_after_reply(step) if step >= 0 else []
        stored = await self._read([*own, *earlier])
        (repeat, _), (head, is_stored) = self._first_head(own, stored), self._first_head(earlier, stored)
        self._has_twin, is_unsent = repeat is not None, False
        if head is None and step > 0 and (step := await self._latest_step_with_head()) >= 0:
            earlier, unsent = self._names_after_reply(step), [self._unsent_name(step)]
            stored = await self._read([*earlier, *unsent])
            is_unsent = self._first_head(earlier, stored)[0] is None
            head, is_stored = self._first_head(unsent if is_unsent else earlier, stored)
        if head and (journal := await self.journal_of(head, is_stored)):
            self._held = journal.id
            return Found(journal, head.account, is_unsent, repeat)
        return Found(Journal(), head.account if head and not head.account.shadow else None, repeat=repeat)

    async def journal_of(self, head: Head, is_stored: bool = False) -> Journal | None:
        """None if a part of it is lost or cannot be read."""
        chain, journal = self._chain, self._in_memory(head.tail[-1].nonce if head.tail else head.checkpoint)
        if journal is None:
            if (entries := await self._entries_of(head)) is None:
                return None
            known = (self._in_memory(entry.nonce) for entry in reversed(entries[-4 * NEAR_STEPS :]))
            start = next(filter(None, known), Journal())
            new = entries[len(start.entries) :]
            try:
                journal = await computed(lambda: start.replayed(new, chain), ENTRY_CHARS * len(new))
            except UnreadableEntry as error:
                self._record.stage_failed("journal", error)
                return None
            if self._journals.writes:
                self._journals.replayed.discard(start.id)
        view, count = with_system_prompt(journal.view, chain.conversation), len(journal.entries)
        agreed = count if is_stored or head.agreed is None else head.agreed
        return replace(journal, view=view, stored=len(journal.checkpoints) * is_stored, agreed=agreed)

    def heads(self, head: Head, journal: Journal) -> dict[str, Head]:
        """For the newest step, whatever its reply."""
        return dict.fromkeys(self._names_for(journal.view), head)

    def reply_heads(self, head: Head, journal: Journal, replies: tuple[str, str], hidden: bool) -> dict[str, Head]:
        """For only those histories that go on from this reply."""
        step, (unique, said) = self._chain.newest, replies
        names = self._names_for(journal.view, said)
        names += [self._chain.name(step) + unique] * bool(unique) + [self._last_round_name()] * hidden
        return dict.fromkeys(names, head)

    def unsent_heads(self, head: Head) -> dict[str, Head]:
        """For the step before, which we have only worked out. A client that rewords each ending comes back to it."""
        return {self._unsent_name(self._chain.newest - 1): head}

    def remember(self, journal: Journal, heads: Mapping[str, Head]) -> dict[str, bytes]:
        """Keeps them in this worker. Gives what the store lacks."""
        values, journals = self._checkpoints_of(journal), self._journals
        values |= {name: msgspec.msgpack.encode(head) for name, head in heads.items()}
        if journals.writes:
            journals.replayed.discard(self._held)
            journals.replayed.put(journal.id, journal, _bytes_held(journal))
            self._held = journal.id
            for name, value in values.items():
                journals.copies.put(name, value, len(value))
        return values

    async def write(self, values: Mapping[str, bytes]) -> bool:
        """False if the store did not take them."""
        with self._record.failing_open("journal"):
            await self._store.write(values, {})
            self.is_shared = True
            return True
        self.is_shared = False
        return False

    def _names(self, step: int, reply: str = "") -> _Names:
        name, detail = self._chain.name(step) + reply, self._chain.detail(step, self._key)
        return _Names(detail and f"{name}:exact:{detail}", f"{name}:{self._key}", name)

    def _names_for(self, view: View, reply: str = "") -> list[str]:
        """Anyone can send a history that reads alike, so notes and hidden turns follow one to another key only by
        what is beyond guessing. A twin's head may stand under the key's name, and is replaced there too.
        """
        chain, step = self._chain, self._chain.newest
        names = self._names(step, reply)
        is_private = bool(view.notes) or any(slot.entry.wire for slot in view.slots)
        is_long = step >= LATEST_REPLIES and not names.by_detail and not self._has_twin
        if is_private and not (chain.is_signed(step) or is_long):
            names = names._replace(for_anyone="")
        elif not self._has_twin:
            names = names._replace(by_key="")
        return list(filter(None, names))

    def _names_after_reply(self, step: int) -> list[str]:
        """The surest first: by the reply's id or a detail, and then by what the reply says before by the step alone."""
        unique, said = self._chain.reply_ids(step)
        replied, bare = self._names(step, said), self._names(step)
        exact = (unique and self._chain.name(step) + unique, replied.by_detail, bare.by_detail)
        return list(filter(None, (*exact, replied.by_key, replied.for_anyone, bare.by_key, bare.for_anyone)))

    def _last_round_name(self) -> str:
        return f"{self._chain.name(self._chain.newest)}:last:{self._key}"

    def _unsent_name(self, step: int) -> str:
        return f"{self._chain.name(step)}:unsent:{self.terms.hex()}"

    def _first_head(self, names: Iterable[str], stored: Mapping[str, bytes]) -> tuple[Head | None, bool]:
        """And whether the store has it. This worker's copy is the newer if its write was lost."""
        for name in names:
            theirs, ours = stored.get(name), self._journals.copies.get(name)
            head, own = _decoded(theirs, Head), None if ours == theirs else _decoded(ours, Head)
            if own and (not head or (own.account.at, own.answered) > (head.account.at, head.answered)):
                return own, False
            if head:
                return head, True
        return None, False

    async def _latest_step_with_head(self) -> int:
        """Before the last step; -1 if there is none."""
        stop, count = self._chain.newest - 1, NEAR_STEPS
        while stop > 0:
            steps = range(stop - 1, max(stop - count, 0) - 1, -1)
            names = {name: step for step in steps for name in (*self._names(step), self._unsent_name(step)) if name}
            stored = await self._read(list(names))
            for name, step in names.items():
                if name in stored or self._journals.copies.get(name):
                    return step
            stop, count = steps[-1], STEPS_A_CALL
        return -1

    async def _entries_of(self, head: Head) -> list[JournalEntry] | None:
        if not head.checkpoint:
            return list(head.tail)
        (last,) = await self._checkpoints([head.checkpoint])
        earlier = await self._checkpoints(last.earlier) if last else [None]
        if not last or None in earlier:
            return None
        return [*(entry for each in (*earlier, last) if each for entry in each.entries), *head.tail]

    async def _checkpoints(self, ids: Sequence[bytes]) -> list[_Checkpoint | None]:
        names, copies = [self._chain.prefix + each.hex() for each in ids], self._journals.copies
        values = {name: value for name in names if (value := copies.get(name))}
        for name, value in (await self._read([name for name in names if name not in values])).items():
            values[name] = value
            copies.put(name, value, len(value))
        return [_decoded(values.get(name), _Checkpoint) for name in names]

    def _checkpoints_of(self, journal: Journal) -> dict[str, bytes]:
        ends, values = (0, *journal.checkpoints), {}
        for count in range(journal.stored, len(journal.checkpoints)):
            earlier = tuple(journal.entries[end - 1].nonce for end in ends[1 : count + 1])
            entries = journal.entries[ends[count] : ends[count + 1]]
            values[self._chain.prefix + entries[-1].nonce.hex()] = msgspec.msgpack.encode(_Checkpoint(earlier, entries))
        return values

    def _in_memory(self, journal_id: bytes) -> Journal | None:
        """A view holds the client's tools, so it is of no use once they have changed."""
        journal, toolset = self._journals.replayed.get(journal_id), self._chain.conversation.toolset
        return journal if journal and journal.view.declared == toolset.digest else None

    async def _read(self, names: Sequence[str]) -> dict[str, bytes]:
        if names and self.is_shared:
            with self._record.failing_open("journal"):
                values = await self._store.read(names)
                return {name: value for name, value in zip(names, values, strict=True) if value}
            self.is_shared = False
        return {}


def head_of(journal: Journal, account: Account, **fields: object) -> Head:
    checkpoint = journal.entries[journal.checkpoints[-1] - 1].nonce if journal.checkpoints else b""
    agreed = journal.agreed if journal.agreed < len(journal.entries) else None
    return msgspec.structs.replace(Head(account, checkpoint, journal.tail, agreed=agreed), **fields)


def _decoded(value: bytes | None, kind: type[Stored]) -> Stored | None:
    with suppress(msgspec.DecodeError):
        return msgspec.msgpack.decode(value, type=kind) if value else None
    return None


def _bytes_held(journal: Journal) -> int:
    """Roughly. The client's messages are counted too, though the cache of parsed messages mostly shares them."""
    view = journal.view
    sets = (value for memo in view.memos.values() for value in memo if isinstance(value, frozenset | dict))
    indexes = sum(getattr(value, "nbytes", 0) for memo in view.memos.values() for value in memo)
    remembered = sum(map(len, sets)) + len(view.decisions) + 2 * len(journal.entries)
    return 2000 + indexes + 5 * view.received + 600 * view.end + 120 * remembered
