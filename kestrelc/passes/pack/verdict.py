"""One number that says whether every guarded value lies within its guard.

Each element is mapped to u, so that what must be accepted lies in [-1, 1], and then squared into
the Chebyshev polynomial T_n(u). The verdict is the mean, over the G guards, of the mean of T_n(u)^2
over each guard's M elements:

    every |u| <= 1        gives   verdict <= 1
    verdict <= ACCEPTED   gives   every |u| <= cosh(acosh(sqrt(ACCEPTED * G * M)) / n)

No term is negative, so none can hide another. Each guard takes the least n for which the second
bound is within its limits. A term so large that it wraps around the modulus spoils every slot, so
the client also checks that the slots beside the verdict are zero.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kestrelc.ir.placement import gather
from kestrelc.ir.slot_graph import Cipher
from kestrelc.ir.spec import VERDICT_NOISE
from kestrelc.ir.tensor import Array, Tensor
from kestrelc.ir.tensor_graph import Value
from kestrelc.passes.calibrate.intervals import Fence
from kestrelc.passes.pack.builder import Builder, know
from kestrelc.passes.pack.conversion import split
from kestrelc.passes.pack.layout import Packed

# What the client accepts, and some more for the noise of the squarings.
ACCEPTED = 1 + 6 * VERDICT_NOISE


class Guarded(NamedTuple):
    guard: Value
    packed: Packed
    # What the value is multiplied by in `packed`.
    number: float


def verdict(build: Builder, guarded: Sequence[Guarded], tolerance: float) -> Cipher:
    """It is in slot 0. `tolerance` is what the sensitivities of noise are counted in."""
    build.graph.stage = "verdict"
    real = [
        Guarded(guard, split(build, x), 2 * number) if x.layout.pairs(x.axes) else each
        for each in guarded
        for guard, x, number in [each]
    ]
    terms = [term for each in real for term in _terms(build, each, len(real), tolerance)]
    total = build.product((term, term) for term in terms)
    total.info.refreshable = False
    total = build.settled(total)
    for bit in range(build.slots.bit_length() - 1):
        total = know(build.fold(total, 1 << bit), ACCEPTED)
        total.info.refreshable = False
    alone = build.picked(total, build.slots - 1, 0)
    alone.info.refreshable = False
    return know(alone, ACCEPTED, "verdict", tolerance / VERDICT_NOISE)


def _terms(build: Builder, each: Guarded, guards: int, tolerance: float) -> Iterator[Cipher]:
    """T_n(u) / sqrt(G * M), for each ciphertext.

    With t = 2 T_n(u), doubling n is t * t - 2. It is done on size * t, whose `size` is squared too.
    """
    fence, groups = Fence.of(each.guard), _one_copy(build, each.packed)
    (lo, hi), count = fence.limits, guards * sum(int(group.used.sum()) for group in groups)
    centre, half = (lo + hi) / 2, (hi - lo) / 2
    growth = math.acosh(math.sqrt(ACCEPTED * count))
    room = math.acosh(half / max(abs(end - centre) for end in fence.safe))
    doublings = max(0, math.ceil(math.log2(growth / room)))
    radius = half / math.cosh(growth / 2**doublings)
    for group in groups:
        size, used = (4 * count) ** -(0.5 ** (doublings + 1)), build.constant(1.0 * group.used)
        scale = 2 * size / radius / each.number
        t = build.weighted(
            [(x, build.constant(1.0 * mask).times(scale)) for x, mask in group.terms]
        )
        t = build.offset(t, used.times(-2 * size * centre / radius))
        for left in reversed(range(doublings + 1)):
            # At the ends of the interval, each doubling multiplies noise by four.
            know(t, 2.1 * size, (each.guard, left), tolerance * 4**left / (2 * size))
            if left:
                size *= size
                t = build.offset(build.product([(t, t)]), used.times(-2 * size))
        yield t


class _Group(NamedTuple):
    """Ciphertexts whose masks do not overlap, so that they can be squared as one."""

    used: Array
    terms: list[tuple[Cipher, Array]]


def _one_copy(build: Builder, x: Packed) -> list[_Group]:
    """Masks one copy of each element. Tiles with several copies take turns, and share a group."""
    shape = [build.sizes[axis] for axis in x.axes]
    numbered = Tensor(x.axes, np.arange(1.0, 1 + math.prod(shape)).reshape(shape))
    groups: list[_Group] = []
    for tile, cipher in x.tiles.items():
        held = gather(numbered, x.layout.placement(tile, x.junk), build.sizes, build.slots)
        mask = _first_copies(held)
        free = _first_copies(held * ~groups[-1].used) if groups else None
        if free is None or free.sum() < mask.sum():
            groups.append(_Group(mask.copy(), [(cipher, mask)]))
        else:
            groups[-1].used[free] = True
            groups[-1].terms.append((cipher, free))
    return groups


def _first_copies(held: Array) -> Array:
    numbers, slots = np.unique(held, return_index=True)
    mask = np.zeros(len(held), bool)
    mask[slots[numbers > 0]] = True
    return mask
