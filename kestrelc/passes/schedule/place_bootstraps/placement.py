"""Decides which ciphertexts to refresh."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from kestrelc.ir.slot_graph import Cipher, SlotGraph
from kestrelc.passes.schedule.levels import needed_levels, reply_level, spends

# Past these, the best placement found so far stands. Neither depends on the clock.
MAX_VARIABLES, MAX_BRANCHES = 60_000, 50


@dataclass(frozen=True)
class Problem:
    graph: SlotGraph
    # The levels of a fresh upload and of a refreshed ciphertext.
    top: int
    refreshed: int
    headroom: int
    # Those that a bootstrap would leave accurate enough.
    allowed: Collection[Cipher]
    bootstrap_seconds: float
    # What each level that a node runs at adds to its time.
    level_seconds: dict[Cipher, float]
    # The level at which a bootstrap reads its operand.
    input_level: int = 1
    # The target's `bootstrap_reach`.
    reach: float = np.inf

    def levels(self, chosen: Collection[Cipher]) -> dict[Cipher, int]:
        return needed_levels(self.graph, self.headroom, chosen, self.refreshed, self.input_level)

    def seconds(self, chosen: Collection[Cipher]) -> float:
        """Infinite if the chain is too short for this placement."""
        need = self.levels(chosen)
        if max(need.values()) > self.top:
            return np.inf
        running = sum(need[node] * seconds for node, seconds in self.level_seconds.items())
        return running + len(chosen) * self.bootstrap_seconds


def as_late_as_possible(problem: Problem) -> set[Cipher]:
    """Refreshes an operand only when its reader would otherwise be left with no way on."""
    graph = problem.graph
    floor = dict.fromkeys(graph, 0)
    for node in reversed(list(graph)):
        if node.op == "reply":
            floor[node] = reply_level(node, problem.headroom)
        for arg in node.args:
            wanted = floor[node] + spends(node)
            rescued = node.op != "reply" and arg in problem.allowed and wanted <= problem.refreshed
            floor[arg] = max(floor[arg], min(wanted, problem.input_level) if rescued else wanted)
    level: dict[Cipher, int] = {}
    chosen = set()
    for node in graph:
        for arg in node.args:
            if level[arg] - spends(node) < floor[node] and arg in problem.allowed:
                chosen.add(arg)
                level[arg] = problem.refreshed
        level[node] = min((level[arg] for arg in node.args), default=problem.top) - spends(node)
    return chosen


def cheapest(problem: Problem) -> set[Cipher]:
    """Solves an integer program: one binary for each bootstrap, and one variable for each node
    and level k that says whether the node is needed at k or above."""
    from scipy import optimize, sparse

    graph, late = problem.graph, as_late_as_possible(problem)
    reach: dict[Cipher, int] = {}
    for node in graph:
        offered = (max(reach[x], problem.refreshed * (x in problem.allowed)) for x in node.args)
        reach[node] = min(offered, default=problem.top) - spends(node)
    names = [(node, k) for node in graph for k in range(max(reach[node], 0) + 1)]
    if len(names) > MAX_VARIABLES or min(reach.values()) < 0:
        return late
    # The variable of level 0 would always be 1, so its place serves for the node's bootstrap.
    index = {name: at for at, name in enumerate(names)}
    rows: list[tuple[dict[int, int], int]] = []

    def require(arg: Cipher, level: int, given: int | None, rescuable: bool) -> None:
        """If variable `given` is set, `arg` is made at `level` or above, or else refreshed."""
        row = {} if given is None else {given: -1}
        if level <= reach[arg]:
            row[index[arg, level]] = 1
        if rescuable and arg in problem.allowed and level <= problem.refreshed:
            row[index[arg, 0]] = 1
        rows.append((row, int(given is None)))

    for node in graph:
        for k in range(2, reach[node] + 1):
            require(node, k - 1, index[node, k], False)
        require(node, problem.input_level, index[node, 0], False)
        if node.op == "reply" and (level := reply_level(node, problem.headroom)):
            require(node.args[0], level, None, False)
        for arg in dict.fromkeys(node.args) if node.op != "reply" else ():
            for k in range(1 - spends(node), reach[node] + 1):
                require(arg, k + spends(node), index[node, k] if k else None, True)

    entries = np.array([(w, at, x) for at, (row, _) in enumerate(rows) for x, w in row.items()]).T
    matrix = sparse.csr_array((entries[0], (entries[1], entries[2])), (len(rows), len(names)))
    costs = [
        problem.level_seconds.get(x, 0) / problem.bootstrap_seconds if k else 1 for x, k in names
    ]
    # Proving a placement best takes long, so a large one may be off by a second of running time.
    gap = 1e-9 if len(graph) < 100 else min(max(1 / problem.seconds(late), 5e-3), 0.1)
    result = optimize.milp(
        costs,
        constraints=optimize.LinearConstraint(matrix, [least for _, least in rows]),
        integrality=np.array([k == 0 for _, k in names], int),
        bounds=optimize.Bounds(0, [int(k > 0 or x in problem.allowed) for x, k in names]),
        options={"node_limit": MAX_BRANCHES, "mip_rel_gap": gap},
    )
    if result.x is None:
        return late
    found = {node for node in graph if result.x[index[node, 0]] > 0.5}
    return min(found, late, key=problem.seconds)
