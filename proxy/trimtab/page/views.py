"""Chooses the view that a query string asks for, and reads what it needs from the ledger."""

import htpy as h

from trimtab.ledger.labels import user_label
from trimtab.ledger.reader import MOST_RANKED, THREAD_REQUESTS, LedgerReader, Viewer
from trimtab.ledger.summary import BY_USER, Grouping
from trimtab.ledger.times import BadTime, parse_time
from trimtab.ledger.totals import plural
from trimtab.ledger.why_query import read_why
from trimtab.page.address import Address
from trimtab.page.conversation_view import conversation_view
from trimtab.page.frame import key_view, problem_view
from trimtab.page.overview import GROUPINGS, ORDERS, conversations_card, empty, overview
from trimtab.page.parts import View, named, note, pager, switch, when
from trimtab.page.request_table import request_table
from trimtab.page.request_view import request_view
from trimtab.page.why_card import why_card
from trimtab.store.ledger_rows import END_OF_TIME
from trimtab.telemetry.record import iso_time

CONVERSATIONS_A_PAGE = 25
REQUESTS_A_PAGE = 100
# How many of a conversation's requests are searched for its cuts at once.
SEARCHED_REQUESTS = 5_000
PERIODS = {"24 hours": "24h", "7 days": "7d", "30 days": "30d", "All": "0"}
DEFAULT_PERIOD = "7d"

_GONE = "It may be another team's, or older than the ledger keeps. A new request takes a second to appear."


