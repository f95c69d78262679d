"""One conversation: its context by layer over its requests, with breaks and pauses."""

from collections import defaultdict
from collections.abc import Sequence

from trimtab.ledger.entry import Entry
from trimtab.ledger.reader import ConversationTotals
from trimtab.ledger.totals import plural
from trimtab.page.context_chart import Point, ceiling_of, context_chart, context_legend
from trimtab.page.markup import Content, query, tag
from trimtab.page.parts import View, bill_tiles, card, headline, named, note, pager, request_table, when

CHART_HEIGHT = 280


def conversation_view(about: ConversationTotals, entries: Sequence[Entry], older: str | None) -> View:
    """`entries` are the newest first."""
    threads: dict[str, list[Entry]] = defaultdict(list)
    for entry in reversed(entries):
        threads[entry.thread].append(entry)
    main, *others = sorted(threads.values(), key=lambda thread: -sum(one.tokens_received for one in thread)) or [[]]
    who = [" of ", named(about.user)] if about.user else None
    body = [
        tag("p.eyebrow", "Conversation ", named(about.conversation), who, ", from ", when(about.first)),
        headline(about.totals),
        bill_tiles(about.totals),
        card("What the model read, in tokens", _thread(main)) if main else note("Its requests are no longer kept."),
        card(
            "Sub-agents and side calls",
            note("These share the conversation's label, and have histories of their own."),
            [_folded(thread) for thread in sorted(others, key=lambda thread: thread[0].time)],
        )
        if others
        else None,
        pager("Older requests", older),
    ]
    return View("Conversation", body)


def _folded(thread: Sequence[Entry]) -> Content:
    summary = [plural(len(thread), "request"), " to ", named(thread[-1].model), ", from ", when(thread[0].time)]
    return tag("details", tag("summary", summary), _thread(thread))


def _thread(entries: Sequence[Entry]) -> Content:
    points, first = [_point(entry) for entry in entries], entries[0].step + 1
    shadow = any(entry.mode == "shadow" for entry in entries)
    return [
        note("In shadow mode the model read all that was received. The layers show what trimtab would have sent.")
        if shadow
        else None,
        context_legend(points),
        context_chart(points, ceiling_of(points), CHART_HEIGHT, first),
        request_table(entries[::-1], range(first, first + len(entries))[::-1]),
    ]


def _point(entry: Entry) -> Point:
    return Point(
        entry.tokens_sent,
        entry.layers,
        entry.usage.get("cache_read"),
        entry.window,
        broke=bool(entry.breaks),
        overflowed=entry.overflow == "refuse",
        received=entry.tokens_received,
        idle_seconds=entry.idle_seconds or 0,
        link=query(request=entry.id),
    )
