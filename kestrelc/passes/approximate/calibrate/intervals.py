"""Turns the extremes of each sample into an interval that new inputs will seldom leave."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kestrelc.ir.tensor import Array
from kestrelc.ir.tensor_graph import TensorGraph, Value

Range = tuple[float, float]
# The share of inputs that one end of one interval should refuse, before the margin is added.
TAIL = 1 / 800
FOLDS = 4
RECALIBRATE = (
    "add inputs like this one to the --calibrate samples, or raise --margin, and recompile"
)
# The least room around scores, and around the logarithm of anything.
SCORE_ROOM = 0.02
# The least room between a range and its guard, as a share of its width. Noise needs very little,
# but a verdict takes a squaring more each time that the room is quartered.
WITNESS_ROOM, VERDICT_ROOM = 1e-3, 0.025


class Fence(NamedTuple):
    """A guard that accepts nothing outside `limits`, and everything inside `sure`."""

    limits: Range
    sure: Range

    @property
    def play(self) -> float:
        """The error that a value may carry. The rest of the room is the guard's own."""
        return min(self.sure[0] - self.limits[0], self.limits[1] - self.sure[1]) / 4

    @property
    def safe(self) -> Range:
        """What is accepted in fact: `sure`, with the error that a value may carry."""
        (lo, hi), (least, most) = self
        return least - (least - lo) / 4, most + (hi - most) / 4

    def strain(self, values: Array) -> float:
        """How far out `values` reach: 0 at the ends of `sure`, and 1 at those of `safe`."""
        past = np.array([self.sure[0] - values.min(), values.max() - self.sure[1]])
        with np.errstate(all="ignore"):
            return float(
                np.where(past == 0, 0, past / np.abs(np.subtract(self.safe, self.sure))).max()
            )

    def mapped(self, unit: float, origin: float = 0.0) -> "Fence":
        """For (value - origin) / unit."""
        (a, b), (c, d) = (sorted((end - origin) / unit for end in ends) for ends in self)
        return Fence((a, b), (c, d))

    def beside(self, proved: Range | None) -> "Fence | None":
        """An end that is proved anyway moves far out of the way. None if both are."""
        (lo, hi), (least, most) = self.limits, proved or (-np.inf, np.inf)
        if lo <= least and most <= hi:
            return None
        width = hi - lo
        limits = lo - width * (lo <= least), hi + width * (most <= hi)
        return Fence(limits, (max(self.sure[0], least), min(self.sure[1], most)))

    @staticmethod
    def of(guard: Value) -> "Fence":
        limits = guard["lo"], guard["hi"]
        return Fence(limits, guard.attrs.get("sure", limits))

    def guard(self, graph: TensorGraph, value: Value, what: str, **attrs: object) -> Value:
        (lo, hi), attrs = self.limits, {"advice": RECALIBRATE} | attrs
        return graph.apply("guard", value, lo=lo, hi=hi, sure=self.sure, what=what, **attrs)


class HeldOut(NamedTuple):
    """Which samples fall outside an interval that was chosen without them."""

    refused: Array


def overlap(a: Range, b: Range | None) -> Range:
    return (max(a[0], b[0]), min(a[1], b[1])) if b else a


def coarsened(extremes: Array) -> Array:
    """[sample, (low, high)], rounded outward so that no figure in a plan is a sample's own."""
    size = max(np.ptp(extremes), np.abs(extremes).max() / 16)
    step = 2.0 ** math.floor(math.log2(size / 128)) if size else 1.0
    outward = np.array([-step, step])
    return np.asarray(np.ceil(extremes / outward) * outward)


@dataclass(frozen=True)
class Widening:
    margin: float
    least_room: float

    def __call__(
        self, lows: Array, highs: Array, extra: float = 0.0, least: float = SCORE_ROOM
    ) -> tuple[Array, Array]:
        """From each sample's least and greatest value, with the samples along axis 0."""
        lo, hi = lows.min(0), highs.max(0)
        half = (hi - lo) / 2
        pad = np.maximum(max(self.margin + extra, 2 * self.least_room) * half, least)
        return lo - pad - _tail(-lows, half), hi + pad + _tail(highs, half)

    def promised(self, lo: float, hi: float) -> Fence:
        """The room leaves the sign of each end alone, since a root or a division may follow."""
        below, above = (self.least_room * min(hi - lo, 12 * abs(end) or np.inf) for end in (lo, hi))
        return Fence((lo - below, hi + above), (lo, hi))


def _tail(highs: Array, half_width: Array) -> Array:
    """How far an exponential tail, fitted to the greatest values, reaches past the last of them."""
    count = len(highs)
    reach = max(0.0, math.log(1 / (TAIL * count)))
    if count < 4:
        return reach * half_width / 8
    ordered = np.sort(highs, axis=0)[-max(4, count // 8) :]
    excess: Array = (ordered[1:] - ordered[0]).mean(0)
    return reach * excess


def folds(count: int) -> list[Array]:
    """Which samples each round of cross-validation holds out."""
    return [np.arange(count) % FOLDS == fold for fold in range(FOLDS)] if count >= FOLDS else []
