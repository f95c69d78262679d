"""One conversation: its context by layer over its requests, with breaks and pauses, and whether its cuts paid back."""

from collections import defaultdict
from collections.abc import Sequence

import htpy as h

from trimtab.ledger.conversations import ConversationTotals
from trimtab.ledger.payback import paybacks_of
from trimtab.ledger.totals import plural
from trimtab.ledger.why import explain
from trimtab.ledger.wording import cuts_of
from trimtab.page.address import Address
from trimtab.page.bills import bill_tiles, headline
from trimtab.page.context_chart import Point, ceiling_of, context_chart, context_legend
from trimtab.page.parts import View, about, card, named, note, pager, switch, when
from trimtab.page.request_table import thread_table
from trimtab.page.why_card import why_card
from trimtab.telemetry.record import RequestRecord

CHART_HEIGHT = 280
BEYOND_PERIOD = "The figures are for the whole conversation: the ledger no longer holds the period's alone."


def conversation_view(
    totals: ConversationTotals,
    shown: Sequence[RequestRecord],
    known: Sequence[RequestRecord],
    older: str | None,
    address: Address,
) -> View:
    """Both lists are the newest first. `known` holds `shown`, and the later requests, by which a cut pays back."""
    threads, histories = _threads(shown), _threads(known)
    main = max(threads, key=lambda name: sum(one.tokens_received for one in threads[name]), default="")
    others = [name for name in threads if name != main]
    shows = {"All requests": None, "Only cuts": "cuts"}
    only = {text: address.changed(only=value) + "#requests" for text, value in shows.items()}
    choice = switch("Requests shown", only, "Only cuts" if address["only"] == "cuts" else "All requests")
    labels = about(totals.team, totals.user, totals.agent, totals.project, ["from ", when(totals.first)])
    body = [
        h.div(".eyebrow")["Conversation ", named(totals.conversation), labels],
        headline(totals.totals),
        bill_tiles(totals.totals),
        note(BEYOND_PERIOD) if totals.beyond_period else None,
        why_card(explain(totals.totals, known, [("", totals.totals)]), address, is_one_conversation=True),
        card(
            "What the model read, in tokens",
            _thread(threads[main], histories[main], address),
            beside=choice,
            anchor="requests",
        )
        if threads
        else note("The ledger holds none of its requests of this period."),
        card(
            "Sub-agents and side calls",
            note("These share the conversation's label, and have histories of their own."),
            [h.details[_summary(threads[name]), _thread(threads[name], histories[name], address)] for name in others],
        )
        if others
        else None,
        pager("Older requests", older),
    ]
    return View("Conversation", body)


def _threads(entries: Sequence[RequestRecord]) -> dict[str, list[RequestRecord]]:
    threads: dict[str, list[RequestRecord]] = defaultdict(list)
    for entry in reversed(entries):
        threads[entry.thread].append(entry)
    return threads


def _summary(thread: Sequence[RequestRecord]) -> h.Element:
    return h.summary[plural(len(thread), "request"), " to ", named(thread[-1].model), ", from ", when(thread[0].time)]


def _thread(entries: Sequence[RequestRecord], history: Sequence[RequestRecord], address: Address) -> h.Node:
    only_cuts = address["only"] == "cuts"
    points = [_point(entry, None if only_cuts else address.request(entry)) for entry in entries]
    listed = [entry for entry in reversed(entries) if cuts_of(entry) or not only_cuts]
    return [
        note("In shadow mode the model read all that was received. The layers show what trimtab would have sent.")
        if any(entry.mode == "shadow" for entry in entries)
        else None,
        context_legend(points),
        context_chart(points, ceiling_of(points), CHART_HEIGHT, entries[0].step + 1),
        thread_table(listed, paybacks_of(history), address) if listed else note("None of these requests made a cut."),
    ]


def _point(entry: RequestRecord, link: str | None) -> Point:
    return Point(
        entry.tokens_sent,
        entry.layers,
        entry.usage.get("cache_read"),
        entry.window,
        broke=bool(entry.breaks),
        overflowed=entry.overflow == "refuse",
        received=entry.tokens_received,
        idle_seconds=entry.idle_seconds or 0,
        link=link,
    )
