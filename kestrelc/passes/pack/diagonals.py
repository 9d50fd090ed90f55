"""The kernels of attention on `Diagonals`: both products, the row sum, and its broadcast."""

from collections import defaultdict
from dataclasses import replace

from kestrelc.ir.placement import Part
from kestrelc.ir.slot_graph import Cipher
from kestrelc.ir.tensor import Axes, union, without
from kestrelc.passes.pack.builder import ONE, Builder, Factor
from kestrelc.passes.pack.layout import Diagonals, Grid, Packed, Tile

# For each tile, one ciphertext a diagonal. Each holds its scores in its own lane, among junk.
Unmerged = dict[Tile, list[Cipher]]


def with_lanes(grid: Grid, layout: Diagonals, features: Axes, build: Builder, pair: bool) -> Grid:
    largest = sorted(features, key=lambda axis: -build.sizes[axis])
    imag = (largest[0], 0) if pair and largest else None
    return Grid(grid.bits, imag).filled(largest, build.sizes, range(layout.lane_bits))


def _keys(
    build: Builder, layout: Diagonals, x: Packed, at: Tile, column: tuple[int, int]
) -> Cipher:
    start, baby = column
    tile = x.tiles[at.on(x.axes, **{layout.key: start})]
    return build.stepped(build.settled(tile), layout.stride, baby)


def scores(build: Builder, layout: Diagonals, q: Packed, k: Packed, over: Axes) -> Unmerged:
    features, lanes = q.grid.tiles(over, build.sizes), q.grid.slot_mask(over)

    def diagonal(tile: Tile, lane: int) -> Cipher:
        pairs = []
        for feature in features:
            at = Tile(tile.offsets + feature.offsets)
            query = build.stepped(
                build.settled(q.tiles[at.on(q.axes)]), -layout.giant_step, tile.giant
            )
            pairs.append((query, _keys(build, layout, k, at, tile.columns[lane])))
        return build.fold(build.product(pairs), lanes, lane)

    tiles = layout.tiles(without(union(q.axes, k.axes), over), build.sizes)
    return {tile: [diagonal(tile, lane) for lane in range(len(tile.columns))] for tile in tiles}


def merge(build: Builder, layout: Diagonals, tile: Tile, lanes: list[Cipher], by: Factor) -> Cipher:
    """Masks each diagonal's lane, and applies `by` in the same multiplication."""
    placement = layout.placement(tile)
    masks = [build.clear(by, placement, (part,)) for part in placement]
    return build.weighted(list(zip(lanes, masks, strict=True)))


def row_sum(build: Builder, layout: Diagonals, x: Packed) -> Packed:
    # A sum of real parts is the real part of the sum, which takes one conjugation and not many.
    late = all(cipher in build.real_parts for cipher in x.tiles.values())
    terms: dict[Tile, dict[int, list[Cipher]]] = defaultdict(lambda: defaultdict(list))
    for tile, cipher in x.tiles.items():
        term = cipher.args[0] if late else cipher
        term.info.mark = cipher.info.mark
        terms[Tile(tile.offsets)][tile.giant].append(term)
    lanes, axes, tiles = (1 << layout.lane_bits) - 1, without(x.axes, [layout.key]), {}
    for rows, by_giant in terms.items():
        sums = {giant: build.add(ciphers) for giant, ciphers in by_giant.items()}
        total = build.fold(_over_keys(build, layout, sums), lanes)
        tiles[rows] = build.real_part(total) if late else total
    return Packed(layout.queries.on(axes), axes, tiles, x.dirty - {layout.key}, lanes)


def _over_keys(build: Builder, layout: Diagonals, by_giant: dict[int, Cipher]) -> Cipher:
    total = build.horner({giant * layout.giant_step: x for giant, x in by_giant.items()})
    return build.fold(
        total, layout.keys.slot_mask([layout.key]) & ~layout.queries.slot_mask([layout.row])
    )


def broadcast(build: Builder, layout: Diagonals, rows: Packed, tile: Tile) -> Cipher:
    return build.stepped(rows.tiles[tile.on(rows.axes)], -layout.giant_step, tile.giant)


def weighted_values(build: Builder, layout: Diagonals, p: Packed, v: Packed, out: Grid) -> Packed:
    axes, lanes = without(union(p.axes, v.axes), [layout.key]), (1 << layout.lane_bits) - 1
    masks = [build.clear(ONE, (Part((), lanes, lane),)) for lane in range(lanes + 1)]
    columns: dict[Tile, dict[int, list[tuple[tuple[int, int], Cipher]]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for tile, cipher in p.tiles.items():
        for lane, column in enumerate(tile.columns):
            alone = (
                build.spread(build.weighted([(cipher, masks[lane])]), lanes, lane)
                if lanes
                else cipher
            )
            columns[Tile(tile.offsets)][tile.giant].append((column, alone))
    tiles = {}
    for tile in out.tiles(axes, build.sizes):
        by_giant = {
            giant: build.product(
                (weight, _keys(build, layout, v, tile, column)) for column, weight in found
            )
            for giant, found in columns[tile.on(without(p.axes, [layout.key]))].items()
        }
        tiles[tile] = _over_keys(build, layout, by_giant)
    return replace(Packed(out, axes, tiles), dirty=product_dirt(p, v, out, axes, build))


def product_dirt(
    a: Packed, b: Packed, layout: Grid | Diagonals, axes: Axes, build: Builder
) -> frozenset[str]:
    """Padding stays zero wherever either operand's is."""
    clean = {axis for x in (a, b) for axis in x.axes if axis not in x.dirty}
    return layout.padded(axes, build.sizes) - clean
