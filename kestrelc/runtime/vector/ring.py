"""The primes of a ring with their roots of unity, and the memory that rows of residues lie in."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import count

import numpy as np

from kestrelc.ir.tensor import Array
from kestrelc.runtime.vector import layout
from kestrelc.runtime.vector.slots import bit_reversal

# Doubles between rows. Without them, one position of every row would share a set of the cache.
ROW_GAP = 72


def empty_rows(count: int, size: int) -> Array:
    """Each row starts on a cache line."""
    stride = size + ROW_GAP
    memory = np.empty(count * stride + 8)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start + count * stride].reshape(count, stride)[:, :size]


def zero_rows(count: int, size: int) -> Array:
    """Their pages are mapped now, and not when a kernel first writes them."""
    rows = empty_rows(count, size)
    rows[:] = 0
    return rows


def addresses(rows: Array) -> range:
    start: int = rows.ctypes.data
    return range(start, start + len(rows) * rows.strides[0], rows.strides[0])


def centred(residues: Array, prime: int) -> Array:
    """From whole numbers in [0, prime)."""
    return np.asarray(residues - prime * (residues > prime // 2))


def centred_rows(residues: Iterable[Array], primes: Sequence[int], size: int) -> Array:
    """As the kernels read them."""
    rows = empty_rows(len(primes), size)
    for row, whole, prime in zip(rows, residues, primes, strict=True):
        row[:] = centred(whole, prime)
    return rows


def _powers(root: int, prime: int, size: int) -> Array:
    """Entry i is root ** (i with its bits reversed)."""
    powers = np.ones(size, np.int64)
    for half in (1 << bit for bit in range(size.bit_length() - 1)):
        factor, known = pow(root, size // (2 * half), prime), powers[:half]
        # The products wrap around 2^64, but their difference is small, and so is exact.
        quotients = (known * (factor / prime)).astype(np.int64)
        powers[half : 2 * half] = (known * factor - quotients * prime) % prime
    return powers


@lru_cache(maxsize=128)
def _roots(prime: int, size: int) -> Array:
    """Forward and backward. They are powers of the least primitive root, as SEAL's are."""
    candidates = (pow(base, prime // (2 * size), prime) for base in count(2))
    any_root = next(root for root in candidates if pow(root, size, prime) == prime - 1)
    odd_powers = _powers(any_root, prime, size)[size // 2 :]
    least = int(np.minimum(odd_powers, prime - odd_powers).min())
    roots = empty_rows(2, size)
    for row, root in zip(roots, (least, pow(least, -1, prime)), strict=True):
        row[:] = centred(_powers(root, prime, size), prime)
    return roots


class Ring:
    """Polynomials modulo X^size + 1 and each of `primes`, which are below 2^50."""

    def __init__(self, size: int, primes: Sequence[int]) -> None:
        assert all(prime < 1 << 50 and prime % (2 * size) == 1 for prime in primes)
        self.size, self.primes = size, tuple(primes)
        self._roots = [_roots(prime, size) for prime in primes]
        self.records = np.zeros((len(primes), layout.RECORD_WORDS))
        for record, prime, roots in zip(self.records, primes, self._roots, strict=True):
            # A term is below 2^49 * prime / 2. So this many keep both halves of a sum exact.
            terms = 8 << (50 - prime.bit_length()) // 2
            offset = 3.0 * terms * 2.0 ** (48 + prime.bit_length())
            record[[layout.PRIME, layout.INVERSE, layout.SUM_OFFSET]] = prime, 1 / prime, offset
            words = [layout.SUM_TERMS, layout.ROOTS, layout.INVERSE_ROOTS]
            record.view(np.int64)[words] = terms, *addresses(roots)

    def modulus(self, rows: range) -> int:
        return math.prod(self.primes[rows.start : rows.stop])


def automorphism(element: int, size: int) -> Array:
    """Where each value of p(X ** element) is found among those of p(X)."""
    reversal = bit_reversal(size)
    return np.asarray(reversal[(2 * reversal + 1) * element % (2 * size) // 2])


@lru_cache(maxsize=1024)
def automorphism_moves(element: int, size: int) -> Array:
    """The same, as `kernels.rows` reads it. A group's first value fixes its order."""
    groups, orders = automorphism(element, size).reshape(-1, 8), np.zeros((8, 8), np.int64)
    sources, kinds = divmod(groups[:, 0], 8)
    moves = np.zeros(len(groups) + layout.MOVES_AHEAD, np.uint32)
    orders[kinds], moves[sources] = groups % 8, 8 * np.arange(len(groups)) + kinds
    return np.concatenate([orders.view(np.uint32).ravel(), moves])
