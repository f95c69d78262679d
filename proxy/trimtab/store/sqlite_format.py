"""The SQLite file's tables, the steps from each version of them to the next, and a check of the whole file."""

import sqlite3
from contextlib import closing
from pathlib import Path

from msgspec import msgpack

from trimtab.store.base import FORMAT_VERSION, Fault, StoreError, verify_format
from trimtab.store.ledger_rows import FULL_IN_MIGRATION, RANKED_IN_MIGRATION, RANKS, SECOND, Row, rank_of

APPLICATION_ID = int.from_bytes(b"trim")
IF_CORRUPT = (
    "Stop trimtab, then restore a backup, or move the file away to start empty. "
    "`trimtab notes export`, or else `sqlite3 FILE .recover`, may still save the notes."
)

_VERSION_1 = (
    "CREATE TABLE choices (key TEXT PRIMARY KEY, pinned INT, expires INT, value BLOB)",
    "CREATE TABLE counters (key TEXT PRIMARY KEY, expires INT, counts TEXT)",
    "CREATE INDEX counters_by_expiry ON counters (expires)",
    """CREATE TABLE notes (position INTEGER PRIMARY KEY, team TEXT, id TEXT, slot TEXT, automatic INT, family TEXT,
        body BLOB, UNIQUE (team, id), UNIQUE (team, slot))""",
    "CREATE INDEX notes_by_age ON notes (team, automatic, position)",
    "CREATE TABLE totals (team TEXT, automatic INT, notes INT, size INT, PRIMARY KEY (team, automatic))",
    """CREATE TRIGGER note_added AFTER INSERT ON notes BEGIN
        INSERT INTO totals VALUES (new.team, new.automatic, 1, length(new.body))
        ON CONFLICT (team, automatic) DO UPDATE SET notes = notes + 1, size = size + excluded.size; END""",
    """CREATE TRIGGER note_removed AFTER DELETE ON notes BEGIN
        UPDATE totals SET notes = notes - 1, size = size - length(old.body)
        WHERE team = old.team AND automatic = old.automatic; END""",
    "CREATE TABLE retired (team TEXT, id TEXT, family TEXT, withdrawn INT, expires INT, PRIMARY KEY (team, id))",
    "CREATE INDEX retired_by_family ON retired (family)",
    "CREATE INDEX retired_by_expiry ON retired (expires)",
    "CREATE TABLE journal (team TEXT, step INT, revision TEXT, ids TEXT, PRIMARY KEY (team, step)) WITHOUT ROWID",
    f"PRAGMA application_id = {APPLICATION_ID}",
)

