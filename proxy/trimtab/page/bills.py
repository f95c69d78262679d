"""A bill on the page: as a headline, as tiles, and as the cells of a table."""

import htpy as h

from trimtab.ledger.totals import UNITS, Bill, Totals, amount, percent
from trimtab.page.parts import badge

BILL_COLUMNS = ("Direct.number.wide", "Paid.number", "Saved.number")

_UNIT_NOTES = {"usd": "", "cost": "no price", "prefill": "prefill"}


def headline(totals: Totals) -> h.Node:
    """The sentence that a view opens on, and those for the rest of its traffic."""
    first, *others = totals.sentences()
    parts: list[h.Node] = [first]
    for bill in totals.bills()[:1]:
        figure = amount(abs(bill.saved), "usd") if bill.unit == "usd" else percent(abs(bill.share))
        before, found, after = first.partition(figure)
        parts = [before, h.strong(class_=_tone(bill))[found], after]
    return [h.h1[parts], [h.p(".lead")[sentence] for sentence in others]]


def bill_tiles(totals: Totals) -> h.Element:
    requests, errors = totals.count("requests"), totals.count("errors")
    shadowed = round(totals.counts.get("shadow_requests", 0))
    remarks = [f"{shadowed:,} in shadow"] * bool(shadowed) + [f"{errors:,} failed" if errors else "none failed"]
    first = next(iter(totals.bills()), None)
    shadow = bool(first and first.shadow)
    tiles = _amount_tiles([bill for bill in totals.bills() if bill.unit == first.unit]) if first else []
    tiles.append(("Requests", f"{requests:,}", ", ".join(remarks)))
    if totals.rescued(shadow) or totals.bill("prefill", shadow):
        remark = "would be made to fit" if shadow else "made to fit the window"
        tiles.append(("Prompts rescued", f"{totals.rescued(shadow):,}", remark))
    else:
        breaks = totals.counts.get("shadow_breaks" if shadow else "breaks", 0)
        tiles.append(("Cache breaks", f"{breaks:,.0f}", "counted in the saving"))
    return h.dl(".tiles")[[h.div[h.dt[name], h.dd[value], h.dd(".note")[remark]] for name, value, remark in tiles]]


def _amount_tiles(bills: list[Bill]) -> list[tuple[str, str, str]]:
    """The bills are of one unit, and the enforced one comes first."""
    first, unit = bills[0], bills[0].unit
    direct, paid = amount(sum(one.direct for one in bills), unit), amount(sum(one.paid for one in bills), unit)
    name, real = ("Read", "afresh") if unit == "prefill" else ("Paid", "as the upstream reported it")
    if first.shadow:
        return [(name, paid, real), ("Through trimtab", amount(first.sent, unit), "an estimate")]
    in_shadow = f"{amount(bills[-1].direct, unit)} of it in shadow" if len(bills) > 1 else ""
    kind = {"usd": "bill", "cost": "prompt bill", "prefill": "prefill"}[unit]
    return [(f"Direct {kind}", direct, in_shadow or "estimated, without trimtab"), (name, paid, in_shadow or real)]


def bill_cells(totals: Totals) -> list[h.Node]:
    """A line for each unit. A request in shadow was paid in full, and what it would have saved has its own line."""
    bills = totals.bills()
    by_unit = {unit: some for unit in UNITS if (some := [bill for bill in bills if bill.unit == unit])}
    return [
        [h.div[amount(sum(bill.direct for bill in some), unit)] for unit, some in by_unit.items()],
        [h.div[amount(sum(bill.paid for bill in some), unit)] for unit, some in by_unit.items()],
        [_saved(bill) for some in by_unit.values() for bill in some],
    ]


def _saved(bill: Bill) -> h.Element:
    remarks = [badge(text) for text in ("shadow" * bill.shadow, _UNIT_NOTES[bill.unit]) if text]
    figure = h.span(class_="muted" if bill.shadow else _tone(bill))[amount(bill.saved, bill.unit)]
    return h.div[remarks, figure, h.span(".share")[percent(bill.share)]]


def _tone(bill: Bill) -> str:
    return "bad" if bill.saved < 0 else "good" if bill.saved else "muted"
