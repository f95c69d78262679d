"""One request: each decision and its reason, and the text before and after if it was recorded."""

import json
from collections.abc import Sequence
from typing import Any

import htpy as h

from trimtab.conversation.decision import Decision
from trimtab.ledger.changes import Change, by_decision, narrowed
from trimtab.ledger.prompts import Prompts
from trimtab.ledger.reader import Recorded
from trimtab.ledger.wording import NO_TEXT, SHORTENED, change_of, deed_of, facts_of, headline_of, is_cut, subject_of
from trimtab.page.address import Address
from trimtab.page.parts import View, about, badge, card, named, note, prose, table, when
from trimtab.telemetry.record import RequestRecord

# Of one prompt, and of all changes together.
MOST_CHARS = 200_000
OPEN_CHANGES = 3


def request_view(found: Recorded, earlier: Sequence[RequestRecord], address: Address) -> View:
    entry, prompts = found.entry, found.prompts
    place = h.a(href=address.conversation(entry.team, entry.user, entry.conversation))["its conversation"]
    eyebrow = ["Request ", h.code[entry.id], ", ", when(entry.time, seconds=True)]
    facts = [h.div[h.dt[name], h.dd[named(value)]] for name, value in facts_of(entry).items()]
    heading = "What trimtab would have done here" if entry.mode == "shadow" else "What trimtab did here"
    body = [
        h.p(".eyebrow")[eyebrow, [". Go to ", place] if entry.conversation else None],
        h.h1[headline_of(entry)],
        h.section(".card", aria_label="Figures")[h.dl(".facts")[facts]],
        card(heading, _decisions(entry, prompts), _about_text(found)),
        _earlier(earlier, address),
        card(
            "The whole prompts",
            note("Secrets are masked."),
            _prompt("As received", prompts.received),
            _prompt("As sent", prompts.sent),
        )
        if prompts and prompts.is_whole
        else None,
    ]
    return View("Request", body)


def _about_text(found: Recorded) -> h.Node:
    if found.prompts:
        return None if found.prompts.is_whole else note(SHORTENED)
    is_missed = bool(found.entry.decisions) or found.no_text == "withheld"
    return note(prose(NO_TEXT[found.no_text])) if found.no_text and is_missed else None


def _decisions(entry: RequestRecord, prompts: Prompts | None) -> h.Node:
    """Cuts come first, the largest at the top, and then what was put back or added."""
    changes = by_decision([one.subject for one in entry.decisions], prompts.changes if prompts else [])
    size = MOST_CHARS // max(len(changes), 1)
    ordered = sorted(enumerate(entry.decisions), key=lambda placed: (not is_cut(placed[1]), -abs(placed[1].tokens)))
    items = [
        h.li[
            h.div(".cut")[h.div[_deed(one)], _tokens(one)],
            _change(narrowed(changes[place], size), one, rank < OPEN_CHANGES) if place in changes else None,
        ]
        for rank, (place, one) in enumerate(ordered)
    ]
    return [
        None if any(map(is_cut, entry.decisions)) else note("Nothing new was cut at this request."),
        h.ol(".cuts")[items] if items else None,
        note(f"And {entry.decisions_left_out:,} smaller ones.") if entry.decisions_left_out else None,
    ]


def _deed(cut: Decision) -> h.Node:
    return [h.b[deed_of(cut)], f": {subject_of(cut)}" if cut.subject else None, about(cut.reason)]


def _tokens(cut: Decision) -> h.Node:
    return badge(change_of(cut).replace("-", "−"), "accent" if cut.tokens > 0 else "") if cut.tokens else None


def _change(change: Change, decision: Decision, opened: bool) -> h.Element:
    sides = [_side("Before", change.before, change.after, h.del_), _side("After", change.after, change.before, h.ins)]
    source = None if change.source in ("", subject_of(decision)) else [": ", h.code[named(change.source)]]
    summary = h.summary["Before and after", source]
    return h.details(open=opened)[summary, h.div(".pair")[sides]]


def _side(heading: str, text: str, other: str, highlight: h.Element) -> h.Element:
    """The lines that the other side lacks are highlighted."""
    shared = set(other.splitlines())
    lines = [line if line.rstrip("\r\n") in shared else highlight[line] for line in text.splitlines(keepends=True)]
    box = h.pre(tabindex=0, role="region", aria_label=heading)["\n", lines]  # a browser drops the first newline
    return h.div[h.h3[heading], box if text else note("Nothing.")]


def _prompt(heading: str, body: Any) -> h.Element:
    if body is None:
        return note("Nothing was sent.")
    text = json.dumps(body, indent=2, ensure_ascii=False)
    rest = len(text) - MOST_CHARS
    return h.details[
        h.summary[heading],
        h.pre(tabindex=0, role="region", aria_label=heading)[text[:MOST_CHARS]],
        note(f"{rest:,} more characters are in ", h.code["trimtab show ID --json"], ".") if rest > 0 else None,
    ]


def _earlier(entries: Sequence[RequestRecord], address: Address) -> h.Node:
    rows = [
        [h.a(href=address.request(entry))[when(entry.time, seconds=True)], _deed(cut), _tokens(cut)]
        for entry in entries
        for cut in filter(is_cut, entry.decisions)
    ]
    if not rows:
        return None
    summary = h.summary[f"{len(rows):,} in all. A cut stays in force on the requests that follow it."]
    return card("Cut earlier", h.details[summary, table("Cut earlier", ["Request", "Cut", "Change.number"], rows)])
