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
from kestrelc.passes.approximate.calibrate.intervals import Fence
from kestrelc.passes.pack.builder import Builder, know
from kestrelc.passes.pack.conversion import split
from kestrelc.passes.pack.layout import Packed

# What the client accepts, and some more for the noise of the squarings.
ACCEPTED = 1 + 6 * VERDICT_NOISE
# How many of the latest groups a ciphertext tries to join.
OPEN_GROUPS = 3


class Guarded(NamedTuple):
    guard: Value
    packed: Packed
    # What the value is multiplied by in `packed`.
    number: float


class _Series(NamedTuple):
    """How one guard's elements become T_n(u) / sqrt(G * M), for n = 2^doublings.

    With t = 2 T_n(u), doubling n is t * t - 2. It is done on size * t, whose size is squared too.
    """

    doublings: int
    # u = x * scale + shift, for what the ciphertext holds.
    scale: float
    shift: float
    last_size: float

    def size(self, doublings_left: int) -> float:
        return float(self.last_size**0.5**doublings_left)


class _Member(NamedTuple):
    cipher: Cipher
    # One copy of each of its elements.
    mask: Array
    series: _Series


def verdict(build: Builder, guarded: Sequence[Guarded], tolerance: float) -> Cipher:
    """It is in slot 0. `tolerance` is what the sensitivities of noise are counted in."""
    build.graph.stage = "verdict"
    tiles = [tile for each in guarded for tile in _tiles(build, each, len(guarded))]
    groups = _shared(tiles)
    terms = [_doubled(build, group, tolerance) for group in groups]
    steps = [build.product((term, term) for term in terms)]
    steps.append(build.settled(steps[-1]))
    used = np.flatnonzero(np.any([x.mask for group in groups for x in group], 0))
    for bit in (1 << k for k in range(build.slots.bit_length()) if (used >> k & 1).any()):
        steps.append(build.fold(steps[-1], bit))
    steps.append(build.picked(steps[-1], build.slots - 1, 0))
    # A bootstrap would hide how large the sum is.
    for step in steps:
        step.info.refreshable, step.info.bound, step.info.proved = False, ACCEPTED, ACCEPTED
    return know(steps[-1], ACCEPTED, "verdict", tolerance / VERDICT_NOISE)


def _tiles(build: Builder, each: Guarded, guards: int) -> Iterator[tuple[Cipher, Array, _Series]]:
    """Each real ciphertext, with a number from 1 for the element that each of its slots holds."""
    guard, x, number = each
    if x.layout.pairs(x.axes):
        x, number = split(build, x), 2 * number
    shape = [build.sizes[axis] for axis in x.axes]
    numbered = Tensor(x.axes, np.arange(1.0, 1 + math.prod(shape)).reshape(shape))
    fence, count = Fence.of(guard), guards * math.prod(shape)
    centre, half = sum(fence.limits) / 2, (fence.limits[1] - fence.limits[0]) / 2
    growth = math.acosh(math.sqrt(ACCEPTED * count))
    room = math.acosh(half / max(abs(end - centre) for end in fence.safe))
    doublings = max(0, math.ceil(math.log2(growth / room)))
    radius = half / math.cosh(growth / 2**doublings)
    series = _Series(doublings, 1 / radius / number, -centre / radius, (4 * count) ** -0.5)
    for tile, cipher in x.tiles.items():
        placement = x.layout.placement(tile, x.junk)
        yield cipher, gather(numbered, placement, build.sizes, build.slots), series


def _shared(tiles: list[tuple[Cipher, Array, _Series]]) -> list[list[_Member]]:
    """Groups those that have a copy in different slots, so that one squaring serves them all."""
    groups: list[tuple[Array, list[_Member]]] = []
    for cipher, held, series in tiles:
        alone = _first_copies(held)
        for used, members in groups[-OPEN_GROUPS:]:
            if (mask := _first_copies(held * ~used)).sum() == alone.sum():
                used[mask] = True
                members.append(_Member(cipher, mask, series))
                break
        else:
            groups.append((alone.copy(), [_Member(cipher, alone, series)]))
    return [members for _, members in groups]


def _first_copies(held: Array) -> Array:
    (slots,), mask = held.nonzero(), np.zeros(len(held), bool)
    mask[slots[np.unique(held[slots], return_index=True)[1]]] = True
    return mask


def _doubled(build: Builder, group: list[_Member], tolerance: float) -> Cipher:
    """A member joins when as many doublings are left as it needs."""
    t: list[Cipher] = []
    for left in reversed(range(1 + max(x.series.doublings for x in group))):
        present = [x for x in group if x.series.doublings >= left]
        constant, joining = np.zeros(build.slots), []
        for cipher, mask, series in present:
            new, size = series.doublings == left, series.size(left)
            constant[mask] = 2 * size * (series.shift if new else -1)
            if new:
                joining.append((cipher, build.constant(1.0 * mask).times(2 * size * series.scale)))
        terms = [build.product([(x, x)]) for x in t]
        terms += [build.weighted(joining)] if joining else []
        t = [build.offset(build.add(terms), build.constant(constant))]
        # At the ends of the interval, each doubling multiplies noise by four.
        sizes = [x.series.size(left) for x in present]
        know(t[0], 2.1 * max(sizes), ("verdict", left), tolerance * 4**left / (2 * min(sizes)))
    return t[0]
