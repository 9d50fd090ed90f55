"""Measures a program against float64, on one input or on many."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from kestrelc.errors import OutOfRangeError
from kestrelc.ir.evaluate import error_by_source, evaluate, largest_difference
from kestrelc.ir.executable import Executable
from kestrelc.ir.tensor import Array
from kestrelc.runtime.session import Progress, Session

# Attributing one sample's error takes several float64 evaluations of the whole program.
ATTRIBUTED_SAMPLES = 8


@dataclass(frozen=True)
class Measurement:
    outputs: dict[str, Array] = field(repr=False)
    engine: str
    eval_seconds: float
    max_abs_error: float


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


def measure(executable: Executable, session: Session, sample: Mapping[str, Array]) -> Measurement:
    outputs, seconds = session.run(sample)
    error = largest_difference(outputs, evaluate(executable.reference, sample))
    # NaN would pass for small in any comparison with the tolerance.
    return Measurement(outputs, session.engine.name, seconds, np.inf if np.isnan(error) else error)


def check(
    executable: Executable,
    session: Session,
    samples: Sequence[Mapping[str, Array]],
    progress: Progress,
) -> CheckResult:
    refusals: dict[int, str] = {}
    worst: list[tuple[int, Measurement]] = []
    for index, sample in enumerate(samples):
        progress(f"checking sample {index + 1} of {len(samples)}")
        try:
            worst.append((index, measure(executable, session, sample)))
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
    )
