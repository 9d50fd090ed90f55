"""A bootstrap's reduction modulo 1, which `targets.vector_bootstrap` describes."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from kestrelc.ir.tensor import Array
from kestrelc.runtime.vector.arithmetic import TIMES_I, Arithmetic, Cipher, Combination
from kestrelc.targets.vector_bootstrap import OVERFLOW, POLYNOMIAL_LEVELS, SQUARINGS, harmonics

# Chebyshev polynomials below this degree are weighted and summed, where the levels allow.
_LEAF = 4


class Scaled(NamedTuple):
    """Its slots are `scale` times the values."""

    cipher: Cipher
    scale: float


@cache
def _exponential() -> Array:
    """exp(i a u) is the sum of c[k] * i^(k mod 2) * T_k(u), to within 1e-9 on [-1, 1]."""
    a, degree = 2 * np.pi * OVERFLOW / 2**SQUARINGS, 2**POLYNOMIAL_LEVELS - 1
    return np.polynomial.chebyshev.chebinterpolate(lambda u: np.cos(a * u) + np.sin(a * u), degree)


def _prime(he: Arithmetic, level: int) -> int:
    return math.prod(he.chain.levels[level])


def _finished(he: Arithmetic, level: int, combination: Combination) -> Cipher:
    (total,) = he.combine(level, [combination])
    return he.rescaled(he.relinearized([total], level)[0] if combination.products else total, level)


class _Chebyshev:
    """Evaluates in as few levels as the degree allows, and lands on an exact scale (Bossuat,
    Mouchet, Troncoso-Pastoriza and Hubaux, 2021). It holds 2 T_k, which saves doubling them."""

    def __init__(self, he: Arithmetic, doubled: Scaled) -> None:
        self._he, self._powers = he, {1: doubled}
        self._times_i: dict[int, Cipher] = {}

    def _power(self, k: int) -> Scaled:
        if k not in self._powers:
            x, y = self._power(k // 2), self._power(k - k // 2)
            level, scale = y.cipher.level, x.scale * y.scale
            product = Combination(products=[(x.cipher, y.cipher)])
            if k % 2:
                product.terms.append(
                    (self._powers[1].cipher, -round(scale / self._powers[1].scale))
                )
            else:
                product.offsets.append(-round(2 * scale))
            self._powers[k] = Scaled(
                _finished(self._he, level, product), scale / _prime(self._he, level)
            )
        return self._powers[k]

    def _basis(self, k: int) -> Cipher:
        x = self._power(k).cipher
        if k % 2 and k not in self._times_i:
            self._times_i[k] = self._he.sum(x.level, (x, TIMES_I))
        return self._times_i.get(k, x)

    def evaluate(self, c: Array, level: int, scale: float) -> Cipher:
        """The series with coefficients `c`, whose length is a power of two."""
        total, unscaled = Combination(), scale * _prime(self._he, level + 1)
        while len(c) > _LEAF or self._power(len(c) - 1).cipher.level <= level:
            # T_(n + k) = 2 T_n T_k - T_(n - k).
            n = len(c) // 2
            quotient, c = np.array([c[n] / 2, *c[n + 1 :]]), c[:n] - [0, *c[:n:-1]]
            power = self._power(n)
            total.products.append(
                (self.evaluate(quotient, level + 1, unscaled / power.scale), power.cipher)
            )
        for k in range(1, len(c)):
            total.terms.append((self._basis(k), round(c[k] / 2 * unscaled / self._power(k).scale)))
        total.offsets.append(round(c[0] * unscaled))
        return _finished(self._he, level + 1, total)


def harmonic_sum(he: Arithmetic, doubled: Scaled, scale: float) -> Cipher:
    """A product, not relinearised, whose imaginary parts are -`scale` times the reduced values.

    `doubled` holds 2 (I + m / RATIO) / OVERFLOW.
    """
    (a, b), top = harmonics(), doubled.cipher.level - POLYNOMIAL_LEVELS
    scales = [math.sqrt(scale * -b)]
    for level in range(top - SQUARINGS + 1, top + 1):
        scales.append(math.sqrt(scales[-1] * _prime(he, level)))
    z = _Chebyshev(he, doubled).evaluate(_exponential(), top, scales[-1])
    for _ in range(SQUARINGS):
        z = _finished(he, z.level, Combination(products=[(z, z)]))
    return he.combine(z.level, [Combination([(z, round(a / b * scales[0]))], [(z, z)])])[0]
