"""Any cleartext linear map from one grid to another: projections, `take`, and changes of layout.

Each output slot needs some source slots. Those at one distance share a rotation and a diagonal of
weights. Slot bits that mean the same on both sides, and that no weight depends on, take no part, so
a diagonal is stored once for all tokens.

Only the outermost bits rotate cyclically, so n inner slots lie at 2n - 1 distances from n outputs.
If the source repeats just above them, each output reads the n slots ahead of it instead. Only those
in the last copy cannot, and that costs nothing where it is padding.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial

import numpy as np

from kestrelc.ir.placement import move_bits
from kestrelc.ir.slot_graph import Cipher, Clear, Pending
from kestrelc.ir.tensor import Array, Axes, Tensor, union, without
from kestrelc.passes.pack.baby_giant import BabyGiant
from kestrelc.passes.pack.builder import Builder
from kestrelc.passes.pack.layout import Grid, Packed, Sizes, Tile, UnsupportedError

# Slots of weights, over all the diagonals of one map.
MAX_STORED = 1 << 27


@dataclass(frozen=True)
class Map:
    """result[i] = number * sum along `over` of (source[picks[i]] * each of `weights`)."""

    number: float = 1.0
    weights: tuple[Tensor, ...] = ()
    over: Axes = ()
    picks: Mapping[str, Array] = field(default_factory=dict)


def linear_map(build: Builder, source: Packed, target: Grid, axes: Axes, what: Map) -> Packed:
    """`source` must be real."""
    frame = _Frame(build, source, target, what)
    passive = without(axes, frame.axes)
    starts = source.grid.tiles(without(source.axes, passive), build.sizes)
    routes = {
        tile: [
            (build.settled(source.tiles[tile.on(source.axes, **dict(start.offsets))]), route)
            for start in starts
            if (route := frame.route(tile.on(without(axes, passive)), start)).steps
        ]
        for tile in target.tiles(axes, build.sizes)
    }
    distinct = {route for found in routes.values() for _, route in found}
    if sum(len(route.steps) for route in distinct) * len(frame.here) > MAX_STORED:
        raise UnsupportedError
    steps = {step for route in distinct for step in route.steps}
    sums = BabyGiant(build, steps, math.gcd(*steps) or 1, len(source.tiles) / len(routes))
    peak = abs(what.number) * math.prod(float(np.abs(w.array).max()) for w in what.weights)
    length = math.prod(map(_typical_length, what.weights), start=abs(what.number))
    length /= math.sqrt(len(steps) * len(distinct) if what.weights else 1)

    @cache
    def diagonal(route: _Route, step: int, giant: int) -> Clear:
        vector = Pending(partial(route.diagonal, step), frame.mask, -giant, real=not target.imag)
        return Clear(vector=vector, peak=peak * (1 if vector.real else math.sqrt(2)), length=length)

    def total(found: list[tuple[Cipher, _Route]]) -> Cipher:
        terms = (
            (cipher, step, partial(diagonal, route, step))
            for cipher, route in found
            for step in route.steps
        )
        return build.fold(sums.total(terms), frame.folded)

    tiles = {tile: total(found) for tile, found in routes.items()}
    return Packed(target, axes, tiles, source.dirty & set(passive))


@lru_cache(maxsize=64)
def _typical_length(weights: Tensor) -> float:
    """As if all that are not zero were as small as the smallest tenth."""
    sizes = np.abs(weights.array[weights.array != 0])
    return (
        float(np.quantile(sizes[:: 1 + len(sizes) // 4099], 0.1) * math.sqrt(len(sizes)))
        if len(sizes)
        else 1.0
    )


def wrapping_bits(target: Grid, outputs: Axes, sizes: Sizes, most: int) -> range:
    """The slot bits that a source should repeat along, up to `most` of them.

    They are enough that its last copy meets only padding, or none if the outputs have none.
    """
    mask = target.slot_mask(outputs)
    span = _run_from(mask & -mask, mask)
    at = _positions(target, dict.fromkeys(outputs, 0), _slots_within(span))
    used = np.all([at[axis] < sizes[axis] for axis in outputs], 0) if span else [True]
    padding, top = int(np.argmax(used[::-1])), span.bit_length()
    return range(top - min(most, span.bit_count() + 1 - padding.bit_length()) * (padding > 0), top)


def _slots_within(mask: int) -> Array:
    """Every slot number that is zero outside `mask`, in order."""
    bits = [i for i in range(mask.bit_length()) if mask >> i & 1]
    return move_bits(tuple(enumerate(bits)), 0, 1 << len(bits))


def _run_from(bit: int, mask: int) -> int:
    """The unbroken run of `mask`'s bits that starts at `bit`."""
    return (mask + bit & ~mask) - bit if mask & bit else 0


