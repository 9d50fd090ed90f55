"""An input that a program accepts, for a run that is given none."""

import numpy as np

from kestrelc.ir.evaluate import trace
from kestrelc.ir.tensor import LOGICAL, Array, outside_shape
from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.passes.calibrate.observe import Samples

ATTEMPTS = 12


def example_input(calibrated: TensorGraph, samples: Samples) -> dict[str, Array]:
    """A calibration sample, or else a draw from the promised ranges that keeps every promise."""
    if samples:
        return dict(samples[0])
    rng = np.random.default_rng(0)

    def draw(node: Value, spread: float) -> Array:
        shape = outside_shape(node["dims"], calibrated.sizes)
        lo, hi = node.info.range or (0, 1)
        if node.op == "public" and all(x.op in (*LOGICAL, "guard") for x in calibrated.users(node)):
            return np.where(rng.random(shape) < 0.75, hi, lo).astype(float)
        return np.asarray((lo + hi) / 2 + spread * (hi - lo) * rng.uniform(-0.5, 0.5, shape))

    for attempt in range(ATTEMPTS):
        arrays = {x["name"]: draw(x, 0.7**attempt) for x in calibrated.find("input", "public")}
        guarded = (
            (node, x.array) for node, _, x in trace(calibrated, arrays) if node.op == "guard"
        )
        if all(node["lo"] <= x.min() and x.max() <= node["hi"] for node, x in guarded):
            break
    return arrays
