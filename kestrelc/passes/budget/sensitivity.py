"""How far an error in each value can move the outputs.

For a softmax the error is relative: the sum of the errors in a row's weights.

Bounds from the ranges hold for every accepted input, but they multiply from one approximation to
the next, by far more than real errors do. So between one approximation and another, if
there are samples, the gain is measured on them and multiplied by `SAFETY`.
"""

import math
from typing import NamedTuple

import numpy as np

from kestrelc.ir.evaluate import evaluate, largest_difference, trace
from kestrelc.ir.tensor import Array, Tensor, compute
from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.passes.calibrate import FITTED
from kestrelc.passes.calibrate.observe import Samples
from kestrelc.passes.calibrate.ranges import averaged

SAFETY = 4.0
MEASURED_SAMPLES = 4


class Gain(NamedTuple):
    """For errors that all line up, as an approximation's may, and for independent ones."""

    aligned: float
    independent: float


def approximated(node: Value) -> bool:
    return node.info.secret and node.op in (*FITTED, "softmax")


def sensitivities(graph: TensorGraph, samples: Samples) -> dict[Value, Gain]:
    upstream = set(graph.needed_by([x for node in graph if approximated(node) for x in node.args]))
    after: set[Value] = set()
    for node in graph:
        if approximated(node) or after.intersection(node.args):
            after.add(node)
    sites = [
        node
        for node in graph
        if node in upstream and node in after
        if approximated(node) or averaged(node) or len(graph.users(node)) > 1
    ]
    measured = _measure(graph, sites, samples) if samples and sites else {}
    gains = {node: np.full(2, float(node.op == "output")) for node in graph}
    for node in reversed(list(graph)):
        if node in measured:
            gains[node] = np.minimum(gains[node], SAFETY * measured[node])
        for position, arg in enumerate(node.args):
            if arg.info.secret and node.op != "guard":
                gains[arg] += gains[node] * _amplification(graph, node, position)
    return {node: Gain(*gain.tolist()) for node, gain in gains.items()}


def _amplification(graph: TensorGraph, node: Value, position: int) -> Array | float:
    terms = math.prod(graph.sizes[axis] for axis in node.attrs.get("over", ()))
    summed = np.array([terms, math.sqrt(terms)])
    other = node.args[1 - position] if len(node.args) == 2 else node
    if values := averaged(node):
        return 1.0 if node.args[position] is values else values.info.bound
    if node.op == "dot" and other.op == "const":
        size = np.abs(other["value"].array)
        norms = [compute("sum", [Tensor(other.info.axes, size**p)], node.attrs) for p in (1, 2)]
        return np.array([norms[0].array.max(), math.sqrt(norms[1].array.max())])
    if node.op in ("mul", "dot"):
        return np.asarray(other.info.bound * summed)
    if node.op in FITTED:
        return _steepest(node)
    return summed


def _steepest(node: Value) -> float:
    lo, hi = node.info.note.range
    if node.op == "power":
        ends = np.abs([lo, hi]).clip(1e-6 * max(abs(lo), abs(hi)))
        return float(np.abs(node["exponent"] * ends ** (node["exponent"] - 1)).max())
    return node.info.bound if node.op == "exp" else 1.0


def _measure(graph: TensorGraph, sites: list[Value], samples: Samples) -> dict[Value, float]:
    rng, step = np.random.default_rng(0), 1e-6
    gains = dict.fromkeys(sites, 0.0)
    for index in range(min(len(samples), MEASURED_SAMPLES)):
        sample = samples[index]
        exact = evaluate(graph, sample)
        values = {node: value for node, _, value in trace(graph, sample) if node in gains}
        for node, value in values.items():
            nudge = step * rng.choice([-1.0, 1.0], value.array.shape)
            if node.op == "softmax":
                # The inverse errs alike along a whole row.
                row = nudge.take([0], value.axes.index(node["axis"]))
                nudge = value.array * (nudge + row)
            moved = largest_difference(evaluate(graph, sample, {node: nudge}), exact)
            gains[node] = max(gains[node], moved / step)
    return gains
