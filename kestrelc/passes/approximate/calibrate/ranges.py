"""Interval arithmetic: what the ranges of an op's operands prove about its result."""

import numpy as np

from kestrelc.ir.tensor import ELEMENTWISE, LOGICAL, Array, compute
from kestrelc.ir.tensor_graph import TensorGraph, Value, scalar
from kestrelc.passes.approximate.calibrate.intervals import Range
from kestrelc.passes.approximate.calibrate.norms import norm_of


def proved_range(graph: TensorGraph, node: Value) -> Range | None:
    if node.op == "const":
        return hull(node["value"].array)
    if node.op == "softmax" or node.op in LOGICAL:
        return 0.0, 1.0
    if node.op in ("sin", "cos"):
        return -1.0, 1.0
    if normalised(node):
        return 0.0, 1.0
    ranges = [arg.info.range for arg in node.args if arg.info.range]
    if not node.args or len(ranges) < len(node.args):
        return None
    with np.errstate(all="ignore"):
        result = _from_operands(graph, node, ranges)
    return result if result and np.isfinite(result).all() else None


def hull(values: Array | list[float]) -> Range:
    return float(np.min(values)), float(np.max(values))


def averaged(node: Value) -> Value | None:
    """The values that `node` averages, if it is the product of a softmax with them."""
    for weights, values in (node.args, node.args[::-1]) if node.op == "dot" else ():
        if weights.op == "softmax" and node["over"] == (weights["axis"],):
            return values
    return None


def normalised(node: Value) -> tuple[str, ...]:
    """The axes along which `node` is w / (sum(w) + c), where neither w nor c is negative."""
    if node.op != "mul" or node.info.secret:
        return ()
    weights, inverse = node.args
    if inverse.op != "pow" or scalar(inverse.args[1]) != -1:
        return ()
    total = inverse.args[0]
    if total.op == "add" and (scalar(total.args[1]) or 0) > 0:
        total = total.args[0]

    def bare(x: Value) -> Value:
        """`where` tests a truth value against zero once more."""
        return (
            x.args[0] if x.op == "ne" and x.args[0].op in LOGICAL and scalar(x.args[1]) == 0 else x
        )

    same = total.op == "sum" and bare(total.args[0]) is bare(weights)
    return total["over"] if same and (weights.info.range or (-1,))[0] >= 0 else ()


def _from_operands(graph: TensorGraph, node: Value, ranges: list[Range]) -> Range | None:
    op, x = node.op, np.array(ranges[0])
    terms = graph.terms(node)
    if values := averaged(node):
        return hull([*ranges[node.args.index(values)], 0])
    if op == "dot" and node.args[1].op == "const":
        weights = node.args[1]["value"]
        total, spread = (
            compute("sum", [w], node.attrs).array for w in (weights, compute("abs", [weights], {}))
        )
        return hull(total * x.mean() + np.multiply.outer([-1, 1], spread * np.ptp(x) / 2))
    if op in ("mul", "dot"):
        corners = np.outer(x, ranges[1]) * terms
        if norm := norm_of(node):
            return hull(corners.clip(-norm.reach, norm.reach))
        return hull(corners.clip(0) if node.args[0] is node.args[1] else corners)
    if op in ("add", "sub", "div") and (op != "div" or np.prod(ranges[1]) > 0):
        return hull(ELEMENTWISE[op](x[:, None], np.array(ranges[1])))
    if op == "sum" and node.args[0].op == "mul":
        terms = 1 if normalised(node.args[0].args[1]) == node["over"] else terms
    if op == "sum":
        return hull(x * terms)
    if op == "abs":
        return hull([*np.abs(x), max(x[0], -x[1], 0)])
    if op == "where":
        return hull([*ranges[1], *ranges[2]])
    if op in ("exp", "tanh", "neg", "sqrt", "rsqrt", "log", "erf"):
        return hull(ELEMENTWISE[op](x))
    if op == "pow" and (x[0] > 0 or (x[0] == 0 and ranges[1][0] > 0)):
        return hull(x[:, None] ** np.array(ranges[1]))
    if op == "pow" and (n := scalar(node.args[1])) and n == int(n) and (n > 0 or x[1] < 0):
        return hull(np.append(x, np.clip(0, *x)) ** n)
    return ranges[0] if op in ("rename", "take", "encrypt", "output", "max") else None
