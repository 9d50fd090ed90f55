"""Sums of rotated ciphertexts times cleartext, in about twice the root as many rotations.

Each rotation is split into a baby step, which all the terms share, and a giant step, which comes
after the multiplication and which a whole group of terms shares.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cache

from kestrelc.ir.slot_graph import Cipher, Clear
from kestrelc.passes.pack.builder import Builder

# A ciphertext, its rotation, and its multiplier when given the giant step to rotate that back by.
Term = tuple[Cipher, int, Callable[[int], Clear]]


class BabyGiant:
    """For `steps` that are mostly `unit` apart."""

    def __init__(
        self, build: Builder, steps: Collection[int], unit: int, sources_per_sum: float = 1
    ) -> None:
        def rotations(babies: int) -> float:
            small = max(step // unit % babies for step in steps)
            large = len({step - step // unit % babies * unit for step in steps} - {0})
            return small * sources_per_sum * (1 if build.thrifty else build.baby_step_share) + large

        self._build, self._unit = build, unit
        self._babies = min((1 << i for i in range(8)), key=rotations)
        self._turned = cache(lambda x, baby: build.stepped(x, unit, baby))

    def total(self, terms: Iterable[Term]) -> Cipher:
        by_giant: dict[int, list[tuple[Cipher, Clear]]] = defaultdict(list)
        for x, step, multiplier in terms:
            baby = step // self._unit % self._babies
            giant = step - baby * self._unit
            by_giant[giant].append((self._turned(x, baby), multiplier(giant)))
        return self._build.horner({at: self._build.weighted(x) for at, x in by_giant.items()})
