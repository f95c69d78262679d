"""What the ledger asks of a store: pools of rows in time order, each pool bounded in age and size."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from trimtab.store.base import Store

SECOND = 1_000_000  # times are whole microseconds since 1970
END_OF_TIME = 2**53  # Redis keeps a time as a double
RECEIPT_SECONDS = 3600
TRIM_ROWS = 500
# What a row's key and indexes take beside its body: 170 in SQLite and 285 in Redis, on the benchmark's ledger.
ROW_OVERHEAD_BYTES = 300

Counts = dict[str, float]


class Pool(NamedTuple):
    name: str
    seconds: int  # how long a row stays
    size: int  # in bytes; beyond it the oldest rows go
    echo: bool = False  # `append` gives back its rows as they then stand


class Row(Struct, array_like=True, gc=False):
    """Written under a key that is taken, a row with counts adds them to those there, and widens the times."""

    key: str
    first: int
    time: int
    user: str = ""
    conversation: str = ""
    body: bytes = b""
    counts: Counts = {}


class Scan(NamedTuple):
    """The rows of a pool from `since` to before `until`, newest first. At most one of the two labels may be set."""

    pool: str
    since: int = 0
    until: int = END_OF_TIME
    user: str = ""
    conversation: str = ""
    limit: int = -1


class LedgerRows(Protocol):
    """Every call fails only with StoreUnavailable. A row that is past its pool's age at `now` is never read."""

    async def append(self, receipt: str, rows: Mapping[Pool, Sequence[Row]]) -> list[Row]:
        """Writes all rows or none, and sets their pools' bounds. Sent again with its receipt, it writes nothing."""

    async def get(self, pool: str, key: str, now: int) -> Row | None: ...

    async def scan(self, scans: Sequence[Scan], now: int) -> list[list[Row]]: ...

    async def pools(self) -> list[str]: ...

    async def trim(self, now: int) -> bool:
        """Removes some rows that are out of bounds. Returns whether more may be left."""


class StoreWithLedger(Store, Protocol):
    @property
    def ledger(self) -> LedgerRows:
        """It has connections and a breaker of its own, so a slow ledger cannot cut a chat request off its pins."""


def add_counts(total: Counts, more: Mapping[str, float]) -> Counts:
    for name, count in more.items():
        total[name] = total.get(name, 0) + count
    return total
