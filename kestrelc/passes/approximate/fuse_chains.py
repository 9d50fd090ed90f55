"""Makes each chain of operations on one value into one function, to be fitted as a whole.

    0.5 * x * (1 + tanh(0.8 * (x + 0.04 * x * x * x)))   ->   function(x)

Fitted apart, that tanh would need the cube's interval, and each step would magnify the error of
the one before. A lone exp or power keeps its own op, because those have better methods.
"""

from collections.abc import Collection

from kestrelc.approx.formula import Formula, Step
from kestrelc.ir.tensor import FUNCTIONS
from kestrelc.ir.tensor_graph import TensorGraph, Value, scalar

FITTED = (*FUNCTIONS, "power")


def fuse_chains(graph: TensorGraph, apart: Collection[Formula] = ()) -> TensorGraph:
    """The steps of the formulas in `apart` are fitted one by one."""
    origin: dict[Value, Value] = {}
    for node in graph:
        origins = {origin[x] for x in node.args if scalar(x) is None}
        chained = node.info.secret and node.op in (*FITTED, "add", "mul") and len(origins) == 1
        origin[node] = origins.pop() if chained else node
    # These must exist as ciphertexts anyway, so a longer chain may as well start from one.
    ends = {x for node in graph for x in node.args if origin[node] is not origin[x]}
    image: dict[Value, Value] = {}

    def fused(new: TensorGraph, node: Value, args: list[Value]) -> Value:
        if node in ends and origin[node] is not node:
            starts, chain = _walk_back(node, ends | {origin[node]})
            if len(starts) > 1:
                starts, chain = _walk_back(node, {origin[node]})
            fits = sum(x.op in FITTED for x in chain)
            products = sum(x.op == "mul" and x.args[1].info.secret for x in chain)
            if fits and fits + products > 1 and (whole := _formula(starts[0], chain)) not in apart:
                return new.apply("function", image[starts[0]], formula=whole)
        if node.info.secret and node.op in FUNCTIONS and node.op != "exp":
            return new.apply("function", *args, formula=_formula(node.args[0], [node]))
        return new.copy_node(node, args)

    return graph.rewrite(lambda new, node, args: image.setdefault(node, fused(new, node, args)))


def _walk_back(end: Value, stops: Collection[Value]) -> tuple[list[Value], list[Value]]:
    """The stops that `end` is computed from, and the nodes after them, in order."""
    found, pending = {end}, list(end.args)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += [] if node in stops else node.args
    ordered = sorted(found, key=lambda node: node.id)
    starts = [node for node in ordered[:-1] if node in stops and node.info.secret]
    return starts, [node for node in ordered if node not in starts]


def _formula(start: Value, chain: list[Value]) -> Formula:
    number = {node: index for index, node in enumerate([start, *chain])}
    steps = [
        Step("number", number=constant)
        if (constant := scalar(node)) is not None
        else Step(node.op, tuple(number[x] for x in node.args), node.attrs.get("exponent", 0.0))
        for node in chain
    ]
    return Formula((Step("x"), *steps))