def _positions(grid: Grid, offsets: Mapping[str, int], slots: Array) -> dict[str, Array]:
    return {
        axis: offset + move_bits(grid.walk(axis, 0).bits, 0, 1 << len(grid.bits))[slots]
        for axis, offset in offsets.items()
    }


class _Frame:
    """Which axes and slot bits take part in a map."""

    def __init__(self, build: Builder, source: Packed, target: Grid, what: Map) -> None:
        self.sizes, self.slots, self.what = build.sizes, build.slots, what
        self.source, self.target = source.grid, target
        pairs = list(enumerate(zip(self.source.bits, target.bits, strict=True)))
        moved = [bit[0] for _, bits in pairs if bits[0] != bits[1] for bit in bits if bit]
        weighed = (weight.axes for weight in what.weights)
        self.axes = union(
            what.over, what.picks, moved, [target.imag[0]] if target.imag else [], *weighed
        )
        # Summed positions outside all that the target uses stay put, and are folded afterwards.
        outer = -1 << max((i + 1 for i, (_, bit) in pairs if bit), default=0)
        leaving = self.source.slot_mask(self.axes) | source.junk
        summed = self.source.slot_mask(what.over)
        self.folded = summed & outer if leaving & outer == summed & outer else 0
        self.summed, self.leaving = summed & ~self.folded, leaving & ~self.folded
        self.mask = leaving | target.slot_mask(self.axes)
        self.here = _slots_within(self.mask)
        window = _run_from(self.summed & -self.summed, self.summed)
        copies = _run_from(1 << window.bit_length(), self.mask & ~leaving)
        # How far past the start of its own copy each output begins to read.
        self.slide = np.where(self.here & copies == copies, 0, self.here & window)
        self.route = cache(partial(_Route, self))

    def inside(self, at: Mapping[str, Array]) -> Array:
        valid = np.ones(len(next(iter(at.values()), self.here)), bool)
        for axis, index in at.items():
            valid &= index < self.sizes[axis]
        return valid


class _Route:
    """From the source tile `start` to the target tile `tile`."""

    def __init__(self, frame: _Frame, tile: Tile, start: Tile) -> None:
        self.frame, self.tile, self.start = frame, tile, start
        self.summed_at = dict(start.on(frame.what.over).offsets)
        gaps = np.concatenate([fixed - frame.here[rows] for _, rows, _, fixed in self._parts()])
        choices = _slots_within(frame.summed)
        if self.summed_at and not frame.slide.any():
            choices = choices[frame.inside(_positions(frame.source, self.summed_at, choices))]
        reached, half = np.zeros(frame.slots, bool), frame.slots // 2
        for gap in np.unique(gaps):
            reached[(gap + choices + half) % frame.slots] = True
        self.steps: list[int] = (np.flatnonzero(reached) - half).tolist()
        # Only the plan that wins is asked for its diagonals.
        self.parts = cache(self._parts)

    def _parts(self) -> list[tuple[complex, Array, dict[str, Array], Array]]:
        """For each half of a slot: the active slots that this route feeds, their positions, and
        the first of their source slots."""
        frame, parts = self.frame, []
        for part in frame.target.placement(self.tile):
            at = _positions(frame.target, {w.axis: w.offset for w in part.walks}, frame.here)
            valid, fixed = frame.inside(at), frame.here & ~frame.leaving
            for axis, offset in self.start.offsets:
                if axis not in frame.what.over:
                    picks = frame.what.picks.get(axis)
                    index = at[axis] if picks is None else picks.take(at[axis], mode="clip")
                    valid &= index & ~frame.source.held(axis) == offset
                    fixed |= sum((index >> k & 1) << i for i, k in frame.source.walk(axis, 0).bits)
            rows = np.flatnonzero(valid)
            at = {axis: index[rows] for axis, index in at.items()}
            parts.append(
                (1j**part.phase if part.phase else 1, rows, at, (fixed + frame.slide)[rows])
            )
        return parts

    def diagonal(self, step: int) -> Array:
        frame = self.frame
        values = np.zeros(len(frame.here), complex if frame.target.imag else float)
        for phase, rows, at, fixed in self.parts():
            there = (frame.here[rows] + step) % frame.slots
            at = at | _positions(frame.source, self.summed_at, there)
            hit = (there - fixed) % frame.slots & ~frame.summed == 0
            for axis in self.summed_at:
                hit &= at[axis] < frame.sizes[axis]
            weights = (w.array[tuple(at[axis][hit] for axis in w.axes)] for w in frame.what.weights)
            values[rows[hit]] += math.prod(weights, start=phase * frame.what.number)
        return values
