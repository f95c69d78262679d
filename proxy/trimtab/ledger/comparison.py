"""The two sides of a rollout, compared by what their conversations really cost."""

import math
from typing import Any, NamedTuple

from trimtab.ledger.totals import dollars, percent, plural, short_count
from trimtab.store.ledger_rows import Counts

# Costs are skewed, and the mean of fewer is too far from normal for the interval to hold.
LEAST_CONVERSATIONS = 30
TOO_FEW = "too few to tell"
MEASURES = {"usd": "dollars", "cost": "prompt tokens paid for", "steps": "steps", "errors": "errors"}

_Z_95 = 1.96


class Difference(NamedTuple):
    """Of one measure a conversation. The interval, at 95%, is for enforced less shadow."""

    measure: str
    enforced: float | None
    shadow: float | None
    interval: tuple[float, float] | None

    @property
    def verdict(self) -> str:
        if self.interval is None:
            return TOO_FEW
        return "lower" if self.interval[1] < 0 else "higher" if self.interval[0] > 0 else "no clear difference"

    def cells(self) -> list[str]:
        """The two means, and the interval of their difference."""
        means = ["-" if mean is None else self._shown(mean) for mean in (self.enforced, self.shadow)]
        ends = [self._signed(end) for end in self.interval or ()]
        return [*means, " to ".join(ends) or "-"]

    def _signed(self, value: float) -> str:
        size = self._shown(abs(value))
        return size if size == self._shown(0) else f"{'+' if value > 0 else '-'}{size}"

    def _shown(self, value: float) -> str:
        return dollars(value) if self.measure == "usd" else short_count(value) if value >= 100 else f"{value:.2f}"


class Comparison(NamedTuple):
    team: str
    rollout: float
    enforced: int  # conversations
    shadow: int
    differences: list[Difference]

    def heading(self) -> str:
        return (
            f"Rollout at {percent(self.rollout)}: {plural(self.enforced, 'conversation')} enforced, "
            f"{self.shadow:,} in shadow"
        )

    def as_json(self) -> dict[str, Any]:
        measures = {
            found.measure: {name: getattr(found, name) for name in ("enforced", "shadow", "interval", "verdict")}
            for found in self.differences
        }
        conversations = {"enforced": self.enforced, "shadow": self.shadow}
        return {"team": self.team, "rollout": self.rollout, "conversations": conversations, **measures}


def compare(team: str, rollout: float, enforced: Counts, shadow: Counts) -> Comparison:
    """Each side holds `conversations`, and for each measure its sum and the sum of its squares."""
    billed = [measure for measure in ("usd", "cost") if enforced.get(measure) or shadow.get(measure)]
    differences = [_difference(measure, enforced, shadow) for measure in (*billed, "steps", "errors")]
    return Comparison(team, rollout, _size(enforced), _size(shadow), differences)


def _size(side: Counts) -> int:
    return round(side.get("conversations", 0))


def _difference(measure: str, *sides: Counts) -> Difference:
    """The wider of Welch's interval and the pooled one, with the smaller side's degrees of freedom.

    A small side often lacks the rare, dear conversation, and so looks both cheaper and steadier than it is. On equal
    log-normal sides of 30 and 270, Welch's alone called the small one cheaper 9% of the time.
    """
    ours, theirs = (side.get(measure, 0) / _size(side) if _size(side) else None for side in sides)
    smaller = min(map(_size, sides))
    if ours is None or theirs is None or smaller < LEAST_CONVERSATIONS:
        return Difference(measure, ours, theirs, None)
    t = _Z_95 + (_Z_95**3 + _Z_95) / (4 * (smaller - 1))
    spreads = [(_variance(measure, side), _size(side)) for side in sides]
    pooled = sum(variance * (size - 1) for variance, size in spreads) / sum(size - 1 for _, size in spreads)
    margin = t * math.sqrt(max(sum(own / size for own, size in spreads), sum(pooled / size for _, size in spreads)))
    margin = max(margin, 1e-9 * (ours + theirs))  # or rounding alone would tell two equal sides apart
    return Difference(measure, ours, theirs, (ours - theirs - margin, ours - theirs + margin))


def _variance(measure: str, side: Counts) -> float:
    size = _size(side)
    variance = (side.get(f"{measure}_squared", 0) - side.get(measure, 0) ** 2 / size) / (size - 1)
    # A side with no error yet is not known to have none. This floor gives about the rule of three.
    return max(variance, 2 / size if measure == "errors" else 0)
