"""The first view: what was saved, by day, team and model, the rollout, and the conversations."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta

from trimtab.ledger.comparison import LEAST_CONVERSATIONS, MEASURES, TOO_FEW, Comparison, Difference
from trimtab.ledger.entry import iso_time
from trimtab.ledger.reader import ConversationTotals, Summary
from trimtab.ledger.times import now
from trimtab.ledger.totals import Totals, plural, ranked
from trimtab.page.day_chart import day_chart
from trimtab.page.markup import Content, Html, tag
from trimtab.page.parts import (
    BILL_COLUMNS,
    View,
    badge,
    bill_cells,
    bill_tiles,
    card,
    conversation_link,
    headline,
    named,
    note,
    pager,
    table,
    when,
)

MOST_DAYS = 92
MOST_GROUPS = 20

Link = Callable[..., str]  # to this view, with some parameters changed


def overview(
    summary: Summary, conversations: Sequence[ConversationTotals], older: int | None, since: int, link: Link
) -> View:
    totals, groups = summary.totals, summary.groups
    estimated = totals.count("estimated")
    teams = _groups("Team", groups["team"], lambda name: tag("a", named(name), href=link(team=name, until=None)))
    body = [
        headline(totals),
        bill_tiles(totals),
        note(f"The upstream reported no usage for {plural(estimated, 'request')}: those are estimates.")
        if estimated
        else None,
        _days(groups["day"], totals, since),
        [_comparison(comparison, len(groups["team"]) > 1) for comparison in summary.comparisons],
        tag("div.pair", card("By team", teams), card("By model", _groups("Model", groups["model"], named))),
        card(
            "Conversations",
            _conversations(conversations, len(groups["team"]) > 1),
            pager("Older conversations", link(until=iso_time(older)) if older else None),
        ),
    ]
    return View("Savings", body)


def empty(recording: bool, wider: str | None) -> View:
    """`wider` is a link to all that the ledger holds, if that is more."""
    if wider:
        body = [tag("h1", "No requests match this period or filter."), pager("Show all that is recorded", wider)]
        return View("No requests", body)
    if not recording:
        advice = ["The policy says ", tag("code", "record: off"), ". Remove that line to see savings here."]
        return View("No requests", [tag("h1", "Nothing is being recorded."), tag("p.lead", advice)])
    base = tag("span", "http://127.0.0.1:PORT", data_base_url=True)
    return View(
        "No requests",
        [
            tag("h1", "No requests yet."),
            tag("p.lead", "Send some through trimtab, and this page will show what was saved and what was cut."),
            tag(
                "div.pair",
                card(
                    "Run a coding agent",
                    tag("pre", "trimtab run -- claude"),
                    note("Or codex, opencode or qwen. Give it the same --store as this proxy, if you set one."),
                ),
                card(
                    "Or point any client here",
                    tag("pre", "export OPENAI_BASE_URL=", base, "/v1\nexport ANTHROPIC_BASE_URL=", base),
                    note("Then reload this page."),
                ),
            ),
        ],
    )


def _days(days: Mapping[str, Totals], totals: Totals, since: int) -> Html | None:
    if not (bills := totals.bills()):
        return None
    like, today = bills[0], max(date.fromisoformat(day[:10]) for day in (iso_time(now()), *days))
    count = min((today - date.fromisoformat(iso_time(since)[:10])).days + 1, MOST_DAYS)
    shown = [today - timedelta(days=back) for back in reversed(range(count))]
    series = {day: days.get(day.isoformat(), Totals()).bill(like.unit, like.shadow) for day in shown}
    rows = [[day, f"{days[day].count('requests'):,}", *bill_cells(days[day])] for day in sorted(days, reverse=True)]
    figures = table("By day", ["Day, in UTC", "Requests.number", *BILL_COLUMNS], rows)
    chart = day_chart(series, like) if any(series.values()) else None
    return card("By day", chart, tag("details", tag("summary", "Each day's figures"), figures))


def _groups(heading: str, groups: Mapping[str, Totals], shown: Callable[[str], Html]) -> Content:
    rows = [
        [shown(name), f"{totals.count('requests'):,}", bill_cells(totals)[2]]
        for name, totals in ranked(groups)[:MOST_GROUPS]
    ]
    rest = note(f"trimtab stats --by {heading.lower()} lists all {len(groups):,}.") if len(groups) > len(rows) else None
    return [table(f"By {heading.lower()}", [heading, "Requests.number", "Saved.number"], rows), rest]


def _conversations(conversations: Sequence[ConversationTotals], several_teams: bool) -> Html:
    rows = [
        [
            [
                tag("a.name", named(one.conversation), href=conversation_link(one.team, one.user, one.conversation)),
                _about([one.team * several_teams, one.user, one.model]),
            ],
            when(one.last),
            [badge(f"{errors:,} failed", "bad") if (errors := one.totals.count("errors")) else None, f"{count:,}"],
            *bill_cells(one.totals),
        ]
        for one in conversations
        for count in [one.totals.count("requests")]
    ]
    columns = ["Conversation", "Last request", "Requests.number.wide", *BILL_COLUMNS]
    return table("Conversations", columns, rows) if rows else note("None in this period.")


def _about(names: Sequence[str]) -> Html:
    return tag("div.about", [named(name) for name in names if name])


def _comparison(comparison: Comparison, several_teams: bool) -> Html:
    rows = [[MEASURES[one.measure].capitalize(), *one.cells(), _verdict(one)] for one in comparison.differences]
    columns = ["Per conversation", "Enforced.number", "Shadow.number", "Difference, 95% interval.number.wide"]
    advice = "What each side really paid, by reported usage. It includes any steps that a cut made the agent repeat."
    if comparison.differences[0].interval is None:
        advice = f"There are {TOO_FEW}: each side needs {LEAST_CONVERSATIONS} conversations."
    heading = [comparison.heading(), [", in team ", named(comparison.team)] if several_teams else None]
    return card(heading, note(advice), table("Rollout", [*columns, "With trimtab.number"], rows))


def _verdict(difference: Difference) -> Content:
    tone = {"lower": "good", "higher": "bad"}.get(difference.verdict, "muted")
    interval = tag("div.about.narrow", difference.cells()[2]) if difference.interval else None
    return [tag(f"span.{tone}", difference.verdict), interval]
