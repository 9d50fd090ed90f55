"""Lowers tensor values on demand, from the outputs back.

A reader asks for a value in a layout, times a cleartext factor. Both demands travel as far up as
they can: a layout to the client or to a projection, which produce any layout for free, and a factor
into an upload, weights, coefficients, or a mask that is needed anyway.
"""

import math
from dataclasses import replace

from kestrelc.ir.tensor import union
from kestrelc.ir.tensor_graph import Value
from kestrelc.passes.pack.builder import ONE, Builder, Factor, know
from kestrelc.passes.pack.conversion import clean, convert, multiply, pair_up, splits
from kestrelc.passes.pack.kernels import Kernels
from kestrelc.passes.pack.layout import Diagonals, Grid, Layout, Line, Packed
from kestrelc.passes.pack.lines import along
from kestrelc.passes.pack.planner import Anchors
from kestrelc.passes.pack.structure import Structure, is_affine, is_upload

Term = tuple[Value, Factor, bool]


class Lowering:
    def __init__(self, build: Builder, structure: Structure, anchors: Anchors) -> None:
        self.build, self.structure, self.anchors = build, structure, anchors
        self.kernels = Kernels(build, structure, anchors, self.get, self.existing)
        # Each form in which a value exists, with the number that it is multiplied by.
        self.made: dict[Value, list[tuple[Packed, float]]] = {}

    def existing(self, node: Value) -> Layout | None:
        if node.op == "rename" and isinstance(grid := self.existing(node.args[0]), Grid):
            return grid.renamed(node["old"], node["new"])
        return self.made[node][0][0].layout if node in self.made and not is_upload(node) else None

    def get(
        self, node: Value, layout: Layout, factor: Factor = ONE, junk_ok: bool = False
    ) -> Packed:
        """`layout` may place axes that `node` lacks. A sum over one of those will follow it."""
        axes = union(node.info.axes, factor.axes)
        layout = layout.for_reader(axes)
        if isinstance(layout, Line) and (layout.copy_bits or not self.structure.uploaded(node)):
            compact = layout.compact(axes, self.build.sizes)
            return along(self.build, self.get(node, compact, factor), layout)
        if not self.structure.transparent(node):
            return self._term((node, factor, True), layout, junk_ok)
        for packed, number in self.made.get(node, ()):
            if Factor(number) == factor and packed.layout == layout.on(axes) and not packed.junk:
                return packed
        return self._record(node, self._linear(node, layout, factor, junk_ok), factor)

    def cleaned(self, node: Value, packed: Packed) -> Packed:
        """With zeros in every slot that does not hold an element of `node`."""
        return self._record(node, clean(self.build, packed, junk_ok=True), ONE)

    def _linear(self, node: Value, layout: Layout, factor: Factor, junk_ok: bool) -> Packed:
        build, axes = self.build, union(node.info.axes, factor.axes)
        terms: list[Term] = []
        constants: list[Factor] = []
        self._expand(node, factor, True, terms, constants)
        own = layout.on(axes)
        if isinstance(own, Grid) and own.imag:
            lacking = any(own.imag[0] not in union(x.info.axes, by.axes) for x, by, _ in terms)
            if lacking or any(by.public and by.constant for by in constants):
                assert isinstance(layout, Grid)
                return pair_up(build, self._linear(node, layout.real(), factor, False), own)
        alone = junk_ok and [union(x.info.axes, by.axes) for x, by, _ in terms] == [axes]
        # Diagonals clear the junk from a row's value themselves, as they broadcast it.
        parts = [self._term(term, layout, alone or isinstance(own, Diagonals)) for term in terms]
        junk, tiles = parts[0].junk * alone, {}
        for tile in own.tiles(axes, build.sizes):
            total = build.add(self.kernels.operand(part, own, tile) for part in parts)
            clears = [build.clear(by, own.placement(tile, junk)) for by in constants]
            for clear in build.summed(clears):
                total = build.offset(total, clear)
            tiles[tile] = total
        clean = [set(part.axes) - part.dirty for part in parts]
        dirty = own.padded(axes, build.sizes) - set.intersection(*clean)
        return Packed(own, axes, tiles, dirty, junk, parts[0].sparse and alone)

    def _expand(
        self, node: Value, factor: Factor, alone: bool, terms: list[Term], constants: list[Factor]
    ) -> None:
        """Multiplies out `node`. A term is `alone` if nothing else reads it by this route."""
        if is_affine(node):
            product = factor.times(node.args[1], self.build.tensors)
            constants += [product] if node.op == "add" else []
            factor = product if node.op == "mul" else factor
        for arg in node.args[:1] if is_affine(node) else node.args:
            if self.structure.transparent(arg):
                self._expand(arg, factor, alone and self.structure.exclusive(arg), terms, constants)
            else:
                terms.append((arg, factor, alone))

    def _term(self, term: Term, layout: Layout, junk_ok: bool) -> Packed:
        node, factor, alone = term
        build, axes = self.build, union(node.info.axes, factor.axes)
        layout = layout.for_reader(axes)
        exclusive = alone and self.structure.exclusive(node)
        whole = exclusive and node not in self.structure.guarded
        if node.op == "dot" and isinstance(layout, Diagonals) and layout.key in node.info.axes:
            return self._record(node, self.kernels.scores(node, layout, factor, exclusive), factor)
        takes_all = whole and set(factor.axes) <= set(node.info.axes)
        takes_number = factor.is_number and (exclusive or self.structure.absorbs(node))
        wanted = factor if factor.number and (takes_all or takes_number) else ONE
        if (
            isinstance(layout, Grid)
            and layout.pairs(factor.axes)
            and not self.kernels.weighs(node, wanted, factor)
        ):
            return pair_up(build, self._term(term, layout.real(), False), layout.on(axes))
        packed, left = self._compute(node, layout, wanted, junk_ok)
        left = left if wanted is factor else factor.scaled(left.number)
        result = multiply(build, packed, layout.on(axes), left, junk_ok, self.kernels.operand)
        return result if result is packed else self._record(node, result, factor)

    def _compute(
        self, node: Value, layout: Layout, factor: Factor, junk_ok: bool
    ) -> tuple[Packed, Factor]:
        """`node` in `layout`, times as much of `factor` as is free, and what remains of it."""
        build, axes = self.build, node.info.axes
        layout = layout.for_reader(axes)
        own = layout.on(axes)
        forms = self.made.get(node, []) if node.op != "rename" else []
        for packed, number in sorted(forms, key=lambda form: form[1] != factor.number):
            if packed.layout == own and (number == factor.number or not is_upload(node)):
                return packed, factor.scaled(1 / number)
        grids = [form for form in forms if isinstance(form[0].layout, Grid)]
        if grids and isinstance(own, Grid) and not is_upload(node):
            packed, left = grids[0][0], factor.scaled(1 / grids[0][1])
        else:
            natural = self.anchors.fixed(node) or layout
            half = 0.5 if splits(natural.on(axes), own) and self.structure.absorbs(node) else 1.0
            if node.op == "add" or is_affine(node):
                packed, left = self._linear(node, natural, factor.scaled(half), junk_ok), ONE
            else:
                packed, left = self.kernels.compute(node, natural, factor.scaled(half), junk_ok)
            if left == ONE:
                self._record(node, packed, factor.scaled(half))
            elif (left.constant, left.public) == (factor.constant, factor.public) and left.number:
                self._record(node, packed, Factor(factor.number * half / left.number))
            left = left.scaled(1 / half)
        if packed.layout == own:
            return packed, left
        packed, converted = convert(build, packed, own, left.number)
        if factor.is_number:
            self._record(node, packed, Factor(factor.number / converted))
        return packed, replace(left, number=converted)

    def _record(self, node: Value, packed: Packed, factor: Factor) -> Packed:
        if factor.is_number and factor.number:
            size, paired = abs(factor.number), packed.layout.pairs(packed.axes)
            # A junk slot holds parts of two neighbouring sums.
            junk = packed.junk and not packed.sparse
            bound = 2 * (node.info.mass or math.inf) if junk else node.info.bound
            bound = min(bound, 2 * (node.info.mass or math.inf))
            # No guard sees padding. In scores it holds what masked ones do, which is guarded.
            bound = math.inf if packed.dirty and isinstance(packed.layout, Grid) else bound
            sensitivity = node.info.sensitivity and node.info.sensitivity / size
            for cipher in packed.tiles.values():
                know(cipher, bound * size * math.sqrt(1 + paired), node, sensitivity)
            self.made.setdefault(node, []).append((packed, factor.number))
        return packed
