"""Reads the ledger. No call takes longer as more requests are recorded."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from msgspec import msgpack, to_builtins

from trimtab.ledger.comparison import Comparison, compare
from trimtab.ledger.entry import Entry, iso_time
from trimtab.ledger.labels import label, user_label
from trimtab.ledger.layout import Trial, periods, pool_name, team_of, totals_kind
from trimtab.ledger.prompts import Prompts, unpacked
from trimtab.ledger.times import now
from trimtab.ledger.totals import Totals
from trimtab.store.ledger_rows import END_OF_TIME, Counts, LedgerRows, Row, Scan, add_counts

THREAD_REQUESTS = 500

Grouping = Literal["team", "model", "user", "day"]

_entry = msgpack.Decoder(Entry).decode
_subject = msgpack.Decoder(str | Trial).decode


class Viewer(NamedTuple):
    """What may be read: these teams' requests, and of those only this user's and conversation's, where one is named."""

    teams: Sequence[str]
    user: str = ""
    conversation: str = ""
    sender: str | None = None  # whose prompts' text it may read; None, for the admin and the commands, is everyone's

    def reads(self, prompts: Prompts) -> bool:
        return self.sender is None or (bool(self.sender) and self.sender == prompts.sender)

    def sees(self, user: str, conversation: str) -> bool:
        return self.user in ("", user) and self.conversation in ("", conversation)

    def narrowed(self, team: str = "", user: str = "", conversation: str = "") -> "Viewer":
        """A filter never widens the view: one that names someone else matches nothing."""
        user, conversation = user_label(user), label(conversation)
        narrow = self._replace(user=self.user or user, conversation=self.conversation or conversation)
        fits = narrow.sees(user or narrow.user, conversation or narrow.conversation)
        return narrow._replace(teams=[name for name in self.teams if fits and team in ("", name)])


class Found(NamedTuple):
    entry: Entry
    prompts: Prompts | None
    withheld: bool = False  # its text was recorded, and another key sent it

    def as_json(self) -> dict[str, Any]:
        texts = to_builtins(self.prompts) if self.prompts else {"text_withheld": True} if self.withheld else {}
        texts.pop("sender", None)
        return self.entry.as_json() | texts


class ConversationTotals(NamedTuple):
    team: str
    user: str
    conversation: str
    model: str  # of its latest request
    first: int
    last: int
    totals: Totals

    def as_json(self) -> dict[str, Any]:
        labels = {"conversation": self.conversation, "team": self.team, "user": self.user, "model": self.model}
        return labels | self.totals.as_json() | {"first": iso_time(self.first), "last": iso_time(self.last)}


class Summary(NamedTuple):
    totals: Totals
    groups: dict[Grouping, dict[str, Totals]]
    comparisons: list[Comparison]


