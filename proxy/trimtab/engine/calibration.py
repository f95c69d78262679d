"""Learns, from reported usage, how each model's token count relates to our o200k estimate."""

import math
from collections import deque
from typing import NamedTuple

from trimtab.conversation.cache import BoundedCache

BLIND_MARGIN = 1.25
UNPROVEN_MARGIN = 1.10
PROVEN_MARGIN = 1.03
# Under this size a template's fixed text outweighs the tokenizer, so a report says nothing of the ratio.
SMALL_PROMPT = 1000
MAX_OVERHEAD = 2000
MAX_RATIO = 3
SAMPLES = 8


class _Sample(NamedTuple):
    estimated: int
    actual: int


class _Model:
    def __init__(self) -> None:
        self.trusted: deque[_Sample] = deque(maxlen=SAMPLES)
        self.untrusted: deque[_Sample] = deque(maxlen=SAMPLES)
        self.overhead = 0
        self.ratio = 1.0
        self.safe_ratio = BLIND_MARGIN

    def refit(self) -> None:
        # A truncated prompt's count is only a lower bound: it can raise the ratio, but never narrow the margin.
        proven = _mean_ratio(list(self.trusted))
        samples = [*self.trusted, *(sample for sample in self.untrusted if sample.actual > proven * sample.estimated)]
        self.ratio = _mean_ratio(samples)
        largest = max((sample.estimated for sample in samples), default=0)
        worst = max((s.actual / s.estimated for s in samples if 2 * s.estimated >= largest), default=1.0)
        safe = worst * PROVEN_MARGIN if self.trusted else max(worst * UNPROVEN_MARGIN, BLIND_MARGIN)
        # In whole percents, so that the budget does not move with every report.
        self.safe_ratio = math.ceil(round(safe * 100, 6)) / 100


class Calibration:
    def __init__(self) -> None:
        self._models: BoundedCache[str, _Model] = BoundedCache(2 << 20)

    def observe(self, model: str, estimated: int, actual: int, trusted: bool) -> None:
        """`trusted`: the server cannot have truncated this prompt."""
        if estimated <= 0 or not estimated / MAX_RATIO <= actual <= estimated * MAX_RATIO + MAX_OVERHEAD:
            return
        known = self._models.get(model)
        if known is None:
            known = _Model()
            self._models.put(model, known, len(model) + 4000)
        if estimated >= SMALL_PROMPT:
            (known.trusted if trusted else known.untrusted).append(_Sample(estimated, actual))
            known.refit()
        elif trusted or actual > estimated:
            known.overhead = max(actual - estimated, 0)

    def expected(self, model: str, estimated: int) -> int:
        known = self._models.get(model)
        if known is None:
            return estimated
        scaled = round(estimated * known.ratio)
        if known.trusted and estimated >= SMALL_PROMPT:
            return scaled
        return max(scaled, estimated + known.overhead)

    def capacity(self, model: str, real_tokens: int) -> int:
        """The largest estimate that safely fits in this many of the model's tokens."""
        known = self._models.get(model)
        if known is None:
            return max(int(real_tokens / BLIND_MARGIN), 0)
        fits = int(real_tokens / known.safe_ratio)
        if not known.trusted or fits < SMALL_PROMPT:
            margin = PROVEN_MARGIN if known.trusted else BLIND_MARGIN
            fits = min(fits, int((real_tokens - known.overhead) / margin))
        return max(fits, 0)


def _mean_ratio(samples: list[_Sample]) -> float:
    return sum(sample.actual for sample in samples) / sum(sample.estimated for sample in samples) if samples else 1.0
