"""Tries a finished plan on its calibration samples, before anyone gets it.

Every sample runs through the plan's polynomials and guards in float64, against the source as
parsed, with the predicted noise added. The two that come nearest to failing then run through the
instructions themselves, on the simulator, unless that would outweigh the rest of compiling.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from kestrelc.errors import CompileError, OutOfRangeError
from kestrelc.ir.evaluate import evaluate, trace
from kestrelc.ir.executable import Executable
from kestrelc.ir.tensor import Array
from kestrelc.passes.approximate.calibrate.intervals import Fence
from kestrelc.passes.approximate.calibrate.observe import Samples
from kestrelc.runtime.engines.simulator import Simulator
from kestrelc.runtime.evaluation.interpreter import interpreter
from kestrelc.runtime.parties.session import Session, silent

# Instructions times slots: about two seconds of simulating.
MOST_SIMULATED = 1 << 27


@dataclass(frozen=True)
class Failure:
    """A sample that is refused, or else misses the tolerance."""

    refused: bool
    text: str


def trial(
    executable: Executable, samples: Samples, progress: Callable[[str], None]
) -> Failure | None:
    plan, spec = executable.plan, executable.client
    room = (
        plan["tolerance"] - plan["error_by_source"]["noise"] - plan["error_by_source"]["rounding"]
    )
    errors, strains = [], []
    for number, sample in enumerate(samples):
        progress(f"trying the plan on sample {number + 1} of {len(samples)}")
        outputs, strain = {}, -np.inf
        for node, _, value in trace(executable.fitted, sample):
            if node.op == "output":
                outputs[node["name"]] = value.to_outside(node["dims"], spec.sizes)
            elif node.op == "guard":
                if not (own := Fence.of(node).strain(value.array)) <= 1:
                    return Failure(True, f"sample {number} is refused for {node['what']}")
                strain = max(strain, own) if node.args[0].args else strain
        errors.append(_error(executable, sample, outputs))
        strains.append(strain)
        if errors[-1] > room:
            return Failure(False, f"sample {number} is off by {errors[-1]:.3g}")
    work = spec.parameters.slots * sum(len(stage.instructions) for stage in executable.stages)
    if not samples or work > MOST_SIMULATED:
        return None
    session = Session(
        spec, Simulator(spec.parameters), lambda x: interpreter(executable, x), silent
    )
    for number in {int(np.argmax(errors)), int(np.argmax(strains))}:
        try:
            error = _error(executable, samples[number], session.run(samples[number])[0])
        except OutOfRangeError as refusal:
            return Failure(True, f"sample {number} is refused: {refusal.message}")
        if error > plan["tolerance"]:
            return Failure(False, f"sample {number} is off by {error:.3g}")
    return None


def _error(
    executable: Executable, sample: Mapping[str, Array], found: Mapping[str, Array]
) -> float:
    """Counted in the tightest of the outputs' tolerances."""
    exact, plan = evaluate(executable.reference, sample), executable.plan
    if not all(np.isfinite(x).all() for x in exact.values()):
        raise CompileError(
            "the source is not finite in float64 on a calibration sample",
            hint="look for a division by zero, or for exp(x) where exp(x - max(x, s)) is meant",
        )
    shares = [
        np.abs(found[name] - exact[name]).max() / most for name, most in plan["tolerances"].items()
    ]
    return float(np.nan_to_num(np.max(shares), nan=np.inf) * plan["tolerance"])
