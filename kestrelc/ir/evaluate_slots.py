"""Evaluates a slot graph with no noise, at any stage from packing on."""

from collections.abc import Mapping

import numpy as np

from kestrelc.ir.evaluate import value_of
from kestrelc.ir.placement import gather, read
from kestrelc.ir.slot_graph import Cipher, Clear, SlotGraph, Source
from kestrelc.ir.tensor import Array, Tensor
from kestrelc.ir.tensor_graph import Value


def replies(graph: SlotGraph, arrays: Mapping[str, Array]) -> dict[Cipher, Array]:
    """The slots of each, with its gain applied."""

    def known(node: Value) -> Tensor:
        if node.op in ("input", "public"):
            return Tensor.from_outside(arrays[node["name"]], node["dims"], graph.sizes)
        return value_of(node, [*map(known, node.args)])

    def packed(source: Source) -> Array:
        return source.gain * gather(known(source.value), source.placement, graph.sizes, graph.slots)

    def plain(clear: Clear) -> Array:
        vector = np.resize(clear.vector.made().period() if clear.vector else 1, graph.slots)
        return np.asarray(clear.number * vector * (packed(clear.public) if clear.public else 1))

    def slots(node: Cipher, xs: list[Array]) -> Array:
        match node.op:
            case "upload":
                return packed(node["source"])
            case "product":
                xs = [a * b for a, b in zip(xs[::2], xs[1::2], strict=True)]
            case "weighted":
                xs = [x * plain(by) for x, by in zip(xs, node["by"], strict=True)]
            case "offset":
                xs = [xs[0], plain(node["by"])]
            case "sub" | "negate":
                xs = [*xs[:-1], -xs[-1]]
            case "rotate":
                return np.roll(xs[0], -node["step"])
            case "sum_rotations":
                steps = node["stride"] * (node["first"] + np.arange(node["count"]))
                xs = [np.roll(xs[0], -step) for step in steps]
            case "conjugate":
                return xs[0].conj()
            case "times_i":
                return xs[0] * 1j
            case "bootstrap":
                return xs[0] * 2 ** float(node["grow"] - node["shrink"])
            case "rescale" if (p := graph.parameters) and p.primes:
                xs = [xs[0] * (2**p.scale_bits / p.primes[node.info.level + 1])]
        return sum(xs[1:], xs[0])

    values: dict[Cipher, Array] = {}
    for node in graph:
        values[node] = slots(node, [values[arg] for arg in node.args])
    return {node: values[node] * node["gain"] for node in graph.find("reply")}


def evaluate_slots(graph: SlotGraph, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The outputs, by name and in their outside shapes."""
    outputs: dict[Value, Array] = {}
    for node, vector in replies(graph, arrays).items():
        if (sink := node["sink"]).op == "output":
            axes = sink.info.axes
            output = outputs.setdefault(sink, np.zeros([graph.sizes[axis] for axis in axes]))
            for part in node["placement"]:
                found, index = read(vector, part, graph.sizes)
                output[tuple(index[axis] for axis in axes)] = found if axes else found[0]
    return {
        sink["name"]: Tensor(sink.info.axes, output).to_outside(sink["dims"], graph.sizes)
        for sink, output in outputs.items()
    }
