"""Rechecks a scheduled graph, sharing no logic with the passes that made it.

The engines corrupt data in silence when levels, degrees or scales are wrong, so a fault here
stops the compilation.
"""

import math

from kestrelc.errors import CompileError
from kestrelc.ir.security import SECURE_BITS, log_qp
from kestrelc.ir.slot_graph import Cipher, SlotGraph
from kestrelc.ir.spec import Parameters, refreshed_level
from kestrelc.targets import target_of

State = tuple[int, int, int]


def verify(graph: SlotGraph) -> SlotGraph:
    p = graph.parameters
    assert p is not None
    if p.security_bits and log_qp(p) > SECURE_BITS[p.ring_dim]:
        raise _fault(f"log QP {log_qp(p)} is not secure on ring {p.ring_dim}")
    top = target_of(p).highest_level(p)
    for node in graph:
        info = node.info
        if _state(node, p) != (info.level, info.degree, info.size) or not 0 <= info.level <= top:
            raise _fault(f"%{node.id} = {node.op} has the wrong level, degree or size")
        if not all(math.isclose(drift, info.drift, rel_tol=1e-11) for drift in _drifts(node, p)):
            raise _fault(f"%{node.id} = {node.op} mixes scales")
        if node.op == "reply":
            x = node.args[0].info
            bound = x.bound if node["sink"].op == "output" else x.proved
            if bound * x.drift >= 2.0 ** (p.first_bits + (x.level - 1) * p.scale_bits - 1):
                raise _fault(f"reply %{node.id} could overflow its modulus")
    return graph


def _state(node: Cipher, p: Parameters) -> State | None:
    """The level, scale degree and size of the result, or None if the operands do not suit."""
    if node.op == "upload":
        return node.info.level, 1, 2
    if len({(x.info.level, x.info.degree) for x in node.args}) != 1:
        return None
    level, degree = node.args[0].info.level, node.args[0].info.degree
    size = max(x.info.size for x in node.args)
    plain = (degree, size) == (1, 2)
    rules: dict[str, tuple[bool, State]] = {
        "product": (plain and level > 0, (level, 2, 3)),
        "weighted": (plain and level > 0, (level, 2, 2)),
        "relinearize": (size == 3, (level, degree, 2)),
        "rescale": ((degree, size) == (2, 2), (level - 1, 1, 2)),
        "drop": (
            degree - 1 <= node.attrs.get("level", 0) < level,
            (node.attrs.get("level", 0), degree, size),
        ),
        "bootstrap": (
            plain and bool(p.bootstrapping and level == p.bootstrapping.input_level),
            (refreshed_level(p) if p.bootstrapping else -1, 1, 2),
        ),
        **dict.fromkeys(("rotate", "sum_rotations", "conjugate"), (size == 2, (level, degree, 2))),
        **dict.fromkeys(("times_i", "reply"), (plain, (level, 1, 2))),
        **dict.fromkeys(("add", "sub", "negate", "offset"), (True, (level, degree, size))),
    }
    suits, state = rules[node.op]
    return state if suits else None


def _drifts(node: Cipher, p: Parameters) -> list[float]:
    drifts = [x.info.drift for x in node.args]
    if node.op == "product":
        return [a * b for a, b in zip(drifts[::2], drifts[1::2], strict=True)]
    if node.op == "rescale" and p.primes:
        return [drifts[0] * 2**p.scale_bits / p.primes[node.info.level + 1]]
    return [] if node.op == "weighted" else drifts


def _fault(what: str) -> CompileError:
    return CompileError(f"internal error: {what}", hint="please report this, with the source")
