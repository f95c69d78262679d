"""Adds up the rows of totals for a period: in all, by each label, and by the sides of a rollout."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from trimtab.ledger.comparison import Comparison, compare
from trimtab.ledger.layout import DAY, Traffic, Trial, subject_of, team_of
from trimtab.ledger.totals import Totals
from trimtab.store.ledger_rows import Counts, Row, Scan, add_counts
from trimtab.telemetry.record import iso_time

Grouping = Literal["team", "model", "agent", "day", "user", "project"]
BY_USER: tuple[Grouping, ...] = ("user", "project")  # these need the totals by user

Scanned = Sequence[tuple[Scan, Sequence[Row]]]


class Summary(NamedTuple):
    totals: Totals
    groups: dict[Grouping, dict[str, Totals]]
    comparisons: list[Comparison]
    since: int  # where the period really starts, after rounding
    whole_since: int  # 0, unless some of the period's totals have given way: then the first day that has all of them
    unsplit: Totals  # the part of `totals` whose totals by user have given way, and which no user or project holds


def summary_of(since: int, totals: Scanned, by_user: Scanned, watermarks: Mapping[str, int]) -> Summary:
    """`by_user`, unless it is empty, holds the parts of `totals`, scan for scan."""
    lost = [watermarks[scan.pool] for scan, _ in (*totals, *by_user) if _has_lost(scan, scan.since, watermarks)]
    groups: dict[Grouping, dict[str, Totals]] = {name: defaultdict(Totals) for name in get_args(Grouping)}
    summary = Summary(Totals(), groups, [], since, max(lost) + DAY if lost else 0, Totals())
    sides: dict[tuple[str, float], dict[str, Counts]] = defaultdict(lambda: defaultdict(dict))
    for scan, rows in totals:
        team = team_of(scan.pool)
        for row in rows:
            if isinstance(subject := subject_of(row), Trial):
                add_counts(sides[team, subject.rollout][subject.mode], row.counts)
                continue
            add_counts(summary.totals.counts, row.counts)
            names = (team, subject.model, subject.agent, iso_time(row.time)[:10], row.user, subject.project)
            for group, name in zip(groups.values(), names, strict=True):
                add_counts(group[name].counts, row.counts)
    if by_user:
        _split(summary, totals, by_user, watermarks)
    summary.comparisons.extend(compare(*key, both["enforce"], both["shadow"]) for key, both in sorted(sides.items()))
    return summary


def _has_lost(scan: Scan, time: int, watermarks: Mapping[str, int]) -> bool:
    return 0 < watermarks.get(scan.pool, 0) >= time


def _split(summary: Summary, totals: Scanned, by_user: Scanned, watermarks: Mapping[str, int]) -> None:
    """What the parts leave of a total names nobody. But where parts have given way, nothing is known of the rest."""
    users, projects = (summary.groups[name] for name in BY_USER)
    users.clear()
    projects.clear()
    rests: dict[bool, Counts] = {True: {}, False: {}}  # by whether parts are lost
    for (_, wholes), (scan, parts) in zip(totals, by_user, strict=True):
        for row in wholes:
            if isinstance(subject_of(row), Traffic):
                add_counts(rests[_has_lost(scan, row.time, watermarks)], row.counts)
        for row in parts:
            if isinstance(subject := subject_of(row), Traffic):
                add_counts(users[row.user].counts, row.counts)
                add_counts(projects[subject.project].counts, row.counts)
                add_counts(rests[_has_lost(scan, row.time, watermarks)], {k: -n for k, n in row.counts.items()})
    for is_lost, rest in rests.items():
        if Totals(rest).count("requests") > 0:
            for group in (summary.unsplit,) if is_lost else (users[""], projects[""]):
                add_counts(group.counts, {name: count for name, count in rest.items() if abs(count) > 1e-6})
