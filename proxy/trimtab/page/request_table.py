"""Requests as the rows of a table."""

from collections.abc import Mapping, Sequence

import htpy as h

from trimtab.ledger.payback import Payback
from trimtab.ledger.totals import Totals
from trimtab.ledger.wording import PAUSE_SECONDS, cuts_of, duration, outcome_of
from trimtab.page.address import Address
from trimtab.page.bills import bill_cells
from trimtab.page.parts import about, badge, named, table, when
from trimtab.telemetry.record import RequestRecord

_FIGURES = ("Received.number.wide", "Sent.number.wide", "Paid.number", "Saved.number")


def request_table(entries: Sequence[RequestRecord], address: Address) -> h.Element:
    """Of any conversations, so each row says whose it is."""
    rows = [
        [[_link(one, address), _whose(one, address), h.div(".narrow")[_events(one)]], _events(one), *_figures(one)]
        for one in entries
    ]
    return table("Requests", ["Request, team, user, conversation, model", "What happened.events.wide", *_FIGURES], rows)


def thread_table(entries: Sequence[RequestRecord], paybacks: Mapping[str, Payback], address: Address) -> h.Element:
    """Of one history. `paybacks` are by the id of the request that made the cut."""
    rows = [
        [f"{one.step + 1:,}", [_link(one, address), h.div(".narrow")[events]], events, *_figures(one)]
        for one in entries
        for events in [[_events(one), _payback(paybacks[one.id]) if one.id in paybacks else None]]
    ]
    return table("Requests", ["#.number", "Time", "What happened.events.wide", *_FIGURES], rows)


def _link(entry: RequestRecord, address: Address) -> h.Element:
    return h.a(".request", href=address.request(entry))[when(entry.time, seconds=True)]


def _whose(entry: RequestRecord, address: Address) -> h.Element:
    conversation = address.conversation(entry.team, entry.user, entry.conversation)
    return about(
        h.a(title="Team", href=address.changed(team=entry.team))[named(entry.team)],
        entry.user and h.a(title="User", href=address.changed(user=entry.user))[named(entry.user)],
        entry.conversation and h.a(title="Conversation", href=conversation)[named(entry.conversation)],
        entry.model,
    )


def _figures(entry: RequestRecord) -> list[h.Node]:
    return [f"{entry.tokens_received:,}", f"{entry.tokens_sent:,}", *bill_cells(Totals(entry.counts()))[1:]]


def _events(entry: RequestRecord) -> list[h.Element]:
    idle = entry.idle_seconds or 0
    events = [badge(f"after {duration(idle)}")] * (idle >= PAUSE_SECONDS)
    events += [badge(words, "" if stage == "compact" else "accent") for stage, words in cuts_of(entry).items()]
    events += [badge("cache break", "warn")] * bool(entry.breaks)
    events += [badge("fitted to the window")] * entry.rescued
    if entry.failed or entry.outcome == "bypassed":
        return [*events, badge(outcome_of(entry), "bad")]
    return events + [badge(outcome_of(entry), "warn")] * entry.hung_up


def _payback(payback: Payback) -> h.Element:
    tone = "good" if payback.after is not None else "muted" if payback.was_forced else "warn"
    return h.div(class_=["payback", tone])[payback.sentence()]
