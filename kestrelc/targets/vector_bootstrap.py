"""The shape of the vector engine's bootstrap: its stages, levels, primes and keys.

    level L   raise the modulus, under a sparse secret: coefficients m become I + m / RATIO
              coefficients to slots, in `transform_levels` stages
              z = exp(2 pi i (I + m / RATIO)): a polynomial in 5 levels, and 3 squarings
              m = a Im z + b Im z^2, in 1 level
              the program's own levels
              slots to coefficients, in `input_level` stages
    level 0

Slots go to coefficients first, so the reduction sees each value as it is. Its error is then the
same for every input whose real and imaginary parts are within REACH: a constant vector is no worse
than a random one. The exponential, unlike a cosine, doubles its noise no faster than its signal.
With the term in z^2, that lets every level be one prime of 50 bits.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise

import numpy as np

from kestrelc.ir.chain import FROM_SPARSE, RELINEARIZE, TO_SPARSE, SwitchingKey, galois_element
from kestrelc.ir.security import SPARSE_WEIGHT
from kestrelc.ir.spec import Bootstrapping, Parameters, refreshed_level
from kestrelc.ir.tensor import Array

# The first prime over a coefficient of size 1.
RATIO = 72.0
# A little over 1, since scales drift and bounds are rounded.
REACH = 1.03
# I is the sum of one rounding error for each coefficient of the sparse secret, and one more. So
# it never passes this, and a bootstrap never fails.
OVERFLOW = (SPARSE_WEIGHT + 1) / 2
POLYNOMIAL_LEVELS, SQUARINGS = 5, 3
REDUCTION_LEVELS, REDUCTION_BITS = POLYNOMIAL_LEVELS + SQUARINGS + 1, 50


@cache
def harmonics() -> tuple[float, float]:
    """a and b, which make a sin(t) + b sin(2t) closest to m, where t = 2 pi m / RATIO."""
    m = REACH * np.polynomial.chebyshev.chebpts1(64)
    a, b = np.linalg.lstsq(np.sin(2 * np.pi / RATIO * np.outer(m, (1, 2))), m, rcond=None)[0]
    return float(a), float(b)


def reduced(m: Array) -> Array:
    """What the reduction makes of real numbers."""
    (a, b), turn = harmonics(), 2 * np.pi / RATIO * m
    return np.asarray(a * np.sin(turn) + b * np.sin(2 * turn))


@dataclass(frozen=True)
class Stage:
    """The butterflies of a Fourier transform on slot bits `low` to `high`, as one linear map."""

    low: int
    high: int
    # Whether `high` is the last bit of the slots, so that rotations wrap around.
    outermost: bool
    level: int

    @property
    def stride(self) -> int:
        return 1 << self.low

    @property
    def diagonals(self) -> int:
        return (1 if self.outermost else 2) << self.high - self.low

    @property
    def babies(self) -> int:
        """Each has a key. The giant steps share one more, by Horner's rule."""
        return 1 << (self.diagonals.bit_length() - 1) // 2

    @property
    def rounding_bits(self) -> float:
        """log2 of the largest error that rounding its diagonals adds, times their scale, where the
        map is unitary and its input has a root mean square of 1."""
        return math.log2(4.5 * math.sqrt((2 << self.high) * self.diagonals / 6))


def _stages(widths: list[int], levels: range) -> list[Stage]:
    ends = pairwise(accumulate(widths, initial=0))
    return [
        Stage(*end, end[1] == sum(widths), level) for end, level in zip(ends, levels, strict=True)
    ]


def _shares(total: int, count: int) -> list[int]:
    return [(total + i) // count for i in range(count)]


def to_coefficients(settings: Bootstrapping, slots: int) -> list[Stage]:
    """In the order that they run. The last has diagonals of full length, so it has the fewest."""
    widths = _shares(slots.bit_length() - 1, settings.input_level)[::-1]
    return _stages(widths, range(settings.input_level, 0, -1))


def to_slots(settings: Bootstrapping, slots: int, top: int) -> list[Stage]:
    """The outermost runs first, and takes one more bit for the same number of diagonals."""
    widths = _shares(slots.bit_length() - 2, settings.transform_levels)
    widths[-1] += 1
    return _stages(widths, range(top - settings.transform_levels + 1, top + 1))[::-1]


def surplus_bits(p: Parameters, slots: int) -> float:
    """How much larger the raised ciphertext's scale is than the reduction wants it."""
    copies = p.ring_dim // (2 * slots)
    return p.first_bits + math.log2(OVERFLOW * copies * math.sqrt(slots)) - REDUCTION_BITS


def level_bits(p: Parameters) -> list[int]:
    """The sizes of the primes above the refreshed level, from the bottom."""
    settings = p.bootstrapping
    assert settings is not None
    # The slots hold I, which is about 2.4 in size, and an error there counts RATIO times.
    wanted = settings.precision + 3.5 + math.log2(2.4 * RATIO)
    wanted += surplus_bits(p, p.slots) / settings.transform_levels
    stages = to_slots(settings, p.slots, p.levels)[::-1]
    return [REDUCTION_BITS] * REDUCTION_LEVELS + [
        max(30, round(wanted + x.rounding_bits)) for x in stages
    ]


def encoding_bits(settings: Bootstrapping, stage: Stage) -> float:
    """The scale that a unitary stage towards the coefficients needs for its diagonals."""
    return settings.precision + 3 + stage.rounding_bits


def largest_shrink(p: Parameters) -> int:
    """The first stage scales the values down, with whatever the stages' primes have to spare."""
    settings = p.bootstrapping
    assert settings is not None
    at_hand = (settings.input_level - 1) * p.scale_bits + p.first_bits
    at_hand_bits = at_hand + math.log2(math.sqrt(p.slots) / RATIO)
    needed = sum(encoding_bits(settings, x) for x in to_coefficients(settings, p.slots))
    return math.floor(at_hand_bits - needed)


def trace_steps(ring_dim: int, slots: int) -> list[int]:
    """Adding each of these rotations in turn keeps only the coefficients that few slots use."""
    return [slots << i for i in range((ring_dim // (2 * slots)).bit_length() - 1)]


def key_uses(p: Parameters, slots: int) -> Iterator[SwitchingKey]:
    settings, bottom = p.bootstrapping, refreshed_level(p) + 1
    assert settings is not None
    for stage in [*to_coefficients(settings, slots), *to_slots(settings, slots, p.levels)]:
        for count in range(1, stage.babies + 1):
            yield SwitchingKey(galois_element(count * stage.stride, p.ring_dim), stage.level)
    for step in trace_steps(p.ring_dim, slots):
        yield SwitchingKey(galois_element(step, p.ring_dim), p.levels)
    yield from (SwitchingKey(RELINEARIZE, bottom + i) for i in range(REDUCTION_LEVELS))
    yield from (SwitchingKey(2 * p.ring_dim - 1, bottom + i) for i in (0, REDUCTION_LEVELS))
    yield from (SwitchingKey(TO_SPARSE, 0), SwitchingKey(FROM_SPARSE, p.levels))
