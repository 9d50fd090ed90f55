"""Any cleartext linear map from one grid to another: projections, `take`, and changes of layout.

Each output slot needs some source slots. Those at one distance share a rotation and a diagonal of
weights, and the distances are split into baby and giant steps. Slot bits that mean the same on both
sides, and that no weight depends on, take no part, so a diagonal is stored once for all tokens.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kestrelc.ir.placement import move_bits
from kestrelc.ir.slot_graph import Cipher, Clear
from kestrelc.ir.tensor import Array, Axes, Tensor, union, without
from kestrelc.passes.pack.builder import UNIT, Builder
from kestrelc.passes.pack.layout import Grid, Packed, Tile, UnsupportedError

MAX_ENTRIES = 1 << 26


@dataclass(frozen=True)
class _Map:
    build: Builder
    source: Packed
    target: Grid
    weights: tuple[Tensor, ...]
    over: Axes
    # The slot bits that take part, and the axes that do.
    active: tuple[int, ...]
    axes: Axes
    # Outermost bits that hold summed positions. They stay put, and are folded afterwards.
    folded: int


def linear_map(
    build: Builder,
    source: Packed,
    target: Grid,
    axes: Axes,
    weights: tuple[Tensor, ...],
    over: Axes,
) -> Packed:
    """The sum along `over` of `source` times each of `weights`, in `target`. `source` is real."""
    bits = source.grid.bits
    weighed = union(
        over, *(weight.axes for weight in weights), target.imag[:1] if target.imag else ()
    )
    active = tuple(
        i
        for i, (old, new) in enumerate(zip(bits, target.bits, strict=True))
        if old != new or source.junk >> i & 1 or (new and new[0] in weighed)
    )
    moved = (bit[0] for i in active for bit in (bits[i], target.bits[i]) if bit)
    involved = union(weighed, moved)
    # An axis that takes part does so with all of its bits, so that its padding can be told.
    active = tuple(
        i for i, bit in enumerate(target.bits) if i in active or (bit and bit[0] in involved)
    )
    outer = range(max((i + 1 for i, bit in enumerate(target.bits) if bit), default=0), len(bits))
    summed = source.grid.slot_mask(over)
    spare = [i for i in outer if not bits[i] or summed >> i & 1]
    folded = sum(1 << i for i in outer if summed >> i & 1) if len(spare) == len(outer) else 0
    folded = 0 if source.junk >> outer.start else folded
    plan = _Map(build, source, target, weights, over, active, involved, folded)

    tables: dict[tuple[Tile, Tile], dict[int, Array]] = {}
    terms: dict[Tile, list[tuple[Cipher, dict[int, Array]]]] = defaultdict(list)
    passive = without(axes, involved)
    for tile in target.tiles(axes, build.sizes):
        for start in source.grid.tiles(without(source.axes, passive), build.sizes):
            key = (tile.on(without(axes, passive)), start)
            if key not in tables:
                tables[key] = _diagonals(plan, *key)
            cipher = source.tiles[tile.on(source.axes, **dict(start.offsets))]
            terms[tile].append((cipher, tables[key]))
    steps = {step for table in tables.values() for step in table}
    unit = math.gcd(*steps) or 1
    babies = _baby_steps(build, steps, unit, len(source.tiles) / len(terms))
    clears: dict[tuple[int, int], Clear] = {}
    mask = sum(1 << i for i in active)

    def total(found: list[tuple[Cipher, dict[int, Array]]]) -> Cipher:
        by_giant: dict[int, list[tuple[Cipher, Clear]]] = defaultdict(list)
        for cipher, table in found:
            for step, values in table.items():
                baby = step // unit % babies
                giant = step - baby * unit
                if (id(table), step) not in clears:
                    clears[id(table), step] = build.constant(values, mask, -giant)
                turned = build.stepped(build.settled(cipher), unit, baby)
                by_giant[giant].append((turned, clears[id(table), step]))
        sums = {giant: build.weighted(pairs) for giant, pairs in by_giant.items()}
        return build.fold(
            build.horner(sums or {0: build.weighted([(found[0][0], Clear(0.0))])}), folded
        )

    tiles = {tile: total(found) for tile, found in terms.items()}
    return Packed(target, axes, tiles, source.dirty & set(passive))


def _baby_steps(build: Builder, steps: set[int], unit: int, sources_per_target: float) -> int:
    def rotations(babies: int) -> float:
        small = max((step // unit % babies for step in steps), default=0)
        large = len({step // unit // babies for step in steps})
        return small * sources_per_target * (1 if build.thrifty else 0.65) + large

    return min((1 << i for i in range(8)), key=rotations)


def _positions(grid: Grid, tile: Tile, slots: Array) -> dict[str, Array]:
    return {
        axis: offset + move_bits(grid.walk(axis, 0).bits, 0, 1 << len(grid.bits))[slots]
        for axis, offset in tile.offsets
    }


def _slots_over(bits: list[int] | tuple[int, ...]) -> Array:
    """Every slot number that is zero outside `bits`, in order."""
    return move_bits(tuple(enumerate(bits)), 0, 1 << len(bits))


def _diagonals(plan: _Map, tile: Tile, start: Tile) -> dict[int, Array]:
    """For each distance, the weight that each active slot of `tile` gives to that slot of `start`."""
    source, sizes, slots = plan.source.grid, plan.build.sizes, plan.build.slots
    summed = source.slot_mask(plan.over) & ~plan.folded
    here = _slots_over(plan.active)[:, None]
    choices = _slots_over([i for i in plan.active if summed >> i & 1])[None, :]
    if here.size * choices.size > MAX_ENTRIES:
        raise UnsupportedError
    found: list[tuple[Array, Array, Array]] = []
    for part in plan.target.placement(tile):
        at = _positions(plan.target, Tile(tuple((w.axis, w.offset) for w in part.walks)), here)
        there = here & ~(source.slot_mask(plan.axes) & ~plan.folded | plan.source.junk) | choices
        valid = np.ones((here.size, 1), bool)
        for axis, offset in start.offsets:
            if axis not in plan.over:
                valid &= at[axis] & ~source.held(axis) == offset
                there = there | sum((at[axis] >> k & 1) << i for i, k in source.walk(axis, 0).bits)
        if not valid.any():
            continue
        at |= _positions(source, start.on(plan.over), there)
        values = _weights(plan.weights, at, sizes) * valid * (1j**part.phase if part.phase else 1)
        rows, columns = np.nonzero(np.broadcast_to(values, there.shape))
        steps = (there[rows, columns] - here[rows, 0] + slots // 2) % slots - slots // 2
        found.append((steps, rows, np.broadcast_to(values, there.shape)[rows, columns]))
    distances = np.unique(np.concatenate([np.unique(steps) for steps, _, _ in found] or [[]]))
    if len(distances) * here.size > MAX_ENTRIES:
        raise UnsupportedError
    table = np.zeros((len(distances), here.size), complex if plan.target.imag else float)
    for steps, rows, values in found:
        table[np.searchsorted(distances, steps), rows] += values
    return dict(zip(distances.astype(int).tolist(), table, strict=True))


def _weights(
    weights: tuple[Tensor, ...], at: Mapping[str, Array], sizes: Mapping[str, int]
) -> Array:
    """Zero wherever a position is padding."""
    inside = {axis: np.minimum(index, sizes[axis] - 1) for axis, index in at.items()}
    values = [w.array[tuple(inside[axis] for axis in w.axes)] for w in weights or (UNIT,)]
    result: Array = math.prod([*(index < sizes[axis] for axis, index in at.items()), *values])
    return result