class LedgerReader:
    def __init__(self, rows: LedgerRows) -> None:
        self._rows = rows

    async def teams(self) -> list[str]:
        return sorted({team_of(pool) for pool in await self._rows.pools()})

    async def request(self, viewer: Viewer, request_id: str) -> Found | None:
        if not (request_id.isascii() and request_id.isalnum()):
            return None
        for team in viewer.teams:
            row = await self._rows.get(pool_name("requests", team), request_id, now())
            if row and viewer.sees(row.user, row.conversation):
                recorded = await self._rows.get(pool_name("prompts", team), request_id, now())
                prompts = unpacked(recorded.body) if recorded else None
                if prompts and not viewer.reads(prompts):
                    return Found(_entry(row.body), None, withheld=True)
                return Found(_entry(row.body), prompts)
        return None

    async def requests(
        self, viewer: Viewer, limit: int, since: int = 0, until: int = END_OF_TIME
    ) -> tuple[list[Entry], int | None]:
        """Newest first, and the `until` of the next page, if there is one."""
        rows, older = await self._page("requests", viewer, since, until, limit)
        return [_entry(row.body) for _, row in rows if viewer.sees(row.user, row.conversation)], older

    async def earlier_cuts(self, entry: Entry) -> list[Entry]:
        """The requests before it in its thread that made decisions, newest first. Most cuts stay in force."""
        if not entry.conversation:
            return []
        viewer = Viewer([entry.team], entry.user, entry.conversation)
        found, _ = await self.requests(viewer, THREAD_REQUESTS, until=entry.time)
        thread = [one for one in found if (one.user, one.thread, one.mode) == (entry.user, entry.thread, entry.mode)]
        # A run of the same task before this one shares its labels, and begins at its own step 0.
        start = next((place + 1 for place, one in enumerate(thread) if one.step == 0), len(thread))
        return [one for one in thread[: start if entry.step else 0] if one.decisions]

    async def conversations(
        self, viewer: Viewer, limit: int, since: int = 0, until: int = END_OF_TIME
    ) -> tuple[list[ConversationTotals], int | None]:
        """Those whose latest request is in the period, each with the totals of all its requests."""
        rows, older = await self._page("conversations", viewer._replace(conversation=""), since, until, limit)
        found = [_conversation(team, row) for team, row in rows]
        return [one for one in found if viewer.sees(one.user, one.conversation)], older

    async def conversation(self, team: str, user: str, conversation: str) -> ConversationTotals | None:
        row = await self._rows.get(pool_name("conversations", team), f"{conversation}\n{user}", now())
        return _conversation(team, row) if row else None

    async def summary(self, viewer: Viewer, since: int, by_user: bool = False) -> Summary:
        """Totals have no conversations, so the viewer's does not narrow them."""
        summary = Summary(Totals(), {name: defaultdict(Totals) for name in ("team", "model", "user", "day")}, [])
        sides: dict[tuple[str, float], dict[str, Counts]] = defaultdict(lambda: defaultdict(dict))
        for team, row in await self._totals(viewer, since, bool(viewer.user)):
            if isinstance(subject := _subject(row.body), Trial):
                add_counts(sides[team, subject.rollout][subject.mode], row.counts)
                continue
            add_counts(summary.totals.counts, row.counts)
            names = (team, subject, row.user, iso_time(row.time)[:10])
            for groups, name in zip(summary.groups.values(), names, strict=True):
                add_counts(groups[name].counts, row.counts)
        if by_user and not viewer.user and summary.totals.counts:
            self._split_users(summary.groups["user"], await self._totals(viewer, since, True))
        summary.comparisons.extend(
            compare(*key, both["enforce"], both["shadow"]) for key, both in sorted(sides.items())
        )
        return summary

    @staticmethod
    def _split_users(users: dict[str, Totals], rows: Sequence[tuple[str, Row]]) -> None:
        """Moves each user's share out of the total of all, which leaves that of the requests that name nobody."""
        rest = users[""].counts
        for _, row in rows:
            if isinstance(_subject(row.body), str):
                add_counts(users[row.user].counts, row.counts)
                add_counts(rest, {name: -count for name, count in row.counts.items()})
        users[""] = Totals({name: count for name, count in rest.items() if count > 1e-6})
        if not users[""].count("requests"):
            del users[""]

    async def _totals(self, viewer: Viewer, since: int, by_user: bool) -> list[tuple[str, Row]]:
        scans = [
            Scan(pool_name(totals_kind(grain, by_user), team), start, min(end, END_OF_TIME), viewer.user)
            for team in viewer.teams
            for grain, start, end in periods(since, now())
        ]
        return await self._scanned(scans)

    async def _page(
        self, kind: str, viewer: Viewer, since: int, until: int, limit: int
    ) -> tuple[list[tuple[str, Row]], int | None]:
        user = "" if viewer.conversation else viewer.user
        scans = [
            Scan(pool_name(kind, team), since, until, user, viewer.conversation, limit + 1) for team in viewer.teams
        ]
        rows = sorted(await self._scanned(scans), key=lambda found: -found[1].time)
        if len(rows) <= limit:
            return rows, None
        # The next page starts at a time, so rows of one microsecond stay together.
        edge = rows[limit][1].time
        if rows[0][1].time > edge:
            return [found for found in rows if found[1].time > edge], edge + 1
        return await self._scanned([scan._replace(since=edge, until=edge + 1, limit=-1) for scan in scans]), edge

    async def _scanned(self, scans: Sequence[Scan]) -> list[tuple[str, Row]]:
        found = await self._rows.scan(scans, now()) if scans else []
        teams = [team_of(scan.pool) for scan in scans]
        return [(team, row) for team, rows in zip(teams, found, strict=True) for row in rows]


def _conversation(team: str, row: Row) -> ConversationTotals:
    name = row.key.partition("\n")[0]
    return ConversationTotals(team, row.user, name, row.body.decode(), row.first, row.time, Totals(row.counts))
