"""kestrelc.compile, and what a Program does."""

import subprocess
import sys

import networkx as nx
import numpy as np
import pytest

import kestrelc
from kestrelc.program.inputs import size_in_bytes
from kestrelc.runtime.engines.simulator import Simulator
from tests.deploy.small_attention import (
    ENGINES,
    SOURCE,
    TOLERANCE,
    error_of,
    high_scores,
    sample,
    stack,
)

UNPROMISED = SOURCE.replace(" in [-1, 1]", "").replace(" in [-0.6, 0.6]", "")


def test_importing_is_lazy():
    code = "import sys, kestrelc.cli; print('numpy' in sys.modules, 'rich' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"False"] * 2


def test_every_exported_name_exists():
    assert all(getattr(kestrelc, name) for name in kestrelc.__all__)
    assert not hasattr(kestrelc, "no_such_name")


@pytest.mark.parametrize("engine", [*ENGINES, "sim"])
def test_run_and_reference(engine, small_program):
    as_lists = {name: array.tolist() for name, array in sample(3).items()}
    assert 0 < error_of(small_program.run(as_lists, engine), sample(3)) <= TOLERANCE
    assert error_of(small_program.reference(as_lists), sample(3)) < 1e-14


def test_keys_are_made_once(ours, monkeypatch):
    made, generate = [], Simulator.generate_keys
    monkeypatch.setattr(Simulator, "generate_keys", lambda *a: made.append(generate(*a)))
    program = kestrelc.load(ours.program)
    program.run(sample(0), "sim")
    program.check([sample(1), sample(2)])
    assert len(made) == 1


def test_a_refusal_does_not_spoil_the_next_run(small_program):
    with pytest.raises(kestrelc.OutOfRangeError):
        small_program.run(high_scores())
    assert error_of(small_program.run(sample(0)), sample(0)) <= TOLERANCE


def test_every_form_of_calibration_gives_one_program(tmp_path):
    samples = [sample(seed) for seed in range(32)]
    np.savez(tmp_path / "samples.npz", **stack(samples))
    saved = set()
    for form in (samples, stack(samples), tmp_path / "samples.npz"):
        program = kestrelc.compile_source(UNPROMISED, calibrate=form, insecure=True)
        saved.add(program.save(tmp_path / "a.kc")[0].read_bytes())
    assert len(saved) == 1


@pytest.mark.parametrize(
    ("calibrate", "message"),
    [
        ("absent.npz", "no such file"),
        ([], "empty"),
        ([{"q": 1}], "missing 'k'"),
        (np.zeros((8, 2, 4)), "found a ndarray"),
    ],
)
def test_bad_calibration_is_a_compile_error(calibrate, message):
    with pytest.raises(kestrelc.CompileError, match=message):
        kestrelc.compile_source(UNPROMISED, calibrate)


def test_check_counts_refusals_and_attributes_the_worst_error():
    # With no values to average, the approximations have nothing to spoil.
    blank = sample(0) | {"v": np.zeros((3, 4))}
    coarse = kestrelc.compile_source(SOURCE, insecure=True, tolerance=0.2, exp_degree=1)
    result = coarse.check([blank] * 10 + [sample(1), blank, high_scores()])
    assert (result.samples, result.refused, list(result.refusals)) == (13, 1, [12])
    assert result.worst_sample == 10
    assert {"exp", "inverse", "noise"} <= result.error_by_source.keys()
    assert result.error_by_source["exp"] > 1e-5
    assert result.max_abs_error <= sum(result.error_by_source.values()) * 1.1


def test_graphs_come_from_sources_only(small_program, ours):
    graph = small_program.graph("mask_after_exp")
    assert nx.is_directed_acyclic_graph(graph) and "output" in dict(graph.nodes("op")).values()
    with pytest.raises(kestrelc.KestrelError, match=r"choose from .*mask_after_exp"):
        small_program.graph("mask")
    with pytest.raises(kestrelc.KestrelError, match=r"\.kdsl"):
        kestrelc.load(ours.program).graph("parse")


def test_the_machine_factor_scales_plans_and_not_files(small_program, tmp_path, monkeypatch):
    saved, seconds = set(), []
    for factor in (1.0, 3.0):
        monkeypatch.setattr("kestrelc.program.compiled.machine_factor", lambda _, f=factor: f)
        plan = small_program.plan
        seconds.append([part["predicted_seconds"] for part in (plan, *plan["stages"])])
        saved.add(small_program.save(tmp_path / "a.kc")[0].read_bytes())
    assert seconds[1] == pytest.approx(3 * np.array(seconds[0])) and len(saved) == 1


@pytest.mark.parametrize(
    ("text", "size"), [("8G", 8 << 30), ("1.5gb", 3 << 29), ("512 MiB", 1 << 29), ("100", 100)]
)
def test_sizes(text, size):
    assert size_in_bytes(text) == size
