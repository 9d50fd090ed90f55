"""Ranks the ways to share a ciphertext's slots among tokens, keys, heads and features.

The estimate is rough, and only draws up a short list. Each entry is then packed and costed.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from kestrelc.ir.cost import Costs
from kestrelc.ir.spec import Parameters
from kestrelc.ir.tensor import Array
from kestrelc.passes.pack.blocks import Block, Operand
from kestrelc.passes.pack.layout import Bit, width


@dataclass(frozen=True)
class Shape:
    """Numbers of slot bits, and how the 2^diagonal_bits rotations split into giant steps."""

    row_bits: int
    diagonal_bits: int
    block_bits: int
    head_bits: int
    lane_bits: int
    giant_bits: int
    # With no diagonals, lanes can go outermost, where their sum needs no mask.
    lanes_outside: int
    skewed: int
    pair_scores: int
    pair_values: int


def head_bits(block: Block, count: int, sizes: Mapping[str, int]) -> list[Bit]:
    """The `count` bits of the heads' axes that leave fewest tiles, and then of keys."""
    taken = dict.fromkeys(block.heads, 0)
    for _ in range(count):
        left = {a: math.ceil(sizes[a] / 2**n) for a, n in taken.items() if 2**n < sizes[a]}
        taken[
            min(left, key=lambda a: (math.ceil(left[a] / 2) / left[a], a not in block.key_heads))
        ] += 1
    return [(axis, k) for axis, n in taken.items() for k in range(n)]


