"""Moves tokens between a grid, where they lie in order, and their places on a line."""

import statistics
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from kestrelc.ir.placement import NOWHERE, Walk
from kestrelc.ir.slot_graph import Cipher, Clear
from kestrelc.ir.tensor import Array
from kestrelc.passes.pack.baby_giant import BabyGiant
from kestrelc.passes.pack.builder import Builder, know
from kestrelc.passes.pack.layout import Grid, Line, Packed, Tile

# For each rotation of the grid, the slots of the line that it brings the right token to.
Moves = dict[int, Array]


def moves(grid: Grid, line: Walk, slots: int) -> Moves:
    plain = grid.walk(line.axis, 0)
    if plain == line or not plain.bits:
        return {0: np.ones(slots, bool)}
    wanted, stride = line.positions(slots), 1 << plain.bits[0][0]
    steps, used = (wanted - plain.positions(slots)) % (1 << len(plain.bits)), wanted != NOWHERE
    return {step * stride: used & (steps == step) for step in np.unique(steps[used]).tolist()}


def _moved(build: Builder, x: Cipher, by: Moves, kept: Array | bool = True) -> Cipher:
    """Several moves cost a level, which also zeroes the slots that are not `kept`."""
    if len(by) == 1:
        return build.rotate(x, *by)

    def multiplier(step: int, giant: int) -> Clear:
        return build.constant(np.roll(by[step] & kept, giant).astype(float))

    sums = BabyGiant(build, by, statistics.mode(b - a for a, b in pairwise(sorted(by))))
    return sums.total((x, step, partial(multiplier, step)) for step in by)


def gather(build: Builder, x: Cipher, by: Moves, kept: Array | bool = True) -> Cipher:
    """From the line, which is zero where it is empty, to the grid. Each token's copies add up."""
    return _moved(build, x, {-step: np.roll(mask, step) for step, mask in by.items()}, kept)


def scatter(build: Builder, x: Cipher, by: Moves, kept: Array | bool = True) -> Cipher:
    """From the grid to the line. No slot takes two moves, so nothing grows."""
    return know(_moved(build, build.settled(x), by, kept), x.info.bound)


def along(build: Builder, x: Packed, line: Line) -> Packed:
    """From the line's compact grid."""
    by, tiles = moves(line.plain, line.tokens, build.slots), {}
    for tile in line.tiles(x.axes, build.sizes):
        source = x.tiles[Tile(tuple((a, at & ~x.grid.held(a)) for a, at in tile.offsets))]
        made = tiles[tile] = scatter(build, _copied(build, source, x.grid, line, tile), by)
        # The noise of moving it adds to what it had, so it needs an owner of its own.
        if (mark := source.info.mark) and not made.info.mark:
            made.info.mark = replace(mark, owner=(mark.owner, "moved"))
    return replace(x, layout=line.on(x.axes), tiles=tiles)


def _copied(build: Builder, x: Cipher, compact: Grid, line: Line, tile: Tile) -> Cipher:
    """The part of x that is `tile`, repeated over the other parts."""
    offsets, shared, own = dict(tile.offsets), 0, 0
    for i, (bit, kept) in enumerate(zip(compact.bits, line.on(list(offsets)).bits, strict=True)):
        if bit and not kept:
            shared |= 1 << i
            own |= (offsets[bit[0]] >> bit[1] & 1) << i
    return build.spread(build.picked(x, shared, own), shared, own) if shared else x
