"""The frame of a chart. Widths are percentages, so a chart fills any screen and its text keeps its size."""

import math
from collections.abc import Callable, Iterator
from importlib.resources import files

import htpy as h

CHART_STYLE = (files(__package__) / "static" / "charts.css").read_text(encoding="utf-8")
TOP, FOOT = 14, 32
SWATCH, STROKE = "M1 0H13V12H1z", "M0 6H14"


def round_top(largest: float) -> float:
    """The top of a scale with four round steps."""
    unit = 10.0 ** math.floor(math.log10(largest / 4))
    return next(4 * size * unit for size in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10) if 4 * size * unit >= largest)


class Axes:
    def __init__(self, columns: int, ceiling: float, height: int) -> None:
        self.columns, self.ceiling, self.height, self.floor = columns, ceiling, height, height - FOOT

    def x(self, column: float) -> str:
        return f"{100 * column / self.columns:.3f}%"

    def y(self, value: float) -> int:
        return round(self.floor - (self.floor - TOP) * value / self.ceiling)

    def level(self, kind: str, value: float) -> h.Element:
        return h.line(class_=kind, x1=0, x2="100%", y1=self.y(value), y2=self.y(value))

    def grid(self, label: Callable[[float], str]) -> Iterator[h.Element]:
        for quarter in range(5):
            value = self.ceiling * quarter / 4
            yield self.level("grid", value)
            yield h.text(x=-7, y=self.y(value) + 4, text_anchor="end")[label(value)]

    def caption(self, text: str, column: float, anchor: str = "middle") -> h.Element:
        return h.text(x=self.x(column), y=self.height - 5, text_anchor=anchor)[text]

    def hover(self, start: int, end: int, tooltip: str) -> h.Element:
        area = h.rect(".hover", x=self.x(start), y=TOP, width=self.x(end - start), height=self.floor - TOP)
        return area[h.title[tooltip]]


def legend(keys: list[tuple[str, str, str]]) -> h.Element:
    """Each key is a class, a path in a box of 14 by 12, and a label."""
    icon = h.svg(viewBox="0 0 14 12", aria_hidden="true")
    return h.ul(".legend")[[h.li[icon[h.path(class_=kind, d=shape)], label] for kind, shape, label in keys]]
