"""The vector engine's primes, and which of them each ciphertext and key has a row for.

The special primes come first, so whatever is in use is one range of rows:

    row      0   1   2 | 3   4   5   6   7
    prime    p0  p1  p2| q0  q1  q2  q3  q4
    level 4  ----------|-------------------     digits: q0 q1 q2 | q3 q4
    level 1      ------|-------                 one short digit needs fewer special primes
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

# In place of a Galois element: from s^2 to s, from s to a bootstrap's sparse secret, and back.
RELINEARIZE, TO_SPARSE, FROM_SPARSE = 1, -1, -2
# Slot j is the value at the root of unity with exponent GENERATOR ** j. It is 1 modulo 4, so
# X^(N/2) is i in every slot.
GENERATOR = -3


def galois_element(step: int, ring_dim: int) -> int:
    """Of the rotation that brings slot p + step to slot p."""
    return pow(GENERATOR, step % (ring_dim // 2), 2 * ring_dim)


@dataclass(frozen=True)
class SwitchingKey:
    element: int
    # It has no rows above this level, and serves the lower ones with as many special primes.
    level: int


@dataclass(frozen=True)
class Chain:
    special: tuple[int, ...]
    # The one or two primes of each level.
    levels: tuple[tuple[int, ...], ...]
    # How many primes each digit of a key switch has, from the bottom.
    digit_sizes: tuple[int, ...]
    # How many special primes a key switch takes at each level.
    special_counts: tuple[int, ...]

    @cached_property
    def primes(self) -> tuple[int, ...]:
        return (*self.special, *(prime for level in self.levels for prime in level))

    @cached_property
    def _stops(self) -> list[int]:
        return list(accumulate(map(len, self.levels), initial=len(self.special)))[1:]

    def rows(self, level: int) -> range:
        return range(len(self.special), self._stops[level])

    def modulus(self, rows: range) -> int:
        return math.prod(self.primes[rows.start : rows.stop])

    def special_rows(self, level: int, element: int = RELINEARIZE) -> range:
        """One special prime serves the sparse secret's keys, which multiply numbers below q0."""
        count = 1 if element in (TO_SPARSE, FROM_SPARSE) else self.special_counts[level]
        return range(len(self.special) - count, len(self.special))

    def extended_rows(self, level: int, element: int = RELINEARIZE) -> range:
        return range(self.special_rows(level, element).start, self._stops[level])

    def digits(self, level: int, element: int = RELINEARIZE) -> list[range]:
        rows = self.rows(level)
        if element == FROM_SPARSE:
            return [rows]
        ends = pairwise(accumulate(self.digit_sizes, initial=rows.start))
        return [range(start, min(stop, rows.stop)) for start, stop in ends if start < rows.stop]

    def keys_for(self, uses: set[SwitchingKey]) -> tuple[SwitchingKey, ...]:
        """The fewest and smallest keys that serve each of `uses`."""
        ordered = sorted(uses, key=lambda use: (use.element, use.level))
        return tuple({self.kind(use): use for use in ordered}.values())

    def kind(self, key: SwitchingKey) -> tuple[int, int]:
        """What a key and its uses have in common."""
        return key.element, len(self.special_rows(key.level, key.element))
