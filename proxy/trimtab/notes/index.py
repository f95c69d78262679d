"""One team's notes in memory, shelved by who may see them, and searched with a bounded amount of work.

A search reads only the shelves that its scope sees, so other people's notes sway neither its results nor its scores.
"""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from sys import getsizeof
from typing import NamedTuple

from trimtab.conversation.ranking import Bm25, rarity, strength, terms
from trimtab.notes.notes import Note, Reach, Scope

CANDIDATES = 64
VISITS = 3_000
EDGE_TERMS = 16
NOTE_BYTES, TERM_BYTES, VOCABULARY_BYTES, SHELF_BYTES = 600, 100, 300, 1_000


_NEVER = datetime.max.replace(tzinfo=UTC)


class Place(NamedTuple):
    """Who may see the notes of one shelf. `sender` is None for those that labels alone open."""

    conversation: str
    user: str
    sender: str | None

    @classmethod
    def of(cls, note: Note) -> "Place":
        return cls(note.conversation, note.user, note.sender if note.is_private else None)

    def is_open_to(self, scope: Scope) -> bool:
        if self.user not in ("", scope.user):
            return False
        if self.sender is None or scope.reach is not Reach.OWN:
            return True
        # Where no key made a note, only holding the history that it was made from proves a right to it.
        return self.sender == scope.sender if self.sender else self.conversation in scope.lineage


@dataclass(slots=True)
class Shelf:
    notes: dict[str, Note] = field(default_factory=dict)
    by_key: dict[str, Note] = field(default_factory=dict)
    ranking: Bm25[str] = field(default_factory=Bm25)


@dataclass(frozen=True, slots=True)
class Match:
    note: Note
    relevance: float
    shared_terms: frozenset[str]
    own_terms: Set[str]


def note_terms(note: Note) -> list[str]:
    title = note.source if note.kind == "document" else note.key
    return terms(" ".join((note.text, *note.tags, title, note.evidence)))


class NoteIndex:
    def __init__(self) -> None:
        self.revision = ""
        self.size = 0
        self._notes: dict[str, Note] = {}
        self._shelves: dict[str, dict[Place, Shelf]] = {}  # By conversation first.
        self._next_expiry = _NEVER
        self.expired: set[str] = set()  # hidden here, and still in the store

    def notes(self) -> list[Note]:
        return list(self._notes.values())

    def put(self, note: Note, its_terms: Sequence[str]) -> None:
        self.remove(note.id)
        shelves, place = self._shelves.setdefault(note.conversation, {}), Place.of(note)
        if place not in shelves:
            shelves[place] = Shelf()
            self.size += SHELF_BYTES
        shelf, self._next_expiry = shelves[place], min(self._next_expiry, note.expires or _NEVER)
        self._notes[note.id] = shelf.notes[note.id] = note
        if note.key:
            shelf.by_key[note.key] = note
        known = shelf.ranking.vocabulary
        shelf.ranking.add(note.id, its_terms)
        self.size += _footprint(note, shelf) + VOCABULARY_BYTES * (shelf.ranking.vocabulary - known)

    def remove(self, note_id: str) -> None:
        self.expired.discard(note_id)
        if note := self._notes.pop(note_id, None):
            shelves, place = self._shelves[note.conversation], Place.of(note)
            shelf = shelves[place]
            footprint, known = _footprint(note, shelf), shelf.ranking.vocabulary
            del shelf.notes[note_id]
            shelf.ranking.remove(note_id)
            self.size -= footprint + VOCABULARY_BYTES * (known - shelf.ranking.vocabulary)
            if shelf.by_key.get(note.key) is note:
                del shelf.by_key[note.key]
            if not shelf.notes:
                del shelves[place]
                self.size -= SHELF_BYTES
            if not shelves:
                del self._shelves[note.conversation]

    def expire(self, now: datetime) -> None:
        if now < self._next_expiry:
            return
        ends = {note.id: note.expires for note in self._notes.values() if note.expires}
        self._next_expiry = min((end for end in ends.values() if end > now), default=_NEVER)
        for note_id, end in ends.items():
            if end <= now:
                self.remove(note_id)
                self.expired.add(note_id)

    def view(self, scope: Scope) -> "View":
        whole = scope.reach is Reach.WHOLE_TEAM
        conversations = (
            self._shelves.keys() if whole else self._shelves.keys() & {"", scope.conversation, *scope.lineage}
        )
        shelves = {place: shelf for name in conversations for place, shelf in self._shelves[name].items()}
        # In one order on every replica, since it breaks ties in a search.
        places = sorted((place for place in shelves if whole or place.is_open_to(scope)), key=repr)
        return View({place: shelves[place] for place in places}, self._notes)


