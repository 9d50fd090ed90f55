"""1 / d as a product, at one level and two multiplications a step.

For d in [(1 - e)^2, (1 + e)^2], let g = 1 + e^2 - d, so that |g| <= 2e. Then

    d * (1 + e^2 + g) = 1 + e^4 - (g^2 - 2e^2),

which has the same form, with e^2 for e and g^2 - 2e^2 for g. After n steps the product of the
factors 1 + e^2 + g is 1 / d within a relative 2e^(2^n), and no value on the way is small or large
without cause. Below the interval the product falls short. Above it, it explodes.
"""

import math
from dataclasses import dataclass

from kestrelc.approx.minimax import Array


@dataclass(frozen=True)
class Inverse:
    radius: float
    steps: int
    # Evaluate 1 / d itself, to measure what the other approximations do.
    exact: bool = False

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
        return self.steps if self.steps > 1 else 0

    @property
    def degree(self) -> int:
        return (1 << self.steps) - 1

    @property
    def error(self) -> float:
        last = self.radius ** (1 << self.steps)
        return 2 * last + last**2

    def radii(self) -> list[float]:
        return [self.radius ** (1 << step) for step in range(self.steps)]

    def on_unit(self, d: Array) -> Array:
        if self.exact:
            return 1 / d
        g, product = 1 + self.radius**2 - d, d**0
        for e in self.radii():
            g, product = g * g - 2 * e**2, product * (1 + e**2 + g)
        return product
