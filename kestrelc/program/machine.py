"""How fast this machine is, relative to the one that each target's costs were fitted on.

A factor changes the predicted times that are shown, and never a plan.
"""

import statistics
from pathlib import Path

import platformdirs

from kestrelc.runtime.engines import openfhe_loads
from kestrelc.runtime.files.atomic import replacing
from kestrelc.targets import TARGETS

# It is deep enough for a middling ring, and has as many products as rotations.
_TRIAL = """axis t = 64, d = 64
input x[t, d] in [-1, 1]
y = tanh(2 * x)
output out[t] = sum(tanh(2 * y * y - 1), d)
"""


def _stored(target: str) -> Path:
    """The number changes with the cost model, since a factor means nothing beside another."""
    return platformdirs.user_cache_path("kestrelc") / f"speed-3-{target}.txt"


def machine_factor(target: str) -> float:
    """1 until the machine has been measured."""
    try:
        return float(_stored(target).read_text())
    except (OSError, ValueError):
        return 1.0


def _measure(target: str) -> float:
    from kestrelc.program.loading import compile_source

    program = compile_source(_TRIAL, target=target, tolerance=1e-2)
    # The first request pays for its memory, and so does the prediction.
    _, *warm = (program.measure().eval_seconds for _ in range(6))
    predicted: float = program.executable.plan["predicted_seconds"] / (1 + TARGETS[target].paging)
    factor = statistics.median(warm) / predicted
    _stored(target).parent.mkdir(parents=True, exist_ok=True)
    with replacing(_stored(target)) as stream:
        stream.write(f"{factor:.3f}\n".encode())
    return factor


def measure_machine() -> float:
    """Stores and returns the vector engine's factor. It stores OpenFHE's too, if that loads."""
    if openfhe_loads():
        _measure("openfhe")
    return _measure("vector")
