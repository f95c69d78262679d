"""How a model's token count relates to our o200k estimate, as far as reports have shown."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct, structs

# What a prompt may count beyond our estimate: with no report of the model, beyond the worst lower bound, and beyond
# the worst trusted report. Allowances, not measured.
BLIND_MARGIN = 1.25
UNPROVEN_MARGIN = 1.10
PROVEN_MARGIN = 1.03
# Under this size a template's fixed text outweighs the tokenizer, so a report says nothing of the ratio.
SMALL_PROMPT = 1000
# A report beyond these is taken for a wrong one.
MAX_OVERHEAD = 2000
MAX_RATIO = 3
SAMPLES = 8
# A smaller drift than this in the ratio, or in the overhead's share of a small prompt, is inside `PROVEN_MARGIN`.
MATERIAL_DRIFT = 0.02


class Sample(NamedTuple):
    estimated: int
    actual: int


class Calibration(Struct, frozen=True):
    """The default knows nothing of the model. It is stored as JSON, so fields keep their names."""

    trusted: tuple[Sample, ...] = ()
    lower_bounds: tuple[Sample, ...] = ()
    overhead: int = 0
    ratio: float = 1.0
    safe_ratio: float = BLIND_MARGIN

    def with_report(self, estimated: int, actual: int, trusted: bool) -> "Calibration":
        """`trusted`: the model read the whole prompt. Otherwise `actual` is only a lower bound."""
        if estimated <= 0 or not estimated / MAX_RATIO <= actual <= estimated * MAX_RATIO + MAX_OVERHEAD:
            return self
        if estimated < SMALL_PROMPT:
            is_evidence = trusted or actual > estimated
            return structs.replace(self, overhead=max(actual - estimated, 0)) if is_evidence else self
        sample = Sample(estimated, actual)
        if trusted:
            return _fitted((*self.trusted, sample)[-SAMPLES:], self.lower_bounds, self.overhead)
        return _fitted(self.trusted, (*self.lower_bounds, sample)[-SAMPLES:], self.overhead)

    def expected(self, estimated: int) -> int:
        scaled = round(estimated * self.ratio)
        if self.trusted and estimated >= SMALL_PROMPT:
            return scaled
        return max(scaled, estimated + self.overhead)

    def largest_estimate(self, real_tokens: int) -> int:
        """The largest estimate that safely fits in this many of the model's tokens."""
        fits = int(real_tokens / self.safe_ratio)
        if not self.trusted or fits < SMALL_PROMPT:
            margin = PROVEN_MARGIN if self.trusted else BLIND_MARGIN
            fits = min(fits, int((real_tokens - self.overhead) / margin))
        return max(fits, 0)

    def differs_from(self, other: "Calibration") -> bool:
        """Whether the two would guard a prompt differently enough to matter."""
        return (
            (self.safe_ratio, bool(self.trusted)) != (other.safe_ratio, bool(other.trusted))
            or abs(self.ratio - other.ratio) > MATERIAL_DRIFT
            or abs(self.overhead - other.overhead) > MATERIAL_DRIFT * SMALL_PROMPT
        )


class Measurement(Struct, frozen=True, omit_defaults=True):
    """A calibration or a window, as it is stored. Of two, the later one holds."""

    time: float = 0.0
    calibration: Calibration = Calibration()
    window: int = 0


def _fitted(trusted: tuple[Sample, ...], lower_bounds: tuple[Sample, ...], overhead: int) -> Calibration:
    # A lower bound can raise the ratio, but never narrow the margin.
    proven = _mean_ratio(trusted)
    samples = [*trusted, *(sample for sample in lower_bounds if sample.actual > proven * sample.estimated)]
    largest = max((sample.estimated for sample in samples), default=0)
    worst = max((s.actual / s.estimated for s in samples if 2 * s.estimated >= largest), default=1.0)
    safe = worst * PROVEN_MARGIN if trusted else max(worst * UNPROVEN_MARGIN, BLIND_MARGIN)
    # In whole percents, so that the budget does not move with every report.
    return Calibration(trusted, lower_bounds, overhead, _mean_ratio(samples), math.ceil(round(safe * 100, 6)) / 100)


def _mean_ratio(samples: Sequence[Sample]) -> float:
    return sum(sample.actual for sample in samples) / sum(sample.estimated for sample in samples) if samples else 1.0