# A worker of version 1 that has the file open does not read the version again until a statement fails. Each of its
# writes of pins, notes or ledger rows names something that is changed here, so it fails, rolls back, and stops.
_VERSION_2 = (
    "DROP TABLE choices",
    "CREATE TABLE pins (key TEXT PRIMARY KEY, pinned INT, expires INT, value BLOB)",
    "CREATE INDEX pins_by_expiry ON pins (expires)",
    "CREATE TABLE pins_size AS SELECT 0 AS size",
    """CREATE TRIGGER pin_added AFTER INSERT ON pins BEGIN
        UPDATE pins_size SET size = size + length(new.key) + length(new.value); END""",
    """CREATE TRIGGER pin_changed AFTER UPDATE ON pins BEGIN
        UPDATE pins_size SET size = size + length(new.value) - length(old.value); END""",
    """CREATE TRIGGER pin_removed AFTER DELETE ON pins BEGIN
        UPDATE pins_size SET size = size - length(old.key) - length(old.value); END""",
    "ALTER TABLE journal RENAME TO note_changes",
    # A file of version 1 has the ledger's tables only if a request was ever recorded in it.
    """CREATE TABLE IF NOT EXISTS ledger_pools (id INTEGER PRIMARY KEY, name TEXT UNIQUE, seconds INT, most INT,
        size INT)""",
    """CREATE TABLE IF NOT EXISTS ledger (pool INT, key TEXT, time INT, user TEXT, conversation TEXT, packed BLOB,
        PRIMARY KEY (pool, key))""",
    "CREATE INDEX IF NOT EXISTS ledger_by_time ON ledger (pool, time)",
    "CREATE INDEX IF NOT EXISTS ledger_by_user ON ledger (pool, user, time) WHERE user != ''",
    "CREATE INDEX IF NOT EXISTS ledger_by_conversation ON ledger (pool, conversation, time) WHERE conversation != ''",
    "CREATE TABLE IF NOT EXISTS ledger_receipts (receipt TEXT PRIMARY KEY, expires INT) WITHOUT ROWID",
    "ALTER TABLE ledger_pools RENAME COLUMN most TO max_size",
    "ALTER TABLE ledger_pools ADD COLUMN watermark INT DEFAULT 0",
    "ALTER TABLE ledger_pools ADD COLUMN held_until INT DEFAULT 0",
    f"""UPDATE ledger_pools SET watermark = coalesce((SELECT min(time) FROM ledger WHERE pool = id), 0)
        WHERE size >= {FULL_IN_MIGRATION} * max_size""",
    # Version 1 does not say who set a pool's bounds, so they are held as those of `serve` are.
    f"""UPDATE ledger_pools
        SET held_until = coalesce((SELECT max(time) FROM ledger WHERE pool = id) / {SECOND} + seconds, 0)""",
    *(f"ALTER TABLE ledger ADD COLUMN {rank} REAL" for rank in RANKS),
    f"""UPDATE ledger SET {", ".join(f"{rank} = rank_of(packed, '{rank}')" for rank in RANKS)}
        WHERE pool IN (SELECT id FROM ledger_pools WHERE name LIKE '{RANKED_IN_MIGRATION}%')""",
    *(f"CREATE INDEX ledger_by_{rank} ON ledger (pool, {rank}, time) WHERE {rank} IS NOT NULL" for rank in RANKS),
)

# A new file takes the same steps as an old one, so the two cannot come out differently.
_STEPS = (_VERSION_1, _VERSION_2)


def version_of(database: sqlite3.Connection, path: Path) -> int:
    """0 for a file that is still blank. Refuses one that is not ours to write."""
    owner, version, tables = database.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    verify_format(version, f"sqlite://{path}")
    if tables and owner != APPLICATION_ID:
        raise StoreError(f"{path} is another program's database: name a new file. Nothing was changed")
    return int(version) if tables else 0


def migrate(database: sqlite3.Connection, version: int, target: int = FORMAT_VERSION) -> None:
    """Within the caller's transaction, so an interrupted migration leaves the file as it was."""
    database.create_function("rank_of", 2, lambda packed, rank: rank_of(msgpack.decode(packed, type=Row).counts, rank))
    for number, statements in enumerate(_STEPS[version:target], version + 1):
        for statement in statements:
            database.execute(statement)
        database.execute(f"PRAGMA user_version = {number}")


def faults(path: Path) -> list[Fault]:
    """Reads every page. Opening a file reads only the first, and so shows no damage to the others."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            (damage,) = database.execute("PRAGMA integrity_check(1)").fetchone()
            if damage == "ok":
                with closing(sqlite3.connect(":memory:")) as sound:
                    migrate(sound, 0, version_of(database, path))
                    if not (missing := _names(sound) - _names(database)):
                        return []
                damage = f"it lacks {', '.join(sorted(missing))}"
    except sqlite3.OperationalError as error:
        return [Fault(f"it could not be checked ({error})", "Try again.")]
    except sqlite3.DatabaseError as error:
        damage = str(error)
    return [Fault(f"it is corrupt ({damage.splitlines()[-1]})", IF_CORRUPT)]


def _names(database: sqlite3.Connection) -> set[str]:
    return {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE sql IS NOT NULL")}
