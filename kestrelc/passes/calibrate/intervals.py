"""Turns the extremes of each sample into an interval that new inputs will seldom leave."""

import math
from dataclasses import dataclass

import numpy as np

from kestrelc.ir.tensor import Array

Range = tuple[float, float]
# The share of inputs that one end of one interval should refuse, before the margin is added.
TAIL = 1 / 800
FOLDS = 4


@dataclass(frozen=True)
class Widening:
    margin: float
    # Allows for the error that earlier approximations leave in a value.
    upstream_error: float

    def __call__(self, lows: Array, highs: Array, extra: float = 0.0) -> tuple[Array, Array]:
        """From each sample's least and greatest value, with the samples along axis 0."""
        lo, hi = lows.min(0), highs.max(0)
        half = (hi - lo) / 2
        pad = (self.margin + extra + self.upstream_error) * half + self.upstream_error
        return lo - pad - _tail(-lows, half), hi + pad + _tail(highs, half)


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
