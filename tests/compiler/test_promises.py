"""A quick part of benchmarks.random_programs, and proof that it notices what it looks for."""

import signal
import time

import numpy as np
import pytest

import kestrelc
from benchmarks.random_programs import trial
from benchmarks.random_programs.case import pick
from benchmarks.random_programs.generator import generate
from benchmarks.random_programs.workers import Lost, results
from benchmarks.random_programs.writer import WEIGHTS_FILE
from kestrelc.frontend import parse_source
from kestrelc.ir.evaluate import evaluate

# A small program that has calibration samples.
SMALL = 16


@pytest.mark.parametrize("seed", range(20))
def test_no_wrong_answer_is_accepted(seed):
    verdict = trial.judge_seed(seed)
    assert not verdict.failures, f"python -m benchmarks.random_programs --show {seed}"
    # A compiler that refused everything would never be wrong.
    assert verdict.accepted, verdict.refusal


def test_the_generator_and_the_parser_agree_on_what_a_source_means(tmp_path):
    for seed in range(150):
        case = generate(seed)
        np.savez(tmp_path / WEIGHTS_FILE, **case.weights)
        batch = case.draw(np.random.default_rng(seed), 1)
        inputs = {name: np.asarray(x) for name, x in pick(batch, 0).items()}
        parsed = evaluate(parse_source(case.source, directory=tmp_path), inputs)
        for name, exact in pick(case.reference(batch), 0).items():
            assert np.allclose(parsed[name], exact, atol=1e-6), f"seed {seed}\n{case.source}"


@pytest.mark.parametrize("off_by", [0.1, np.nan])
def test_a_wrong_answer_is_a_miss(monkeypatch, off_by):
    run = kestrelc.Program.run

    def wrong(*args, **options):
        return {name: x + off_by for name, x in run(*args, **options).items()}

    case, rng = generate(SMALL), np.random.default_rng(0)
    program, verdict = kestrelc.compile_source(case.source, case.samples), trial.Verdict()
    judged = trial.Trial(case, program, verdict, rng)
    judged.error_of(pick(case.samples, 0))
    assert not verdict.failures
    monkeypatch.setattr(kestrelc.Program, "run", wrong)
    judged.error_of(pick(case.samples, 0))
    assert set(verdict.failures) == {trial.MISS}


@pytest.mark.parametrize(
    ("owner", "call", "error", "kinds"),
    [
        (kestrelc, "compile_source", kestrelc.CompileError("too deep"), set()),
        (kestrelc, "compile_source", kestrelc.CompileError("internal error: x"), {trial.INTERNAL}),
        (kestrelc, "compile_source", KeyError("tile"), {trial.CRASH}),
        (kestrelc.Program, "run", kestrelc.KestrelError("no"), {trial.CRASH}),
        (kestrelc.Program, "run", kestrelc.OutOfRangeError("no"), {trial.SAMPLE, trial.EXAMPLE}),
    ],
)
def test_only_clean_refusals_pass(monkeypatch, owner, call, error, kinds):
    def fail(*args, **options):
        raise error

    monkeypatch.setattr(owner, call, fail)
    assert set(trial.judge_seed(SMALL).failures) == kinds


def test_a_hang_or_a_hard_crash_loses_only_its_own_task():
    assert dict(results(time.sleep, [600, 0], 1, 3)) == {600: Lost(None), 0: None}
    fatal, harmless = signal.SIGKILL, signal.SIGCONT
    found = dict(results(signal.raise_signal, [fatal, harmless], 1, 60))
    assert found == {fatal: Lost(-fatal), harmless: None}
