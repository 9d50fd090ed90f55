"""Moves tokens between a grid, where they repeat in order, and their places on a line."""

from dataclasses import replace

import numpy as np

from kestrelc.ir.placement import NOWHERE, Walk
from kestrelc.ir.slot_graph import Cipher
from kestrelc.ir.tensor import Array
from kestrelc.passes.pack.builder import Builder
from kestrelc.passes.pack.layout import Grid, Line, Packed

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
    """x must be in the line's plain grid."""
    by = moves(line.plain, line.tokens, build.slots)
    tiles = {tile: scatter(build, cipher, by) for tile, cipher in x.tiles.items()}
    for tile, cipher in tiles.items():
        cipher.info.mark = x.tiles[tile].info.mark
    return replace(x, layout=line.on(x.axes), tiles=tiles)
