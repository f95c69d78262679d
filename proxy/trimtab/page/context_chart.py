"""One conversation's context size by layer over its requests, as SVG. It holds numbers and our own words alone."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import htpy as h
from markupsafe import Markup

from trimtab.conversation.layers import LAYERS
from trimtab.ledger.totals import short_count
from trimtab.ledger.wording import PAUSE_SECONDS, duration
from trimtab.page.axes import STROKE, SWATCH, TOP, Axes, legend, round_top

MOST_TOOLTIPS = 80
# A window this far above every prompt would only flatten the plot.
WINDOW_IN_VIEW = 1.5

_LAYER_NAMES = {"state": "recap", "observations": "tool results"}


class Point(NamedTuple):
    """One request."""

    tokens: int
    layers: Mapping[str, int]
    cached: int | None = None
    window: int | None = None
    broke: bool = False
    overflowed: bool = False
    received: int = 0  # drawn as a line, if it is given
    idle_seconds: float = 0
    link: str | None = None

    @property
    def window_in_view(self) -> int:
        return self.window if self.window and self.window <= max(self.tokens, self.received) * WINDOW_IN_VIEW else 0

    @property
    def paused(self) -> bool:
        return self.idle_seconds >= PAUSE_SECONDS


def ceiling_of(points: Sequence[Point]) -> float:
    """A round top for a scale that shows all of these."""
    return round_top(max(max(point.tokens, point.received, point.window_in_view, 8) for point in points))


def context_legend(points: Sequence[Point]) -> Markup:
    used = [layer for layer in LAYERS if any(point.layers.get(layer) for point in points)]
    ceiling = ceiling_of(points)
    events = {
        ("received", STROKE, "as received"): any(point.received for point in points),
        ("break", "M7 2l5 9H2z", "cache break"): any(point.broke for point in points),
        ("pause", "M7 0V12", "pause of 5 minutes or more"): any(point.paused for point in points),
        ("window", STROKE, "window"): any(0 < (point.window or 0) <= ceiling for point in points),
        ("overflow", STROKE, "overflow"): any(point.overflowed for point in points),
    }
    layers = [(layer, SWATCH, _LAYER_NAMES.get(layer, layer)) for layer in used]
    return Markup(legend([*layers, *(key for key, shown in events.items() if shown)]))


def context_chart(points: Sequence[Point], ceiling: float, height: int, first: int = 1) -> Markup:
    """`first` is the number of the first request."""
    axes, last = Axes(len(points), ceiling, height), first + len(points) - 1
    captions = [axes.caption(f"{first:,}", 0, "start"), axes.caption("request", len(points) / 2)]
    stretched = h.svg(viewBox=f"0 0 {len(points)} {height}", preserveAspectRatio="none", height=height)
    label = f"Context size over {len(points)} requests, ending at {points[-1].tokens:,} tokens"
    return Markup(
        h.svg(".chart", height=height, role="img", aria_label=label)[
            axes.grid(short_count),
            [*captions, axes.caption(f"{last:,}", len(points), "end")],
            stretched[_layers(points, axes)],
            _events(points, axes),
            _tooltips(points, axes, first),
        ]
    )


def _layers(points: Sequence[Point], axes: Axes) -> Iterator[h.Element]:
    """From the top of the stack down: each layer is drawn to the floor, and the next one covers its foot."""
    # Layers are in our own count, and totals in the model's.
    scales = [point.tokens / (sum(point.layers.values()) or 1) for point in points]
    heights = [float(point.tokens if point.layers else 0) for point in points]
    for layer in reversed(LAYERS):
        sizes = [point.layers.get(layer, 0) * scale for point, scale in zip(points, scales, strict=True)]
        if any(sizes):
            yield h.path(class_=layer, d=f"M0 {axes.floor}{_stairs(heights, axes)}V{axes.floor}Z")
            heights = [height - size for height, size in zip(heights, sizes, strict=True)]
    if any(received := [point.received for point in points]):
        yield h.path(".received", d=f"M0 {axes.y(received[0]):g}{_stairs(received, axes)}")


def _stairs(heights: Sequence[float], axes: Axes) -> str:
    stairs, column = [], 0
    for y, level in groupby(map(axes.y, heights)):
        column += len(list(level))
        stairs.append(f"V{y:g}H{column}")
    return "".join(stairs)


def _events(points: Sequence[Point], axes: Axes) -> Iterator[h.Element]:
    for window in sorted({point.window or 0 for point in points}):
        if 0 < window <= axes.ceiling:
            yield axes.level("window", window)
    for index, point in enumerate(points):
        left = axes.x(index)
        if point.overflowed:
            yield h.line(".overflow", x1=left, x2=axes.x(index + 1), y1=TOP - 7, y2=TOP - 7)
        if point.broke:
            yield h.svg(x=axes.x(index + 0.5), y=axes.floor)[h.path(".break", d="M0 2l4.5 8h-9z")]
        if point.paused:
            yield h.line(".pause", x1=left, x2=left, y1=TOP - 7, y2=axes.floor)


def _tooltips(points: Sequence[Point], axes: Axes, first: int) -> Iterator[h.Element]:
    stride = 1 if points[0].link else math.ceil(len(points) / MOST_TOOLTIPS)
    for index in range(0, len(points), stride):
        point = points[index]
        cached = "" if point.cached is None else f", {point.cached:,} cached"
        lines = [f"request {first + index}: {point.tokens:,} tokens{cached}"]
        lines += [f"after a pause of {duration(point.idle_seconds)}"] * point.paused
        lines += [f"{_LAYER_NAMES.get(layer, layer)} {size:,}" for layer, size in point.layers.items() if size]
        area = axes.hover(index, min(index + stride, len(points)), "\n".join(lines))
        # The table beside the chart has the same links, for the keyboard.
        yield h.a(href=point.link, tabindex=-1)[area] if point.link else area
