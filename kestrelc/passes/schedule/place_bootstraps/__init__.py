"""Refreshes the ciphertexts that let a program outrun its chain in the least predicted time.

    %8 = product %7 %7          %8 = bootstrap %7 shrink=2 grow=2
                           ->   %9 = product %8 %8

Each is scaled into [-1, 1] by its bound, which the guards uphold. Two real ciphertexts that do not
depend on each other share one bootstrap, as its real and imaginary parts.
"""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from kestrelc.ir.order import key_switches
from kestrelc.ir.slot_graph import Cipher, SlotGraph, SlotInfo
from kestrelc.ir.spec import Parameters, refreshed_level
from kestrelc.passes.schedule.levels import wants
from kestrelc.passes.schedule.noise_budget import SHORT_TAIL, slot_sensitivities
from kestrelc.passes.schedule.place_bootstraps.placement import Problem
from kestrelc.targets import target_of


def tolerated_sizes(graph: SlotGraph, p: Parameters, error: float) -> dict[Cipher, float]:
    """The most that each ciphertext may be scaled down by, if its bootstrap may cost `error`."""
    unit, most = SHORT_TAIL * target_of(p).bootstrap_noise(p), 2.0 ** target_of(p).largest_shrink(p)
    gains = slot_sensitivities(graph)
    return {node: min(error / max(gain * unit, 1e-300), most) for node, gain in gains.items()}


def _shrink(node: Cipher, reach: float) -> int:
    bound = max(node.info.bound, node.info.unchecked / reach)
    return max(0, math.ceil(math.log2(min(max(bound, 1), 2.0**60)) - 0.01))


def placement_problem(graph: SlotGraph, p: Parameters, tolerated: dict[Cipher, float]) -> Problem:
    assert p.bootstrapping is not None
    target = target_of(p)
    top = target.highest_level(p)
    slope = (target.costs(p, top).key_switch - target.costs(p, 0).key_switch) / top
    allowed = {
        node
        for node in graph
        if node.op not in ("upload", "reply", "settle")
        and node.info.refreshable
        and 2 ** _shrink(node, target.bootstrap_reach) <= tolerated[node]
    }
    switches = {
        x: key_switches(x) + (x.op == "product") + 0.1 * len(x.args)
        for x in graph
        if x.op != "reply"
    }
    running = {node: slope * count for node, count in switches.items()}
    headroom = p.first_bits - p.scale_bits
    return Problem(
        graph,
        top,
        refreshed_level(p),
        headroom,
        allowed,
        target.bootstrap_seconds(p, False),
        running,
        p.bootstrapping.input_level,
        target.bootstrap_reach,
    )


def place_bootstraps(
    problem: Problem, chosen: Collection[Cipher], tolerated: dict[Cipher, float], share: bool
) -> SlotGraph:
    graph, need = problem.graph, problem.levels(chosen)

    def reads_refreshed(node: Cipher, arg: Cipher) -> bool:
        return arg in chosen and node.op != "reply" and wants(node, need) <= problem.refreshed

    # Bootstraps with as many others before them cannot depend on each other.
    wave: dict[Cipher, int] = {}
    waves: dict[int, list[Cipher]] = defaultdict(list)
    for node in graph:
        wave[node] = max((wave[x] + reads_refreshed(node, x) for x in node.args), default=0)
        waves[wave[node]].append(node)
    new = graph.blank()
    image: dict[Cipher, Cipher] = {}
    refreshed: dict[Cipher, Cipher] = {}
    for _, nodes in sorted(waves.items()):
        for node in nodes:
            args = [refreshed[x] if reads_refreshed(node, x) else image[x] for x in node.args]
            image[node] = new.copy_node(node, args)
        due = [node for node in nodes if node in chosen]
        for group in _pairs(due, tolerated, problem.reach) if share else [[node] for node in due]:
            made = _refresh(new, [image[node] for node in group], problem)
            refreshed.update(zip(group, made, strict=True))
    return new.pruned()


def _joint_shrink(group: list[Cipher], reach: float) -> int:
    return max(*(_shrink(node, reach) for node in group), len(group) - 1)


def _pairs(nodes: list[Cipher], tolerated: dict[Cipher, float], reach: float) -> list[list[Cipher]]:
    groups: list[list[Cipher]] = []
    for node in sorted(nodes, key=lambda node: node.info.bound):
        for group in (group for group in reversed(groups) if len(group) == 1):
            pair = [*group, node]
            if all(x.info.real and 2 ** _joint_shrink(pair, reach) <= tolerated[x] for x in pair):
                group.append(node)
                break
        else:
            groups.append([node])
    return groups


def _refresh(graph: SlotGraph, group: list[Cipher], problem: Problem) -> list[Cipher]:
    graph.stage = f"refresh_{'_and_'.join(dict.fromkeys(x.info.stage for x in group))}"
    shrink, level = _joint_shrink(group, problem.reach), problem.input_level

    def like(x: Cipher) -> SlotInfo:
        # Its noise adds to that of the original, whose mark it must therefore not share.
        mark = x.info.mark and replace(x.info.mark, owner=(x.info.mark.owner, "refreshed", x.id))
        return replace(x.info, stage=graph.stage, mark=mark)

    if len(group) == 1:
        return [
            graph.intern(
                "bootstrap",
                group,
                {"shrink": shrink, "grow": shrink, "from_level": level},
                like(group[0]),
            )
        ]
    a, b = group
    joined = graph.apply("add", a, graph.apply("times_i", b))
    half = graph.apply("bootstrap", joined, shrink=shrink, grow=shrink - 1, from_level=level)
    mirrored = graph.apply("conjugate", half)
    imaginary = graph.apply("sub", mirrored, half)
    return [
        graph.intern("add", [half, mirrored], {}, like(a)),
        graph.intern("times_i", [imaginary], {}, like(b)),
    ]
