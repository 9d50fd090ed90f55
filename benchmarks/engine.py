"""Times the vector engine's kernels, key switches and bootstraps, under real encryption.

    python -m benchmarks.engine [kernels] [switching] [bootstrap]

R is the time of one OpenFHE rotation at ring 2^16 and 24 levels, on all the cores, measured in the
same run. So this needs OpenFHE.
"""

import math
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import median

import numba
import numpy as np

from benchmarks.processes import timed
from benchmarks.tables import Table
from benchmarks.workbench import VECTOR, Workbench, outline
from kestrelc.ir.chain import RELINEARIZE, SwitchingKey, galois_element
from kestrelc.ir.security import log_qp
from kestrelc.ir.spec import refreshed_level
from kestrelc.runtime.engines.openfhe_engine import OpenFHE
from kestrelc.runtime.vector import layout
from kestrelc.runtime.vector.arithmetic import Cipher, Combination
from kestrelc.runtime.vector.bootstrap import Bootstrap
from kestrelc.runtime.vector.kernels.modular import multiply_add
from kestrelc.runtime.vector.kernels.simd import WIDE, load, store
from kestrelc.runtime.vector.playback import Playback
from kestrelc.runtime.vector.ring import Ring, zero_rows
from kestrelc.runtime.vector.tape import Poly, Tape
from kestrelc.targets import TARGETS, primes
from kestrelc.targets.vector import bootstrap_outline

RING, LEVELS, CORES = 1 << 16, 24, numba.config.NUMBA_NUM_THREADS
# Floating-point operations in a butterfly and in a term of a sum, not counting reductions.
BUTTERFLY, TERM = 8, 4


