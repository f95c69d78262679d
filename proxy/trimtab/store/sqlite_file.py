"""The SQLite file's format, and a connection to it on a thread of its own."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from trimtab.store.base import FORMAT_VERSION, StoreError, verify_format
from trimtab.store.breaker import Breaker, Outage, Refusal

Result = TypeVar("Result")

APPLICATION_ID = int.from_bytes(b"trim")
LOCK_SECONDS = 0.5
# A worker that cannot open the file yet sees no commits, and the one creating it syncs the disk several times.
OPENING_LOCK_SECONDS = 3.0
# The most that one try adds to a wait. In a longer one the process stood still, and maybe the lock's holder too.
LONGEST_TRY_SECONDS = 0.05
STALL_SECONDS = 5.0
QUEUED_CALLS = 64
# The write that fills the log waits for the disk. At SQLite's own 4 MB, enough requests do to show in p99.
LOG_BYTES = 16 << 20
PAGE_BYTES = 4096

SCHEMA = (
    "CREATE TABLE choices (key TEXT PRIMARY KEY, pinned INT, expires INT, value BLOB)",
    "CREATE INDEX choices_by_expiry ON choices (expires)",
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
    f"PRAGMA user_version = {FORMAT_VERSION}",
)

_creating = threading.Lock()


@contextmanager
def transaction(database: sqlite3.Connection, *, synced: bool = True) -> Iterator[None]:
    """Holds the write lock. If `synced`, it is on the disk when it ends."""
    if synced:
        database.execute("PRAGMA synchronous = FULL")
    try:
        database.execute("BEGIN IMMEDIATE")
        yield
        database.execute("COMMIT")
    finally:
        database.rollback()
        database.execute("PRAGMA synchronous = NORMAL")


class Lane:
    """One connection, its thread and its breaker. Work that fails for a lock is run again, so it must be repeatable."""

    def __init__(self, path: Path, address: str, on_error: Callable[[str], None], *, writes: bool) -> None:
        self._writes = writes
        self._path = path
        self._address = address
        self._database: sqlite3.Connection | None = None
        self._closed = False
        self._thread = ThreadPoolExecutor(1, "trimtab-sqlite")
        self._breaker = Breaker(
            address, lambda: self._submit(self._probe), on_error, deadline=STALL_SECONDS, turns=QUEUED_CALLS
        )

    async def run(self, operation: str, work: Callable[[sqlite3.Connection], Result]) -> Result:
        return await self._breaker.run(operation, lambda: self._submit(work))

    async def check(self) -> None:
        await self.run("check", self._verify)

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            await self._breaker.close()
            await asyncio.get_running_loop().run_in_executor(self._thread, self._disconnect)
            self._thread.shutdown(wait=False)

    def _submit(self, work: Callable[[sqlite3.Connection], Result]) -> "asyncio.Future[Result]":
        return asyncio.get_running_loop().run_in_executor(self._thread, self._perform, work)

    def _perform(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        try:
            return self._when_unlocked(work)
        except sqlite3.Error as error:
            if _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_TOOBIG):
                raise Refusal(str(error)) from None
            self._disconnect()
            if _code(error) == sqlite3.SQLITE_NOTADB:
                raise StoreError(f"{self._path} is not a SQLite database. Nothing was changed") from None
            raise Outage(str(error)) from None
        except OSError as error:
            raise Outage(error.strerror) from None

    def _when_unlocked(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        """A lock that changes hands is other workers at work. Only one that nobody commits under is a fault."""
        waited, seen = 0.0, None
        while True:
            started = time.monotonic()
            try:
                self._database = self._database or self._connect()
                return work(self._database)
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY:
                    raise
                commits = self._commits()
                if commits != seen:
                    waited = 0.0
                elif waited > (LOCK_SECONDS if self._database else OPENING_LOCK_SECONDS):
                    raise
                seen = commits
                time.sleep(0.001)
                waited += min(time.monotonic() - started, LONGEST_TRY_SECONDS)

    def _commits(self) -> object:
        with suppress(sqlite3.OperationalError):
            return self._database and self._database.execute("PRAGMA data_version").fetchone()
        return None

    def _connect(self) -> sqlite3.Connection:
        # Closing a handle on the file drops the locks that this process holds on it, so none may be taken meanwhile.
        with _creating, suppress(FileExistsError):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(mode=0o600, exist_ok=False)
        database = sqlite3.connect(self._path, timeout=0.02, isolation_level=None)
        try:
            blank = self._verify(database)
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = NORMAL")
            database.execute(f"PRAGMA wal_autocheckpoint = {LOG_BYTES // PAGE_BYTES}")
            database.execute(f"PRAGMA journal_size_limit = {2 * LOG_BYTES}")
            if blank:
                self._create(database)
        except BaseException:
            database.close()
            raise
        return database

    def _create(self, database: sqlite3.Connection) -> None:
        with transaction(database):
            if self._verify(database):  # Another worker may have been first.
                for statement in SCHEMA:
                    database.execute(statement)

    def _verify(self, database: sqlite3.Connection) -> bool:
        """Refuses a file that is not ours to write. Returns whether it is still blank."""
        owner, version, tables = database.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        verify_format(version, self._address)
        if tables and owner != APPLICATION_ID:
            raise StoreError(f"{self._path} is another program's database: name a new file. Nothing was changed")
        return not tables

    def _probe(self, database: sqlite3.Connection) -> None:
        self._verify(database)
        if self._writes:
            with transaction(database):
                pass

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
            self._database = None


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
