"""Fixes the layout of each attention, and works out which other layouts follow from that."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from kestrelc.ir.tensor import Axes, union, without
from kestrelc.ir.tensor_graph import Value
from kestrelc.passes.pack.blocks import Block
from kestrelc.passes.pack.layout import Bit, Diagonals, Grid, Layout, UnsupportedError
from kestrelc.passes.pack.shapes import Shape, head_bits, live_diagonals
from kestrelc.passes.pack.structure import ELEMENTWISE, is_projection, is_upload, secret_args


def block_layout(block: Block, shape: Shape, sizes: Mapping[str, int], slot_bits: int) -> Layout:
    def grid(*bits: Bit | None) -> Grid:
        return Grid((*bits, *[None] * (slot_bits - len(bits))))

    heads = head_bits(block, shape.head_bits, sizes)
    rows = [(block.row, k) for k in range(shape.row_bits)]
    keys = [(block.key, k) for k in range(shape.diagonal_bits + shape.block_bits)]
    if shape.lanes_outside:
        return grid(*heads, *rows, *keys)
    inner, n = [*[None] * shape.lane_bits, *heads], shape.diagonal_bits
    live = None
    if block.live is not None:
        table = live_diagonals(block.live, shape.row_bits, n, shape.block_bits)
        # A row tile with no live key still needs a sum.
        table[~table.any((1, 2)), 0, 0] = True
        live = frozenset(
            (i << shape.row_bits, j << len(keys), diagonal)
            for i, j, diagonal in np.argwhere(table).tolist()
        )
    return Diagonals(
        queries=grid(*inner, *rows),
        keys=grid(*inner, *keys[:n], *[None] * (len(rows) - n), *keys[n:]),
        row=block.row,
        key=block.key,
        lane_bits=shape.lane_bits,
        stride=1 << len(inner),
        giants=1 << shape.giant_bits,
        babies=1 << n - shape.giant_bits,
        skewed=bool(shape.skewed),
        live=live,
    )


def describe(block: Block, shape: Shape) -> str:
    parts = [
        f"{1 << shape.block_bits} blocks of {block.key}",
        f"{1 << shape.row_bits} of {block.row or 'the single row'}",
        f"{1 << shape.head_bits} heads",
    ]
    parts.insert(0 if shape.lanes_outside else 3, f"{1 << shape.lane_bits} feature lanes")
    steps = (
        f"{1 << shape.giant_bits} giant x {1 << shape.diagonal_bits - shape.giant_bits} baby steps"
    )
    steps += ", with giant steps across the lanes" * shape.skewed
    paired = ["q and k"] * shape.pair_scores + ["v"] * shape.pair_values
    return "; ".join([" x ".join(parts), steps, *(f"two reals a slot in {x}" for x in paired)])


class Anchors:
    def __init__(
        self, plans: Sequence[tuple[Block, Shape]], sizes: Mapping[str, int], slot_bits: int
    ) -> None:
        self.sizes, self.blank = sizes, Grid((None,) * slot_bits)
        self.layouts: dict[Value, Layout] = {}
        # The products that put two reals in a slot.
        self.paired: set[Value] = set()
        for block, shape in plans:
            self.layouts |= dict.fromkeys(block.nodes, block_layout(block, shape, sizes, slot_bits))
            self.paired.update(block.score_products * shape.pair_scores)
            self.paired.update(block.value_products * shape.pair_values)
        self.natural = cache(self._natural)

    def _by_size(self, axes: Axes) -> list[str]:
        return sorted(axes, key=lambda axis: -self.sizes[axis])

    def _natural(self, node: Value) -> Layout | None:
        """The layout that `node` has if nothing is moved after the attention before it."""
        if node in self.layouts:
            return self.layouts[node]
        if is_upload(node) or is_projection(node):
            return None
        operands = [x for x in secret_args(node) if self.natural(x)]
        if node.op in ("sum", "dot") and operands:
            inner = self.inside(node, self.blank)
            if isinstance(inner, Grid):
                return inner.on(node.info.axes)
            features = self._by_size(without(node.info.axes, operands[0].info.axes))
            imag = (features[0], 0) if node in self.paired and features else None
            return (
                Grid(inner.queries.bits, imag)
                .filled(features, self.sizes, range(inner.lane_bits))
                .on(node.info.axes)
            )
        for x in operands:
            layout = self.natural(x)
            if node.op == "rename":
                return (
                    layout.renamed(node["old"], node["new"]) if isinstance(layout, Grid) else None
                )
            if node.op in ELEMENTWISE and x.info.axes == node.info.axes:
                return layout
        return None

    def fixed(self, node: Value) -> Layout | None:
        """The layout that `node` must be computed in, whatever its reader wants."""
        return None if node.op == "rename" or is_upload(node) else self.natural(node)

    def inside(self, node: Value, result: Grid) -> Layout:
        """The layout of the terms of a sum or a `dot`, given the one wanted for its result."""
        over, axes = node["over"], union(*(x.info.axes for x in node.args))
        anchored = [
            (x, self.natural(x)) for x in sorted(node.args, key=lambda x: x not in self.layouts)
        ]
        operand, base = next(((x, found) for x, found in anchored if found), (node, None))
        if base is None or node in self.layouts:
            # The reader's layout may already place the summed axes, as a norm's does.
            missing = [axis for axis in over if not result.held(axis)]
            grid, features = result.on(axes).real(), self._by_size(tuple(missing))
        elif isinstance(base, Diagonals):
            if over != (base.key,):
                raise UnsupportedError
            return base
        else:
            grid = base.on(operand.info.axes).real()
            features = self._by_size(without(axes, operand.info.axes))
        imag = (features[0], 0) if node in self.paired and features else None
        return Grid(grid.bits, imag).filled(features, self.sizes)

    def preferred(self, node: Value) -> Layout:
        """A layout for a value that may have any."""
        return self.natural(node) or self._free(node, set()).filled(
            self._by_size(node.info.axes), self.sizes
        )

    def _free(self, node: Value, seen: set[Value]) -> Grid:
        """As much of the layout of whatever comes before `node` as it can keep."""
        seen.add(node)
        found = self.natural(node)
        if found:
            return found.real().on(node.info.axes) if isinstance(found, Grid) else self.blank
        before = [self._free(x, seen) for x in secret_args(node) if x not in seen]
        grid = next((x for x in before if x != self.blank), self.blank)
        grid = grid.renamed(node["old"], node["new"]) if node.op == "rename" else grid
        if node.op == "dot" and is_projection(node) and grid == self.blank:
            # Tokens go outermost, so that they share the diagonals of the weights.
            tokens = without(node.args[0].info.axes, node["over"])
            grid = grid.filled(
                tokens, self.sizes, reversed(range(len(grid.bits) // 2, len(grid.bits)))
            )
        return grid.on(node.info.axes)
