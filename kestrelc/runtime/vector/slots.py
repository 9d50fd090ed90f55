"""Between the slots of a plaintext and the coefficients of its polynomial.

Slot j is the value at the root of unity exp(i pi g^j / N), where g is GENERATOR. Slots that repeat
with period n make a polynomial in X^(N / 2n), so 2n coefficients describe it on every ring.
"""

from functools import cache

import numpy as np

from kestrelc.ir.chain import GENERATOR
from kestrelc.ir.tensor import Array


@cache
def bit_reversal(size: int) -> Array:
    return np.arange(size).reshape([2] * (size.bit_length() - 1)).transpose().ravel()


@cache
def root_exponents(period: int) -> Array:
    """g^j modulo 4 * period, for each slot j."""
    exponents: Array = np.ones(1, np.int64)
    while len(exponents) < period:
        later = exponents * pow(GENERATOR, len(exponents), 4 * period) % (4 * period)
        exponents = np.concatenate([exponents, later])
    return exponents


@cache
def _untwist(period: int) -> Array:
    return np.asarray(np.exp(-0.5j * np.pi * np.arange(period) / period) / period)


def coefficients(slots: Array) -> Array:
    """The 2n real coefficients of the polynomial with these n slots."""
    spectrum = np.empty(len(slots), complex)
    spectrum[root_exponents(len(slots)) // 4] = slots
    folded = np.fft.fft(spectrum) * _untwist(len(slots))
    return np.concatenate([folded.real, folded.imag])


def evaluations(polynomial: Array) -> Array:
    """The reverse of `coefficients`."""
    real, imaginary = polynomial.reshape(2, -1)
    spectrum = np.fft.ifft((real + 1j * imaginary) / _untwist(len(real)))
    return np.asarray(spectrum[root_exponents(len(real)) // 4])


def seal_order(slots: Array) -> Array:
    """SEAL goes by powers of 3, so its odd slots are our conjugates. This converts either way."""
    return np.where(np.arange(len(slots)) % 2, slots.conj(), slots)
