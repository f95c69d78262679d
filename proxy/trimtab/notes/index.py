"""One team's notes in memory, shelved by who may see them, and searched with a bounded amount of work.

A search reads only the shelves that its scope sees, so other people's notes sway neither its results nor its scores.
"""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import islice
from sys import getsizeof

from trimtab.conversation.ranking import Bm25, rarity, strength, terms
from trimtab.notes.notes import Note, Scope

CANDIDATES = 64
VISITS = 3_000
EDGE_TERMS = 16
NOTE_BYTES, TERM_BYTES, VOCABULARY_BYTES, SHELF_BYTES = 600, 100, 300, 1_000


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
        self._shelves: dict[str, dict[str, Shelf]] = {}  # By conversation, then by user.

    def notes(self) -> list[Note]:
        return list(self._notes.values())

    def put(self, note: Note, its_terms: Sequence[str]) -> None:
        self.remove(note.id)
        by_user = self._shelves.setdefault(note.conversation, {})
        if note.user not in by_user:
            by_user[note.user] = Shelf()
            self.size += SHELF_BYTES
        shelf = by_user[note.user]
        self._notes[note.id] = shelf.notes[note.id] = note
        if note.key:
            shelf.by_key[note.key] = note
        known = shelf.ranking.vocabulary
        shelf.ranking.add(note.id, its_terms)
        self.size += _footprint(note, shelf) + VOCABULARY_BYTES * (shelf.ranking.vocabulary - known)

    def remove(self, note_id: str) -> None:
        if note := self._notes.pop(note_id, None):
            by_user = self._shelves[note.conversation]
            shelf = by_user[note.user]
            footprint, known = _footprint(note, shelf), shelf.ranking.vocabulary
            del shelf.notes[note_id]
            shelf.ranking.remove(note_id)
            self.size -= footprint + VOCABULARY_BYTES * (known - shelf.ranking.vocabulary)
            if shelf.by_key.get(note.key) is note:
                del shelf.by_key[note.key]
            if not shelf.notes:
                del by_user[note.user]
                self.size -= SHELF_BYTES
            if not by_user:
                del self._shelves[note.conversation]

    def view(self, scope: Scope) -> "View":
        conversations = sorted(self._shelves.keys() & {"", scope.conversation, *scope.lineage})
        users = sorted({"", scope.user})
        shelves = {
            (conversation, user): self._shelves[conversation][user]
            for conversation in conversations
            for user in users
            if user in self._shelves[conversation]
        }
        return View(shelves, self._notes)


@dataclass(frozen=True, slots=True)
class View:
    """What one scope sees, by (conversation, user). Good until the index next changes."""

    shelves: dict[tuple[str, str], Shelf]
    by_id: Mapping[str, Note]

    def notes(self) -> list[Note]:
        return [note for shelf in self.shelves.values() for note in shelf.notes.values()]

    def conversation_notes(self) -> list[Note]:
        shelves = (shelf for (conversation, _), shelf in self.shelves.items() if conversation)
        return [note for shelf in shelves for note in shelf.notes.values()]

    def sees(self, note_id: str) -> bool:
        note = self.by_id.get(note_id)
        return note is not None and (note.conversation, note.user) in self.shelves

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
            ranking = self.shelves[note.conversation, note.user].ranking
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
