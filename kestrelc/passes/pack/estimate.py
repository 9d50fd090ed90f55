"""A rough estimate of the time and the uploads of many shapes at once."""

import math
from collections.abc import Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from kestrelc.ir.spec import Parameters
from kestrelc.ir.tensor import Array
from kestrelc.passes.pack.blocks import Block, Operand
from kestrelc.passes.pack.layout import width
from kestrelc.passes.pack.shapes import head_bits, live_diagonals
from kestrelc.targets import target_of
from kestrelc.targets.costs import Costs


def _fold(costs: Costs, bits: Array) -> Array:
    return np.asarray(bits // 2 * costs.sum_rotations(4) + bits % 2 * costs.key_switch)


def _move(costs: Costs, moves: Array) -> Array:
    """Between a grid and a line."""
    rotations = (np.sqrt(moves) - 1) * (costs.hoisted + costs.key_switch) + costs.hoist
    return np.where(moves > 1, rotations + moves * costs.mul_plain + costs.rescale, 0)


class _Tokens(NamedTuple):
    """How the tokens of an operand lie."""

    tiles: Array
    # How many slot bits it repeats along, and how many of those are outside all the rest.
    repeats: Array
    outermost: Array
    moves: Array
    alike: Array


class Estimate:
    """For a `Shape` whose fields are arrays."""

    def __init__(self, block: Block, sizes: Mapping[str, int], p: Parameters, s: Any) -> None:
        self.block, self.sizes, self.p, self.s = block, sizes, p, s
        projected = bool(block.queries.fan_in)
        self.costs = partial(target_of(p).costs, p)
        self.top_level = p.levels - projected
        self.top, self.low = self.costs(self.top_level), self.costs(2 + 2 * projected)
        self.giants, self.lanes = 2**s.giant_bits, 2**s.lane_bits
        self.babies = np.ceil(np.where(s.band, s.band, 2**s.diagonal_bits) / self.giants)
        self.inside = (s.lane_bits > 0) & (s.lanes_outside == 0)
        self.score_parts = np.ceil(block.queries.features / self.lanes / 2**s.pair_scores)
        self.value_parts = np.ceil(block.values.features / self.lanes / 2**s.pair_values)
        self._count_tiles()

    def _count_tiles(self) -> None:
        block, sizes, s = self.block, self.sizes, self.s

        @cache
        def head_tiles(count: int) -> tuple[int, int]:
            bits = [axis for axis, _ in head_bits(block, count, sizes)]
            tiles = {axis: math.ceil(sizes[axis] / 2 ** bits.count(axis)) for axis in block.heads}
            return math.prod(tiles.values()), math.prod(tiles[axis] for axis in block.key_heads)

        @cache
        def row_moves(band: int, block_bits: int) -> int:
            bands = band and block.outline and block.outline.laid(band, 1 << block_bits)
            return len({x.place % (1 << width(sizes[block.row])) for x in bands}) if bands else 1

        query_heads, key_heads = np.array([*map(head_tiles, s.head_bits.tolist())]).T
        token_tiles = np.ceil(sizes.get(block.row, 1) / 2**s.row_bits)
        chunks = np.ceil(sizes[block.key] / 2 ** (s.diagonal_bits + s.block_bits))
        columns = token_tiles * chunks * 2**s.diagonal_bits
        if (live := block.live) is not None:
            counted = cache(lambda *bits: live_diagonals(live, *bits).sum())
            splits = (x.tolist() for x in (s.row_bits, s.diagonal_bits, s.block_bits))
            # A grid skips nothing.
            columns = np.where(s.lanes_outside, columns, [*map(counted, *splits)])
        self.columns = query_heads * np.where(s.band, self.giants * self.babies, columns)
        self.row_tiles = query_heads * token_tiles
        self.key_tiles = key_heads * np.where(s.band, 1, chunks)
        self.row_moves = np.array([*map(row_moves, s.band.tolist(), s.block_bits.tolist())])
        self.head_fill = math.prod(sizes[a] for a in block.heads) / query_heads / 2**s.head_bits

    def core(self) -> Array:
        """Seconds, once the operands are laid out."""
        return np.asarray((self._scores() + self._softmax() + self._values()) * self._deeper())

    def _scores(self) -> Array:
        top, parts = self.top, self.score_parts
        rotations = self.row_tiles * (self.giants - 1) + self.key_tiles * (self.babies - 1)
        column = parts * (top.mul + top.add_term) + top.key_switch + _fold(top, self.s.lane_bits)
        return np.asarray(
            parts * rotations * top.hoisted * 1.15 + self.columns * (column + top.rescale_switched)
        )

    def _softmax(self) -> Array:
        block, p, s = self.block, self.p, self.s
        row_level = min(block.row_levels + 2, p.levels)
        row, inverse = self.costs(row_level), self.costs(row_level // 2 + 1)
        middle = self.costs((self.top_level + row_level) // 2)
        groups = self.row_tiles * np.where(s.skewed, self.giants // self.lanes, self.giants)
        merged = groups * np.ceil(self.columns / groups / np.where(self.inside, self.lanes, 1))
        exp = s.pair_scores * self.top.key_switch
        exp += block.score_work * (middle.key_switch + middle.rescale + middle.rescale_switched)

        def row_sum(costs: Costs) -> Array:
            folds = _fold(costs, s.block_bits) + 2 * self.inside * _fold(costs, s.lane_bits)
            moving = _move(costs, self.row_moves)
            return np.asarray((self.giants - 1) * costs.key_switch + folds + moving)

        rows = row_sum(row) + 1.5 * (
            block.shifted * row_sum(self.top) + block.rounds * row_sum(middle)
        )
        rows += block.row_work * inverse.key_switch * 1.3
        return np.asarray(merged * exp + self.row_tiles * rows)

    def _values(self) -> Array:
        low, parts = self.low, self.value_parts
        column = self.inside * (_fold(low, self.s.lane_bits) + low.rescale)
        output = 2 * self.giants * low.key_switch + _fold(low, self.s.block_bits) + low.rescale
        output += _move(low, self.row_moves)
        rotations = self.key_tiles * (self.babies - 1) * low.hoisted * 1.15
        return np.asarray(
            self.columns * (column + parts * (low.mul + low.add_term))
            + parts * (rotations + self.row_tiles * output)
        )

    def _deeper(self) -> Array:
        """Each mask costs a level: a prime in all that comes before it, and in time a digit."""
        block, s = self.block, self.s
        by_lane = (s.skewed == 1) | ((self.giants == 1) & (self.lanes <= 8))
        masks = 1 + block.rounds * (1 + s.skewed) + np.where(block.shifted, ~by_lane, 1)
        moving = 2 + 2 * block.rounds + block.shifted
        levels = np.where(self.row_moves > 1, moving, self.inside * masks)
        return np.asarray((1 + levels / self.p.levels) ** 1.4)

    def operands(self, score_copies: int, value_copies: int, short: bool) -> tuple[Array, Array]:
        """Seconds to lay them out, and uploads."""
        block, s, keys = self.block, self.s, width(self.sizes[self.block.key])
        around = width(self.p.slots) - s.head_bits - s.lane_bits
        key_bits = np.where(s.band, keys, s.diagonal_bits + s.block_bits)
        moved = (s.moves_keys == 1) | (s.band > 0)
        # Only if keys lie as queries do can both be made from one copy of what came before.
        alike = (key_bits == np.minimum(s.row_bits, keys)) & (moved | (s.block_bits == 0))
        rows = _Tokens(
            self.row_tiles, around - s.row_bits, around - s.row_bits, self.row_moves, alike
        )
        in_blocks = _Tokens(
            self.key_tiles,
            around - key_bits,
            around - np.where(moved, key_bits, s.row_bits + s.block_bits),
            np.where(moved, 2 ** np.minimum(s.block_bits, key_bits) + (s.band > 0), 1),
            alike,
        )
        scoring = self.score_parts, s.pair_scores, self.top, score_copies, short
        averaging = self.value_parts, s.pair_values, self.low, value_copies, short
        seconds, uploads = np.sum(
            [
                self._operand(block.queries, rows, *scoring),
                self._operand(block.keys, in_blocks, *scoring),
                self._operand(block.values, in_blocks, *averaging),
            ],
            0,
        )
        if short:
            # What projections read, once for the queries and perhaps again for the keys.
            sources = np.ceil(block.queries.fan_in / 2.0 ** (s.head_bits + s.lane_bits))
            uploads += block.queries.from_client * sources * (2 - alike)
        return seconds, uploads

    def _projection(self, x: Operand, tokens: _Tokens, costs: Costs, short: bool) -> Array:
        """Seconds for one ciphertext of the result."""
        folded = tokens.outermost * (not short)
        # Padded heads leave the room that spares a projection half its diagonals.
        diagonals = np.where(self.head_fill > 0.75, 2, 1) * x.fan_in / 2.0**folded
        inner_bits = self.s.head_bits + self.s.lane_bits
        periods = np.where(short | (tokens.repeats == 0), inner_bits, width(self.p.slots))
        encoding = np.array([costs.encode(1 << bits) for bits in range(width(self.p.slots) + 1)])
        each = diagonals * (encoding[periods] + costs.mul_plain + costs.add_term)
        return np.asarray(each + 2 * np.sqrt(diagonals) * costs.key_switch + _fold(costs, folded))

    def _operand(
        self,
        x: Operand,
        tokens: _Tokens,
        parts: Array,
        paired: Array,
        costs: Costs,
        copies: int,
        short: bool,
    ) -> tuple[Array, Array]:
        count = parts * tokens.tiles
        copied = np.minimum(copies, np.minimum(tokens.repeats, np.ceil(np.log2(count.clip(1)))))
        copied *= self.s.lanes_outside == 0
        made = np.ceil(count / 2**copied) if x.free else count
        seconds = count * (copied > 0) * (costs.mul_plain + _fold(costs, copied) + costs.rescale)
        moving = (copied > 0) | (not x.uploaded)
        seconds += moving * count * _move(costs, tokens.moves)
        if x.fan_in:
            seconds += np.where(paired, count, np.ceil(count / 2)) * self._projection(
                x, tokens, costs, short
            )
        elif not x.uploaded:
            seconds += made * costs.key_switch
        if not x.from_client:
            seconds += ~tokens.alike * count * 2**self.s.row_bits * self.top.key_switch
        # Only a product or a sum reads two reals from one slot.
        return seconds, made * x.free * (1 if x.uploaded else 1 + paired)