@dataclass(frozen=True, slots=True)
class View:
    """What one scope sees, by place. Good until the index next changes."""

    shelves: dict[Place, Shelf]
    by_id: Mapping[str, Note]

    def notes(self) -> list[Note]:
        return [note for shelf in self.shelves.values() for note in shelf.notes.values()]

    def conversation_notes(self) -> list[Note]:
        shelves = (shelf for place, shelf in self.shelves.items() if place.conversation)
        return [note for shelf in shelves for note in shelf.notes.values()]

    def sees(self, note_id: str) -> bool:
        note = self.by_id.get(note_id)
        return note is not None and Place.of(note) in self.shelves

    def under_key(self, key: str) -> list[Note]:
        return [shelf.by_key[key] for shelf in self.shelves.values() if key in shelf.by_key]

    def matches(self, query: Sequence[str], at_least: int = 0) -> list[Match]:
        """The likeliest matches for the query's distinct terms, each with its exact BM25 score."""
        wanted, count, length = set(query), 0, 0
        holders: dict[str, list[dict[str, None]]] = {}
        for shelf in self.shelves.values():
            count, length = count + len(shelf.ranking), length + shelf.ranking.total_length
            for term, ids in shelf.ranking.holders(wanted).items():
                holders.setdefault(term, []).append(ids)
        weights = {term: rarity(sum(map(len, places)), count) for term, places in holders.items()}
        # A question tends to open or close a long message, and must not be crowded out by what is pasted with it.
        edges = {*query[:EDGE_TERMS], *query[-EDGE_TERMS:]}
        order = sorted(holders, key=lambda term: (term not in edges, -weights[term], term))
        found = []
        for note_id in _candidates([ids for term in order for ids in holders[term]], max(CANDIDATES, at_least)):
            note = self.by_id[note_id]
            ranking = self.shelves[Place.of(note)].ranking
            counts, relative_length = ranking.counts(note_id), ranking.length(note_id) * count / length
            shared = counts.keys() & weights.keys()
            relevance = sum(weights[term] * strength(counts[term], relative_length) for term in sorted(shared))
            found.append(Match(note, relevance, frozenset(shared), counts.keys()))
        return found


def _candidates(postings: Sequence[dict[str, None]], limit: int) -> list[str]:
    """The notes worth an exact score: those with the rarest terms, and those that hold the most terms together."""
    tally: Counter[str] = Counter()
    visits = max(VISITS, 2 * limit)
    for ids in postings:
        if visits <= -VISITS:
            break
        if len(ids) <= visits or len(tally) < limit:
            tally.update(islice(reversed(ids), max(visits, limit)))
        else:
            # A common term brings no notes of its own, and only backs those already found.
            tally.update(ids.keys() & tally.keys())
        visits -= min(len(ids), len(tally))
    most_terms = sorted(tally, key=tally.__getitem__, reverse=True)[:limit]
    return list(dict.fromkeys((*most_terms, *islice(tally, limit // 2))))


def _footprint(note: Note, shelf: Shelf) -> int:
    texts = (note.text, note.source, note.key, note.status, note.evidence, note.user, note.conversation, *note.tags)
    return NOTE_BYTES + sum(map(getsizeof, texts)) + TERM_BYTES * len(shelf.ranking.counts(note.id))
