"""The first view: what was saved, by day, where the money went, the rollout, and the conversations."""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import Literal

import htpy as h

from trimtab.ledger.comparison import LEAST_CONVERSATIONS, MEASURES, TOO_FEW, Comparison, Difference
from trimtab.ledger.conversations import ConversationTotals
from trimtab.ledger.summary import Grouping, Summary
from trimtab.ledger.times import now
from trimtab.ledger.totals import Totals, plural, ranked
from trimtab.ledger.wording import NOT_KEPT, gaps_of
from trimtab.page.address import Address
from trimtab.page.bills import BILL_COLUMNS, bill_cells, bill_tiles, headline
from trimtab.page.day_chart import day_chart
from trimtab.page.parts import View, about, badge, card, named, note, pager, prose, switch, table, when
from trimtab.store.ledger_rows import Rank
from trimtab.telemetry.record import iso_time

Order = Literal["time"] | Rank

MOST_DAYS = 92
MOST_GROUPS = 20
GROUPINGS: tuple[Grouping, ...] = ("team", "model", "agent", "project", "user")
ORDERS: dict[Order, str] = {"time": "Newest", "cost": "Dearest", "saving": "Most saved"}


def overview(summary: Summary, asked_since: int, by: Grouping, why: h.Node, listed: h.Node, address: Address) -> View:
    """`why` and `listed` are the cards of the causes and of the conversations."""
    totals = summary.totals
    estimated = totals.count("estimated")
    body = [
        headline(totals),
        bill_tiles(totals),
        note(f"The upstream reported no usage for {plural(estimated, 'request')}: those are estimates.")
        if estimated
        else None,
        [note(prose(gap)) for gap in gaps_of(summary, asked_since)],
        _days(summary.groups["day"], totals, summary.since),
        [_comparison(comparison, len(summary.groups["team"]) > 1) for comparison in summary.comparisons],
        why,
        _groups(summary, by, address),
        listed,
    ]
    return View("Savings", body)


def empty(recording: bool, wider: str | None) -> View:
    """`wider` is a link to all that the ledger holds, if that is more."""
    if wider:
        return View(
            "No requests", [h.h1["No requests match this period or filter."], pager("Show all that is recorded", wider)]
        )
    if not recording:
        advice = ["The policy says ", h.code["record: off"], ". Remove that line to see savings here."]
        return View("No requests", [h.h1["Nothing is being recorded."], h.p(".lead")[advice]])
    base = h.span(data_base_url=True)["http://127.0.0.1:PORT"]
    ways = [
        card(
            "Run a coding agent",
            h.pre["trimtab run -- claude"],
            note("Or codex, gemini, opencode or qwen. Give it the same --store as this proxy, if you set one."),
        ),
        card(
            "Or point any client here",
            h.pre["export OPENAI_BASE_URL=", base, "/v1\nexport ANTHROPIC_BASE_URL=", base],
            note("Then reload this page."),
        ),
    ]
    lead = h.p(".lead")["Send some through trimtab, and this page will show what was saved and what was cut."]
    return View("No requests", [h.h1["No requests yet."], lead, h.div(".pair")[ways]])


def conversations_card(
    found: Sequence[ConversationTotals], order: Order, more: str | None, evicted_until: int, address: Address
) -> h.Element:
    several_teams = len({one.team for one in found}) > 1
    rows = [
        [
            [
                h.a(".name", href=address.conversation(one.team, one.user, one.conversation))[named(one.conversation)],
                about(one.agent, one.project, one.team * several_teams, one.user, one.model),
                h.div(".about.narrow")[when(one.last)],
                badge("figures of its whole life") if one.beyond_period else None,
            ],
            when(one.last),
            [badge(f"{errors:,} failed", "bad") if (errors := one.totals.count("errors")) else None, f"{count:,}"],
            *bill_cells(one.totals),
        ]
        for one in found
        for count in [one.totals.count("requests")]
    ]
    columns = ["Conversation", "Last request.wide", "Requests.number.wide", *BILL_COLUMNS]
    links = {text: address.changed(sort=name) + "#conversations" for name, text in ORDERS.items()}
    return card(
        "Conversations",
        table("Conversations", columns, rows) if rows else note("None in this period."),
        note("Those that ended by ", when(evicted_until), " have given way: raise record_megabytes to keep more.")
        if evicted_until
        else None,
        pager("Older conversations" if order == "time" else "More conversations", more and f"{more}#conversations"),
        beside=switch("Order", links, ORDERS[order]),
        anchor="conversations",
    )


def _days(days: Mapping[str, Totals], totals: Totals, since: int) -> h.Node:
    if not (bills := totals.bills()):
        return None
    today = max(date.fromisoformat(day[:10]) for day in (iso_time(now()), *days))
    first = date.fromisoformat(iso_time(since)[:10] if since else min(days))
    count = min((today - first).days + 1, MOST_DAYS)
    shown = [today - timedelta(days=back) for back in reversed(range(count))]
    rows = [[day, f"{days[day].count('requests'):,}", *bill_cells(days[day])] for day in sorted(days, reverse=True)]
    figures = table("By day", ["Day, in UTC", "Requests.number.wide", *BILL_COLUMNS], rows)
    chart = day_chart({day: days.get(day.isoformat(), Totals()) for day in shown}, bills[0].unit)
    return card("By day", chart, h.details[h.summary["Each day's figures"], figures])


def _groups(summary: Summary, by: Grouping, address: Address) -> h.Element:
    groups = summary.groups[by]
    lines: list[tuple[h.Node, Totals]] = [
        (h.a(href=address.to(**{by: name}))[named(name)] if name and by in ("team", "user") else named(name), totals)
        for name, totals in ranked(groups)[:MOST_GROUPS]
    ]
    lines += [(h.span(".muted")[NOT_KEPT], summary.unsplit)] if summary.unsplit.counts else []
    rows = [[name, f"{totals.count('requests'):,}", *bill_cells(totals)] for name, totals in lines]
    links = {name.capitalize(): address.changed(by=name) + "#groups" for name in GROUPINGS}
    return card(
        f"By {by}",
        table(f"By {by}", [by.capitalize(), "Requests.number.wide", *BILL_COLUMNS], rows),
        note(f"trimtab stats --by {by} lists all {len(groups):,}.") if len(groups) > MOST_GROUPS else None,
        beside=switch("Group by", links, by.capitalize()),
        anchor="groups",
    )


def _comparison(comparison: Comparison, several_teams: bool) -> h.Element:
    rows = [[MEASURES[one.measure].capitalize(), *one.cells(), _verdict(one)] for one in comparison.differences]
    columns = ["Per conversation", "Enforced.number", "Shadow.number", "Difference, 95% interval.number.wide"]
    advice = "What each side really paid, by reported usage. It includes any steps that a cut made the agent repeat."
    if comparison.differences[0].interval is None:
        advice = f"There are {TOO_FEW}: each side needs {LEAST_CONVERSATIONS} conversations."
    heading = [comparison.heading(), [", in team ", named(comparison.team)] if several_teams else None]
    return card(heading, note(advice), table("Rollout", [*columns, "With trimtab.number"], rows))


def _verdict(difference: Difference) -> h.Node:
    tone = {"lower": "good", "higher": "bad"}.get(difference.verdict, "muted")
    interval = h.div(".about.narrow")[difference.cells()[2]] if difference.interval else None
    return [h.span(class_=tone)[difference.verdict], interval]
