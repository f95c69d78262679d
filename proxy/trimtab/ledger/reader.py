"""Reads the ledger. No call takes longer as more requests are recorded."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import msgpack

from trimtab.ledger.conversations import ConversationTotals, conversation_of
from trimtab.ledger.labels import label, user_label
from trimtab.ledger.layout import DAY, GRAINS, periods, pool_name, team_of, totals_kind
from trimtab.ledger.prompts import Prompts, unpacked
from trimtab.ledger.summary import Summary, summary_of
from trimtab.ledger.times import now
from trimtab.ledger.totals import Totals
from trimtab.store.ledger_rows import END_OF_TIME, Counts, LedgerRows, Rank, Row, Scan, add_counts, rank_of
from trimtab.telemetry.record import RequestRecord

THREAD_REQUESTS = 500
# How far down the order by cost or saving a search goes.
MOST_RANKED = 5_000

# Why a request has no text: its team records none, another key sent it, it gave way to newer text, or none of these.
NoText = Literal["unrecorded", "withheld", "evicted", "skipped"]

_entry = msgpack.Decoder(RequestRecord).decode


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


class Recorded(NamedTuple):
    entry: RequestRecord
    prompts: Prompts | None
    no_text: NoText | None = None

    def as_json(self) -> dict[str, Any]:
        withheld = {"text_withheld": True} if self.no_text == "withheld" else {}
        return self.entry.as_json() | (self.prompts.as_json() if self.prompts else withheld)


class LedgerReader:
    def __init__(self, rows: LedgerRows) -> None:
        self._rows = rows

    async def teams(self) -> list[str]:
        return sorted({team_of(pool) for pool in await self._rows.pools()})

    async def request(self, viewer: Viewer, request_id: str) -> Recorded | None:
        if not (request_id.isascii() and request_id.isalnum()):
            return None
        for team in viewer.teams:
            row = await self._rows.get(pool_name("requests", team), request_id, now())
            if row and viewer.sees(row.user, row.conversation):
                return await self._with_text(viewer, _entry(row.body))
        return None

    async def _with_text(self, viewer: Viewer, entry: RequestRecord) -> Recorded:
        pools = [pool_name(kind, entry.team) for kind in ("prompts", "cuts")]
        for pool in pools:
            if row := await self._rows.get(pool, entry.id, now()):
                prompts = unpacked(row.body)
                return Recorded(entry, prompts) if viewer.reads(prompts) else Recorded(entry, None, "withheld")
        watermarks = await self._rows.pools()
        if not (known := [watermarks[pool] for pool in pools if pool in watermarks]):
            return Recorded(entry, None, "unrecorded")
        return Recorded(entry, None, "evicted" if max(known) >= entry.time else "skipped")

    async def evicted_until(self, viewer: Viewer, kind: str) -> int:
        """The time of the newest row of this kind that gave way to newer ones. 0 if none has."""
        watermarks = await self._rows.pools()
        return max((watermarks.get(pool_name(kind, team), 0) for team in viewer.teams), default=0)

    async def requests(
        self, viewer: Viewer, limit: int, since: int = 0, until: int = END_OF_TIME
    ) -> tuple[list[RequestRecord], int | None]:
        """Newest first, and the `until` of the next page, if there is one."""
        rows, older = await self._page("requests", viewer, since, until, limit)
        return [_entry(row.body) for _, row in rows if viewer.sees(row.user, row.conversation)], older

    async def earlier_cuts(self, entry: RequestRecord) -> list[RequestRecord]:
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
        """Those whose latest request is in the period, newest first, each with its totals from `since` on."""
        rows, older = await self._page("conversations", viewer._replace(conversation=""), since, until, limit)
        found = await self._totals_since(since, [conversation_of(team, row) for team, row in rows])
        return [one for one in found if viewer.sees(one.user, one.conversation)], older

    async def top_conversations(self, viewer: Viewer, order: Rank, limit: int, since: int) -> list[ConversationTotals]:
        """Those that cost most, or saved most, from `since` on.

        The store orders them by their whole life, of which the period is a part. So the search goes down that order
        until no whole life that is left beats the last one chosen.
        """
        pools, depth = [pool_name("conversations", team) for team in viewer.teams], 2 * limit
        while True:
            scans = [Scan(pool, since, user=viewer.user, limit=depth, order=order) for pool in pools]
            rows = sorted(await self._scanned(scans), key=lambda found: -rank_of(found[1].counts, order))[:depth]
            found = await self._totals_since(since, [conversation_of(team, row) for team, row in rows])
            top = sorted(found, key=lambda one: (-rank_of(one.totals.counts, order), -one.last))[:limit]
            is_last = len(rows) < depth or depth >= MOST_RANKED
            if is_last or rank_of(top[-1].totals.counts, order) >= rank_of(rows[-1][1].counts, order):
                return [one for one in top if viewer.sees(one.user, one.conversation)]
            depth = min(4 * depth, MOST_RANKED)

    async def conversation(self, team: str, user: str, conversation: str, since: int = 0) -> ConversationTotals | None:
        row = await self._rows.get(pool_name("conversations", team), f"{conversation}\n{user}", now())
        return (await self._totals_since(since, [conversation_of(team, row)]))[0] if row else None

    async def _totals_since(self, since: int, found: list[ConversationTotals]) -> list[ConversationTotals]:
        """One that began earlier gets the totals of its whole hours in the period, and of its requests before those."""
        if not (earlier := [one for one in found if one.first < since]):
            return found
        watermarks, within = await self._rows.pools(), {}
        scans = [Scan(pool_name("conversation-hours", one.team), since, conversation=one.key) for one in earlier]
        hours = await self._rows.scan(scans, now())
        ends = [min((row.first for row in rows if row.first >= since), default=END_OF_TIME) for rows in hours]
        scans = [
            Scan(pool_name("requests", one.team), since, end, conversation=one.conversation)
            for one, end in zip(earlier, ends, strict=True)
        ]
        for one, own_hours, requests in zip(earlier, hours, await self._rows.scan(scans, now()), strict=True):
            if watermarks.get(pool_name("requests", one.team), 0) < since:
                parts = [row.counts for row in own_hours if row.first >= since]
                parts += [_entry(row.body).counts() for row in requests if row.user == one.user]
            elif own_hours and watermarks.get(pool_name("conversation-hours", one.team), 0) < since:
                parts = [row.counts for row in own_hours]  # from the start of the hour
            else:
                within[one.team, one.key] = one._replace(beyond_period=True)
                continue
            counts: Counts = {}
            for part in parts:
                add_counts(counts, part)
            within[one.team, one.key] = one._replace(totals=Totals(counts))
        return [within.get((one.team, one.key), one) for one in found]

    async def summary(self, viewer: Viewer, since: int, by_user: bool = False) -> Summary:
        """`by_user` also splits it by user and by project. Totals have no conversations, so the viewer's is ignored."""
        levels = [True] if viewer.user else [False, True] if by_user else [False]
        watermarks = await self._rows.pools()
        spans = _whole_periods(since, viewer.teams, levels, watermarks)
        scans = [
            Scan(pool_name(totals_kind(grain, level), team), start, min(end, END_OF_TIME), viewer.user)
            for level in levels
            for team in viewer.teams
            for grain, start, end in spans
        ]
        # In one call, so that no batch is written between a total and its parts.
        found = list(zip(scans, await self._rows.scan(scans, now()) if scans else [], strict=True))
        whole = len(scans) // len(levels)
        return summary_of(spans[0][1], found[:whole], found[whole:], watermarks)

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


def _whole_periods(
    since: int, teams: Sequence[str], levels: Sequence[bool], watermarks: Mapping[str, int]
) -> list[tuple[int, int, int]]:
    """Where the minutes or hours at the period's start have given way, it starts on a whole hour or day."""
    for finest in GRAINS:
        spans = list(periods(since, now(), finest))
        if all(
            watermarks.get(pool_name(totals_kind(grain, level), team), 0) < start
            for grain, start, _ in spans
            if grain != DAY
            for level in levels
            for team in teams
        ):
            break
    return spans
