"""Which pools a team's ledger has, and the rows that a batch of requests adds to them.

Totals are kept by the minute, the hour and the day, so a reader adds up a few rows, however many requests there were.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct, msgpack, structs

from trimtab.store.ledger_rows import SECOND, Counts, Pool, Row, add_counts
from trimtab.telemetry.record import RequestRecord

MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
MINUTES_KEPT_DAYS = 2
GRAINS = {MINUTE: "minutes", HOUR: "hours", DAY: "days"}

# In 64ths of `record_megabytes`. Minutes and hours only sharpen a period's start, so they may give way before days.
_SHARES = {
    **{"requests": 22, "prompts": 7, "cuts": 7, "conversations": 6, "conversation-hours": 2, "trials": 3},
    **{"minutes": 2, "hours": 2, "days": 2, "user-minutes": 1, "user-hours": 2, "user-days": 8},
}
# Among a conversation's counts, "agent=NAME" counts the requests that revealed that agent. A side call reveals less
# than the rest, so the latest request cannot speak for all.
REVEALED = ("agent", "project")

Writes = dict[Pool, list[Row]]


class Bounds(NamedTuple):
    days: int
    megabytes: int


class Trial(NamedTuple):
    """One side of a rollout. Sides are compared only within one share: across shares, they mix different weeks."""

    rollout: float
    mode: str


class Traffic(Struct, frozen=True, omit_defaults=True, gc=False):
    """The requests that a total is of. Projects are as many as users, so only the totals by user tell them apart."""

    model: str = ""
    agent: str = ""
    project: str = ""


_Minutes = dict[tuple[int, str, Traffic | Trial], Counts]  # by minute, user and subject
_subject = msgpack.Decoder(str | Traffic | Trial).decode


def subject_of(total: Row) -> Traffic | Trial:
    """A total that was written before agents were told apart holds only a model's name."""
    subject: str | Traffic | Trial = _subject(total.body)
    return Traffic(subject) if isinstance(subject, str) else subject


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
    size = (bounds.megabytes << 20) * _SHARES[kind] // 64
    seconds = (days * DAY + period) // SECOND
    return Pool(pool_name(kind, team), seconds, size, echo=kind == "trials", ranked=kind == "conversations")


def rows_of(team: str, bounds: Bounds, entries: Sequence[RequestRecord]) -> Writes:
    kinds: dict[str, dict[str, Row]] = defaultdict(dict)
    minutes: _Minutes = defaultdict(dict)
    for entry in entries:
        at, user, counts = entry.time, entry.user, entry.counts()
        kinds["requests"][entry.id] = Row(entry.id, at, at, user, entry.conversation, msgpack.encode(entry))
        add_counts(minutes[at - at % MINUTE, user, Traffic(entry.model, entry.agent, entry.project)], counts)
        if not entry.conversation:
            continue
        key = f"{entry.conversation}\n{user}"
        revealed = {f"{name}={value}": 1 for name in REVEALED if (value := getattr(entry, name))}
        _add(kinds["conversations"], Row(key, at, at, user, "", entry.model.encode(), counts | revealed))
        _add(kinds["conversation-hours"], Row(f"{key}\n{at // HOUR}", at, at, "", key, b"", dict(counts)))
        if entry.rollout is not None:
            side, side_key = msgpack.encode(Trial(entry.rollout, entry.mode)), f"{key}\n{entry.rollout}\n{entry.mode}"
            _add(kinds["trials"], Row(side_key, at, at, user, "", side, _measured(entry, counts)))
    writes = {pool_of(kind, team, bounds): list(rows.values()) for kind, rows in kinds.items()}
    return writes | _totals(team, bounds, minutes)


def trial_totals(team: str, bounds: Bounds, added: Iterable[Row], standing: Iterable[Row]) -> Writes:
    """Moves each side's sums, and sums of squares, by what a batch added to its conversations.

    They count at the minute that the conversation began. Each batch adds new² - old², so the sums come out right in
    whatever order replicas write.
    """
    additions = {row.key: row.counts for row in added}
    minutes: _Minutes = defaultdict(dict)
    for row in standing:
        more = additions[row.key]
        change: Counts = {"conversations": int(row.counts["steps"] == more["steps"])}
        for measure, amount in more.items():
            total = row.counts[measure]
            change |= {measure: amount, f"{measure}_squared": total**2 - (total - amount) ** 2}
        add_counts(minutes[row.first - row.first % MINUTE, row.user, msgpack.decode(row.body, type=Trial)], change)
    return _totals(team, bounds, minutes)


def periods(since: int, now: int, finest: int = MINUTE) -> Iterator[tuple[int, int, int]]:
    """The grain, start and end of the fewest totals that cover all from `since` on, rounded down to `finest`."""
    finest = max(finest, MINUTE if now - since <= MINUTES_KEPT_DAYS * DAY else HOUR)
    start = since - since % finest
    for grain, coarser in ((MINUTE, HOUR), (HOUR, DAY)):
        if (end := start + -start % coarser) > start:
            yield grain, start, end
        start = end
    yield DAY, start, max(start, now) + 2 * DAY  # another replica's clock may be ahead


def _add(rows: dict[str, Row], new: Row) -> None:
    if (row := rows.setdefault(new.key, new)) is not new:
        row.first, row.time, row.body = min(row.first, new.first), max(row.time, new.time), new.body
        add_counts(row.counts, new.counts)


def _measured(entry: RequestRecord, counts: Counts) -> Counts:
    """What really happened, on either side."""
    paid = "shadow_direct" if entry.mode == "shadow" else "sent"
    return {
        "usd": counts.get(f"{paid}_usd", 0),
        "cost": counts.get(f"{paid}_cost", 0) + counts.get(f"{paid}_prefill", 0),
        "steps": 1,
        "errors": int(entry.failed),
    }


def _totals(team: str, bounds: Bounds, minutes: _Minutes) -> Writes:
    """A total's body says what it is of. A request with neither user nor project is only in the team's."""
    kinds: dict[str, _Minutes] = defaultdict(lambda: defaultdict(dict))
    for (minute, user, subject), counts in minutes.items():
        broad = structs.replace(subject, project="") if isinstance(subject, Traffic) else subject
        for grain in GRAINS:
            start = minute - minute % grain
            add_counts(kinds[totals_kind(grain, by_user=False)][start, "", broad], counts)
            if user or subject != broad:
                add_counts(kinds[totals_kind(grain, by_user=True)][start, user, subject], counts)
    return {
        pool_of(kind, team, bounds): [
            Row(_total_key(start, user, subject), start, start, user, "", msgpack.encode(subject), counts)
            for (start, user, subject), counts in totals.items()
        ]
        for kind, totals in kinds.items()
    }


def _total_key(start: int, user: str, subject: Traffic | Trial) -> str:
    """No label holds a newline."""
    parts = structs.astuple(subject) if isinstance(subject, Traffic) else (repr(subject),)
    return "\n".join((str(start), user, *parts))