class Visit:
    def __init__(self, reader: LedgerReader, viewer: Viewer, address: Address, recording: bool) -> None:
        self._reader, self._allowed, self._address, self._recording = reader, viewer, address, recording
        self._viewer = viewer.narrowed(address["team"], address["user"], address["conversation"])

    async def view(self) -> View:
        address = self._address
        try:
            if address["view"] == "key":
                return key_view()
            if words := address["find"].strip():
                return await self._found(words)
            if "request" in address:
                found = await self._request(address["request"])
                return found or problem_view(address, 404, "No request has this id.", _GONE)
            if address["conversation"] and address["view"] != "requests":
                return await self._conversation() or problem_view(address, 404, "No conversation has this name.", _GONE)
            if address["view"] == "requests" or self._viewer.conversation:
                return await self._requests()
            return await self._overview()
        except BadTime as error:
            return problem_view(Address({}), 400, "That is not a time.", f"{error}.")

    def _time(self, name: str, default: int) -> int:
        return parse_time(self._address[name], name) if self._address[name] else default

    async def _view_at(self, **place: str) -> View:
        address = Address(self._address.choices | place)
        return (await Visit(self._reader, self._allowed, address, self._recording).view())._replace(address=address)

    async def _overview(self) -> View:
        address = self._address
        period = address["since"] or DEFAULT_PERIOD
        since = parse_time(period, "since")
        usual: Grouping = "team" if len(self._viewer.teams) > 1 else "model"
        by = next((name for name in GROUPINGS if name == address["by"]), None) or usual
        summary = await self._reader.summary(self._viewer, since, by_user=by in BY_USER)
        if summary.totals.counts:
            dated = address.at(since=period)  # so that a conversation opens on the figures of its row
            why = why_card(await read_why(self._reader, self._viewer, summary.since, summary.totals), dated)
            view = overview(summary, since, by, why, await self._conversations(summary.since, dated), address)
        elif (await self._reader.requests(self._allowed, 1))[0]:
            view = empty(self._recording, Address({}).to(view="requests"))
        else:
            return empty(self._recording, None)
        return view._replace(body=[self._toolbar(period), view.body])

    async def _conversations(self, since: int, address: Address) -> h.Element:
        reader, viewer = self._reader, self._viewer
        order = next((name for name in ORDERS if name == address["sort"]), None) or "time"
        if order == "time":
            before = self._time("before", END_OF_TIME)
            found, older = await reader.conversations(viewer, CONVERSATIONS_A_PAGE, since, before)
            more = address.changed(before=iso_time(older)) if older else None
        else:
            page = int(address["page"]) if address["page"].isdecimal() and len(address["page"]) < 9 else 0
            end = min((page + 1) * CONVERSATIONS_A_PAGE, MOST_RANKED)
            top = await reader.top_conversations(viewer, order, end + 1, since)
            found = top[end - CONVERSATIONS_A_PAGE : end]
            more = address.changed(page=str(page + 1)) if len(top) > end else None
        evicted = await reader.evicted_until(viewer, "conversations")
        return conversations_card(found, order, more, evicted if evicted >= since else 0, address)

    def _toolbar(self, period: str) -> h.Element:
        """The filters, each with a way to drop it, and the period."""
        address, teams = self._address, self._viewer.teams
        filters = {name: address[name] for name in ("team", "user")} | {"conversation": address.conversation_filter}
        chips = [
            h.a(".chip", href=address.changed(**{name: None}), title="Remove this filter")[name, " ", named(value)]
            for name, value in filters.items()
            if value
        ]
        scope = ["Team ", named(teams[0])] if len(teams) == 1 else plural(len(teams), "team")
        links = {text: address.changed(since=age) for text, age in PERIODS.items()}
        current = next((text for text, age in PERIODS.items() if age == period), "")
        return h.div(".toolbar")[
            h.p(".eyebrow")[None if address["team"] else scope, chips, None if current else [" since ", named(period)]],
            switch("Period", links, current),
        ]

    async def _request(self, request_id: str) -> View | None:
        found = await self._reader.request(self._allowed, request_id)
        return request_view(found, await self._reader.earlier_cuts(found.entry), self._address) if found else None

    async def _conversation(self) -> View | None:
        address, since = self._address, self._time("since", 0)
        viewer = self._viewer.narrowed(address["of_team"], address["of_user"])
        if "of_user" in address or viewer.user:
            owners = [(team, viewer.user) for team in viewer.teams]
        else:
            owners = [(one.team, one.user) for one in (await self._reader.requests(viewer, 1))[0]]
        for team, user in owners:
            if not (totals := await self._reader.conversation(team, user, viewer.conversation, since)):
                continue
            own, before = viewer._replace(teams=[team], user=user), self._time("before", END_OF_TIME)
            limit = SEARCHED_REQUESTS if address["only"] == "cuts" else THREAD_REQUESTS
            found, older = await self._reader.requests(own, limit, since, before)
            later = (await self._reader.requests(own, SEARCHED_REQUESTS, before))[0] if address["before"] else []
            shown, later = ([one for one in some if one.user == user] for some in (found, later))
            link = address.changed(before=iso_time(older)) if older else None
            view = conversation_view(totals, shown, [*later, *shown], link, address)
            return view._replace(body=[self._toolbar(address["since"] or "0"), view.body])
        return None

    async def _requests(self) -> View:
        address, since, until = self._address, self._time("since", 0), self._time("until", END_OF_TIME)
        since = since if since < until else 0  # the time that was chosen last lies before the period
        before = min(until, self._time("before", END_OF_TIME))
        entries, older = await self._reader.requests(self._viewer, REQUESTS_A_PAGE, since, before)
        evicted = 0 if older else await self._reader.evicted_until(self._viewer, "requests")
        # `until` is the end of the minute that the field shows. The script fills it in, in the reader's time zone.
        chosen = f"{iso_time(max(until - 1, 0))[:23]}Z" if until < END_OF_TIME else None
        jump = h.form("#time-form.row")[
            h.label(for_="until")["Up to"],
            h.input("#until", type="datetime-local", required=True, data_time=chosen),
            h.button["Go"],
            h.a(href=address.changed(until=None))["Newest"] if chosen else None,
        ]
        listing = h.section(".card")[
            jump,
            request_table(entries, address) if entries else note("There are none."),
            note("Those up to ", when(evicted), " have given way, and are only in the totals.")
            if evicted > since
            else None,
            pager("Older requests", address.changed(before=iso_time(older)) if older else None),
        ]
        toolbar = self._toolbar(address["since"] if since else "0")
        return View("Requests", [toolbar, h.h1["Requests, newest first"], listing])

    async def _found(self, words: str) -> View:
        """A search looks past the filters, and drops those that would hide what it found."""
        if view := await self._request(words):
            return view
        for latest in (await self._reader.requests(self._allowed.narrowed(conversation=words), 1))[0]:
            is_hidden = latest.team not in self._viewer.teams or self._viewer.user not in ("", latest.user)
            place = {"conversation": latest.conversation, "of_team": latest.team, "of_user": latest.user}
            place |= {"team": "", "user": ""} if is_hidden else {}
            place |= {"since": ""} if latest.time < self._time("since", 0) else {}
            return await self._view_at(**place)
        for latest in (await self._reader.requests(self._allowed.narrowed(user=words), 1))[0]:
            team = self._address["team"] if latest.team in self._viewer.teams else ""
            return await self._view_at(user=user_label(words), team=team)
        return problem_view(self._address, 404, "No request, conversation or user has this name.", _GONE)
