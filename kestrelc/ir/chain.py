"""The chain of primes that OpenFHE builds for given parameters, and whether it is secure."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import count

import gmpy2

from kestrelc.ir.spec import Parameters

# The largest log2(QP) with 128-bit security for a uniform ternary secret, by ring dimension.
SECURE_BITS = {1 << 12: 109, 1 << 13: 218, 1 << 14: 438, 1 << 15: 881, 1 << 16: 1747, 1 << 17: 3523}
SPECIAL_BITS = 60
MIN_SCALE_BITS, MAX_SCALE_BITS, MAX_FIRST_BITS = 22, 59, 60


def log_qp(p: Parameters) -> int:
    return p.first_bits + p.levels * p.scale_bits + 1 + SPECIAL_BITS * p.special_primes


def group_bits(p: Parameters) -> int:
    """Of the largest group of primes in a key switch."""
    return p.first_bits + (math.ceil((p.levels + 1) / p.digits) - 1) * p.scale_bits


def with_digits(p: Parameters, digits: int) -> Parameters:
    """OpenFHE takes enough special primes to exceed the largest group by 5 bits."""
    bits = group_bits(replace(p, digits=digits))
    return replace(p, digits=digits, special_primes=math.ceil((bits + 5) / SPECIAL_BITS))


def digit_counts(levels: int) -> list[int]:
    """Those that leave no group of primes empty."""
    return sorted({math.ceil((levels + 1) / group) for group in range(1, levels + 2)})


def is_secure(p: Parameters) -> bool:
    return log_qp(p) <= SECURE_BITS.get(p.ring_dim, 0)


def least_scale_bits(ring_dim: int, levels: int) -> int:
    """Primes are 1 modulo twice the ring, and there must be enough of them close to the scale."""
    return max(MIN_SCALE_BITS, (ring_dim * (levels + 1)).bit_length() + 8)


def with_primes(p: Parameters) -> Parameters:
    return (
        p
        if p.bootstrapping
        else replace(p, primes=_primes(p.ring_dim, p.levels, p.scale_bits, p.first_bits))
    )


@cache
def _primes(ring_dim: int, levels: int, scale_bits: int, first_bits: int) -> tuple[int, ...]:
    """OpenFHE's own choice: from the top, alternately just above and just below the scale."""

    def beside(bits: int, direction: int) -> Iterator[int]:
        step = 2 * ring_dim * direction
        return filter(gmpy2.is_prime, count((1 << bits) + 1 + min(step, 0), step))

    sides = beside(scale_bits, 1), beside(scale_bits, -1)
    scaling = [next(sides[index % 2]) for index in range(levels)]
    return next(beside(first_bits, -1)), *reversed(scaling)
