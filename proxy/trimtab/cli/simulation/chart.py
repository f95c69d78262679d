"""One run's context size by layer over its requests, as SVG. It holds numbers and our own words alone."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from trimtab.cli.simulation.comparison import Billed
from trimtab.cli.simulation.replay import Fit
from trimtab.conversation.layers import LAYERS

WIDTH, HEIGHT = 260, 190
LEFT, RIGHT, TOP, BOTTOM = 36, 256, 14, 160
MOST_TOOLTIPS = 80
# A window this far above every prompt would only flatten the plot.
WINDOW_IN_VIEW = 1.5


def ceiling_of(columns: Sequence[Sequence[Billed]]) -> int:
    """A round top for the scale that a run's charts share."""
    largest = max(step.tokens for steps in columns for step in steps)
    windows = [step.window for steps in columns for step in steps if step.window]
    top = max([largest, 8, *(window for window in windows if window <= largest * WINDOW_IN_VIEW)])
    unit = 10 ** math.floor(math.log10(top / 4))
    return int(next(4 * size * unit for size in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10) if 4 * size * unit >= top))


class Chart:
    def __init__(self, steps: Sequence[Billed], ceiling: int) -> None:
        self._steps, self._ceiling = steps, ceiling

    def svg(self) -> str:
        parts = [*self._axes(), *self._layers(), *self._window(), *self._marks(), *self._tooltips()]
        label = f"Context size over {len(self._steps)} requests, ending at {self._steps[-1].tokens:,} tokens"
        return f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{label}">{"".join(parts)}</svg>'

    def _x(self, step: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * step / len(self._steps), 2)

    def _y(self, tokens: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * tokens / self._ceiling, 1)

    def _axes(self) -> Iterator[str]:
        for quarter in range(5):
            tokens = self._ceiling * quarter / 4
            label = f"{tokens / 1e6:g}M" if tokens >= 1e6 else f"{tokens / 1e3:g}k" if tokens >= 1e3 else f"{tokens:g}"
            yield f'<path class="grid" d="M{LEFT} {self._y(tokens)}H{RIGHT}"/>'
            yield f'<text x="{LEFT - 5}" y="{self._y(tokens) + 3:g}" text-anchor="end">{label}</text>'
        yield f'<text x="{LEFT}" y="{HEIGHT - 8}">1</text>'
        yield f'<text x="{(LEFT + RIGHT) // 2}" y="{HEIGHT - 8}" text-anchor="middle">request</text>'
        yield f'<text x="{RIGHT}" y="{HEIGHT - 8}" text-anchor="end">{len(self._steps):,}</text>'

    def _layers(self) -> Iterator[str]:
        """From the top of the stack down: each layer is drawn to the floor, and the next one covers its foot."""
        heights = [sum(step.layers.values()) for step in self._steps]
        for layer in reversed(LAYERS):
            sizes = [step.layers.get(layer, 0) for step in self._steps]
            if any(sizes):
                yield f'<path class="{layer}" d="M{LEFT} {BOTTOM}{self._stairs(heights)}V{BOTTOM}Z"/>'
                heights = [height - size for height, size in zip(heights, sizes, strict=True)]

    def _stairs(self, heights: Sequence[int]) -> str:
        stairs, step = [], 0
        for y, level in groupby(map(self._y, heights)):
            step += len(list(level))
            stairs.append(f"V{y:g}H{self._x(step):g}")
        return "".join(stairs)

    def _window(self) -> Iterator[str]:
        for window in {step.window for step in self._steps}:
            if window and window <= self._ceiling:
                yield f'<path class="window" d="M{LEFT} {self._y(window)}H{RIGHT}"/>'

    def _marks(self) -> Iterator[str]:
        for index, step in enumerate(self._steps):
            if step.fit is Fit.OVERFLOWS:
                yield f'<path class="overflow" d="M{self._x(index)} {TOP - 7}H{self._x(index + 1)}"/>'
            if step.broke:
                yield f'<path class="break" d="M{self._x(index + 0.5)} {BOTTOM + 2}l3.5 7h-7z"/>'

    def _tooltips(self) -> Iterator[str]:
        stride = math.ceil(len(self._steps) / MOST_TOOLTIPS)
        for index in range(0, len(self._steps), stride):
            step, left = self._steps[index], self._x(index)
            width = self._x(min(index + stride, len(self._steps))) - left
            lines = [f"request {index + 1}: {step.tokens:,} tokens, {step.cached:,} cached"]
            lines += [f"{layer} {size:,}" for layer, size in step.layers.items() if size]
            title = "\n".join(lines)
            yield f'<rect x="{left}" y="{TOP}" width="{width:.2f}" height="{BOTTOM - TOP}">'
            yield f"<title>{title}</title></rect>"
