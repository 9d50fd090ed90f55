"""One number that says whether every guarded value lies within its guard.

Each element is mapped to u, so that what must be accepted lies in [-1, 1], and then squared into
the Chebyshev polynomial T_n(u). The verdict is the mean of T_n(u)^2 over all M slots:

    every |u| <= 1        gives   verdict <= 1
    verdict <= ACCEPTED   gives   every |u| <= cosh(acosh(sqrt(ACCEPTED * M)) / n)

No term is negative, so none can hide another. Each guard takes the least n for which the second
bound is within its limits. A term so large that it wraps around the modulus spoils every slot, so
the client also checks that the slots beside the verdict are zero.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kestrelc.ir.placement import gather
from kestrelc.ir.slot_graph import Cipher, Clear
from kestrelc.ir.spec import VERDICT_NOISE
from kestrelc.ir.tensor_graph import Value
from kestrelc.passes.calibrate.intervals import Fence
from kestrelc.passes.pack.builder import UNIT, Builder, know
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
    count = build.slots * sum(len(each.packed.tiles) for each in real)
    terms = [term for each in real for term in _terms(build, each, count, tolerance)]
    total = build.product((term, term) for term in terms)
    total.info.refreshable = False
    for bit in range(build.slots.bit_length() - 1):
        total = know(build.fold(total, 1 << bit), ACCEPTED)
        total.info.refreshable = False
    alone = build.picked(total, build.slots - 1, 0)
    alone.info.refreshable = False
    return know(alone, ACCEPTED, "verdict", tolerance / VERDICT_NOISE)


def _terms(build: Builder, each: Guarded, count: int, tolerance: float) -> Iterator[Cipher]:
    """T_n(u) / sqrt(count), for each ciphertext.

    With t = 2 T_n(u), doubling n is t * t - 2. It is done on size * t, whose `size` is squared too.
    """
    (lo, hi), sure = Fence.of(each.guard)
    centre, half = (lo + hi) / 2, (hi - lo) / 2
    needed = max(centre - (lo + sure[0]) / 2, (hi + sure[1]) / 2 - centre)
    growth = math.acosh(math.sqrt(ACCEPTED * count))
    doublings = max(0, math.ceil(math.log2(growth / math.acosh(half / needed))))
    radius = half / math.cosh(growth / 2**doublings)
    x = each.packed
    for tile, cipher in x.tiles.items():
        size = (4 * count) ** -(0.5 ** (doublings + 1))
        used = gather(UNIT, x.layout.placement(tile, x.junk), build.sizes, build.slots)
        t = build.weighted([(cipher, build.constant(used).times(2 * size / radius / each.number))])
        # Empty slots are held at t = -1, which doubling leaves alone and noise moves least.
        t = build.offset(t, build.constant(size * np.where(used, -2 * centre / radius, -1)))
        for left in reversed(range(doublings + 1)):
            know(t, 2.1 * size, (each.guard, left), tolerance * 4**left / (2 * size))
            if left:
                size *= size
                t = build.offset(build.product([(t, t)]), Clear(-2 * size))
        yield t
