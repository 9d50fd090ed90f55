"""A seed gives a program, its options and its calibration samples."""

import numpy as np

from benchmarks.random_programs import attention, exact, fitted
from benchmarks.random_programs.case import pick, rows
from benchmarks.random_programs.terms import AXES
from benchmarks.random_programs.writer import Writer

# A step, and how much of the program's depth it uses.
STEPS = [(step, 1) for step in fitted.STEPS]
STEPS += [(attention.softmax, 2), (attention.attention, 2), (fitted.classifier, 2)] * 3
STEPS += [(attention.offset_softmax, 2)] + [(attention.stacked, 4)] * 6
DEPTHS = {0: 0.04, 1: 0.24, 2: 0.38, 3: 0.19, 4: 0.11, 5: 0.02, 6: 0.015, 8: 0.005}
TOLERANCES = [1e-2, 1e-2, 1e-3, 1e-3, 1e-3, 1e-3, 1e-3, 1e-4]


def generate(seed):
    rng = np.random.default_rng(seed)
    sizes = {axis: int(rng.integers(1, 4 if axis == "h" else 9)) for axis in AXES}
    sizes["s"] = sizes["t"]
    ranges = rng.choice(["samples", "both", "promises"], p=[0.5, 0.3, 0.2])
    options = {"tolerance": float(rng.choice(TOLERANCES))}
    w = Writer(rng, sizes, options, str(ranges), loads=rng.random() < 0.5)
    _write_outputs(w, _write_body(w))
    if ranges != "promises":
        samples = pick(w.trials, slice(w.pick([16, 64, 64, 128, 128])))
        w.case.samples = pick(samples, _adverse_order(w, samples))
    return w.case


def _write_body(w):
    depth = w.rng.choice(list(DEPTHS), p=list(DEPTHS.values()))
    steps = [w.pick(exact.STEPS) for _ in range(w.rng.integers(0 if depth else 1, 4))]
    while depth:
        step, cost = w.pick([(step, cost) for step, cost in STEPS if cost <= depth])
        steps.append(step)
        depth -= cost
    if w.loads:
        steps.append(w.pick([exact.project, exact.project, exact.gain_and_bias]))
    x = w.input(w.pick(["", "d", "d", "s", "td", "td", "td", "ts", "htd"]))
    for index in w.rng.permutation(len(steps)):
        w.earlier.append(x)
        x = w.let(steps[index](w, x))
    return x


def _write_outputs(w, last):
    others = [w.pick(w.earlier) for _ in range(w.pick([0, 0, 0, 1, 1, 2]))]
    for x in (last, *others):
        # The tolerance is absolute: a tiny output could not miss it, and a huge one can seldom meet
        # it. A few are huge all the same, and must be met or refused.
        if w.chance(0.03):
            x = x * w.between(1e2, 1e6)
        elif not 0.3 < w.peak(x) < 10:
            x = w.scaled(x, w.between(1, 10))
        w.output(x)


def _adverse_order(w, samples):
    """Orders in which the first samples say little about the rest."""
    first = rows(next(iter(samples.values())))
    gains = w.case.gains(samples, w.rng)
    keys = [np.arange(len(first)), first.mean(1), np.abs(first).max(1), gains, gains]
    return np.argsort(w.pick(keys), kind="stable")
