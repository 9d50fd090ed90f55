"""Moves tokens between a grid, where they lie in order, and their places on a line."""

from dataclasses import replace

import numpy as np

from kestrelc.ir.placement import NOWHERE, Walk
from kestrelc.ir.slot_graph import Cipher
from kestrelc.ir.tensor import Array
from kestrelc.passes.pack.builder import Builder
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


def scatter(build: Builder, x: Cipher, by: Moves, kept: Array | bool = True) -> Cipher:
    """Several moves cost a level, which also zeroes the slots that are not `kept`."""
    turned = build.rotations(build.settled(x), list(by))
    if len(by) == 1:
        return turned[0]
    masks = (build.constant((mask & kept).astype(float)) for mask in by.values())
    result = build.weighted(list(zip(turned, masks, strict=True)))
    # The masks are disjoint.
    result.info.bound = result.info.proved = x.info.bound
    return result


def gather(build: Builder, x: Cipher, by: Moves, kept: Array | bool = True) -> Cipher:
    """The reverse, which adds up the copies of a token. x is zero where the line is empty."""
    if len(by) == 1:
        return build.rotate(x, -next(iter(by)))
    masks = {-step: build.constant((mask & kept).astype(float)) for step, mask in by.items()}
    return build.horner({step: build.weighted([(x, mask)]) for step, mask in masks.items()})


def along(build: Builder, x: Packed, line: Line) -> Packed:
    """From the line's compact grid."""
    by, tiles = moves(line.plain, line.tokens, build.slots), {}
    for tile in line.tiles(x.axes, build.sizes):
        source = x.tiles[Tile(tuple((a, at & ~x.grid.held(a)) for a, at in tile.offsets))]
        tiles[tile] = scatter(build, _copied(build, source, x.grid, line, tile), by)
        tiles[tile].info.mark = source.info.mark
    return replace(x, layout=line.on(x.axes), tiles=tiles)


def _copied(build: Builder, x: Cipher, compact: Grid, line: Line, tile: Tile) -> Cipher:
    """The part of x that is `tile`, repeated over the other parts."""
    offsets, shared, own = dict(tile.offsets), 0, 0
    for i, (bit, kept) in enumerate(zip(compact.bits, line.on(list(offsets)).bits, strict=True)):
        if bit and not kept:
            shared |= 1 << i
            own |= (offsets[bit[0]] >> bit[1] & 1) << i
    return build.spread(build.picked(x, shared, own), shared, own) if shared else x
