"""Lays tensors out in slots, and expands each tensor op into operations on ciphertexts.

score = dot(q, k, d)   ->   %4 = product %0 %2 %1 %3
                            %5 = sum_rotations %4 stride=256 count=4
"""

from collections.abc import Sequence

from kestrelc.ir.slot_graph import SlotGraph
from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.passes.pack.blocks import Block
from kestrelc.passes.pack.builder import Builder
from kestrelc.passes.pack.layout import Packed, width
from kestrelc.passes.pack.lowering import Lowering
from kestrelc.passes.pack.planner import Anchors
from kestrelc.passes.pack.shapes import Shape
from kestrelc.passes.pack.structure import Structure, is_upload
from kestrelc.targets import TARGETS

# Twelve heads in room for sixteen need four copies.
MAX_COPY_BITS = 2


def pack(
    graph: TensorGraph,
    structure: Structure,
    plans: Sequence[tuple[Block, Shape]],
    slots: int,
    thrifty: bool,
    guard: bool,
    copy_bits: int = MAX_COPY_BITS,
    short_diagonals: bool = False,
    target: str = "vector",
) -> SlotGraph:
    build = Builder(graph, slots, thrifty, copy_bits, TARGETS[target])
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
        reply(sink, lowering.get(value, layout, junk_ok=True), 1.0)
    for sink in graph.find("guard") if guard else ():
        value = sink.args[0]
        if is_upload(value) or not value.info.secret:
            build.graph.client_guards.append(sink)
            continue
        if value not in lowering.made:
            lowering.get(value, anchors.preferred(value), junk_ok=True)
        reply(sink, *lowering.made[value][0])
    return build.graph.pruned()
