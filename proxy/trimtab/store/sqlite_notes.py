"""Notes in SQLite's tables. A family is a note and all those that it replaced, which are withdrawn together."""

import json
import secrets
import time
from collections.abc import Sequence
from sqlite3 import Connection

from trimtab.store.base import NOTE_CHANGES_KEPT, RETIRED_SECONDS, Changes, NoteRow, Quota
from trimtab.store.sqlite_file import transaction


def put(database: Connection, team: str, rows: Sequence[NoteRow], people: Quota, automatic: Quota) -> int:
    changed: list[str] = []
    stored = 0
    with transaction(database):
        for row in rows:
            replaced = database.execute(
                """SELECT id, family, automatic, length(body) FROM notes WHERE team = ?1 AND id = ?2 UNION
                SELECT id, family, automatic, length(body) FROM notes WHERE team = ?1 AND slot = ?3""",
                (team, row.id, row.slot),
            ).fetchall()
            freed = [size for _, _, was_automatic, size in replaced if not was_automatic]
            if not row.automatic and _over(database, team, False, people, 1 - len(freed), len(row.body) - sum(freed)):
                break
            family = replaced[0][1] if replaced else secrets.token_hex(8)
            for note_id, *_ in replaced:
                _retire(database, team, note_id, family)
                changed.append(note_id)
            database.execute("DELETE FROM retired WHERE team = ? AND id = ?", (team, row.id))
            database.execute(
                "INSERT INTO notes VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                (team, row.id, row.slot or None, row.automatic, family, row.body),
            )
            changed.append(row.id)
            stored += 1
        while _over(database, team, True, automatic, 0, 0):
            oldest = "SELECT id FROM notes WHERE team = ? AND automatic = 1 ORDER BY position LIMIT 1"
            changed.append(database.execute(oldest, (team,)).fetchone()[0])
            database.execute("DELETE FROM notes WHERE team = ? AND id = ?", (team, changed[-1]))
        if changed:
            _log_change(database, team, changed)
    return stored


def delete(database: Connection, team: str, note_id: str) -> bool:
    with transaction(database):
        found = database.execute("SELECT family FROM notes WHERE team = ? AND id = ?", (team, note_id)).fetchone()
        if found:
            _retire(database, team, note_id, found[0])
            database.execute("UPDATE retired SET withdrawn = 1 WHERE family = ?", found)
            _log_change(database, team, [note_id])
    return found is not None


def withdrawn(database: Connection, team: str, ids: Sequence[str]) -> frozenset[str]:
    query = "SELECT id FROM retired WHERE team = ? AND withdrawn AND id IN (SELECT value FROM json_each(?))"
    return frozenset(note_id for (note_id,) in database.execute(query, (team, json.dumps(ids))))


def revision(database: Connection, team: str) -> str:
    query = "SELECT revision FROM note_changes WHERE team = ? ORDER BY step DESC LIMIT 1"
    return str((database.execute(query, (team,)).fetchone() or ("",))[0])


def changes(database: Connection, team: str, since: str) -> Changes:
    entries = database.execute(
        "SELECT revision, ids FROM note_changes WHERE team = ? AND step >= ? ORDER BY step",
        (team, int(since.partition("-")[0] or 1 << 62)),
    ).fetchall()
    if entries and entries[0][0] == since:
        return Changes(entries[-1][0], [note_id for _, ids in entries[1:] for note_id in ids.split()], whole=False)
    # The revision is read first: a write that slips in between is then seen twice, and not missed.
    latest = revision(database, team)
    (ids,) = database.execute("SELECT group_concat(id, ' ') FROM notes WHERE team = ?", (team,)).fetchone()
    return Changes(latest, (ids or "").split(), whole=True)


def _over(database: Connection, team: str, automatic: bool, quota: Quota, more_notes: int, more_size: int) -> bool:
    query = "SELECT notes, size FROM totals WHERE team = ? AND automatic = ?"
    notes, size = database.execute(query, (team, automatic)).fetchone() or (0, 0)
    return bool(notes + more_notes > quota.notes or size + more_size > quota.size)


def _retire(database: Connection, team: str, note_id: str, family: str) -> None:
    database.execute("DELETE FROM notes WHERE team = ? AND id = ?", (team, note_id))
    database.execute(
        "INSERT OR REPLACE INTO retired VALUES (?, ?, ?, 0, ?)",
        (team, note_id, family, int(time.time()) + RETIRED_SECONDS),
    )


def _log_change(database: Connection, team: str, ids: Sequence[str]) -> None:
    query = "SELECT coalesce(max(step), 0) + 1 FROM note_changes WHERE team = ?"
    (step,) = database.execute(query, (team,)).fetchone()
    # The random part tells this step from the same step of a file that was restored from a backup.
    entry = (team, step, f"{step}-{secrets.token_hex(6)}", " ".join(ids))
    database.execute("INSERT INTO note_changes VALUES (?, ?, ?, ?)", entry)
    database.execute("DELETE FROM note_changes WHERE team = ? AND step <= ?", (team, step - NOTE_CHANGES_KEPT))
