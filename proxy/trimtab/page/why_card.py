"""Where the bill went, as `trimtab why` tells it."""

import htpy as h

from trimtab.ledger.totals import amount, plural
from trimtab.ledger.why import LEAST_SHARE, Cause, Why
from trimtab.page.address import Address
from trimtab.page.parts import about, card, named, note, prose, table

MOST_UNCUT = 25


def why_card(why: Why, address: Address, is_one_conversation: bool = False) -> h.Node:
    if not (why.causes or why.unexplained):
        return None
    rows = [_row(why, cause) for cause in why.causes]
    return card(
        f"Where the {amount(why.spent, why.unit)} went" if rows else "Where the bill went",
        table("Causes", ["Cause, and what to do about it", ".meter.wide", "Paid.number"], rows) if rows else None,
        [note(remark) for remark in why.remarks()],
        [note(f"Nothing was cut: {one.sentence}.") for one in why.uncut]
        if is_one_conversation
        else _uncut(why, address),
        anchor="why",
    )


def _row(why: Why, cause: Cause) -> list[h.Node]:
    title = cause.title[0].upper() + cause.title[1:]
    tone = None if cause is why.dearest_to_change else "muted"
    advice = h.div(class_=["advice", tone])[h.bdi[prose(cause.advice)]]
    bar = h.svg(height=10, aria_hidden="true")[
        h.rect(".paid", width=f"{cause.amount / why.spent:.1%}", height=10, rx=2)
    ]
    return [
        [h.b[title], advice if cause.amount >= LEAST_SHARE * why.spent else None],
        bar,
        [amount(cause.amount, why.unit), h.span(".share")[why.share_of(cause)]],
    ]


def _uncut(why: Why, address: Address) -> h.Node:
    if not (listed := why.uncut[:MOST_UNCUT]):
        return None
    rows: list[list[h.Node]] = [
        [
            [h.a(href=address.to(conversation=one.conversation))[named(one.conversation)], about(one.sentence)],
            amount(one.paid, why.unit),
        ]
        for one in listed
    ]
    summary = h.summary[f"Why nothing was cut from {plural(len(listed), 'conversation')}, dearest first"]
    return h.details[summary, table("Not cut", ["Conversation", "Paid.number"], rows)]