def seconds_of(work, repeats: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return median(once() for _ in range(repeats))


def openfhe_seconds() -> dict[str, float]:
    """With 40-bit primes under one of 60, in 3 digits."""
    target = TARGETS["openfhe"]
    sketch = replace(outline(RING, LEVELS, 40, 60), target="openfhe")
    engine = OpenFHE(target.with_primes(target.sized(sketch, 3)))
    engine.generate_keys([1], conjugates=False)
    x = engine.encrypt(np.ones(2), LEVELS)
    square = engine.mul(x, x)
    return {
        "rotation": seconds_of(lambda: engine.rotate(x, 1), 40),
        "relinearisation": seconds_of(lambda: engine.relinearize(square), 40),
    }


@numba.njit
def _multiply_in_registers(at: int, rounds: int) -> None:
    x, a, b, c, d = load(at), load(at), load(at), load(at + 8), load(at + 8)
    for _ in range(rounds):
        (a, b), (c, d) = multiply_add(a, b, x, x), multiply_add(c, d, x, x)
    a, b = multiply_add(a, b, c, d)
    store(at, b)


def limits() -> tuple[float, float]:
    """Operations on doubles a second on one core, and bytes a second from memory on all."""
    numbers, rounds = np.random.default_rng(0).random(2 * WIDE), 10**7
    seconds = seconds_of(lambda: _multiply_in_registers(numbers.ctypes.data, rounds), 5)
    parts = [np.ones(1 << 26, np.int64) for _ in range(CORES)]
    with ThreadPoolExecutor(CORES) as pool:
        reading = seconds_of(lambda: list(pool.map(np.max, parts)), 9)
    return 2 * TERM * WIDE * rounds / seconds, sum(part.nbytes for part in parts) / reading


def kernels() -> None:
    (operations, _), table = limits(), Table()
    for bits in (40, 50):
        ring, rows = Ring(RING, primes.below(RING, bits, 1)), range(1)
        x = Poly(rows, RING, zero_rows(1, RING))
        x.memory[:] = np.random.default_rng(0).integers(-(2**38), 2**38, RING)
        for name in ("to_values", "to_coefficients"):
            tape = Tape(ring)
            for _ in range(200):
                getattr(tape, name)(x, rows)
            playback = Playback(tape, threads=1)
            seconds = seconds_of(lambda playback=playback: playback.run({}), 9) / 200
            least = BUTTERFLY * RING / 2 * math.log2(RING) / operations
            table.row(
                {
                    "One NTT": f"{name}, {bits} bits",
                    "Microseconds": 1e6 * seconds,
                    "The arithmetic alone": 1e6 * least,
                    "Share of the limit": least / seconds,
                }
            )


def least_seconds(tape: Tape, operations: float, bandwidth: float) -> tuple[float, float]:
    """For its arithmetic on all the cores, and for reading its keys from memory."""
    count = keys = 0.0
    for step in tape.steps:
        numbers, terms = (
            len(step.rows) * step.targets[0].size,
            [*(x for y in step.terms for x in y)],
        )
        if step.operation in (layout.FORWARD, layout.BACKWARD):
            count += numbers * BUTTERFLY / 2 * math.log2(step.targets[0].size)
        else:
            count += numbers * TERM * (len(terms) + len(step.converted))
            keys += 8 * numbers * sum(isinstance(y, Poly) and y.given for _, y in terms)
    return count / operations / CORES, keys / bandwidth


def switching() -> None:
    theirs, bounds, element, count = openfhe_seconds(), limits(), galois_element(1, RING), 10
    p = VECTOR.typical(outline(RING, LEVELS, 40, 50))
    bench, table = Workbench(p, [SwitchingKey(x, LEVELS) for x in (RELINEARIZE, element)]), Table()
    values = np.random.default_rng(0).uniform(-1, 1, p.slots)
    for name, rival in theirs.items():
        he, xs = bench.he, [bench.encrypt(values, LEVELS) for _ in range(count)]
        if name == "rotation":
            switched, exact = (
                (he.automorphisms([x], LEVELS, [element])[0] for x in xs),
                np.roll(values, -1),
            )
        else:
            squares = he.combine(LEVELS, [Combination(products=[(x, x)]) for x in xs])
            # The products are made once, and not timed.
            for poly in (poly for x in squares for poly in x.polys):
                poly.memory = zero_rows(len(poly.rows), RING)
            Playback(he.tape).run({})
            he.tape.steps.clear()
            switched, exact = (
                (he.relinearized([x], LEVELS)[0] for x in squares),
                2.0**40 * values**2,
            )
        results: list[Cipher] = [he.lowered([x])[0] for x in switched]
        arithmetic, memory = least_seconds(he.tape, *bounds)
        found = bench.run(*results, repeats=15)[-1].real
        assert np.abs(found - exact).max() < 1e-6 * np.abs(exact).max()
        seconds = median(bench.seconds) / count
        table.row(
            {
                "Operation": f"{name}, {p.digits} digits, log QP {log_qp(p)}",
                "Milliseconds": 1e3 * seconds,
                "OpenFHE": 1e3 * rival,
                "Times as fast": rival / seconds,
                "The arithmetic alone": 1e3 * arithmetic / count,
                "Reading the key alone": 1e3 * memory / count,
            }
        )


def bootstrap() -> None:
    bounds, table = limits(), Table()
    for slots in (RING // 2, 128):
        p, start = bootstrap_outline(outline(RING, slots=slots), 40, 18), time.perf_counter()
        bench = Workbench(p)
        keygen, uniform = (
            time.perf_counter() - start,
            np.random.default_rng(0).uniform(-1, 1, 2 * slots),
        )
        for real in (False, True):
            values = uniform[:slots] if real else uniform.view(complex)
            x = Bootstrap(bench.he, p, slots)(bench.encrypt(values, 2), 0, 0, real)
            arithmetic, memory = least_seconds(bench.he.tape, *bounds)
            error = (bench.run(x, repeats=7)[0] - values).view(float)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            rotation = timed(*YARDSTICK)["rotation"]
            table.row(
                {
                    "Slots": f"{slots} {'real' if real else 'complex'}",
                    "Seconds": median(bench.seconds),
                    "R": median(bench.seconds) / rotation,
                    "Levels left": refreshed_level(p) - p.bootstrapping.input_level,
                    "Bits": -math.log2(np.abs(error).max()),
                    "log QP": log_qp(p),
                    "Keys, GB": VECTOR.key_bytes(p, bench.demand).sent / 1e9,
                    "Making them, seconds": keygen,
                    "Peak GB": peak,
                    "The arithmetic alone": arithmetic,
                    "Reading keys alone": memory,
                }
            )
        del bench


# In a process of its own, so that OpenFHE's memory is not counted as ours.
YARDSTICK = "-c", "import json, benchmarks.engine as e; print(json.dumps(e.openfhe_seconds()))"

if __name__ == "__main__":
    parts = {part.__name__: part for part in (kernels, switching, bootstrap)}
    for part in sys.argv[1:] or parts:
        parts[part]()
