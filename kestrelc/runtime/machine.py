"""How fast this machine is, relative to the one that the cost model was fitted on.

The factor changes the predicted times that are shown, and never a plan.
"""

import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np
import platformdirs

from kestrelc.ir.chain import with_digits, with_primes
from kestrelc.ir.cost import Costs
from kestrelc.ir.spec import Parameters
from kestrelc.runtime.atomic import replacing
from kestrelc.runtime.dataflow import Dataflow
from kestrelc.runtime.engines import ENGINES, default_engine
from kestrelc.runtime.engines.protocol import Ciphertext


def _stored() -> Path:
    """The number changes with the cost model, since a factor means nothing beside another."""
    return platformdirs.user_cache_path("kestrelc") / "speed-2.txt"


def machine_factor() -> float:
    """1 until the machine has been measured."""
    try:
        return float(_stored().read_text())
    except (OSError, ValueError):
        return 1.0


def measure_machine() -> float:
    """Times the default engine on a middling ring, and stores the result."""
    p = with_primes(with_digits(Parameters(1 << 15, 1 << 14, 12, 40, 45, 1, 1, (), 128), 3))
    engine, ratios = ENGINES[default_engine()](p), []
    engine.generate_keys([1], conjugates=False)

    def square_and_rotate(x: Ciphertext) -> None:
        engine.rescale(engine.rotate(engine.relinearize(engine.mul(x, x)), 1))

    def seconds_each(x: Ciphertext) -> float:
        start, count = time.perf_counter(), 4 * engine.workers
        with Dataflow(engine.workers, engine.share_cores) as flow:
            for _ in range(count):
                flow.issue(partial(square_and_rotate, x))
        return (time.perf_counter() - start) / count

    for level in (4, 8, 12):
        x, costs = engine.encrypt(np.ones(p.slots), level), Costs(p, level)
        seconds = statistics.median(seconds_each(x) for _ in range(5))
        ratios.append(seconds / (costs.mul + 2 * costs.key_switch + costs.rescale))
    factor = statistics.mean(ratios)
    _stored().parent.mkdir(parents=True, exist_ok=True)
    with replacing(_stored()) as stream:
        stream.write(f"{factor:.3f}\n".encode())
    return factor
