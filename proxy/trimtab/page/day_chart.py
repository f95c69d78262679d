"""The bill of each day, as SVG: all that was paid, with the saving on top of it or the loss within it."""

import math
from collections.abc import Iterator, Mapping
from datetime import date
from typing import NamedTuple

import htpy as h

from trimtab.ledger.totals import Totals, amount, short_count
from trimtab.page.axes import SWATCH, Axes, legend, round_top
from trimtab.telemetry.record import Unit

HEIGHT = 200
MOST_CAPTIONS = 5
BAR_SHARE = 0.68


class _Day(NamedTuple):
    paid: float  # in both modes
    saved: float
    would_save: float  # of the requests in shadow

    def bands(self) -> dict[str, tuple[float, float]]:
        """Each band's foot and top, in the order of drawing. What could have been spared lies over what was paid."""
        unlost = self.paid + min(self.saved, 0)
        bands = {
            "paid": (0.0, self.paid),
            "lost": (unlost, self.paid),
            "would-save": (unlost - self.would_save, unlost),
            "saved": (self.paid, self.paid + self.saved),
        }
        return {kind: (foot, top) for kind, (foot, top) in bands.items() if top > foot}


def day_chart(totals: Mapping[date, Totals], unit: Unit) -> h.Node:
    days = {day: _day(one, unit) for day, one in totals.items()}
    if not (largest := max(day.paid + max(day.saved, 0) for day in days.values())):
        return None
    axes, paid = Axes(len(days), round_top(largest), HEIGHT), "read" if unit == "prefill" else "paid"
    names = {"paid": paid, "saved": "saved", "lost": f"{paid}, and lost", "would-save": f"{paid}, and would be saved"}
    drawn = {kind for day in days.values() for kind in day.bands()}
    label = f"The bill of each of {len(days)} days. The table below has the same figures."
    return [
        legend([(kind, SWATCH, name) for kind, name in names.items() if kind in drawn]),
        h.svg(".chart", height=HEIGHT, role="img", aria_label=label)[
            axes.grid(_round_dollars if unit == "usd" else short_count), _bars(days, axes, unit, paid)
        ],
    ]


def _day(totals: Totals, unit: Unit) -> _Day:
    enforced, shadow = totals.bill(unit), totals.bill(unit, shadow=True)
    paid = sum(bill.paid for bill in (enforced, shadow) if bill)
    return _Day(paid, enforced.saved if enforced else 0, shadow.saved if shadow else 0)


def _round_dollars(usd: float) -> str:
    if usd >= 1000 or usd == int(usd):
        return f"${short_count(usd)}"
    return f"${usd:.2f}" if round(usd, 2) == round(usd, 6) else f"${usd:.6f}".rstrip("0")


def _bars(days: Mapping[date, _Day], axes: Axes, unit: Unit, paid: str) -> Iterator[h.Element]:
    stride = math.ceil(len(days) / MOST_CAPTIONS)
    width = min(BAR_SHARE, len(days) / 10)
    for index, (when, day) in enumerate(days.items()):
        name, left = f"{when:%b} {when.day}", axes.x(index + (1 - width) / 2)
        if (len(days) - 1 - index) % stride == 0:
            yield axes.caption(name, index + 0.5)
        for kind, (foot, top) in day.bands().items():
            yield h.rect(class_=kind, x=left, y=axes.y(top), width=axes.x(width), height=axes.y(foot) - axes.y(top))
        if day.bands():
            change = f"{amount(abs(day.saved), unit)} {'lost' if day.saved < 0 else 'saved'}"
            yield axes.hover(index, index + 1, f"{name}: {amount(day.paid, unit)} {paid}, {change}")
