"""Measures a program against float64, on one input or on many."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from kestrelc.errors import OutOfRangeError
from kestrelc.ir.evaluate import error_by_source, evaluate
from kestrelc.ir.executable import Executable
from kestrelc.ir.tensor import Array
from kestrelc.program.refusals import explaining
from kestrelc.runtime.parties.session import Progress, Session

# Attributing one sample's error takes several float64 evaluations of the whole program.
ATTRIBUTED_SAMPLES = 8


@dataclass(frozen=True)
class Measurement:
    outputs: dict[str, Array] = field(repr=False)
    engine: str
    eval_seconds: float
    max_abs_error: float
    # The largest share of its own tolerance that any output's error takes.
    tolerance_used: float


@dataclass(frozen=True)
class CheckResult:
    engine: str
    samples: int
    refused: int
    # Over the accepted samples. None if there were none.
    max_abs_error: float | None
    worst_sample: int | None
    error_by_source: dict[str, float]
    # Why each refused sample was refused, by its index.
    refusals: dict[int, str]
    tolerance_used: float


def measure(executable: Executable, session: Session, sample: Mapping[str, Array]) -> Measurement:
    with explaining(executable, sample):
        outputs, seconds = session.run(sample)
    exact, plan = evaluate(executable.reference, sample), executable.plan
    # NaN would pass for small in any comparison with the tolerance.
    gaps = {name: float(np.abs(y - exact[name]).max()) for name, y in outputs.items()}
    errors = {name: np.inf if np.isnan(gap) else gap for name, gap in gaps.items()}
    tolerances = plan.get("tolerances") or dict.fromkeys(errors, plan["tolerance"])
    used = max(error / tolerances[name] for name, error in errors.items())
    return Measurement(outputs, session.engine.name, seconds, max(errors.values()), used)


def check(
    executable: Executable,
    session: Session,
    samples: Sequence[Mapping[str, Array]],
    progress: Progress,
) -> CheckResult:
    refusals: dict[int, str] = {}
    worst: list[tuple[int, Measurement]] = []
    used = 0.0
    for index, sample in enumerate(samples):
        progress(f"checking sample {index + 1} of {len(samples)}")
        try:
            worst.append((index, measure(executable, session, sample)))
            used = max(used, worst[-1][1].tolerance_used)
        except OutOfRangeError as refusal:
            refusals[index] = refusal.message
        worst = sorted(worst, key=lambda entry: -entry[1].max_abs_error)[:ATTRIBUTED_SAMPLES]
    progress("attributing the error")
    errors = [error_by_source(executable.fitted, samples[i], run.outputs) for i, run in worst]
    by_source = {name: max(each[name] for each in errors) for first in errors[:1] for name in first}
    return CheckResult(
        engine=session.engine.name,
        samples=len(samples),
        refused=len(refusals),
        max_abs_error=worst[0][1].max_abs_error if worst else None,
        worst_sample=worst[0][0] if worst else None,
        error_by_source=by_source,
        refusals=refusals,
        tolerance_used=used,
    )
