"""The order in which a scheduled slot graph runs, and the keys that it switches with."""

from itertools import groupby

from kestrelc.ir.chain import RELINEARIZE, SwitchingKey, galois_element
from kestrelc.ir.slot_graph import Cipher, SlotGraph
from kestrelc.ir.spec import rotation_steps


def execution_order(graph: SlotGraph) -> list[Cipher]:
    """Stage by stage, depth first, so that each ciphertext is made shortly before it is used."""
    users = {node: graph.users(node) for node in graph}
    done: dict[Cipher, None] = {}
    for _, run in groupby((x for x in graph if x.op != "upload"), lambda x: x.info.stage):
        stage = dict.fromkeys(run)
        pending = [x for x in reversed(stage) if not any(user in stage for user in users[x])]
        while pending:
            node = pending[-1]
            if missing := [arg for arg in reversed(node.args) if arg not in done]:
                pending += missing
            elif pending.pop() not in done:
                done[node] = None
                # Rotations of one ciphertext run together, to share a hoisting that is large.
                siblings = users[node.args[0]] if node.op == "rotate" else []
                pending += [x for x in siblings if x.op == "rotate" and x in stage]
                # A second sum of the same terms, or a reply, lets those terms go.
                pending += [x for x in users[node] if x in stage and _frees(x, done)]
    return list(done)


def _frees(node: Cipher, done: dict[Cipher, None]) -> bool:
    return (
        node.op == "weighted" and len(node.args) > 1 and all(arg in done for arg in node.args[::-1])
    )


def _steps(node: Cipher) -> list[int]:
    if node.op == "sum_rotations":
        return rotation_steps(**node.attrs)
    return [node["step"]] if node.op == "rotate" else []


def rotation_keys(graph: SlotGraph) -> list[int]:
    return sorted({step for node in graph for step in _steps(node)})


def key_uses(graph: SlotGraph, ring_dim: int) -> frozenset[SwitchingKey]:
    """Each key with each level that it is used at, outside bootstraps."""
    others = {"relinearize": RELINEARIZE, "conjugate": 2 * ring_dim - 1}
    rotations = {(step, node.info.level) for node in graph for step in _steps(node)}
    return frozenset(
        {SwitchingKey(galois_element(step, ring_dim), level) for step, level in rotations}
        | {SwitchingKey(others[node.op], node.info.level) for node in graph.find(*others)}
    )


def key_switches(node: Cipher) -> int:
    """Each rotation counts, hoisted or not. Those inside a bootstrap do not."""
    switching = node.op in ("rotate", "relinearize", "conjugate")
    return node["count"] - 1 if node.op == "sum_rotations" else int(switching)
