"""The bill of each day, as SVG: what went through trimtab, and the saving or the loss on top of it."""

import math
from collections.abc import Iterator, Mapping
from datetime import date

from trimtab.ledger.totals import Bill, amount, short_count
from trimtab.page.axes import SWATCH, Axes, legend, round_top
from trimtab.page.markup import Html, tag

HEIGHT = 200
MOST_CAPTIONS = 5
BAR_SHARE = 0.68


def day_chart(days: Mapping[date, Bill | None], like: Bill) -> list[Html]:
    """`like` gives the unit and the mode."""
    bills = [bill for bill in days.values() if bill]
    axes = Axes(len(days), round_top(max(max(bill.direct, bill.sent) for bill in bills)), HEIGHT)
    grid = axes.grid(_round_dollars if like.unit == "usd" else short_count)
    label = f"The bill of each of {len(days)} days. The table below has the same figures."
    would = "would be " * like.shadow
    keys = [
        ("paid", SWATCH, would + ("read" if like.unit == "prefill" else "paid")),
        ("saved", SWATCH, f"{would}saved"),
    ]
    keys += [("lost", SWATCH, f"{would}lost")] * any(bill.saved < 0 for bill in bills)
    return [legend(keys), tag("svg.chart", grid, _bars(days, axes), height=HEIGHT, role="img", aria_label=label)]


def _round_dollars(usd: float) -> str:
    if usd >= 1000 or usd == int(usd):
        return f"${short_count(usd)}"
    return f"${usd:.2f}" if round(usd, 2) == round(usd, 6) else f"${usd:.6f}".rstrip("0")


def _bars(days: Mapping[date, Bill | None], axes: Axes) -> Iterator[Html]:
    stride = math.ceil(len(days) / MOST_CAPTIONS)
    width = min(BAR_SHARE, len(days) / 10)
    for index, (day, bill) in enumerate(days.items()):
        name = f"{day:%b} {day.day}"
        if (len(days) - 1 - index) % stride == 0:
            yield axes.caption(name, index + 0.5)
        if bill is None:
            continue
        low, high = sorted((bill.direct, bill.sent))
        for kind, bottom, top in (("paid", 0.0, low), ("lost" if bill.saved < 0 else "saved", low, high)):
            size = {"width": axes.x(width), "height": round(axes.y(bottom) - axes.y(top), 1)}
            yield tag(f"rect.{kind}", x=axes.x(index + (1 - width) / 2), y=axes.y(top), **size)
        direct, sent = amount(bill.direct, bill.unit), amount(bill.sent, bill.unit)
        yield axes.hover(index, index + 1, f"{name}: {direct} direct, {sent} through trimtab")
