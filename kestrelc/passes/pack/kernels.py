"""Computes each tensor op that is not linear in its operands' ciphertexts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from kestrelc.ir.slot_graph import Cipher, Source
from kestrelc.ir.tensor import Axes, union, without
from kestrelc.ir.tensor_graph import Value
from kestrelc.passes.pack import diagonals, polynomial
from kestrelc.passes.pack.bands import Bands
from kestrelc.passes.pack.builder import ONE, Builder, Factor
from kestrelc.passes.pack.conversion import clean, pair_up, split
from kestrelc.passes.pack.layout import (
    Diagonals,
    Grid,
    Layout,
    Line,
    Packed,
    Tile,
    UnsupportedError,
)
from kestrelc.passes.pack.linear_map import Map, linear_map, wrapping_bits
from kestrelc.passes.pack.planner import Anchors
from kestrelc.passes.pack.structure import Structure, is_projection, is_upload, unrenamed

Result = tuple[Packed, Factor]
# Rotations add far more noise than encoding does, so an upload is enlarged and the weights shrunk.
UPLOAD_BOOST = 32.0


class Get(Protocol):
    def __call__(
        self, node: Value, layout: Layout, factor: Factor = ONE, junk_ok: bool = False
    ) -> Packed: ...


class Kernels:
    """Each kernel applies what it can of a factor for free, and returns the rest."""

    def __init__(
        self,
        build: Builder,
        structure: Structure,
        anchors: Anchors,
        get: Get,
        existing: Callable[[Value], Layout | None],
    ) -> None:
        self.build, self.structure, self.anchors = build, structure, anchors
        self.get, self.existing = get, existing
        self._unmerged: dict[Value, tuple[diagonals.Unmerged, float, bool]] = {}

    def compute(self, node: Value, layout: Layout, factor: Factor, junk_ok: bool) -> Result:
        if is_upload(node):
            return self._upload(node, layout, factor)
        if node.op in ("poly", "inverse", "mul") and isinstance(layout, Grid):
            paired = [x for x in node.args if layout.pairs(x.info.axes)]
            if len(paired) > (node.op == "mul"):
                real, left = self.compute(node, layout.real(), factor, junk_ok)
                return pair_up(self.build, real, layout.on(node.info.axes)), left
        if node.op in ("poly", "inverse"):
            return self._function(node, layout, factor)
        if node.op == "mul":
            return self._mul(node, layout, factor, junk_ok)
        if not isinstance(layout, Grid):
            raise UnsupportedError
        if node.op == "rename":
            return self._rename(node, layout, factor, junk_ok)
        if is_projection(node):
            return self._projection(node, layout, factor)
        return self._reduction(node, layout, factor, junk_ok)

    def weighs(self, node: Value, wanted: Factor, factor: Factor) -> bool:
        """Whether `factor` will go into the weights of `node`, and so may vary within a slot."""
        return wanted is factor and is_projection(node) and _foldable(node, factor)

    def operand(self, x: Packed, layout: Layout, tile: Tile) -> Cipher:
        """The ciphertext of x that lines up with `tile` of a tensor with more axes."""
        if isinstance(x.layout, Diagonals):
            return x.tiles[tile._replace(offsets=tile.on(without(x.axes, [x.layout.key])).offsets)]
        if isinstance(layout, Diagonals):
            return diagonals.broadcast(self.build, layout, x, tile)
        return x.tiles[tile.on(x.axes)]

    def _begin(self, node: Value) -> None:
        self.build.graph.stage = self.structure.name(node)

    def _operands(
        self, node: Value, layouts: Sequence[Layout], factor: Factor, junk_ok: bool = False
    ) -> tuple[list[Packed], Factor]:
        """Hands the factor's number to the first operand that takes it for free."""
        demands = []
        for arg, layout in zip(node.args, layouts, strict=True):
            takes = factor.is_number and factor.number and self.structure.absorbs(arg)
            junk = junk_ok and arg.info.axes == node.info.axes
            demands.append((arg, layout, factor if takes else ONE, junk))
            factor = ONE if takes else factor
        # An inverse is one long chain, so it starts first and its numerator fills the other cores.
        order = -1 if node.args[-1].op == "inverse" else 1
        operands = [self.get(*demand) for demand in demands[::order]][::order]
        self._begin(node)
        return operands, factor

    def _upload(self, node: Value, layout: Layout, factor: Factor) -> Result:
        own, axes = layout.on(node.info.axes), node.info.axes
        gain, left = (factor.number, ONE) if factor.is_number and factor.number else (1.0, factor)
        tiles = {
            tile: self.build.graph.apply("upload", source=Source(node, own.placement(tile), gain))
            for tile in own.tiles(axes, self.build.sizes)
        }
        return Packed(own, axes, tiles), left

    def _rename(self, node: Value, grid: Grid, factor: Factor, junk_ok: bool) -> Result:
        old, new = node["old"], node["new"]
        passed, left = (factor, ONE) if factor.is_number else (ONE, factor)
        x = self.get(node.args[0], grid.renamed(new, old), passed, junk_ok)
        return x.renamed(old, new), left

    def _function(self, node: Value, layout: Layout, factor: Factor) -> Result:
        build, x = self.build, self.get(node.args[0], layout)
        self._begin(node)
        # In a softmax, padding holds what masked scores do, which the guards keep in range.
        x = clean(build, x) if x.dirty and not node.attrs.get("key") else x
        if node.op == "inverse":
            gain, left = (factor, ONE) if factor.is_number and factor.number else (ONE, factor)
        else:
            degree = 1 << node["fit"].squarings
            rootable = degree == 1 or node["key"] or (factor.is_number and factor.number > 0)
            gain, left = (factor.root(degree, build.tensors), ONE) if rootable else (ONE, factor)
        tiles = {}
        for tile, cipher in x.tiles.items():
            clear = build.clear(gain, x.layout.placement(tile))
            if node.op == "inverse":
                valid = build.clear(ONE, x.layout.placement(tile))
                tiles[tile] = polynomial.inverse(build, node, cipher, valid, clear)
            else:
                tiles[tile] = polynomial.polynomial(build, node, cipher, clear)
        return Packed(x.layout, x.axes, tiles), left

    def _mul(self, node: Value, layout: Layout, factor: Factor, junk_ok: bool) -> Result:
        (a, b), left = self._operands(node, [layout, layout], factor, junk_ok)
        own, axes = layout.on(node.info.axes), node.info.axes
        tiles = {
            tile: self.build.times(self.operand(a, own, tile), self.operand(b, own, tile))
            for tile in own.tiles(axes, self.build.sizes)
        }
        dirty = diagonals.product_dirt(a, b, own, axes, self.build)
        return Packed(own, axes, tiles, dirty, a.junk | b.junk), left

    def _summable(self, operands: list[Packed], over: Axes) -> list[Packed]:
        if any(all(axis in x.dirty for x in operands) for axis in over):
            return [clean(self.build, operands[0]), *operands[1:]]
        return operands

    def scores(self, node: Value, layout: Diagonals, factor: Factor, exclusive: bool) -> Packed:
        """A product of queries and keys, times all of `factor`."""
        build, over, axes = self.build, node["over"], union(node.info.axes, factor.axes)
        keyed = [layout.key in x.info.axes for x in node.args]
        if is_projection(node) or sum(keyed) != 1 or layout.row in node.args[keyed[1]].info.axes:
            raise UnsupportedError
        if {layout.row, layout.key} & set(over):
            raise UnsupportedError
        paired = node in self.anchors.paired
        if node not in self._unmerged:
            layouts, lanes = [], range(layout.lane_bits)
            for is_key in keyed:
                grid = (layout.keys if is_key else layout.queries).on(node.info.axes)
                grid = grid.with_features(over, build.sizes, paired, lanes)
                tokens = layout.key_line if is_key else layout.row_line
                grid = replace(grid, conjugated=paired and is_key)
                layouts.append(Line.of(grid, tokens, layout.score_copies))
            free = exclusive and factor.is_number and factor.number and not layout.lane_bits
            offered = factor.scaled(0.5**paired) if free else ONE
            operands, left = self._operands(node, layouts, offered)
            q, k = self._summable(operands, over)[:: 1 if keyed[1] else -1]
            unmerged = diagonals.scores(build, layout, q, k, over)
            dirty = bool(q.dirty | k.dirty) or isinstance(layout, Bands)
            self._unmerged[node] = unmerged, offered.number / left.number, dirty
        unmerged, number, dirty = self._unmerged[node]
        by, tiles = factor.scaled(0.5**paired / number), {}
        for tile in layout.tiles(axes, build.sizes):
            rows = tile.on(without(node.info.axes, [layout.key]))
            columns = unmerged[tile._replace(offsets=rows.offsets)]
            ready = by.is_number and abs(by.number - 1) < 1e-14 and not (layout.lane_bits or dirty)
            merged = columns[0] if ready else diagonals.merge(build, layout, tile, columns, by)
            tiles[tile] = build.real_part(merged) if paired else merged
        return Packed(layout, axes, tiles)

    def _reduction(self, node: Value, grid: Grid, factor: Factor, junk_ok: bool) -> Result:
        """A sum, or a sum of products."""
        build, over, axes = self.build, node["over"], node.info.axes
        inner = self.anchors.inside(node, grid)
        if isinstance(inner, Diagonals):
            return self._over_keys(node, inner, factor)
        summed = inner.slot_mask(over)
        kept = inner.slot_mask(axes)
        # A sum comes out repeated only along bits that have nothing else outside them.
        junk = summed & (1 << kept.bit_length()) - 1
        real_part = inner.pairs(over)
        layouts = [inner, replace(inner, conjugated=real_part)][: len(node.args)]
        factor = factor.scaled(0.5**real_part)
        masked_later = bool(junk) and not junk_ok
        operands, left = self._operands(node, layouts, ONE if masked_later else factor)
        operands, tiles = self._summable(operands, over), {}
        for tile in inner.tiles(axes, build.sizes):
            places = [Tile(tile.offsets + at.offsets) for at in inner.tiles(over, build.sizes)]
            columns = [[x.tiles[at.on(x.axes)] for at in places] for x in operands]
            total = (
                build.product(zip(*columns, strict=True))
                if node.op == "dot"
                else build.add(*columns)
            )
            total = build.fold(total, summed)
            tiles[tile] = build.real_part(total) if real_part else total
        dirty = diagonals.product_dirt(operands[0], operands[-1], inner, axes, build)
        return Packed(inner.on(axes), axes, tiles, dirty, junk), factor if masked_later else left

    def _over_keys(self, node: Value, layout: Diagonals, factor: Factor) -> Result:
        build, over = self.build, node["over"]
        if node.op == "sum":
            operands, left = self._operands(node, [layout], factor)
            return diagonals.row_sum(build, layout, *self._summable(operands, over)), left
        out, weights = (
            self.anchors.fixed(node),
            [self.anchors.natural(x) == layout for x in node.args],
        )
        if sum(weights) != 1 or layout.row in node.args[weights[0]].info.axes:
            raise UnsupportedError
        assert isinstance(out, Grid)
        lanes = out.bits[: layout.lane_bits]
        grid = Grid(lanes + layout.keys.bits[layout.lane_bits :], out.imag)
        values = Line.of(grid, layout.key_line, layout.value_copies)
        operands, left = self._operands(node, [layout if w else values for w in weights], factor)
        p, v = operands[:: 1 if weights[0] else -1]
        p, v = self._summable([p, v], over)
        return diagonals.weighted_values(build, layout, p, v, out), left

    def _projection(self, node: Value, grid: Grid, factor: Factor) -> Result:
        build, axes, (x, constant) = self.build, node.info.axes, node.args
        folded, left = (factor, ONE) if _foldable(node, factor) else (ONE, factor)
        weights = (folded.constant,) if folded.constant else ()
        target = wanted = grid.on(axes)
        if node.op == "take":
            source = self.get(x, grid.real(), junk_ok=True)
            picks = {node["axis"]: constant["value"].array.astype(np.intp)}
            what = Map(folded.number, weights, picks=picks)
        else:
            boost = UPLOAD_BOOST if is_upload(unrenamed(x)) else 1.0
            source = self.get(x, self._source_grid(node, grid), Factor(boost), junk_ok=True)
            # Two outputs in each slot halve the multiplications, and taking them apart is cheap.
            spare = wanted.spare(without(axes, x.info.axes), build.sizes)
            if spare and not wanted.imag:
                target = Grid(wanted.bits, spare[0])
            number = folded.number / boost / (1 if target == wanted else 2)
            what = Map(number, (constant["value"], *weights), node["over"])
        self._begin(node)
        result = linear_map(build, source, target, axes, what)
        return result if target == wanted else split(build, result), left

    def _source_grid(self, node: Value, target: Grid) -> Grid:
        x, sizes = node.args[0], self.build.sizes
        shared = target.on(without(x.info.axes, node["over"])).real()
        found = self.anchors.natural(x) or self.existing(x)
        if isinstance(found, Diagonals):
            raise UnsupportedError
        if found and found.on(without(x.info.axes, node["over"])).bits == shared.bits:
            return found.real()
        # Summed positions in the spare outermost bits cost a few rotations, and not diagonals.
        used = target.slot_mask(node.info.axes).bit_length()
        most = self.build.copy_bits * is_upload(unrenamed(x))
        repeats = wrapping_bits(target, without(node.info.axes, x.info.axes), sizes, most)
        places = [
            *range(used, len(shared.bits)),
            *(bit for bit in range(used) if bit not in repeats),
        ]
        # But they make the diagonals as long as the ciphertext.
        if self.anchors.short_diagonals:
            inside = shared.inside(x.info.axes)
            places = [bit for bit in places if bit in inside]
        return shared.filled(node["over"], sizes, places)


def _foldable(node: Value, factor: Factor) -> bool:
    """A factor that varied by token would stop the tokens from sharing a diagonal of weights."""
    within = node.op == "take" or set(factor.axes) <= set(node.args[1].info.axes)
    return within and not factor.public
