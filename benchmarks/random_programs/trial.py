"""Holds the compiler to its promises on one program, through the public API alone."""

import tempfile
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import kestrelc
from benchmarks.random_programs.case import batch_of, pick
from benchmarks.random_programs.generator import generate
from benchmarks.random_programs.search import Search
from benchmarks.random_programs.writer import WEIGHTS_FILE

SLOWEST_REFUSAL = 30
MISS, CRASH, HANG, INTERNAL, SLOW, SAMPLE, EXAMPLE = KINDS = (
    "miss",
    "crash",
    "hang",
    "internal error",
    "slow refusal",
    "own sample refused",
    "example refused",
)


@dataclass
class Verdict:
    compiled: bool = False
    refusal: str | None = None  # the compiler's message
    compile_seconds: float = 0.0
    error_bound: str | None = None
    attempts: int = 0
    accepted: int = 0
    worst: float = 0.0  # error over tolerance
    failures: dict = field(default_factory=dict)  # by kind: a line, and then any details


def judge_seed(seed, engine="sim", target="vector", effort=1):
    return judge(generate(seed), np.random.default_rng([seed, 1]), engine, target, effort)


def judge(case, rng, engine="sim", target="vector", effort=1):
    verdict = Verdict()
    try:
        if program := _compile(case, target if engine == "sim" else engine, verdict):
            Trial(case, program, verdict, rng).run(engine, effort)
    except Exception as error:
        first_line = f"{type(error).__name__}: {error}".splitlines()[0]
        verdict.failures[CRASH] = f"{first_line}\n{traceback.format_exc()}"
    return verdict


def _compile(case, target, verdict):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, WEIGHTS_FILE), **case.weights)
        start = time.perf_counter()
        try:
            program = kestrelc.compile_source(
                case.source, case.samples, directory=folder, target=target, **case.options
            )
        except kestrelc.CompileError as error:
            verdict.compile_seconds = seconds = time.perf_counter() - start
            verdict.refusal = error.message
            if "internal error" in str(error):
                verdict.failures[INTERNAL] = f"{error.message}\n{traceback.format_exc()}"
            if seconds > SLOWEST_REFUSAL:
                verdict.failures[SLOW] = f"after {seconds:.0f} s, {error.message}"
            return None
    verdict.compiled, verdict.compile_seconds = True, time.perf_counter() - start
    verdict.error_bound = program.plan.get("error_bound")
    return program


class Trial:
    def __init__(self, case, program, verdict, rng):
        self.case, self.program, self.verdict, self.rng = case, program, verdict, rng

    def run(self, engine, effort):
        # Large rings are slow to simulate. A count of attempts, unlike a time, can be repeated.
        effort *= int(np.clip(2**16 // self.program.plan["ring_dim"], 1, 4))
        search, samples = Search(self.case, self.error_of, self.rng), self._telling(2 * effort)
        for sample in samples:
            if (error := self.error_of(sample, own=True)) is not None:
                search.accepted.append((error, sample))
        self._run_example()
        search.run(effort)
        if engine != "sim":
            for sample in samples[:1]:
                self.error_of(sample, engine, own=True)
            for inputs in (*search.worst(3), search.wild()):
                self.error_of(inputs, engine)

    def error_of(self, inputs, engine="sim", own=False):
        """The error over the tolerance, or None for a refusal. `own` marks a calibration sample."""
        self.verdict.attempts += 1
        try:
            outputs = self.program.run(inputs, engine=engine)
        except kestrelc.OutOfRangeError as refusal:
            if own:
                self.verdict.failures.setdefault(SAMPLE, f"on {engine}, {refusal}\n{inputs}")
            return None
        self.verdict.accepted += 1
        exact = pick(self.case.reference(batch_of([inputs])), 0)
        error = max(_distance(outputs[n], x) for n, x in exact.items())
        error /= self.case.options["tolerance"]
        if error > max(1, self.verdict.worst):
            self.verdict.failures[MISS] = (
                f"{error:.3g} times the tolerance on {engine}, for"
                f" {'a calibration sample' if own else 'a searched input'}\n"
                f"input {inputs}\ngives {outputs}\nand should give {exact}"
            )
        self.verdict.worst = max(self.verdict.worst, error)
        return error

    def _telling(self, count):
        """The steepest sample, both ends and the middle, and those that set the most extremes."""
        if not (samples := self.case.samples):
            return []
        ends = self.case.extremes(samples)
        holders = np.bincount([*ends[:, 0::2].argmax(0), *ends[:, 1::2].argmin(0)])
        chosen = [self.case.gains(samples, self.rng).argmax(), 0, len(ends) // 2, len(ends) - 1]
        chosen += [at for at in np.argsort(-holders, kind="stable")[:count] if holders[at]]
        return [pick(samples, at) for at in dict.fromkeys(chosen)]

    def _run_example(self):
        try:
            outputs = self.program.run(engine="sim")
        except kestrelc.OutOfRangeError as refusal:
            self.verdict.failures[EXAMPLE] = str(refusal)
            return
        if not all(np.isfinite(x).all() for x in outputs.values()):
            self.verdict.failures.setdefault(MISS, f"the example is not finite\n{outputs}")


def _distance(got, exact):
    """Infinite for a wrong shape, and for an answer where the source has none."""
    if np.shape(got) != exact.shape or not (np.isfinite(got) & np.isfinite(exact)).all():
        return np.inf
    return float(np.abs(got - exact).max())
