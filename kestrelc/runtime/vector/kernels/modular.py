"""Exact arithmetic modulo a prime q below 2^50, on whole numbers held in doubles.

A fused multiply-add gives the rounding error of a product exactly, so a product is the sum of two
doubles, and subtracting a multiple of q from it loses nothing (van der Hoeven, Lecerf and Quintin,
"Modular SIMD arithmetic in Mathemagix", 2016). Residues in memory are centred: |x| <= q / 2 + 1.
"""

from typing import NamedTuple

from kestrelc.runtime.vector.kernels.simd import WIDE, Lanes, Word, traced
from kestrelc.runtime.vector.layout import INVERSE, PRIME, SUM_OFFSET

# Adding this rounds any number below 2^51 to a whole one.
_ROUNDER = 1.5 * 2.0**52


class Residue(NamedTuple):
    """Lanes that are not centred. Their bound is known while compiling, and is in units of q."""

    lanes: Lanes
    bound: float = 0.5

    def plus(self, other: "Residue") -> "Residue":
        return Residue(self.lanes + other.lanes, self.bound + other.bound)

    def minus(self, other: "Residue") -> "Residue":
        return Residue(self.lanes - other.lanes, self.bound + other.bound)


class Modulus:
    """A prime of at most `bits` bits, from the address of its record."""

    def __init__(self, record: Word, lanes: int, bits: int = 50) -> None:
        self.lanes = lanes
        self.prime = (record + 8 * PRIME).broadcast(lanes)
        self.inverse = (record + 8 * INVERSE).broadcast(lanes)
        # The bound at which a product's quotient would reach 2^51.
        self.limit = 2.0 ** (52 - bits)

    def _less_multiple(self, x: Lanes) -> Lanes:
        rounder = x.filled(_ROUNDER)
        return (rounder - x.fma(self.inverse, rounder)).fma(self.prime, x)

    def centred(self, x: Residue) -> Residue:
        assert x.bound <= 2 * self.limit, "the lanes may have passed 2^53"
        return Residue(self._less_multiple(x.lanes))

    def within(self, x: Residue, bound: float) -> Residue:
        """Reduces only if it must."""
        return x if x.bound <= bound else self.centred(x)

    def times(self, x: Residue, centred: Lanes) -> Residue:
        """The quotient is off by at most 2^-52 of itself, which widens the result."""
        assert x.bound < self.limit, "the quotient may not round"
        high = x.lanes * centred
        product = self._less_multiple(high) + x.lanes.fma(centred, -high)
        return Residue(product, 0.5 + x.bound / self.limit / 2)


@traced
def multiply_add(high: Lanes, low: Lanes, x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    """Adds x * y to high + low, with no reduction and no error.

    `high` starts at an offset so large that its exponent never changes. Its steps are then exact,
    and what each one rounds away goes into `low`. The prime's record says how many terms fit.
    """
    total = x.fma(y, high)
    return total, low + x.fma(y, high - total)


@traced
def reduce_sum(high: Lanes, low: Lanes, record: Word) -> Lanes:
    q = Modulus(record, WIDE)
    high -= (record + 8 * SUM_OFFSET).broadcast(WIDE)
    rough = (-(high * q.inverse).rounded()).fma(q.prime, high) + low
    return q.centred(Residue(rough)).lanes


@traced
def add_fraction(total: Lanes, x: Lanes, record: Word) -> Lanes:
    """total + x / q, to double precision."""
    return x.fma(Modulus(record, WIDE).inverse, total)


@traced
def nearest(x: Lanes) -> Lanes:
    return x.rounded()


@traced
def reduce_words(address: Word, record: Word) -> None:
    """Replaces unsigned numbers of 64 bits by their residues."""
    q, words = Modulus(record, WIDE), address.load_words(WIDE)
    low, high = words.low_half(), words.rotated_right(32).low_half()
    # Its quotient is below 2^51 for any prime above 2^13.
    rough = q.centred(Residue(high * high.filled(2.0**32)))
    address.store(q.centred(rough.plus(Residue(low))).lanes)
