"""A function of one variable, as the straight-line program that a source spelled it with."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts2

from kestrelc.approx.minimax import Array

CELLS = 1 << 15
# Interval arithmetic overstates a cell's spread by a small factor. More than this is a spike.
OVERSTATEMENT = 16
_SYMBOLS = {"add": "+", "mul": "*", "power": "**"}


@dataclass(frozen=True)
class Step:
    """`op` is "x", "number", "add", "mul", "power", or the name of a function such as "tanh"."""

    op: str
    # Earlier steps.
    args: tuple[int, ...] = ()
    # The number, or the exponent.
    number: float = 0.0


class Survey(NamedTuple):
    """What a formula does on an interval."""

    lo: float
    hi: float
    steepest: float


@dataclass(frozen=True)
class Formula:
    steps: tuple[Step, ...]

    @property
    def name(self) -> str:
        return self.steps[1].op if len(self.steps) == 2 else "chain"

    def __str__(self) -> str:
        # A step that is read twice is spelled twice, so long ones are cut.
        words: list[str] = []
        for step in self.steps:
            operands = [words[arg][:120] for arg in step.args]
            if step.op in _SYMBOLS:
                left, right = [*operands, f"{step.number:g}"][:2]
                words.append(f"({left} {_SYMBOLS[step.op]} {right})")
            else:
                leaf = f"{step.number:g}" if step.op == "number" else "x"
                words.append(f"{step.op}({operands[0]})" if operands else leaf)
        return words[-1]

    def __call__(self, x: Array) -> Array:
        return self._run(x, _apply)

    def _run(self, x: Array, apply: Callable[..., Array]) -> Array:
        values = [x]
        with np.errstate(all="ignore"):
            for step in self.steps[1:]:
                values.append(apply(step, *(values[arg] for arg in step.args)))
        return values[-1]


def points(lo: float, hi: float) -> Array:
    """The ends of the cells, which crowd toward the ends as a polynomial's ripples do."""
    return np.asarray((lo + hi) / 2 + (hi - lo) / 2 * chebpts2(CELLS + 1)).clip(lo, hi)


@lru_cache(maxsize=1024)
def survey(formula: Formula, lo: float, hi: float) -> Survey | None:
    """None if it is not finite on [lo, hi], or has a feature that `points` would step over.

    Interval arithmetic encloses its values on each cell, so nothing hides between two points.
    """
    x = points(lo, hi)
    y, enclosures = formula(x), formula._run(np.stack([x[:-1], x[1:]]), _enclose)
    if not (np.isfinite(y).all() and np.isfinite(enclosures).all()):
        return None
    rounding, rises = 1e-15 * np.abs(y).max(), np.abs(np.diff(y))
    if np.ptp(enclosures, axis=0).max() > OVERSTATEMENT * rises.max() + 1e6 * rounding + 1e-9:
        return None
    slopes = (rises - rounding).clip(0) / np.diff(x).clip(1e-300)
    return Survey(float(enclosures.min()), float(enclosures.max()), 1.05 * float(slopes.max()))


def _apply(step: Step, *operands: Array) -> Array:
    if step.op == "number":
        return np.asarray(step.number)
    if step.op == "power":
        return operands[0] ** step.number
    if step.op == "erf":
        from scipy.special import erf

        return np.asarray(erf(operands[0]))
    return np.asarray(getattr(np, "multiply" if step.op == "mul" else step.op)(*operands))


def _enclose(step: Step, *operands: Array) -> Array:
    """Operands and result are [lower bounds, upper bounds]."""
    if step.op == "number":
        return np.full((2, 1), step.number)
    x = operands[0]
    square = step.op == "mul" and step.args[0] == step.args[1]
    ends: Array
    if step.op == "mul" and not square:
        ends = (x[:, None] * operands[1]).reshape(4, -1)
    else:
        ends = _apply(step, *operands)
    lo, hi, spans_zero = ends.min(0), ends.max(0), (x[0] <= 0) & (x[1] >= 0)
    if square or step.op == "abs":
        lo = np.where(spans_zero, 0, lo)
    elif step.op == "power" and step.number < 0:
        hi = np.where(spans_zero, np.inf, hi)
    elif step.op in ("sin", "cos"):
        bulge = (x[1] - x[0]) ** 2 / 8
        lo, hi = (lo - bulge).clip(-1), (hi + bulge).clip(None, 1)
    return np.stack([lo, hi])
