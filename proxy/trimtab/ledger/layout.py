"""Which pools a team's ledger has, and the rows that a batch of requests adds to them.

Totals are kept by the minute, the hour and the day, so a reader adds up a few rows, however many requests there were.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import msgpack

from trimtab.store.ledger_rows import SECOND, Counts, Pool, Row, add_counts
from trimtab.telemetry.record import RequestRecord as Entry

MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
MINUTES_KEPT_DAYS = 2
GRAINS = {MINUTE: "minutes", HOUR: "hours", DAY: "days"}

# In 32nds of `record_megabytes`. Each kind of total has one.
_SHARES = {"requests": 11, "prompts": 10, "conversations": 3, "trials": 2}

Writes = dict[Pool, list[Row]]


class Bounds(NamedTuple):
    days: int
    megabytes: int


class Trial(NamedTuple):
    """One side of a rollout. Sides are compared only within one share: across shares, they mix different weeks."""

    rollout: float
    mode: str


def pool_name(kind: str, team: str) -> str:
    return f"{kind}:{team.encode('unicode_escape').decode()}"


def team_of(pool: str) -> str:
    return pool.partition(":")[2].encode().decode("unicode_escape")


def totals_kind(grain: int, by_user: bool) -> str:
    return f"user-{GRAINS[grain]}" if by_user else GRAINS[grain]


def pool_of(kind: str, team: str, bounds: Bounds) -> Pool:
    days = min(bounds.days, MINUTES_KEPT_DAYS) if kind.endswith("minutes") else bounds.days
    # A total's time is the start of its period, and it must outlast the requests at the end.
    period = next((grain for grain, name in GRAINS.items() if kind.endswith(name)), 0)
    size = (bounds.megabytes << 20) * _SHARES.get(kind, 1) // 32
    seconds = (days * DAY + period) // SECOND
    return Pool(pool_name(kind, team), seconds, size, echo=kind == "trials", ranked=kind == "conversations")


def rows_of(team: str, bounds: Bounds, entries: Sequence[Entry]) -> Writes:
    requests: list[Row] = []
    conversations: dict[str, Row] = {}
    trials: dict[str, Row] = {}
    minutes: dict[tuple[int, str, str | Trial], Counts] = defaultdict(dict)
    for entry in entries:
        requests.append(Row(entry.id, entry.time, entry.time, entry.user, entry.conversation, msgpack.encode(entry)))
        counts = entry.counts()
        add_counts(minutes[entry.time - entry.time % MINUTE, entry.user, entry.model], counts)
        if entry.conversation:
            key = f"{entry.conversation}\n{entry.user}"
            _add(conversations, key, entry, entry.model.encode(), counts)
            if entry.rollout is not None:
                side = msgpack.encode(Trial(entry.rollout, entry.mode))
                _add(trials, f"{key}\n{entry.rollout}\n{entry.mode}", entry, side, _measured(entry, counts))
    kinds = {"requests": requests, "conversations": list(conversations.values()), "trials": list(trials.values())}
    return {pool_of(kind, team, bounds): rows for kind, rows in kinds.items() if rows} | _totals(team, bounds, minutes)


def trial_totals(team: str, bounds: Bounds, added: Iterable[Row], standing: Iterable[Row]) -> Writes:
    """Moves each side's sums, and sums of squares, by what a batch added to its conversations.

    They count at the minute that the conversation began. Each batch adds new² - old², so the sums come out right in
    whatever order replicas write.
    """
    additions = {row.key: row.counts for row in added}
    minutes: dict[tuple[int, str, str | Trial], Counts] = defaultdict(dict)
    for row in standing:
        more = additions[row.key]
        change: Counts = {"conversations": int(row.counts["steps"] == more["steps"])}
        for measure, amount in more.items():
            total = row.counts[measure]
            change |= {measure: amount, f"{measure}_squared": total**2 - (total - amount) ** 2}
        add_counts(minutes[row.first - row.first % MINUTE, row.user, msgpack.decode(row.body, type=Trial)], change)
    return _totals(team, bounds, minutes)


def periods(since: int, now: int) -> Iterator[tuple[int, int, int]]:
    """The grain, start and end of the fewest totals that cover all from `since` on."""
    finest = MINUTE if now - since <= MINUTES_KEPT_DAYS * DAY else HOUR
    start = since - since % finest
    for grain, coarser in ((MINUTE, HOUR), (HOUR, DAY)):
        if (end := start + -start % coarser) > start:
            yield grain, start, end
        start = end
    yield DAY, start, max(start, now) + 2 * DAY  # another replica's clock may be ahead


def _add(rows: dict[str, Row], key: str, entry: Entry, body: bytes, counts: Counts) -> None:
    if (row := rows.get(key)) is None:
        rows[key] = Row(key, entry.time, entry.time, entry.user, "", body, counts)
    else:
        row.first, row.time, row.body = min(row.first, entry.time), max(row.time, entry.time), body
        add_counts(row.counts, counts)


def _measured(entry: Entry, counts: Counts) -> Counts:
    """What really happened, on either side."""
    paid = "shadow_direct" if entry.mode == "shadow" else "sent"
    return {
        "usd": counts.get(f"{paid}_usd", 0),
        "cost": counts.get(f"{paid}_cost", 0) + counts.get(f"{paid}_prefill", 0),
        "steps": 1,
        "errors": int(entry.failed),
    }


def _totals(team: str, bounds: Bounds, minutes: dict[tuple[int, str, str | Trial], Counts]) -> Writes:
    """A total's body says what it is of: a model, or a side of a rollout."""
    kinds: dict[str, dict[tuple[int, str, str | Trial], Counts]] = defaultdict(lambda: defaultdict(dict))
    for (minute, user, subject), counts in minutes.items():
        for grain in GRAINS:
            for owner in {"", user}:
                add_counts(kinds[totals_kind(grain, bool(owner))][minute - minute % grain, owner, subject], counts)
    return {
        pool_of(kind, team, bounds): [
            Row(f"{start}\n{user}\n{subject!r}", start, start, user, "", msgpack.encode(subject), counts)
            for (start, user, subject), counts in totals.items()
        ]
        for kind, totals in kinds.items()
    }
