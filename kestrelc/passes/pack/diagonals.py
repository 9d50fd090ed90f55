"""The kernels of attention on `Diagonals`: both products, the row sum, and its broadcast."""

from collections import defaultdict

import numpy as np

from kestrelc.ir.slot_graph import Cipher, Clear
from kestrelc.ir.tensor import Array, Axes, union, without
from kestrelc.passes.pack.builder import Builder, Factor
from kestrelc.passes.pack.layout import Column, Diagonals, Grid, Packed, Tile
from kestrelc.passes.pack.lines import Moves, gather, moves, scatter

# For each tile, one ciphertext a diagonal. Each holds its scores in its own lane, among junk.
Unmerged = dict[Tile, list[Cipher]]


def _keys(build: Builder, layout: Diagonals, x: Packed, at: Tile, column: Column) -> Cipher:
    tile = x.tiles[at.on(x.axes, **{layout.key: column.first_key})]
    return build.stepped(build.settled(tile), layout.stride, column.baby)


def scores(build: Builder, layout: Diagonals, q: Packed, k: Packed, over: Axes) -> Unmerged:
    features, lanes = q.grid.tiles(over, build.sizes), q.grid.slot_mask(over)

    def diagonal(tile: Tile, lane: int, column: Column) -> Cipher:
        pairs = []
        for feature in features:
            at = Tile(tile.offsets + feature.offsets)
            query = build.settled(q.tiles[at.on(q.axes)])
            query = build.stepped(query, -layout.giant_step, column.giant)
            pairs.append((query, _keys(build, layout, k, at, column)))
        return build.fold(build.product(pairs), lanes, lane)

    tiles = layout.tiles(without(union(q.axes, k.axes), over), build.sizes)
    return {tile: [diagonal(tile, *lane) for lane in enumerate(tile.columns)] for tile in tiles}


def merge(build: Builder, layout: Diagonals, tile: Tile, lanes: list[Cipher], by: Factor) -> Cipher:
    """Masks each diagonal's lane, and applies `by` in the same multiplication."""
    placement = layout.placement(tile)
    terms = [
        (x, build.clear(by, placement, (part,))) for x, part in zip(lanes, placement, strict=True)
    ]
    merged = build.weighted(terms)
    build.merges[merged] = terms
    return merged


def row_sum(build: Builder, layout: Diagonals, x: Packed) -> Packed:
    """Scores that were only just merged are summed lane by lane instead, where that takes few
    rotations. It leaves zeros and not junk in the other lanes, which saves the level of a mask."""
    # A sum of real parts is the real part of the sum, which takes one conjugation and not many.
    late = all(cipher in build.real_parts for cipher in x.tiles.values())
    inner = {tile: cipher.args[0] if late else cipher for tile, cipher in x.tiles.items()}
    lanes = (1 << layout.lane_bits) - 1
    moved = _row_moves(build, layout)
    few = len(moved) == 1 and (layout.skewed or (layout.giants == 1 and lanes < 8))
    by_lane = few and all(cipher in build.merges for cipher in inner.values())
    masked: dict[tuple[Tile, int], list[tuple[Cipher, Clear]]] = defaultdict(list)
    terms: dict[Tile, dict[int, list[Cipher]]] = defaultdict(lambda: defaultdict(list))
    for tile, cipher in inner.items():
        rows, step = Tile(tile.offsets), tile.columns[0].giant * layout.giant_step
        for lane, term in enumerate(build.merges[cipher] if by_lane else ()):
            masked[rows, step + lane * layout.lane_step].append(term)
        if not by_lane:
            cipher.info.mark = x.tiles[tile].info.mark
            terms[rows][step].append(cipher)
    for (rows, step), found in masked.items():
        terms[rows][step].append(build.weighted(found))
    axes, tiles = without(x.axes, [layout.key]), {}
    for rows, by_step in terms.items():
        total = build.horner({step: build.add(xs) for step, xs in by_step.items()})
        total = total if by_lane else build.fold(total, lanes, step=layout.lane_step)
        total = build.fold(gather(build, total, moved, _first_lane(build, lanes)), layout.blocks)
        tiles[rows] = build.real_part(total) if late else total
    sparse = by_lane or len(moved) > 1
    return Packed(layout.queries.on(axes), axes, tiles, x.dirty - {layout.key}, lanes, sparse)


def _row_moves(build: Builder, layout: Diagonals) -> Moves:
    return moves(layout.queries, layout.row_line, build.slots)


def _first_lane(build: Builder, lanes: int) -> Array:
    return np.asarray(np.arange(build.slots) & lanes == 0)


def broadcast(build: Builder, layout: Diagonals, rows: Packed, tile: Tile) -> Cipher:
    """One number for each row, beside each of that row's scores in `tile`."""
    cipher, lanes = rows.tiles[tile.on(rows.axes)], (1 << layout.lane_bits) - 1
    moved, by_lane = _row_moves(build, layout), layout.skewed or rows.junk
    if list(moved) != [0]:
        cipher = scatter(build, cipher, moved, _first_lane(build, lanes) if by_lane else True)
    if by_lane:
        alone = cipher if rows.sparse or len(moved) > 1 else build.picked(cipher, lanes, 0)
        cipher = build.spread(alone, lanes, step=layout.lane_step)
    return build.stepped(cipher, -layout.giant_step, tile.columns[0].giant)


def weighted_values(build: Builder, layout: Diagonals, p: Packed, v: Packed, out: Grid) -> Packed:
    axes, lanes = without(union(p.axes, v.axes), [layout.key]), (1 << layout.lane_bits) - 1
    columns: dict[Tile, list[tuple[Column, Cipher]]] = defaultdict(list)
    for tile, cipher in p.tiles.items():
        for lane, column in enumerate(tile.columns):
            alone = (
                build.spread(build.picked(cipher, lanes, lane), lanes, lane) if lanes else cipher
            )
            columns[Tile(tile.offsets)].append((column, alone))
    tiles, moved = {}, _row_moves(build, layout)
    for tile in out.tiles(axes, build.sizes):
        pairs: dict[int, list[tuple[Cipher, Cipher]]] = defaultdict(list)
        for column, weight in columns[tile.on(without(p.axes, [layout.key]))]:
            value = _keys(build, layout, v, tile, column)
            pairs[column.giant * layout.giant_step].append((weight, value))
        total = build.horner({step: build.product(x) for step, x in pairs.items()})
        tiles[tile] = build.fold(gather(build, total, moved), layout.blocks)
    return Packed(out, axes, tiles, product_dirt(p, v, out, axes, build))


def product_dirt(
    a: Packed, b: Packed, layout: Grid | Diagonals, axes: Axes, build: Builder
) -> frozenset[str]:
    """Padding stays zero wherever either operand's is."""
    clean = {axis for x in (a, b) for axis in x.axes if axis not in x.dirty}
    return layout.padded(axes, build.sizes) - clean
