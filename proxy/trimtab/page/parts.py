"""The pieces that the page's views are made of."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from trimtab.ledger.entry import Entry, iso_time
from trimtab.ledger.totals import Bill, Totals, amount, percent
from trimtab.ledger.wording import PAUSE_SECONDS, cuts_of, duration, outcome_of
from trimtab.page.markup import Content, Html, query, tag

_UNIT_NOTES = {"usd": "", "cost": "no price", "prefill": "prefill"}


class View(NamedTuple):
    title: str  # our own words
    body: Content
    status: int = 200


def card(heading: Content, *content: Content) -> Html:
    return tag("section.card", tag("h2", heading), content)


def note(*content: Content) -> Html:
    return tag("p.note", content)


def named(text: str) -> Html:
    """A name that a client chose. Its script's direction does not leak into the text around it."""
    return tag("bdi", text) if text else tag("span.muted", "none")


def badge(text: str, kind: str = "") -> Html:
    return tag(f"span.badge.{kind}", text)


def when(time: int, seconds: bool = False) -> Html:
    """The script puts it into the reader's time zone."""
    moment = iso_time(time)
    shown = f"{moment[: 19 if seconds else 16].replace('T', ' ')} UTC"
    return tag("time", shown, datetime=f"{moment[:23]}Z", data_seconds=seconds)


def table(label: str, columns: Sequence[str], rows: Iterable[Sequence[Content]]) -> Html:
    """A column is a heading, then any classes after a dot: `number`, or `wide` for one that a phone leaves out."""
    parts = [column.partition(".") for column in columns]
    head = tag("tr", [tag(f"th.{kinds}", heading, scope="col") for heading, _, kinds in parts])
    body = [tag("tr", [tag(f"td.{part[2]}", cell) for part, cell in zip(parts, row, strict=True)]) for row in rows]
    return tag("div.table", tag("table", tag("thead", head), tag("tbody", body), aria_label=label))


def tiles(*figures: tuple[str, Content, str]) -> Html:
    """Each is a name, a value and a remark."""
    return tag(
        "dl.tiles",
        [tag("div", tag("dt", name), tag("dd", value), tag("dd.note", remark)) for name, value, remark in figures],
    )


def headline(totals: Totals) -> list[Html]:
    """The sentence that a view opens on, and those for the rest of its traffic."""
    first, *others = totals.sentences()
    parts: list[Content] = [first]
    for bill in totals.bills()[:1]:
        figure = amount(abs(bill.saved), "usd") if bill.unit == "usd" else percent(abs(bill.share))
        before, found, after = first.partition(figure)
        parts = [before, tag(f"strong.{_tone(bill)}", found), after]
    return [tag("h1", parts), *(tag("p.lead", sentence) for sentence in others)]


def bill_tiles(totals: Totals) -> Html:
    requests, errors = totals.count("requests"), totals.count("errors")
    shadowed = round(totals.counts.get("shadow_requests", 0))
    remarks = [f"{shadowed:,} in shadow"] * bool(shadowed) + [f"{errors:,} failed" if errors else "none failed"]
    figures: list[tuple[str, Content, str]] = []
    bill = next(iter(totals.bills()), None)
    shadow = bool(bill and bill.shadow)
    if bill:
        name = {"usd": "bill", "cost": "prompt bill", "prefill": "prefill"}[bill.unit]
        real = "read afresh" if bill.unit == "prefill" else "as the upstream reported it"
        enforced = "enforced requests only" if shadowed else real
        direct, sent = (real, "an estimate") if shadow else ("estimated, without trimtab", enforced)
        figures.append((f"Direct {name}", amount(bill.direct, bill.unit), direct))
        figures.append(("Through trimtab", amount(bill.sent, bill.unit), sent))
    figures.append(("Requests", f"{requests:,}", ", ".join(remarks)))
    if totals.rescued(shadow) or totals.bill("prefill", shadow):
        remark = "would be made to fit" if shadow else "made to fit the window"
        figures.append(("Prompts rescued", f"{totals.rescued(shadow):,}", remark))
    else:
        breaks = totals.counts.get("shadow_breaks" if shadow else "breaks", 0)
        figures.append(("Cache breaks", f"{breaks:,.0f}", "counted in the saving"))
    return tiles(*figures)


BILL_COLUMNS = ("Direct.number.wide", "Through trimtab.number.wide", "Saved.number")


def bill_cells(totals: Totals) -> list[Content]:
    """A line for each kind of bill in it."""
    bills = totals.bills()
    return [
        [tag("div", amount(bill.direct, bill.unit)) for bill in bills],
        [tag("div", amount(bill.sent, bill.unit)) for bill in bills],
        [_saved(bill) for bill in bills],
    ]


def _saved(bill: Bill) -> Html:
    remarks = [badge(text) for text in ("shadow" * bill.shadow, _UNIT_NOTES[bill.unit]) if text]
    tone = "muted" if bill.shadow else _tone(bill)
    figure = tag(f"span.{tone}", amount(bill.saved, bill.unit))
    return tag("div", remarks, figure, tag("span.share", percent(bill.share)))


def _tone(bill: Bill) -> str:
    return "bad" if bill.saved < 0 else "good" if bill.saved else "muted"


def request_table(entries: Sequence[Entry], numbers: Sequence[int] = ()) -> Html:
    """With `numbers` they are one thread's, and otherwise each names its model."""
    columns = ["#.number" if numbers else "Model.wide", "Time", "Received.number.wide", "Sent.number.wide"]
    rows = [
        [
            f"{numbers[place]:,}" if numbers else named(entry.model),
            tag("a", when(entry.time, seconds=True), href=query(request=entry.id)),
            f"{entry.tokens_received:,}",
            f"{entry.tokens_sent:,}",
            _events(entry),
            bill_cells(Totals(entry.counts()))[2],
        ]
        for place, entry in enumerate(entries)
    ]
    return table("Requests", [*columns, "What happened.events", "Saved.number"], rows)


def _events(entry: Entry) -> list[Html]:
    idle = entry.idle_seconds or 0
    events = [badge(f"after {duration(idle)}")] * (idle >= PAUSE_SECONDS)
    events += [badge(words, "" if stage == "compact" else "accent") for stage, words in cuts_of(entry).items()]
    events += [badge("cache break", "warn")] * bool(entry.breaks)
    events += [badge("fitted to the window")] * entry.rescued
    return events + [badge(outcome_of(entry), "bad")] * (entry.failed or entry.outcome == "bypassed")


def conversation_link(team: str, user: str, conversation: str) -> str:
    return query(team=team, user=user, conversation=conversation)


def pager(text: str, link: str | None) -> Html | None:
    return tag("p.more", tag("a", text, href=link)) if link else None
