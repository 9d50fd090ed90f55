"""Charts as shapes in a 100 by 100 box, which the page stretches to any width."""

import math
from dataclasses import dataclass

import numpy as np

from kestrelc.ir.tensor import Array

MOST_TICKS = 5


@dataclass(frozen=True)
class Axis:
    label: str
    lo: float
    hi: float
    log: bool = False
    whole: bool = False

    def percent(self, values: Array | float) -> Array:
        scale = np.log if self.log else np.asarray
        lo, hi, at = scale(self.lo), scale(self.hi), scale(np.clip(values, self.lo, self.hi))
        return np.asarray(100 * (at - lo) / ((hi - lo) or 1))

    def ticks(self) -> list[tuple[float, str]]:
        """Round values, each with its position."""
        if self.log and self.hi >= 100 * self.lo:
            powers = _round_values(math.log10(self.lo), math.log10(self.hi), whole=True)
            labels = [f"{10**power:g}" if 0 <= power < 4 else f"1e{power:.0f}" for power in powers]
        else:
            labels = [f"{x:.8g}" for x in _round_values(self.lo, self.hi, self.whole)]
        return [(round(float(self.percent(float(label))), 2), label) for label in labels]


@dataclass(frozen=True)
class Shape:
    # A class in the style sheet.
    style: str
    path: str
    legend: str


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x: Axis
    y: Axis
    shapes: list[Shape]
    # Short labels above the plot, each with its position.
    flags: tuple[tuple[float, str], ...] = ()


def line(x: Axis, y: Axis, xs: Array, ys: Array) -> str:
    points = zip(x.percent(xs), 100 - y.percent(ys), strict=True)
    return "M" + " ".join(f"{across:.2f},{down:.1f}" for across, down in points)


def band(x: Axis, y: Axis, edges: Array, lows: Array, highs: Array) -> str:
    """The area from `lows` to `highs`, which hold one value between each pair of `edges`."""
    xs = edges.repeat(2)[1:-1]
    return line(x, y, np.r_[xs, xs[::-1]], np.r_[highs.repeat(2), lows.repeat(2)[::-1]]) + "Z"


def uprights(x: Axis, xs: Array) -> str:
    return "".join(f"M{across:.2f},0V100" for across in x.percent(xs))


def _round_values(lo: float, hi: float, whole: bool) -> list[float]:
    least = max((hi - lo) / MOST_TICKS, 1 if whole else 1e-300)
    decade = 10.0 ** math.floor(math.log10(least))
    step = next(decade * digit for digit in (1, 2, 5, 10) if decade * digit >= least)
    return [i * step for i in range(math.ceil(lo / step), math.floor(hi / step) + 1)]
