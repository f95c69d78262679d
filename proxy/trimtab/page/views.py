"""Chooses the view that a query string asks for, and reads what it needs from the ledger."""

from collections.abc import Mapping

from trimtab.ledger.entry import iso_time
from trimtab.ledger.labels import label, user_label
from trimtab.ledger.reader import THREAD_REQUESTS, LedgerReader, Viewer
from trimtab.ledger.times import BadTime, parse_time
from trimtab.ledger.totals import plural
from trimtab.page.conversation_view import conversation_view
from trimtab.page.frame import key_view, problem_view
from trimtab.page.markup import Content, query, tag
from trimtab.page.overview import empty, overview
from trimtab.page.parts import View, named, note, pager, request_table
from trimtab.page.request_view import request_view
from trimtab.store.ledger_rows import END_OF_TIME

CONVERSATIONS_A_PAGE = 25
REQUESTS_A_PAGE = 100
PERIODS = {"24h": "24 hours", "7d": "7 days", "30d": "30 days"}
DEFAULT_PERIOD = "7d"

_KEPT = ("view", "since", "until", "team", "user", "conversation")
_GONE = "It may be another team's, or older than the ledger keeps. A new request takes a second to appear."


class Visit:
    def __init__(self, reader: LedgerReader, viewer: Viewer, asked: Mapping[str, str], recording: bool) -> None:
        self._reader, self._allowed, self._asked, self._recording = reader, viewer, asked, recording
        self._viewer = viewer.narrowed(asked.get("team", ""), asked.get("user", ""), asked.get("conversation", ""))

    async def view(self) -> View:
        asked = self._asked
        try:
            if asked.get("view") == "key":
                return key_view()
            if words := asked.get("find", "").strip():
                return await self._found(words)
            if "request" in asked:
                return await self._request(asked["request"]) or problem_view(404, "No request has this id.", _GONE)
            if asked.get("conversation"):
                found = await self._conversation(self._viewer, user_label(asked.get("user", "")))
                return found or problem_view(404, "No conversation has this name.", _GONE)
            if asked.get("view") == "requests" or self._viewer.conversation:
                return await self._requests()
            return await self._overview()
        except BadTime as error:
            return problem_view(400, "That is not a time.", f"{error}.")

    def _link(self, **changes: str | None) -> str:
        return query(**{name: self._asked[name] for name in _KEPT if name in self._asked} | changes)

    def _until(self) -> int:
        return parse_time(self._asked["until"], "until") if self._asked.get("until") else END_OF_TIME

    async def _overview(self) -> View:
        period = self._asked.get("since") or DEFAULT_PERIOD
        since = parse_time(period, "since")
        summary = await self._reader.summary(self._viewer, since)
        if summary.totals.counts:
            found, older = await self._reader.conversations(self._viewer, CONVERSATIONS_A_PAGE, since, self._until())
            view = overview(summary, found, older, since, self._link)
        elif (await self._reader.requests(self._allowed, 1))[0]:
            view = empty(self._recording, query(view="requests"))
        else:
            return empty(self._recording, None)
        return view._replace(body=[self._toolbar(period), view.body])

    def _toolbar(self, period: str) -> Content:
        teams, user = self._viewer.teams, self._viewer.user
        scope: list[Content] = ["Team ", named(teams[0])] if len(teams) == 1 else [plural(len(teams), "team")]
        scope += [", user ", named(user)] if user else []
        if self._viewer != self._allowed:
            scope += [" ", tag("a", "Show all", href=query(since=period))]
        periods = [
            tag("a", name, href=self._link(since=age, until=None), aria_current="true" if age == period else None)
            for age, name in PERIODS.items()
        ]
        return tag("div.toolbar", tag("p.eyebrow", scope), tag("nav.periods", periods, aria_label="Period"))

    async def _request(self, request_id: str) -> View | None:
        found = await self._reader.request(self._allowed, request_id)
        return request_view(found, await self._reader.earlier_cuts(found.entry)) if found else None

    async def _conversation(self, viewer: Viewer, user: str) -> View | None:
        user = viewer.user or user
        for team in viewer.teams:
            if about := await self._reader.conversation(team, user, viewer.conversation):
                entries, older = await self._reader.requests(
                    viewer._replace(teams=[team]), THREAD_REQUESTS, until=self._until()
                )
                place = {"team": team, "user": user, "conversation": viewer.conversation}
                link = query(**place, until=iso_time(older)) if older else None
                return conversation_view(about, [entry for entry in entries if entry.user == user], link)
        return None

    async def _requests(self) -> View:
        entries, older = await self._reader.requests(self._viewer, REQUESTS_A_PAGE, until=self._until())
        field = tag("input", id="until", type="datetime-local", required=True)
        jump = tag("form.row", tag("label", "Up to", for_="until"), field, tag("button", "Go"), id="time-form")
        more = pager("Older requests", self._link(until=iso_time(older)) if older else None)
        listing = tag("section.card", jump, request_table(entries) if entries else note("There are none."), more)
        return View("Requests", [tag("h1", "Requests, newest first"), listing])

    async def _found(self, words: str) -> View:
        if view := await self._request(words):
            return view
        viewer = self._allowed.narrowed(conversation=words)
        latest, _ = await self._reader.requests(viewer, 1)
        if latest and (view := await self._conversation(viewer, latest[0].user)):
            return view
        if (await self._reader.requests(self._allowed.narrowed(user=words), 1))[0]:
            return await Visit(self._reader, self._allowed, {"user": label(words)}, self._recording).view()
        return problem_view(404, "No request, conversation or user has this name.", _GONE)
