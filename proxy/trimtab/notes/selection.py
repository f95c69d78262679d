"""Which notes a message is given: relevance times importance, then the limits of the whole prompt."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from trimtab.conversation.ranking import Bm25, terms
from trimtab.conversation.tokens import count_tokens
from trimtab.notes.index import Match, View
from trimtab.notes.notes import CONFIDENT, Note
from trimtab.notes.passages import PASSAGE_CHARS, passages
from trimtab.notes.relevance import asks_of, bears_on
from trimtab.policy.schema import NotesPolicy

QUERY_EDGE_CHARS = 6_000
EXAMINED = 24
MIN_SHARE_OF_BEST = 0.5
HALF_LIFE_DAYS = 90
LOOK_ALIKE_OVERLAP = 0.5
LOOK_ALIKE_REACH = 8

# Lower ranks win when a limit binds. Rank 1 is for facts and constraints held with less confidence.
_RANKS = {"constraint": 0, "fact": 0, "plan": 2, "working": 2, "example": 2, "document": 2, "episode": 3}
_RANK_WEIGHTS = (1.0, 0.88, 0.77, 0.67)


def query_terms(query: str) -> list[str]:
    """Distinct terms, in order. Of a huge message only the two ends are read."""
    found = terms(_ends_of(query))
    half = len(found) // 2
    # A repeated term keeps the place nearest to an end, since the ends lead the search.
    tail = dict.fromkeys(reversed(found[half:]))
    places = {term: place for place, term in reversed(list(enumerate(found[:half])))}
    places |= {term: len(found) - back for back, term in enumerate(tail) if back < places.get(term, len(found))}
    return sorted(places, key=places.__getitem__)


def search(view: View, query: Sequence[str], limit: int, now: datetime) -> list[Note]:
    return [note for _, note in _ranked(view.matches(query, limit), now)[: max(limit, 0)]]


def select(
    view: View,
    message: str,
    policy: NotesPolicy,
    now: datetime,
    *,
    present: Sequence[tuple[str, str, int]],
    skip_keys: Collection[str],
    room: int | None,
) -> list[Note]:
    query = query_terms(message)
    tokens_left = policy.max_tokens - sum(tokens for _, _, tokens in present)
    tokens_left = tokens_left if room is None else min(tokens_left, room)
    places_left = {"fact": policy.max_facts, "episode": policy.max_episodes}
    for kind, count in Counter(kind for _, kind, _ in present).items():
        if kind in places_left:
            places_left[kind] -= count
    shown = {note_id for note_id, _, _ in present}
    eligible = [
        match
        for match in view.matches(query, policy.top)
        if not (match.note.key and match.note.key in skip_keys)
        and (match.note.id in shown or places_left.get(match.note.kind, 1) > 0)
    ]
    ranked = _ranked(eligible, now)[: max(EXAMINED, policy.top)]
    asks, matches = asks_of(_ends_of(message)) if ranked else [], {match.note.id: match for match in eligible}
    relevant = ((score, note) for score, note in ranked if bears_on(matches[note.id], asks))
    # Notes already shown keep their places among the best, or each follow-up would bring in worse ones.
    best = [note for note in _best(view, relevant, policy.top) if note.id not in shown]
    chosen = []
    for whole in sorted(best, key=_rank):
        note, tokens = _fitted(whole, query, tokens_left)
        if tokens <= tokens_left and places_left.get(note.kind, 1) > 0:
            chosen.append(note)
            tokens_left -= tokens
            if note.kind in places_left:
                places_left[note.kind] -= 1
    return chosen


def task_state(view: View) -> list[Note]:
    """The conversation's constraints, then its plan. A step that was updated keeps its place."""
    notes = [note for note in view.conversation_notes() if note.kind in ("constraint", "plan")]
    current = (note for note in notes if not _is_overridden(view, note))
    return sorted(current, key=lambda note: (note.kind, note.first_created or note.created, note.id))


def _ends_of(message: str) -> str:
    is_huge = len(message) > 2 * QUERY_EDGE_CHARS
    return f"{message[:QUERY_EDGE_CHARS]}\n{message[-QUERY_EDGE_CHARS:]}" if is_huge else message


def _rank(note: Note) -> int:
    return _RANKS[note.kind] or int(note.confidence < CONFIDENT)


def _importance(note: Note, now: datetime) -> float:
    freshness = 0.5 ** (max((now - note.created).days, 0) / HALF_LIFE_DAYS)
    return float(_RANK_WEIGHTS[_rank(note)] * (0.9 + 0.1 * note.confidence) * (0.9 + 0.1 * freshness))


def _ranked(matches: Sequence[Match], now: datetime) -> list[tuple[float, Note]]:
    """Best first. A newer look-alike takes the score of a stale note, and so goes ahead of it."""
    scores = {match.note.id: match.relevance * _importance(match.note, now) for match in matches}
    for stale in sorted(matches, key=lambda match: -scores[match.note.id])[:LOOK_ALIKE_REACH]:
        score = scores[stale.note.id]
        for match in matches:
            if scores[match.note.id] < score and _supersedes(match, stale):
                scores[match.note.id] = score
    notes = sorted((match.note for match in matches), key=lambda note: (scores[note.id], note.created, note.id))
    return [(scores[note.id], note) for note in reversed(notes)]


def _supersedes(newer: Match, older: Match) -> bool:
    if newer.note.created <= older.note.created or _rank(newer.note) > _rank(older.note):
        return False
    if not newer.shared_terms >= older.shared_terms or len(newer.own_terms) > 4 * len(older.own_terms):
        return False
    # Figures are what changes between a note and its update, so they are left out of the comparison.
    old_words = {term for term in older.own_terms if not term.isdecimal()}
    return len(old_words & newer.own_terms) >= LOOK_ALIKE_OVERLAP * min(len(old_words), len(newer.own_terms))


def _best(view: View, ranked: Iterable[tuple[float, Note]], top: int) -> list[Note]:
    by_text: dict[str, Note] = {}
    floor = 0.0
    for score, note in ranked:
        if len(by_text) >= top or score < floor:
            break
        if not _is_overridden(view, note):
            floor = floor or score * MIN_SHARE_OF_BEST
            by_text.setdefault(note.text, note)
    return list(by_text.values())


def _is_overridden(view: View, note: Note) -> bool:
    """Of the notes that a request sees under one key, the conversation's beats the user's, and that the team's."""

    def precedence(rival: Note) -> tuple[bool, bool, datetime, str]:
        return bool(rival.conversation), bool(rival.user) and not rival.conversation, rival.created, rival.id

    return bool(note.key) and max(view.under_key(note.key), key=precedence, default=note) is not note


def _fitted(note: Note, query: Sequence[str], room: int) -> tuple[Note, int]:
    """The note and its tokens. A document that is too long for the room gives its best passage."""
    tokens = count_tokens(note.rendered())
    if tokens <= room or note.kind != "document" or len(note.text) <= PASSAGE_CHARS:
        return note, tokens
    ranking: Bm25[str] = Bm25()
    for passage in passages(note.text):
        ranking.add(passage, terms(passage))
    scores = ranking.scores(query)
    excerpt = replace(note, text=f"… {max(scores, key=scores.__getitem__, default=next(passages(note.text)))} …")
    return excerpt, count_tokens(excerpt.rendered())
