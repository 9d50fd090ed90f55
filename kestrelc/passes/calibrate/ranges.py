"""Interval arithmetic: what the ranges of an op's operands prove about its result."""

import math

import numpy as np

from kestrelc.ir.tensor import ELEMENTWISE, LOGICAL, Array, compute
from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.passes.calibrate.intervals import Range


def proved_range(graph: TensorGraph, node: Value) -> Range | None:
    if node.op == "const":
        return _hull(node["value"].array)
    if node.op == "softmax" or node.op in LOGICAL:
        return 0.0, 1.0
    if node.op in ("sin", "cos"):
        return -1.0, 1.0
    ranges = [arg.info.range for arg in node.args if arg.info.range]
    if not node.args or len(ranges) < len(node.args):
        return None
    with np.errstate(all="ignore"):
        result = _from_operands(graph, node, ranges)
    return result if result and np.isfinite(result).all() else None


def _hull(values: Array | list[float]) -> Range:
    return float(np.min(values)), float(np.max(values))


def averaged(node: Value) -> Value | None:
    """The values that `node` averages, if it is the product of a softmax with them."""
    for weights, values in (node.args, node.args[::-1]) if node.op == "dot" else ():
        if weights.op == "softmax" and node["over"] == (weights["axis"],):
            return values
    return None


def _from_operands(graph: TensorGraph, node: Value, ranges: list[Range]) -> Range | None:
    op, x = node.op, np.array(ranges[0])
    terms = math.prod(graph.sizes[axis] for axis in node.attrs.get("over", ()))
    if values := averaged(node):
        return _hull([*ranges[node.args.index(values)], 0])
    if op == "dot" and node.args[1].op == "const":
        weights = node.args[1]["value"]
        total, spread = (
            compute("sum", [w], node.attrs).array for w in (weights, compute("abs", [weights], {}))
        )
        return _hull(total * x.mean() + np.multiply.outer([-1, 1], spread * np.ptp(x) / 2))
    if op in ("mul", "dot"):
        corners = np.outer(x, ranges[1]) * terms
        return _hull(corners.clip(0) if node.args[0] is node.args[1] else corners)
    if op in ("add", "sub", "div") and (op != "div" or np.prod(ranges[1]) > 0):
        return _hull(ELEMENTWISE[op](x[:, None], np.array(ranges[1])))
    if op == "sum":
        return _hull(x * terms)
    if op == "power":
        return _hull(x ** node["exponent"])
    if op == "where":
        return _hull([*ranges[1], *ranges[2]])
    if op in ("exp", "tanh", "neg", "sqrt", "rsqrt", "log"):
        return _hull(ELEMENTWISE[op](x))
    if op == "pow" and x[0] > 0:
        return _hull(x[:, None] ** np.array(ranges[1]))
    return ranges[0] if op in ("rename", "take", "encrypt", "output", "max") else None
