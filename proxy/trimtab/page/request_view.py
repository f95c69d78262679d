"""One request: each cut and its reason, and the text before and after if it was recorded."""

import json
from collections.abc import Sequence
from typing import Any

from trimtab.ledger.entry import Cut, Entry
from trimtab.ledger.prompts import Change
from trimtab.ledger.reader import Found
from trimtab.ledger.wording import change_of, deed_of, facts_of, headline_of, subject_of
from trimtab.page.markup import Content, Html, query, tag
from trimtab.page.parts import View, badge, card, conversation_link, named, note, table, when

MOST_CHARS = 200_000
OPEN_CHANGES = 3


def request_view(found: Found, earlier: Sequence[Entry]) -> View:
    entry, prompts = found.entry, found.prompts
    place = tag("a", "its conversation", href=conversation_link(entry.team, entry.user, entry.conversation))
    eyebrow = ["Request ", tag("code", entry.id), ", ", when(entry.time, seconds=True)]
    facts = [tag("div", tag("dt", name), tag("dd", named(value))) for name, value in facts_of(entry).items()]
    body = [
        tag("p.eyebrow", eyebrow, [". Go to ", place] if entry.conversation else None),
        tag("h1", headline_of(entry)),
        tag("section.card", tag("dl.facts", facts), aria_label="Figures"),
        card("What trimtab would have done here" if entry.mode == "shadow" else "What trimtab did here", _cuts(found)),
        _earlier(earlier),
        card(
            "The whole prompts",
            note("Secrets are masked."),
            _prompt("As received", prompts.received),
            _prompt("As sent", prompts.sent),
        )
        if prompts
        else None,
    ]
    return View("Request", body)


def _cuts(found: Found) -> Content:
    entry, prompts = found.entry, found.prompts
    if not entry.decisions:
        return note("Nothing new was cut at this request.")
    changes, items = {change.subject: change for change in prompts.changes} if prompts else {}, []
    for place, cut in enumerate(entry.decisions):
        change = changes.pop(cut.subject, None)
        head = tag("div.cut", tag("div", _deed(cut), tag("div.about", named(cut.reason))), _tokens(cut))
        items.append(tag("li", head, _change(change, place < OPEN_CHANGES) if change else None))
    unkept = ["No text was kept. The policy ", tag("code", "record: prompts"), " keeps it, with secrets masked."]
    return [
        tag("ol.cuts", items),
        note(f"And {entry.decisions_left_out:,} smaller ones.") if entry.decisions_left_out else None,
        None if prompts else note(unkept),
    ]


def _deed(cut: Cut) -> Content:
    return [tag("b", deed_of(cut.stage)), f": {subject_of(cut)}" if cut.subject else None]


def _tokens(cut: Cut) -> Html | None:
    return badge(change_of(cut).replace("-", "−"), "accent" if cut.tokens > 0 else "") if cut.tokens else None


def _change(change: Change, opened: bool) -> Html:
    """The lines that only one side has are marked."""
    sides = [
        _side("Before", change.before, change.after, "del"),
        _side("After", change.after, change.before, "ins"),
    ]
    summary = tag("summary", "Before and after: ", tag("code", named(change.source)))
    return tag("details", summary, tag("div.pair", sides), open=opened)


def _side(heading: str, text: str, other: str, mark: str) -> Html:
    shared = set(other.splitlines())
    lines = text[:MOST_CHARS].splitlines(keepends=True)
    shown = [line if line.rstrip("\r\n") in shared else tag(mark, line) for line in lines]
    box = tag("pre", "\n", shown, tabindex=0, role="region", aria_label=heading)  # a browser drops the first newline
    return tag("div", tag("h3", heading), box if text else note("Nothing."), _shortened(text))


def _prompt(heading: str, body: Any) -> Html:
    if body is None:
        return note("Nothing was sent.")
    text = json.dumps(body, indent=2, ensure_ascii=False)
    box = tag("pre", text[:MOST_CHARS], tabindex=0, role="region", aria_label=heading)
    return tag("details", tag("summary", heading), box, _shortened(text))


def _shortened(text: str) -> Html | None:
    rest = len(text) - MOST_CHARS
    return note(f"{rest:,} more characters are in ", tag("code", "trimtab show ID --json"), ".") if rest > 0 else None


def _earlier(entries: Sequence[Entry]) -> Html | None:
    rows = [
        [
            tag("a", when(entry.time, seconds=True), href=query(request=entry.id)),
            [_deed(cut), tag("div.about", named(cut.reason))],
            _tokens(cut),
        ]
        for entry in entries
        for cut in entry.decisions
    ]
    about = note("A cut stays in force on the requests that follow it.")
    return card("Cut earlier", about, table("Cut earlier", ["Request", "Cut", "Change.number"], rows)) if rows else None
