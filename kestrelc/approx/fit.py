"""Polynomials that stand in for functions on an interval.

Outside its interval a fit grows like a Chebyshev polynomial, and nothing in its value says so.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
from numpy.polynomial import chebyshev

from kestrelc.approx.formula import Formula, points
from kestrelc.approx.minimax import Array, Function, grid, minimax

MAX_DEGREE = 511


@dataclass(frozen=True)
class Fit:
    """p(x) ** 2 ** squarings stands in for the function on [lo, hi]."""

    function: str  # "exp", "power", or the name of `formula`
    lo: float
    hi: float
    exponent: float = 1.0
    squarings: int = 0
    # Of p, in the Chebyshev basis of [lo, hi], lowest degree first.
    chebyshev: tuple[float, ...] = field(default=(), hash=False)
    # Relative for exp in a softmax and for negative powers, and absolute otherwise.
    error: float = 0.0
    # Evaluate the function itself, to measure what the other approximations do.
    exact: bool = False
    formula: Formula | None = None

    @property
    def source(self) -> str:
        names = {-1.0: "inverse", -0.5: "rsqrt", 0.5: "sqrt"}
        return names.get(self.exponent, self.function)

    @property
    def degree(self) -> int:
        return len(self.chebyshev) - 1

    @property
    def depth(self) -> int:
        return max(1, self.degree.bit_length()) + self.squarings

    def true(self, x: Array) -> Array:
        if self.formula:
            return self.formula(x)
        # A root is fitted a little below zero, where noise may take its argument.
        base = x.clip(0) if self.exponent > 0 else x
        values: Array = (
            base**self.exponent if self.function == "power" else getattr(np, self.function)(x)
        )
        return values

    def from_unit(self, y: Array) -> Array:
        """Ciphertexts hold x mapped to y in [-2, 2], where doubling an angle is y * y - 2."""
        return (self.lo + self.hi) / 2 + y * (self.hi - self.lo) / 4

    def on_unit(self, y: Array) -> Array:
        if self.exact:
            return self.true(self.from_unit(y.clip(-2, 2)))
        values: Array = chebyshev.chebval(y / 2, self.chebyshev) ** 2**self.squarings
        return values


def fit_function(blank: Fit, degree: int) -> Fit:
    def target(u: Array) -> Array:
        return blank.true(blank.from_unit(2 * u))

    allowed: Function = (lambda u: np.abs(target(u))) if blank.exponent < 0 else np.ones_like
    coefficients, error = minimax(target, allowed, degree)
    return replace(blank, chebyshev=tuple(coefficients.tolist()), error=error)


def checked_densely(fit: Fit) -> Fit:
    """A fit's own grid can step over a kink or a narrow peak of the function."""
    y = points(-2.0, 2.0)
    true = fit.true(fit.from_unit(y))
    errors = np.abs(fit.on_unit(y) - true) / (np.abs(true) if fit.exponent < 0 else 1)
    return replace(fit, error=max(fit.error, float(errors.max())))


@lru_cache(maxsize=4096)
def fit_exp(lo: float, hi: float, floor: float, goal: float, squarings: int, degree: int) -> Fit:
    """exp with its error relative to max(exp(x), floor): tiny terms need only absolute accuracy.

    Squaring shrinks the error of small values most, by how much depends on `goal`, the error
    that the fit is meant to reach.
    """
    blank, root = Fit("exp", lo, hi, squarings=squarings), 0.5**squarings

    def target(u: Array) -> Array:
        values: Array = np.exp(blank.from_unit(2 * u) * root)
        return values

    def allowed(u: Array) -> Array:
        x = blank.from_unit(2 * u)
        # (exp(x) + goal * max(exp(x), floor)) ** root - exp(x) ** root, without cancellation.
        growth = np.logaddexp(0, math.log(goal) + np.maximum(0, math.log(floor or 1e-300) - x))
        slack: Array = -np.exp(root * (x + growth)) * np.expm1(-root * growth)
        return slack

    fit = replace(blank, chebyshev=tuple(minimax(target, allowed, degree)[0].tolist()))
    y = 2 * grid(4 * degree)
    true = np.exp(fit.from_unit(y))
    with np.errstate(over="ignore"):
        error = (np.abs(fit.on_unit(y) - true) / np.maximum(true, floor)).max()
    return replace(fit, error=1.01 * float(error))


def within(goal: float, levels: int, make: Callable[[int], Fit]) -> Fit | None:
    """The fit of lowest degree that meets `goal`, among those whose polynomial takes `levels`."""
    failing, best = (1 << levels - 1) - 1, make((1 << levels) - 1)
    if best.error > goal:
        return None
    while best.degree - failing > 1 + best.degree // 16:
        trial = make((failing + best.degree) // 2)
        failing, best = (failing, trial) if trial.error <= goal else (trial.degree, best)
    return best
