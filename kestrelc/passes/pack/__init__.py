"""Lays tensors out in slots, and expands each tensor op into operations on ciphertexts.

score = dot(q, k, d)   ->   %4 = product %0 %2 %1 %3
                            %5 = sum_rotations %4 stride=256 count=4
"""

from collections.abc import Sequence
from dataclasses import replace

from kestrelc.ir.slot_graph import SlotGraph
from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.passes.options import Options
from kestrelc.passes.pack.blocks import Block
from kestrelc.passes.pack.builder import Builder
from kestrelc.passes.pack.layout import Packed, width
from kestrelc.passes.pack.lowering import Lowering
from kestrelc.passes.pack.planner import Anchors
from kestrelc.passes.pack.shapes import Shape
from kestrelc.passes.pack.structure import Structure, is_upload
from kestrelc.passes.pack.unchecked import bound_unchecked
from kestrelc.passes.pack.verdict import Guarded, verdict
from kestrelc.targets import TARGETS

# Twelve heads in room for sixteen need four copies.
MAX_COPY_BITS = 2


def pack(
    graph: TensorGraph,
    structure: Structure,
    plans: Sequence[tuple[Block, Shape]],
    slots: int,
    thrifty: bool,
    options: Options,
    copy_bits: int = MAX_COPY_BITS,
    short_diagonals: bool = False,
) -> SlotGraph:
    build = Builder(graph, slots, thrifty, copy_bits, TARGETS[options.target])
    anchors = Anchors(plans, graph.sizes, width(slots), short_diagonals)
    lowering = Lowering(build, structure, anchors)
    build.graph.layouts = list(dict.fromkeys(anchors.descriptions))

    def reply(sink: Value, packed: Packed, number: float) -> None:
        for tile, cipher in packed.tiles.items():
            placement = packed.layout.placement(tile, packed.junk)
            sent = build.graph.apply(
                "reply", cipher, sink=sink, placement=placement, gain=1 / number
            )
            sent.info.stage = cipher.info.stage

    for sink in graph.find("output"):
        value = sink.args[0]
        layout = lowering.existing(value) or anchors.preferred(value)
        packed = lowering.get(value, layout, junk_ok=True)
        if options.hides_weights and (packed.dirty or (packed.junk and not packed.sparse)):
            packed = lowering.cleaned(value, packed)
        reply(sink, packed, 1.0)
    guarded = []
    for sink in graph.find("guard") if options.guard else ():
        value = sink.args[0]
        if is_upload(value) or not value.info.secret:
            build.graph.client_guards.append(sink)
            continue
        if value not in lowering.made:
            lowering.get(value, anchors.preferred(value), junk_ok=True)
        guarded.append(Guarded(sink, *lowering.made[value][0]))
    first_of_verdict = len(build.graph)
    if options.hides_weights and guarded:
        last = guarded[-1].guard
        sink = replace(last, op="verdict", attrs={"what": "on every guard"})
        total = verdict(build, guarded, options.tolerance * options.caution)
        build.graph.apply("reply", total, sink=sink, placement=(), gain=1.0)
    assumed = {
        cipher: (1 + bool(packed.junk or packed.layout.pairs(packed.axes))) * abs(number) * most
        for value, ((packed, number), *_) in lowering.made.items()
        if (most := value.info.unguarded) and not is_upload(value)
        for cipher in packed.tiles.values()
    }
    read = {cipher for each in guarded for cipher in each.packed.tiles.values()}
    if options.guard:
        bound_unchecked(build.graph, assumed, read, range(first_of_verdict, len(build.graph)))
    for each in () if options.hides_weights else guarded:
        reply(*each)
    return build.graph.pruned()
