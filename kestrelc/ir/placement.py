"""Which element of a tensor each slot of one ciphertext holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from kestrelc.ir.tensor import Array, Tensor

# Past the end of any axis.
NOWHERE = 1 << 40


@dataclass(frozen=True)
class Walk:
    """Slot p is at `offset` along `axis`, plus bit k for each (i, k) with bit i of p + `turn`."""

    axis: str
    offset: int
    bits: tuple[tuple[int, int], ...] = ()
    turn: int = 0
    # If set, those bits number the places of a cyclic line instead. Each (place, first, count) puts
    # a stretch of the axis on it, and the other places are padding.
    runs: tuple[tuple[int, int, int], ...] | None = None

    def positions(self, slots: int) -> Array:
        places = move_bits(self.bits, self.turn, slots)
        if self.runs is None:
            return self.offset + places
        line = np.full(1 << len(self.bits), NOWHERE)
        for place, first, count in self.runs:
            line.put(place + np.arange(count), first + np.arange(count), mode="wrap")
        return line[places]


@dataclass(frozen=True)
class Part:
    """The slots p with p & mask == match. `phase` is the power of i that multiplies them."""

    walks: tuple[Walk, ...]
    mask: int = 0
    match: int = 0
    phase: int = 0


Placement = tuple[Part, ...]


@lru_cache(maxsize=256)
def move_bits(bits: tuple[tuple[int, int], ...], turn: int, slots: int) -> Array:
    """For every slot p, the number whose bit k is bit i of p + turn, over the (i, k) in `bits`."""
    turned = np.arange(slots) + turn
    return sum(((turned >> i & 1) << k for i, k in bits), np.zeros(slots, np.intp))


def locate(part: Part, sizes: Mapping[str, int], slots: int) -> tuple[Array, dict[str, Array]]:
    """The slots of `part` that are not padding, and their positions along each axis."""
    index = {walk.axis: walk.positions(slots) for walk in part.walks}
    used = np.arange(slots) & part.mask == part.match
    for axis, positions in index.items():
        used &= positions < sizes[axis]
    return np.flatnonzero(used), {axis: positions[used] for axis, positions in index.items()}


def gather(tensor: Tensor, placement: Placement, sizes: Mapping[str, int], slots: int) -> Array:
    """`tensor` as a vector of slots, with zeros for padding."""
    vector = np.zeros(slots, complex if any(part.phase for part in placement) else float)
    for part in placement:
        used, index = locate(part, sizes, slots)
        values = tensor.array[tuple(index[axis] for axis in tensor.axes)]
        vector[used] += values * 1j**part.phase if part.phase else values
    return vector


def read(vector: Array, part: Part, sizes: Mapping[str, int]) -> tuple[Array, dict[str, Array]]:
    """The values that `part` holds in `vector`, and their positions along each axis."""
    used, index = locate(part, sizes, len(vector))
    return (vector[used] * (-1j) ** part.phase).real, index


@dataclass(frozen=True, eq=False)
class Vector:
    """Constant slots, stored without their repeats.

    Slot p holds `values[j]`, where j is the bits of p + `turn` that `mask` selects, closed up.
    """

    values: Array
    mask: int
    turn: int = 0

    @staticmethod
    def of(slots: Array) -> "Vector":
        mask = 0
        for bit in reversed(range(len(slots).bit_length() - 1)):
            halves = slots.reshape(-1, 2, 1 << bit)
            if np.array_equal(halves[:, 0], halves[:, 1]):
                slots = halves[:, 0].ravel()
            else:
                mask |= 1 << bit
        return Vector(slots, mask)

    def period(self) -> Array:
        """The shortest stretch of slots that repeats to fill a ciphertext."""
        width = self.mask.bit_length()
        selected = [i for i in range(width) if self.mask >> i & 1]
        bits = tuple((i, k) for k, i in enumerate(selected))
        stretch: Array = np.roll(self.values[move_bits(bits, 0, 1 << width)], -self.turn)
        return stretch
