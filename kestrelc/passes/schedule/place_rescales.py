"""Places relinearisations, rescales and level drops, each as late and as low as it can go.

    %3 = product %1 %2            %3 = product %1 %2         level 7, degree 2
    %4 = rotate %3           ->   %4 = relinearize %3
    %5 = product %4 %4            %5 = rotate %4
                                  %6 = rescale %5            level 6, degree 1
                                  %7 = product %6 %6

Sums are relinearised and rescaled once. Rotations come before the rescale, where their noise
vanishes, unless `eager` trades that for one prime fewer in each.
"""

from functools import cache

from kestrelc.ir.slot_graph import MULTIPLICATIONS, Cipher, SlotGraph
from kestrelc.passes.schedule.levels import needed_levels, wants

NEEDS_RESCALED = (*MULTIPLICATIONS, "times_i", "settle", "bootstrap", "reply")
SWITCHES_KEYS = ("rotate", "sum_rotations", "conjugate")


def place_rescales(
    graph: SlotGraph, headroom: int, eager: bool, refreshed: int = 0
) -> tuple[SlotGraph, dict[Cipher, Cipher]]:
    """Also returns where in `graph` each node came from. Bootstraps give level `refreshed`."""
    need, users = needed_levels(graph, headroom), {node: graph.users(node) for node in graph}
    rescaling = NEEDS_RESCALED + SWITCHES_KEYS * eager
    # The scale degree at which each node reads its operands, and the one that it has.
    reads: dict[Cipher, int] = {}
    degree: dict[Cipher, int] = {}
    for node in graph:
        reads[node] = 1 if node.op in rescaling else min((degree[x] for x in node.args), default=1)
        if node.op == "offset" and any(x.op in MULTIPLICATIONS for x in users[node.args[0]]):
            reads[node] = 1
        degree[node] = 2 if node.op in MULTIPLICATIONS else reads[node]

    new = graph.blank()
    new.scheduled = True
    image: dict[Cipher, Cipher] = {}

    def lowered(x: Cipher, level: int) -> Cipher:
        return (
            new.derive("drop", x, {"level": level}, level=level, stage=new.stage)
            if level < x.info.level
            else x
        )

    @cache
    def rescaled_level(x: Cipher) -> int:
        return max(wants(y, need) for y in users[x] if reads[y] == 1)

    def operand(arg: Cipher, reader: Cipher) -> Cipher:
        x, level = image[arg], wants(reader, need) + reads[reader] - 1
        if x.info.size == 3:
            strict = [
                wants(y, need) + 1 for y in users[arg] if reads[y] == 1 or y.op in SWITCHES_KEYS
            ]
            if strict and max(strict) > wants(reader, need):
                x = new.derive("relinearize", lowered(x, max(strict)), {}, size=2, stage=new.stage)
        if x.info.degree > reads[reader]:
            top = rescaled_level(arg)
            x = new.derive("rescale", lowered(x, top + 1), {}, level=top, degree=1, stage=new.stage)
        return lowered(x, level)

    for node in graph:
        new.stage = node.info.stage
        args = [operand(arg, node) for arg in node.args]
        if node.op == "settle":
            image[node] = args[0]
            continue
        made = image[node] = new.copy_node(node, args)
        made.info.degree = degree[node]
        made.info.level = refreshed if node.op == "bootstrap" else need[node] + degree[node] - 1
        made.info.size = 3 if node.op == "product" else max((x.info.size for x in args), default=2)
        # Finish a value in its own stage, and so before many of them pile up at full size.
        for reader in sorted(users[node], key=lambda y: -wants(y, need)):
            if node.op != "upload" and (reader.op == "reply" or wants(reader, need) == need[node]):
                operand(node, reader)
    return new, {made: node for node, made in image.items() if node.op != "settle"}
