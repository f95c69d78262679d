"""A connection to the SQLite file, on a thread of its own."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from trimtab.store import sqlite_format
from trimtab.store.base import FORMAT_VERSION, StoreError
from trimtab.store.breaker import Breaker, Outage, Outdated, Refusal

Result = TypeVar("Result")

LOCK_SECONDS = 0.5
# A worker that cannot open the file yet sees no commits, and the one creating it syncs the disk several times.
OPENING_LOCK_SECONDS = 3.0
# Another worker may be migrating the file, in one transaction that reads much of it.
MIGRATING_LOCK_SECONDS = 120.0
# The most that one try adds to a wait. In a longer one the process stood still, and maybe the lock's holder too.
LONGEST_TRY_SECONDS = 0.05
STALL_SECONDS = 5.0
QUEUED_CALLS = 64
# The write that fills the log waits for the disk. At SQLite's own 4 MB, enough requests do to show in p99.
LOG_BYTES = 16 << 20
PAGE_BYTES = 4096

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

    def __init__(
        self, path: Path, address: str, on_error: Callable[[str], None], *, writes: bool, migrate: bool = True
    ) -> None:
        self._writes, self._migrates = writes, migrate
        self._path = path
        self._address = address
        self._database: sqlite3.Connection | None = None
        self._closed = False
        self._thread = ThreadPoolExecutor(1, "trimtab-sqlite")
        self._breaker = Breaker(
            address,
            lambda: self._submit(self._probe),
            self._migrate,
            on_error,
            deadline=STALL_SECONDS,
            turns=QUEUED_CALLS,
        )

    async def run(self, operation: str, work: Callable[[sqlite3.Connection], Result]) -> Result:
        return await self._breaker.run(operation, lambda: self._submit(work))

    async def check(self) -> None:
        await self._breaker.check(lambda: self._submit(self._version))

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            await self._breaker.close()
            await asyncio.get_running_loop().run_in_executor(self._thread, self._disconnect)
            self._thread.shutdown()

    def _submit(self, work: Callable[[sqlite3.Connection], Result]) -> "asyncio.Future[Result]":
        return self._on_thread(lambda: self._when_unlocked(work))

    async def _migrate(self) -> None:
        await self._on_thread(self._migrate_file)

    def _on_thread(self, job: Callable[[], Result]) -> "asyncio.Future[Result]":
        return asyncio.get_running_loop().run_in_executor(self._thread, self._perform, job)

    def _perform(self, job: Callable[[], Result]) -> Result:
        try:
            return job()
        except sqlite3.Error as error:
            if _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_TOOBIG):
                raise Refusal(str(error)) from None
            self._disconnect()
            if _code(error) == sqlite3.SQLITE_NOTADB:
                raise StoreError(f"{self._path} is not a SQLite database. Nothing was changed") from None
            if _code(error) == sqlite3.SQLITE_CORRUPT:
                raise Outage(f"it is corrupt. {sqlite_format.IF_CORRUPT}") from None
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
            version = self._version(database)
            if 0 < version < FORMAT_VERSION:
                if self._migrates:
                    raise Outdated
                with closing(database):
                    return self._migrated_copy(database)
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = NORMAL")
            database.execute(f"PRAGMA wal_autocheckpoint = {LOG_BYTES // PAGE_BYTES}")
            database.execute(f"PRAGMA journal_size_limit = {2 * LOG_BYTES}")
            # Or the text of deleted notes and of expired prompts would stay in the file's free pages.
            database.execute("PRAGMA secure_delete = ON")
            if not version:
                self._bring_up_to_date(database)
        except BaseException:
            database.close()
            raise
        return database

    def _migrate_file(self) -> None:
        with closing(sqlite3.connect(self._path, timeout=MIGRATING_LOCK_SECONDS, isolation_level=None)) as database:
            # Blanking the dropped pins would copy all of them to the log, and a nearly full disk has no room for that.
            database.execute("PRAGMA secure_delete = FAST")
            self._bring_up_to_date(database)

    def _migrated_copy(self, database: sqlite3.Connection) -> sqlite3.Connection:
        """An older release may still be serving from the file, and would stop if a reader migrated it."""
        copy = sqlite3.connect("", isolation_level=None)  # A private file, which SQLite unlinks at once.
        database.backup(copy)
        self._bring_up_to_date(copy)
        copy.execute("PRAGMA query_only = ON")
        return copy

    def _bring_up_to_date(self, database: sqlite3.Connection) -> None:
        with transaction(database):
            sqlite_format.migrate(database, self._version(database))  # Read again: another worker may have been first.

    def _version(self, database: sqlite3.Connection) -> int:
        return sqlite_format.version_of(database, self._path)

    def _probe(self, database: sqlite3.Connection) -> None:
        self._version(database)
        if self._writes:
            with transaction(database):
                pass

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
            self._database = None


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