def live_diagonals(live: Array, row_bits: int, diagonal_bits: int, block_bits: int) -> Array:
    """[tile of rows, tile of keys, diagonal]: whether any score there matters."""
    rows, n, keys = 1 << row_bits, 1 << diagonal_bits, 1 << diagonal_bits + block_bits
    padded = np.pad(live, [(0, -live.shape[0] % rows), (0, -live.shape[1] % keys)])
    folded = np.asarray(
        padded.reshape(-1, rows // n, n, padded.shape[1] // keys, keys // n, n).any((1, 4))
    )
    i = np.arange(n)
    return np.asarray(folded.transpose(0, 2, 1, 3)[:, :, i[:, None], (i[:, None] + i) % n].any(2))


def upload_penalty(uploads: Any, limit: int) -> Any:
    """Replicating inputs saves time, so going over the limit must cost more than it can save."""
    return np.where(uploads > limit, 3 * uploads / limit, 1.0)


def ranked_shapes(
    block: Block, sizes: Mapping[str, int], p: Parameters, max_upload: int
) -> list[Shape]:
    """From the likely fastest."""
    total, rows, keys = width(p.slots), width(sizes.get(block.row, 1)), width(sizes[block.key])
    heads = sum(width(sizes[axis]) for axis in block.heads)
    lanes = width(max(block.queries.features, block.values.features, 1))
    splits = [
        split
        for split in product(
            range(rows + 1), range(min(rows, keys) + 1), range(keys + 1), range(heads + 1)
        )
        if split[1] <= split[0]
        and split[1] + split[2] <= keys
        and split[0] + sum(split[2:]) <= total
    ]
    table = np.array(
        [
            (r, n, b, h, f, g, outside, skewed)
            for r, n, b, h in splits
            for room in [min(lanes, total - r - b - h)]
            # Slots stay empty only for want of anything cheap to put there.
            for f in range(room + 1)
            if r + b + h + f == total or (r, h) == (rows, heads)
            for g in range(n // 2 + 2 if n else 1)
            for outside in range(1 + (n == 0 and f == room))
            for skewed in range(1 + (0 < f <= g))
        ]
    )
    pairs = list(
        product(range(1 + (block.queries.features > 1)), range(1 + (block.values.features > 1)))
    )
    table = np.column_stack([table.repeat(len(pairs), 0), np.tile(pairs, (len(table), 1))])
    seconds, uploads = _estimate(block, sizes, p, Shape(*table.T))
    order = np.argsort(seconds * upload_penalty(uploads, max_upload), kind="stable")
    # A grid can do everything, so the best one is always on the list.
    grid = order[table[order, 6] == 1][:1]
    return [Shape(*row) for row in table[list(dict.fromkeys([*order[:4], *grid]))].tolist()]


def _estimate(block: Block, sizes: Mapping[str, int], p: Parameters, s: Any) -> tuple[Array, Array]:
    """Seconds and uploads, for a `Shape` whose fields are arrays."""
    projected = bool(block.queries.fan_in)
    top, low = Costs(p, p.levels - projected), Costs(p, 2 + 2 * projected)
    row = Costs(p, min(block.row_levels + 2, p.levels))
    middle, inverse = Costs(p, (top.level + row.level) // 2), Costs(p, row.level // 2 + 1)
    row_tiles, key_tiles, columns = _tile_counts(block, sizes, s)
    giants, babies = 2**s.giant_bits, 2 ** (s.diagonal_bits - s.giant_bits)
    lanes, inside = 2**s.lane_bits, (s.lane_bits > 0) & (s.lanes_outside == 0)
    groups = row_tiles * np.where(s.skewed, giants // lanes, giants)
    merged = np.where(inside, groups * np.ceil(columns / groups / lanes), columns)
    score_parts = np.ceil(block.queries.features / lanes / 2**s.pair_scores)
    value_parts = np.ceil(block.values.features / lanes / 2**s.pair_values)

    def fold(costs: Costs, bits: Array) -> Array:
        return np.asarray(bits // 2 * costs.sum_rotations(4) + bits % 2 * costs.key_switch)

    rotations = row_tiles * (giants - 1) + key_tiles * (babies - 1)
    diagonal = score_parts * (top.mul + top.add) + top.key_switch + fold(top, s.lane_bits)
    scores = score_parts * rotations * top.hoisted * 1.15 + columns * (diagonal + top.rescale)
    exp = s.pair_scores * top.key_switch + block.score_work * (
        middle.key_switch + 2 * middle.rescale
    )
    row_sum = (
        (giants - 1) * row.key_switch
        + fold(row, s.block_bits)
        + 2 * inside * fold(row, s.lane_bits)
    )
    unmerge = inside * (fold(low, s.lane_bits) + low.rescale) + value_parts * (low.mul + low.add)
    outputs = row_tiles * (2 * giants * low.key_switch + fold(low, s.block_bits) + low.rescale)
    values = columns * unmerge + value_parts * (
        key_tiles * (babies - 1) * low.hoisted * 1.15 + outputs
    )
    seconds = scores + merged * exp + values
    seconds += row_tiles * (
        row_sum * (1 + 2 * block.shifted) + block.row_work * inverse.key_switch * 1.3
    )
    by_lane = (s.skewed == 1) | ((giants == 1) & (lanes <= 8))
    masks = 1 + block.rounds * (1 + s.skewed) + np.where(block.shifted, ~by_lane, 1)
    seconds *= 1 + inside * masks / p.levels

    uploads = np.zeros(len(seconds))
    spare = 2.0 ** (width(p.slots) - s.row_bits - s.block_bits - s.head_bits - s.lane_bits)
    square = s.diagonal_bits == np.minimum(s.row_bits, width(sizes[block.key]))
    operands: list[tuple[Operand, Array, Array, Costs, Array]] = [
        (block.queries, row_tiles * score_parts, s.pair_scores, top, spare * 2**s.block_bits),
        (block.keys, key_tiles * score_parts, s.pair_scores, top, spare),
        (block.values, key_tiles * value_parts, s.pair_values, low, spare),
    ]
    for operand, count, paired, costs, copies in operands:
        if operand.fan_in:
            diagonals = 2 * operand.fan_in / copies
            each = diagonals * (costs.encode + costs.mul_plain + costs.add)
            each += 2 * np.sqrt(diagonals) * costs.key_switch
            seconds += np.where(paired, count, np.ceil(count / 2)) * each
        elif operand.from_client:
            uploads += count
        if not operand.from_client:
            # Only if keys lie as queries do can both be made from one copy of what came before.
            seconds += ~(square & (s.block_bits == 0)) * count * 2**s.row_bits * top.key_switch
    return seconds, uploads


def _tile_counts(block: Block, sizes: Mapping[str, int], s: Any) -> tuple[Array, Array, Array]:
    """Tiles of rows, tiles of keys, and diagonals that must be computed."""

    @cache
    def head_tiles(count: int) -> tuple[int, int]:
        bits = [axis for axis, _ in head_bits(block, count, sizes)]
        tiles = {axis: math.ceil(sizes[axis] / 2 ** bits.count(axis)) for axis in block.heads}
        return math.prod(tiles.values()), math.prod(tiles[axis] for axis in block.key_heads)

    query_heads, key_heads = np.array([*map(head_tiles, s.head_bits.tolist())]).T
    token_tiles = np.ceil(sizes.get(block.row, 1) / 2**s.row_bits)
    chunks = np.ceil(sizes[block.key] / 2 ** (s.diagonal_bits + s.block_bits))
    columns = token_tiles * chunks * 2**s.diagonal_bits
    if (live := block.live) is not None:
        counted = cache(lambda *bits: live_diagonals(live, *bits).sum())
        splits = (x.tolist() for x in (s.row_bits, s.diagonal_bits, s.block_bits))
        # A grid skips nothing.
        columns = np.where(s.lanes_outside, columns, [*map(counted, *splits)])
    return token_tiles * query_heads, chunks * key_heads, columns * query_heads
