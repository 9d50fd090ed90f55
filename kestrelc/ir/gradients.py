"""Reverse-mode derivatives of a simplified tensor graph, in its encrypted values."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from kestrelc.ir.evaluate import value_of
from kestrelc.ir.tensor import Array, Tensor, compute, without
from kestrelc.ir.tensor_graph import TensorGraph, Value

# May replace the slopes of an elementwise function.
Slopes = Callable[[Value, Array], Array]
UNARY = ("exp", "power", "function", "poly", "inverse")


def gradients(
    graph: TensorGraph,
    values: Mapping[Value, Tensor],
    seeds: Mapping[Value, Array],
    slopes: Slopes | None = None,
) -> Iterator[tuple[Value, Tensor]]:
    """The gradient of the sum of each seed times its node's value, from the last node back."""
    pending = dict(seeds)
    for node in reversed(list(graph)):
        if node not in pending:
            continue
        gradient = Tensor(
            node.info.axes, np.broadcast_to(pending.pop(node), values[node].array.shape)
        )
        yield node, gradient
        for position, arg in enumerate(node.args):
            if arg.info.secret:
                part = _pulled_back(node, position, gradient, values, slopes)
                extra = without(part.axes, arg.info.axes)
                part = compute("sum", [part], {"over": extra}) if extra else part
                pending[arg] = pending.get(arg, 0) + part.over(arg.info.axes)


def _pulled_back(
    node: Value, position: int, g: Tensor, values: Mapping[Value, Tensor], slopes: Slopes | None
) -> Tensor:
    """It may have more axes than the operand, to be summed, or fewer, to be repeated."""
    x, other = values[node.args[position]], values[node.args[-1 - position]]
    if node.op in ("mul", "dot"):
        return compute("dot", [g, other], {"over": without(other.axes, x.axes)})
    if node.op == "rename":
        return compute("rename", [g], {"old": node["new"], "new": node["old"]})
    if node.op == "take":
        axis, scattered = g.axes.index(node["axis"]), np.zeros(g.array.shape)
        np.add.at(
            scattered.swapaxes(0, axis), other.array.astype(np.intp), g.array.swapaxes(0, axis)
        )
        return Tensor(g.axes, scattered)
    if node.op == "softmax":
        weights, axis = values[node].array, g.axes.index(node["axis"])
        return Tensor(g.axes, weights * (g.array - (weights * g.array).sum(axis, keepdims=True)))
    if node.op in UNARY:
        step = 1e-6 * np.abs(x.array) + 1e-9 * (np.abs(x.array).max() or 1)
        above, below = (value_of(node, [Tensor(x.axes, x.array + h)]).array for h in (step, -step))
        slope = np.nan_to_num((above - below) / (2 * step))
        return Tensor(g.axes, g.array * (slopes(node, slope) if slopes else slope))
    return g
