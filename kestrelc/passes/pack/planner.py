"""Works out which layouts follow from that of each attention."""

from collections.abc import Mapping, Sequence
from functools import cache

from kestrelc.ir.tensor import union, without
from kestrelc.ir.tensor_graph import Value
from kestrelc.passes.pack.blocks import Block
from kestrelc.passes.pack.layout import Diagonals, Grid, Layout, UnsupportedError, by_size
from kestrelc.passes.pack.shapes import Shape, block_layout, describe
from kestrelc.passes.pack.structure import ELEMENTWISE, is_projection, is_upload, secret_args


class Anchors:
    def __init__(
        self,
        plans: Sequence[tuple[Block, Shape]],
        sizes: Mapping[str, int],
        slot_bits: int,
        short_diagonals: bool,
    ) -> None:
        self.short_diagonals = short_diagonals
        self.sizes, self.blank = sizes, Grid((None,) * slot_bits)
        self.layouts: dict[Value, Layout] = {}
        # The products that put two reals in a slot.
        self.paired: set[Value] = set()
        self.descriptions: list[str] = []
        for block, shape in plans:
            layout = block_layout(block, shape, sizes, slot_bits)
            self.layouts |= dict.fromkeys(block.nodes, layout)
            self.descriptions.append(describe(block, shape, layout))
            self.paired.update(block.score_products * shape.pair_scores)
            self.paired.update(block.value_products * shape.pair_values)
        self.natural = cache(self._natural)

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
            features, lanes = without(node.info.axes, operands[0].info.axes), range(inner.lane_bits)
            grid = inner.queries.with_features(features, self.sizes, node in self.paired, lanes)
            return grid.on(node.info.axes)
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
            grid, features = result.on(axes), tuple(x for x in over if not result.held(x))
        elif isinstance(base, Diagonals):
            if over != (base.key,):
                raise UnsupportedError
            return base
        else:
            grid, features = base.on(operand.info.axes), without(axes, operand.info.axes)
        return grid.with_features(features, self.sizes, node in self.paired)

    def preferred(self, node: Value) -> Layout:
        """A layout for a value that may have any."""
        if found := self.natural(node):
            return found
        grid = self._free(node, set())
        places = grid.inside(node.info.axes) if self.short_diagonals else None
        return grid.filled(by_size(node.info.axes, self.sizes), self.sizes, places)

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
