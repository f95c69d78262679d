"""What the ledger asks of a store: pools of rows in time order, each pool bounded in age and size."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from trimtab.store.base import Fault, Store

SECOND = 1_000_000  # times are whole microseconds since 1970
END_OF_TIME = 2**53  # Redis keeps a time as a double
RECEIPT_SECONDS = 3600
TRIM_ROWS = 500
# What a row's key and indexes take beside its body: 170 in SQLite and 285 in Redis, on the benchmark's ledger.
ROW_OVERHEAD_BYTES = 300

Counts = dict[str, float]
Rank = Literal["cost", "saving"]

# What the rows of a ranked pool can be ordered by, as weights over their counts. The stores index these sums.
# Conversations with no price in dollars come after those with one, and still in order.
_UNITS = {"usd": 1, "cost": 1e-12, "prefill": 1e-12}
_SIGNS: dict[Rank, Counts] = {
    "cost": {"sent": 1, "shadow_direct": 1},
    "saving": {"direct": 1, "sent": -1, "shadow_direct": 1, "shadow_sent": -1},
}
RANKS: dict[Rank, Counts] = {
    rank: {f"{bill}_{unit}": sign * weight for bill, sign in signs.items() for unit, weight in _UNITS.items()}
    for rank, signs in _SIGNS.items()
}
# Format 1 had no ranks. Migrating it ranks the pools whose names start with this.
RANKED_IN_MIGRATION = "conversations:"
# It also evicted without a trace. A pool this full is taken to have done so, up to its oldest row.
FULL_IN_MIGRATION = 0.9


class Pool(NamedTuple):
    name: str  # as `kind:team`
    seconds: int  # how long a row stays
    size: int  # in bytes; beyond it the oldest rows go
    echo: bool = False  # `append` gives back its rows as they then stand
    ranked: bool = False  # it can be scanned in the order of RANKS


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
    """A pool's rows from `since` to before `until`, highest in `order` first. At most one label may be set."""

    pool: str
    since: int = 0
    until: int = END_OF_TIME
    user: str = ""
    conversation: str = ""
    limit: int = -1
    order: Literal["time"] | Rank = "time"


class LedgerRows(Protocol):
    """Every call fails only with StoreUnavailable. A row that is past its pool's age at `now` is never read."""

    async def append(self, receipt: str, rows: Mapping[Pool, Sequence[Row]]) -> list[Row]:
        """Writes all of a team's rows or none. Sent again with its receipt, it writes nothing.

        It also sets the pools' bounds. Those that a store opened for `serving` sets are held for as long as the rows
        that it wrote are kept: until then, any other can only widen them.
        """

    async def get(self, pool: str, key: str, now: int) -> Row | None: ...

    async def scan(self, scans: Sequence[Scan], now: int) -> list[list[Row]]: ...

    async def pools(self) -> dict[str, int]:
        """Those with rows, each with its watermark: the time of the newest row evicted for size, or 0."""

    async def trim(self, now: int) -> bool:
        """Removes some rows that are out of bounds. Returns whether more may be left."""


class StoreWithLedger(Store, Protocol):
    @property
    def ledger(self) -> LedgerRows:
        """It has connections and a breaker of its own, so a slow ledger cannot cut a chat request off its pins."""

    async def faults(self) -> list[Fault]:
        """Looks through all of the store for what loses data or fails calls."""


def rank_of(counts: Mapping[str, float], rank: Rank) -> float:
    return sum(weight * counts.get(name, 0) for name, weight in RANKS[rank].items())


def add_counts(total: Counts, more: Mapping[str, float]) -> Counts:
    for name, count in more.items():
        total[name] = total.get(name, 0) + count
    return total
