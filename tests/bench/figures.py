"""What a row reports: pairs of figures from one run, and the most that their ratio may be."""

import math
from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    unit: str
    ours: float
    other: float | None = None
    against: str = ""
    target: float | None = None  # for the ratio; with no `other`, for the figure itself

    @property
    def ratio(self):
        if self.other is None:
            return self.ours
        return self.ours / self.other if self.other > 0 else math.inf

    @property
    def missed(self):
        return self.target is not None and self.ratio > self.target

    def line(self):
        text = f"  {self.name:50}{_amount(self.ours, self.unit)}"
        if self.other is not None:
            text += f"  {self.against:16}{_amount(self.other, self.unit)}  ratio {self.ratio:6.3f}"
        if self.target is not None:
            text += f"  target {self.target:<5.4g} {'MISSED' if self.missed else 'met'}"
        return text.rstrip()


def _amount(value, unit):
    return f"{value:9,.{0 if abs(value) >= 100 or isinstance(value, int) else 2}f} {unit:2}"


def percentile(samples, share):
    return sorted(samples)[math.ceil(share * len(samples)) - 1]
