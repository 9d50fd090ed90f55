"""Runs the program on one sample at a time, and keeps only what the intervals need."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from kestrelc.errors import CompileError
from kestrelc.ir.evaluate import trace
from kestrelc.ir.tensor import Array, Tensor
from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.passes.approximate.calibrate.intervals import Widening
from kestrelc.passes.approximate.calibrate.shift import ScoreRecord, features
from kestrelc.passes.approximate.masks import MASKING

Samples = Sequence[Mapping[str, Array]]


@dataclass
class Observations:
    # Each sample's least and greatest element.
    extremes: dict[Value, list[tuple[float, float]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    # Every sample of each base of a power. Those are thin: a variance, or a sum.
    bases: dict[Value, list[Array]] = field(default_factory=lambda: defaultdict(list))
    scores: dict[Value, ScoreRecord] = field(default_factory=dict)


def observe(
    graph: TensorGraph, samples: Samples, widening: Widening, progress: Callable[[str], None]
) -> Observations:
    watched, seen = graph.rewrite(), Observations()
    original = dict(zip(watched, graph, strict=True))
    probes = {}
    for node in watched.find("softmax"):
        picks = features(watched, node.args[1], node["axis"], node["row"])
        probe = watched.intern("guard", [*node.args, *picks], {"of": node.id}, node.args[0].info)
        seen.scores[original[node]] = probes[probe] = ScoreRecord.of(graph, node, widening)
    for number, sample in enumerate(samples):
        progress(f"calibrating on sample {number + 1} of {len(samples)}")
        for node, operands, value in trace(watched, sample):
            if node in probes:
                probes[node].add(operands[0], operands[1], operands[2:])
            elif node in original and node.op != "const":
                _record(seen, original[node], operands, value, number)
    return seen


def _record(seen: Observations, node: Value, operands: list[Tensor], x: Tensor, at: int) -> None:
    extremes = float(x.array.min()), float(x.array.max())
    if node.info.secret and not np.isfinite(extremes).all():
        raise CompileError(f"this is not finite on calibration sample {at}", node.info.span)
    seen.extremes[node].append(extremes)
    if node.op == "power":
        seen.bases[node].append(operands[0].array)


def check_promises(source: TensorGraph, samples: Samples) -> None:
    """Raises if a sample breaks a promise. Masked scores promise nothing."""
    promised = source.rewrite(lambda _, node, args: args[0] if node.op == "output" else None)
    for number, sample in enumerate(samples if source.find("promise") else ()):
        for node, _, value in trace(promised, sample):
            if node.op != "promise":
                continue
            values, subject = value.array, node.args[0]
            broken = (values < node["lo"]) | (values > node["hi"])
            if subject.args:
                broken &= values > MASKING
            if broken.any():
                raise CompileError(
                    f"{subject.info.name or 'this value'} reaches {values[broken].flat[0]:.6g} in"
                    f" calibration sample {number}, outside its promised range"
                    f" [{node['lo']:g}, {node['hi']:g}]",
                    node.info.span,
                    "widen the promise, or remove it and let calibration choose the range",
                )
