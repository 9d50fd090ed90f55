"""Gains between one approximation and the next, measured where proved ones grow too large.

Worst cases multiply from layer to layer, by far more than real errors do. So each sample is
disturbed, to find the output element that moves most, and that element's gradient gives the gain
of every value at once. A search then mixes and shakes the worst samples, as far as the guard
allows, to find inputs that are worse still. Nothing depends on the order of the samples.
"""

from collections.abc import Callable, Mapping

import numpy as np

from kestrelc.ir.evaluate import trace
from kestrelc.ir.gradients import gradients
from kestrelc.ir.tensor import Array, Tensor
from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.passes.approximate.budget.gains import Gain, approximated, weight_of
from kestrelc.passes.approximate.calibrate.arguments import FITTED, Argument, surveyed
from kestrelc.passes.approximate.calibrate.observe import Samples
from kestrelc.passes.approximate.calibrate.ranges import averaged
from kestrelc.passes.options import Options

# The largest gain that was found is multiplied by this.
MARGIN = 8.0
# Errors that ripple across an interval add up like random ones, to this many deviations.
RIPPLE = 3.0
STARTS, CLIMBS = 4, 24
Sample = Mapping[str, Array]


def measured_gains(
    graph: TensorGraph, samples: Samples, options: Options, progress: Callable[[str], None]
) -> dict[Value, Gain]:
    probe = _Probe(graph, options)
    found = []
    for number, sample in enumerate(samples):
        progress(f"measuring gains on sample {number + 1} of {len(samples)}")
        found.append(probe.gains(sample, probe.values(sample)))
    table = np.array(found)
    typical = np.median(table[..., 1], 0).clip(1e-3 * table[..., 1].max(0) + 1e-300)

    def badness(gains: Array) -> float:
        return float(np.mean((gains[:, 1] / typical) ** 2))

    ranked = sorted(range(len(samples)), key=lambda index: -badness(found[index]))
    rng, largest = np.random.default_rng(0), table.max(0)
    for start in ranked[:STARTS]:
        progress("searching for larger gains")
        best, worst = samples[start], badness(found[start])
        for _ in range(CLIMBS):
            trial = probe.moved(best, samples[rng.choice(ranked)], rng)
            if probe.accepts(values := probe.values(trial)):
                gains = probe.gains(trial, values)
                largest = np.maximum(largest, gains)
                best, worst = (trial, badness(gains)) if badness(gains) > worst else (best, worst)
    return {site: Gain(*MARGIN * gains) for site, gains in zip(probe.sites, largest, strict=True)}


class _Probe:
    def __init__(self, graph: TensorGraph, options: Options) -> None:
        self.graph = graph
        self.outputs = {node: weight_of(node, options) for node in graph.find("output")}
        fits = [node for node in graph if approximated(node)]
        upstream = set(graph.needed_by([x for node in fits for x in node.args]))
        after: set[Value] = set()
        for node in graph:
            if approximated(node) or after.intersection(node.args):
                after.add(node)
        self.sites = [
            node
            for node in graph
            if node in upstream and node in after
            if approximated(node) or averaged(node) or len(graph.users(node)) > 1
        ]
        self.limits = [(node, (node["lo"], node["hi"])) for node in graph.find("guard")]
        self.limits += [
            (node.args[0], node.info.notes[Argument].range) for node in fits if node.op in FITTED
        ]
        # A function that is flat at every sample may be steep between them.
        self.least_slope = {x: surveyed(x).steepest / MARGIN for x in graph.find("function")}

    def values(self, sample: Sample) -> dict[Value, Tensor]:
        return {node: value for node, _, value in trace(self.graph, sample)}

    def accepts(self, values: Mapping[Value, Tensor]) -> bool:
        arrays = ((values[node].array, *ends) for node, ends in self.limits)
        return all(lo <= x.min() and x.max() <= hi for x, lo, hi in arrays)

    def gains(self, sample: Sample, values: Mapping[Value, Tensor]) -> Array:
        """[site, (aligned, independent)]"""
        rng = np.random.default_rng(0)
        nudges = {
            x: 1e-7 * rng.normal(size=values[x].array.shape) * values[x].array for x in self.sites
        }
        moves = {
            node: self.outputs[node] * np.abs(value.array - values[node].array)
            for node, _, value in trace(self.graph, sample, nudges)
            if node in self.outputs
        }
        # Each output takes part, through the one element of it that moved most.
        seeds = {
            x: self.outputs[x] * (np.arange(move.size) == move.argmax()).reshape(move.shape)
            for x, move in moves.items()
        }
        sizes = dict.fromkeys(self.sites, (0.0, 0.0))
        for node, gradient in gradients(self.graph, values, seeds, self._slopes):
            if node in sizes:
                sizes[node] = _sizes(node, gradient, values[node])
        return np.nan_to_num([*sizes.values()], nan=1e100).clip(None, 1e100)

    def _slopes(self, node: Value, slope: Array) -> Array:
        return np.asarray(np.copysign(np.abs(slope).clip(self.least_slope.get(node, 0)), slope))

    def moved(self, sample: Sample, other: Sample, rng: np.random.Generator) -> Sample:
        """Toward or away from `other`, or by noise of its size. Public inputs stay."""
        size, shaken = 0.6 * rng.random() ** 2 * rng.choice([-1, 1]), rng.random() < 0.5
        steps = {}
        for name in (node["name"] for node in self.graph.find("input")):
            apart = other[name] - sample[name]
            steps[name] = size * apart * (rng.normal(size=apart.shape) if shaken else 1)
        return {name: x + steps.get(name, 0) for name, x in sample.items()}


def _sizes(node: Value, gradient: Tensor, value: Tensor) -> tuple[float, float]:
    g = np.abs(gradient.array)
    if node.op == "softmax":
        # Errors in a row's weights are relative, and the inverse errs alike along the whole row.
        g = (g * value.array).sum(value.axes.index(node["axis"]))
    length = float(np.linalg.norm(g))
    return min(float(g.sum()), RIPPLE * length), length
