"""Finds each attention in the tensor graph, and what its layout must serve."""

import math
from dataclasses import dataclass

import numpy as np

from kestrelc.ir.tensor import Array, Axes, Tensor, compute, union, without
from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.passes.pack.bands import Outline
from kestrelc.passes.pack.structure import (
    ELEMENTWISE,
    Structure,
    is_product,
    is_upload,
    secret_args,
    unrenamed,
)


@dataclass(frozen=True)
class Operand:
    """Queries, keys or values."""

    features: int
    # How many numbers a projection reads to make each element, or 0.
    fan_in: int = 0
    # Whether it is made token by token from what the client sends, and so can have any layout.
    from_client: bool = True
    # Whether the client sends it as it is, but for a cleartext factor.
    uploaded: bool = True

    @property
    def free(self) -> bool:
        """Whether copies of it cost the server little."""
        return self.from_client and not self.fan_in


@dataclass(frozen=True, eq=False)
class Block:
    """Values that have both a row and a key axis, and are combined element by element."""

    nodes: frozenset[Value]
    row: str
    key: str
    heads: Axes
    key_heads: Axes
    score_products: tuple[Value, ...]
    value_products: tuple[Value, ...]
    queries: Operand
    keys: Operand
    values: Operand
    # Key switches for each ciphertext of scores and of denominators, and the levels between.
    score_work: int
    row_work: int
    row_levels: int
    # What is spread back over the scores: a linear shift, and the inverse of each round.
    shifted: bool
    rounds: int
    # Which [row, key] can matter, or None if every one must be computed.
    live: Array | None
    # Set if a mask or padding leaves slots that bands could save.
    outline: Outline | None


def find_blocks(graph: TensorGraph, structure: Structure) -> list[Block]:
    seeds = [(x, x["row"], x["key"]) for x in graph.find("poly") if x["key"]]
    for node in graph.find("dot"):
        if is_product(node):
            a, b = (x.info.axes for x in node.args)
            sides = [
                max(own, key=graph.sizes.__getitem__, default="")
                for own in (without(a, b), without(b, a))
            ]
            seeds += [(node, sides[0], sides[1])] if all(sides) else []
    blocks: list[Block] = []
    for seed, row, key in seeds:
        if not any(seed in block.nodes or seed in block.value_products for block in blocks):
            taken = {node for block in blocks for node in block.nodes}
            nodes = _region(seed, {row, key} - {""}, structure) - taken
            blocks.append(_block(graph, structure, nodes, row, key))
    return blocks


def _region(seed: Value, axes: set[str], structure: Structure) -> frozenset[Value]:
    found, pending = {seed}, [seed]
    while pending:
        node = pending.pop()
        above = secret_args(node) if node.op in ELEMENTWISE else []
        for other in [*above, *(x for x in structure.users[node] if x.op in ELEMENTWISE)]:
            if other not in found and axes <= set(other.info.axes):
                found.add(other)
                pending.append(other)
    return frozenset(found)


def _block(
    graph: TensorGraph, structure: Structure, nodes: frozenset[Value], row: str, key: str
) -> Block:
    ordered = sorted(nodes, key=lambda node: node.id)
    readers = list(
        dict.fromkeys(x for node in ordered for x in structure.users[node] if x not in nodes)
    )
    scores = tuple(x for x in ordered if x.op == "dot" and is_product(x))
    averages = tuple(x for x in readers if x.op == "dot" and is_product(x) and key in x["over"])
    heads = without(union(*(node.info.axes for node in ordered)), [row, key])

    def operand(x: Value, features: Axes) -> Operand:
        count = math.prod(graph.sizes[axis] for axis in features)
        return Operand(count, *_origin(graph, x), structure.uploaded(x))

    q = k = v = Operand(0)
    key_heads = heads
    for product in scores[:1]:
        query, keys = sorted(product.args, key=lambda x: key in x.info.axes)
        q, k = operand(query, product["over"]), operand(keys, product["over"])
        key_heads = tuple(axis for axis in heads if axis in keys.info.axes)
    for product in averages[:1]:
        weights, values = sorted(product.args, key=lambda x: x not in nodes)
        v = operand(values, without(values.info.axes, weights.info.axes))
    fits = [node["fit"] for node in ordered if node.op == "poly"]
    inverses = {
        x["fit"]
        for node in [*ordered, *readers]
        for user in structure.users[node]
        for x in user.args
        if x.op == "inverse"
    }
    row_levels = max((fit.depth for fit in inverses), default=3)
    spread = [x for node in ordered for x in secret_args(node) if key not in x.info.axes]
    rounds = sum(is_product(node) and node.args[1] in spread for node in ordered)
    live = _live(graph, structure, ordered, row, key)
    return Block(
        nodes=nodes,
        row=row,
        key=key,
        heads=heads,
        key_heads=key_heads,
        score_products=scores,
        value_products=averages,
        queries=q,
        keys=k,
        values=v,
        score_work=sum(fit.depth + fit.degree // 4 for fit in fits),
        row_work=2 * row_levels,
        row_levels=row_levels,
        shifted=any(node.op == "add" and node.args[1] in spread for node in ordered),
        rounds=rounds,
        live=live,
        outline=_outline(live, (graph.sizes.get(row, 1), graph.sizes[key])) if scores else None,
    )


def _outline(live: Array | None, shape: tuple[int, int]) -> Outline | None:
    if shape[0] == 1 or (live is None and all(size.bit_count() == 1 for size in shape)):
        return None
    return Outline(np.ones(shape, bool) if live is None else live)


def _origin(graph: TensorGraph, x: Value) -> tuple[int, bool]:
    ancestors = [node for node in graph.needed_by([x]) if node.info.secret]
    projections = [node for node in ancestors if node.op == "dot" and not is_product(node)]
    from_client = not any(node.op == "poly" and node["key"] for node in ancestors)
    if not projections:
        return 0, from_client
    source = unrenamed(projections[-1].args[0])
    return math.prod(graph.sizes[axis] for axis in projections[-1]["over"]), is_upload(source)


def _live(
    graph: TensorGraph, structure: Structure, nodes: list[Value], row: str, key: str
) -> Array | None:
    """Scores may be skipped only if all that is made from them is zero there, or is never read."""
    exps = [node for node in nodes if node.op == "poly" and node["key"]]
    if len(exps) != 1:
        return None
    (masked,) = structure.users[exps[0]]
    before = set(graph.needed_by(exps))
    for node in nodes:
        readers = structure.users[node]
        if node in before and node is not exps[0] and not before.issuperset(readers):
            return None
        if node not in before and (node.op != "mul" or masked not in graph.needed_by([node])):
            return None
    support = _support(masked.args[1])
    others = without(support.axes, [row, key])
    flat = compute("max", [support], {"over": others}).over([row, key])
    shape = (graph.sizes.get(row, 1), graph.sizes[key])
    return None if flat.all() else np.broadcast_to(flat > 0, shape)


def _support(node: Value) -> Tensor:
    """1 wherever a cleartext value might not be zero."""
    if node.op == "const":
        return compute("ne", [node["value"], Tensor.of((), 0)], {})
    if node.op in ("mul", "and"):
        return compute("mul", [*map(_support, node.args)], {})
    zero = (
        node.op in ("ne", "gt")
        and node.args[1].op == "const"
        and not node.args[1]["value"].array.any()
    )
    return _support(node.args[0]) if zero or node.op == "div" else Tensor.of((), 1)
