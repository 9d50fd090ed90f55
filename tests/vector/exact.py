"""Polynomial arithmetic on Python's whole numbers. It shares no code with the engine."""

from functools import cache

import numpy as np

from kestrelc.runtime.vector.playback import Playback
from kestrelc.runtime.vector.tape import Poly


@cache
def primes_below(bits, count, size):
    def is_prime(n):
        return all(pow(base, n - 1, n) == 1 for base in (2, 3, 5, 7, 11, 13))

    candidates = filter(is_prime, range((1 << bits) + 1 - 2 * size, 0, -2 * size))
    return tuple(next(candidates) for _ in range(count))


@cache
def least_root(prime, size):
    roots = (pow(base, (prime - 1) // (2 * size), prime) for base in range(2, 999))
    root = power = least = next(x for x in roots if pow(x, size, prime) == prime - 1)
    for _ in range(size):
        power = power * root * root % prime
        least = min(least, power)
    return least


def transformed(coefficients, prime, root):
    """The values at root ** (2 * reversed(i) + 1), by splitting X^n - root^n into its factors."""
    parts, exponents = whole(coefficients)[None], [len(coefficients)]
    while (half := parts.shape[1] // 2) > 0:
        exponents = [e // 2 for e in exponents]
        turned = parts[:, half:] * whole([pow(root, e, prime) for e in exponents])[:, None]
        parts = np.stack([parts[:, :half] + turned, parts[:, :half] - turned], 1)
        parts = parts.reshape(-1, half) % prime
        exponents = [e + more for e in exponents for more in (0, len(coefficients))]
    return parts.ravel()


def values_of(coefficients, primes):
    size = len(coefficients)
    return [transformed(coefficients, prime, least_root(prime, size)) for prime in primes]


def whole(numbers):
    return np.array([int(x) for x in numbers], object)


def centre(numbers, modulus):
    return (numbers + modulus // 2) % modulus - modulus // 2


def draw(rng, modulus, size, kind):
    """Centred, and at the very ends of that range unless `kind` is random."""
    if kind == "random":
        return centre(whole(int.from_bytes(rng.bytes(200), "little") for _ in range(size)), modulus)
    signs = {"high": np.ones(size), "low": -np.ones(size), "mixed": rng.choice([-1, 1], size)}
    return whole(signs[kind]) * (modulus // 2)


def poly(rows, primes, first=0):
    memory = np.array([centre(row, prime) for row, prime in zip(rows, primes, strict=True)], float)
    return Poly(range(first, first + len(primes)), memory.shape[1], memory)


def played(tape, *polys, threads=None):
    for x in polys:
        if x.memory is None:
            x.memory = np.zeros((len(x.rows), x.size))
    Playback(tape, threads).run({})
    return [x.memory for x in polys]


def assert_same(found, exact, primes):
    """Also that it is whole and centred, as the next kernel needs."""
    for row, wanted, prime in zip(found, exact, primes, strict=True):
        assert np.array_equal(row, np.round(row)) and np.abs(row).max() <= prime / 2 + 1
        assert not ((whole(row) - wanted) % prime).any(), f"modulo {prime}"
