"""1 / d as a product, at one level and two multiplications a step.

For d in [(1 - e)^2, (1 + e)^2], let g = 1 + e^2 - d, so that |g| <= 2e. Then

    d * (1 + e^2 + g) = 1 + e^4 - (g^2 - 2e^2),

which has the same form, with e^2 for e and g^2 - 2e^2 for g. After n steps the product of the
factors 1 + e^2 + g is 1 / d within a relative 2e^(2^n), and no value on the way is small or large
without cause. Below the interval the product falls short. Above it, it explodes.

Three steps make a polynomial of degree 7, which leaves no room in its three levels for a numerator.
The best one of degree 6 does: the numerator meets its quadratic factor while the quartic is made.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Polynomial

from kestrelc.approx.minimax import Array


@dataclass(frozen=True)
class Inverse:
    radius: float
    steps: int
    # Evaluate 1 / d itself, to measure what the other approximations do.
    exact: bool = False
    # The polynomial of degree 6, in place of three steps.
    factored: bool = False

    source = "inverse"

    @staticmethod
    def reaching(ratio: float, error: float) -> "Inverse":
        """The fewest steps, for an interval whose ends have this ratio."""
        radius = max(math.tanh(math.log(ratio) / 4), 1e-3)
        last = error / (1 + math.sqrt(1 + error))
        steps = math.log2(math.log(last) / math.log(min(radius, 1 - 1e-15)))
        return Inverse(radius, max(1, math.ceil(steps)))

    @property
    def lo(self) -> float:
        return (1 - self.radius) ** 2

    @property
    def hi(self) -> float:
        return (1 + self.radius) ** 2

    @property
    def depth(self) -> int:
        """Levels, less that of the product with a numerator if the inverse takes it in."""
        return self.steps - self.factored if self.steps > 1 else 0

    @property
    def degree(self) -> int:
        return (1 << self.steps) - 1 - self.factored

    @property
    def error(self) -> float:
        last = self.radius ** (self.degree + 1)
        return 2 * last + last**2

    def radii(self) -> list[float]:
        return [self.radius ** (1 << step) for step in range(self.steps)]

    def factors(self) -> tuple[Polynomial, Polynomial]:
        """The quadratic and the quartic, both monic. Their roots lie on an ellipse through zero."""
        turns = np.exp(2j * np.pi * np.arange(1, 4) / 7)
        roots = (1 - turns) * (1 - self.radius**2 / turns)
        a, b, c = (Polynomial([abs(root) ** 2, -2 * root.real, 1]) for root in roots)
        return b, a * c

    def on_unit(self, d: Array) -> Array:
        if self.exact:
            return 1 / d
        if self.factored:
            return np.asarray(math.prod(factor(d) for factor in self.factors()))
        g, product = 1 + self.radius**2 - d, d**0
        for e in self.radii():
            g, product = g * g - 2 * e**2, product * (1 + e**2 + g)
        return product
