"""Evaluates a tensor graph in float64, at any stage of compilation."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from kestrelc.ir.tensor import Array, Tensor, compute
from kestrelc.ir.tensor_graph import SINKS, TensorGraph, Value


def value_of(node: Value, operands: list[Tensor]) -> Tensor:
    axes = node.info.axes
    if node.op == "const":
        constant: Tensor = node["value"]
        return constant
    if node.op in SINKS or node.op == "encrypt":
        return operands[0]
    if node.op == "softmax":
        score, live = (operand.over(axes) for operand in operands)
        return Tensor(axes, _softmax(score, live, axes.index(node["axis"])))
    with np.errstate(all="ignore"):
        if node.op == "power":
            return Tensor.of(axes, operands[0].array ** node["exponent"])
        if node.op == "function":
            return Tensor.of(axes, node["formula"](operands[0].array))
        if node.op in ("poly", "inverse"):
            return Tensor.of(axes, node["fit"].on_unit(operands[0].array))
    result = compute(node.op, operands, node.attrs)
    if node.op in ("div", "pow") and node.info.secret:
        # A wholly masked row gives zeros. The guard refuses any other division by an encrypted 0.
        by_zero = operands[node.op == "div"].over(axes) == 0
        return Tensor(axes, np.where(by_zero & np.isinf(result.array), 0, result.array))
    return result


def _softmax(score: Array, live: Array, position: int) -> Array:
    masked = np.where(live, score, -np.inf)
    top = masked.max(position, keepdims=True)
    weights = np.exp(masked - np.where(np.isfinite(top), top, 0))
    normalised: Array = weights / np.maximum(weights.sum(position, keepdims=True), 1)
    return normalised


def trace(
    graph: TensorGraph, arrays: Mapping[str, Array], nudges: Mapping[Value, Array] | None = None
) -> Iterator[tuple[Value, list[Tensor], Tensor]]:
    """Each node with its operands and value, holding only what is still to be read.

    `nudges` are added to the values of their nodes.
    """
    last_user = {arg: node for node in graph for arg in node.args}
    values: dict[Value, Tensor] = {}
    for node in graph:
        operands = [values[arg] for arg in node.args]
        if node.op in ("input", "public"):
            value = Tensor.from_outside(arrays[node["name"]], node["dims"], graph.sizes)
        else:
            value = value_of(node, operands)
        if nudges and node in nudges:
            value = Tensor(value.axes, value.array + nudges[node])
        values[node] = value
        for arg in set(node.args):
            if last_user[arg] is node:
                del values[arg]
        yield node, operands, value


def evaluate(
    graph: TensorGraph, arrays: Mapping[str, Array], nudges: Mapping[Value, Array] | None = None
) -> dict[str, Array]:
    """The outputs, by name and in their outside shapes."""
    return {
        node["name"]: value.to_outside(node["dims"], graph.sizes)
        for node, _, value in trace(graph, arrays, nudges)
        if node.op == "output"
    }


def with_exact_fits(fitted: TensorGraph, but: str | None = None) -> TensorGraph:
    """Each function itself in the place of its approximation, but for one kind."""

    def rule(graph: TensorGraph, node: Value, args: list[Value]) -> Value | None:
        if "fit" not in node.attrs or node["fit"].source == but:
            return None
        return graph.apply(node.op, *args, fit=replace(node["fit"], exact=True))

    return fitted.rewrite(rule)


def error_by_source(
    fitted: TensorGraph, arrays: Mapping[str, Array], decrypted: Mapping[str, Array]
) -> dict[str, float]:
    """How far each kind of approximation, alone, moves the outputs, and how far noise does."""

    def keeping(source: str | None) -> dict[str, Array]:
        return evaluate(with_exact_fits(fitted, source), arrays)

    exact = keeping(None)
    sources = dict.fromkeys(node["fit"].source for node in fitted.find("poly", "inverse"))
    errors = {source: largest_difference(keeping(source), exact) for source in sources}
    return errors | {"noise": largest_difference(decrypted, evaluate(fitted, arrays))}


def largest_difference(a: Mapping[str, Array], b: Mapping[str, Array]) -> float:
    return float(np.max([np.abs(a[name] - b[name]).max() for name in a]))
