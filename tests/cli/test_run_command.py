"""kestrelc run, check and tune."""

import json
import time
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import kestrelc
from kestrelc.runtime.engines.simulator import Simulator
from tests.deploy.small_attention import SOURCE, TOLERANCE, error_of, sample, tree


@pytest.mark.parametrize("file", ["attn.kdsl --insecure", "attn.kc", "attn.c"])
def test_run_measures_and_writes_the_outputs(file, cli):
    cli("attn.kc -o attn.c")
    status, out, err = cli(f"run {file} --input x.npz --output y.npz --json")
    result = json.loads(out)
    assert (status, result["engine"], result["simulated"]) == (0, "vector", False)
    assert result["max_abs_error"] == pytest.approx(error_of(np.load("y.npz"), sample(0)))
    assert result["max_abs_error"] <= TOLERANCE and result["eval_seconds"] > 0
    assert result["insecure"] and "INSECURE" in err
    assert b"INSECURE" in zipfile.ZipFile("y.npz").comment


def test_a_simulated_run_says_so_and_repeats(cli, project, monkeypatch):
    status, out, _ = cli("run attn.kc --engine sim --output y.npz")
    assert status == 0 and "SIMULATED" in out and b"SIMULATED" in zipfile.ZipFile("y.npz").comment
    first = tree(project)
    monkeypatch.setattr(time, "time", lambda: 2e9)
    cli("run attn.kc --engine sim --output y.npz")
    assert tree(project) == first


def test_eval_seconds_is_the_servers_time_alone(cli, monkeypatch):
    clock = [0.0]

    def costing(method, seconds):
        def timed(*arguments):
            clock[0] += seconds
            return method(*arguments)

        return timed

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    for name, seconds in {"generate_keys": 1e6, "encrypt": 1e6, "decrypt": 1e6, "mul": 1}.items():
        monkeypatch.setattr(Simulator, name, costing(getattr(Simulator, name), seconds))
    assert 1 <= json.loads(cli("run attn.kc --engine sim --json").out)["eval_seconds"] < 1e6


def test_an_output_may_be_called_file(cli, project):
    (project / "attn.kdsl").write_text(SOURCE.replace("output out", "output file"))
    assert cli("run attn.kdsl --insecure --engine sim --output y.npz").status == 0
    assert np.load("y.npz")["file"].shape == (2, 4)


def test_a_refusal_exits_with_3_and_keeps_the_old_output(cli, project):
    (project / "y.npz").write_bytes(b"old")
    status, out, err = cli("run attn.kc --input high.npz --output y.npz")
    assert (status, out) == (3, "") and "refused" in err and "score" in err
    assert (project / "y.npz").read_bytes() == b"old"


def test_a_wrong_array_exits_with_1(cli):
    np.savez("x.npz", **sample(0) | {"k": np.zeros((4, 3))})
    status, _, err = cli("run attn.kc --input x.npz")
    assert status == 1 and "(4, 3)" in err and "(3, 4)" in err


@pytest.mark.parametrize(
    "line", ["run attn.kc --engine sim -o y.npz", "check attn.kc --input x.npz"]
)
def test_an_error_above_the_tolerance_exits_with_1(line, cli, project):
    executable = kestrelc.load("attn.kc").executable
    strict = replace(executable, plan=executable.plan | {"tolerances": {"out": 1e-12}})
    kestrelc.Program(strict, "attn").save("attn.kc")
    status, out, err = cli(f"{line} --json")
    assert status == 1 and json.loads(out)["max_abs_error"] > 1e-12 and "above the tol" in err
    assert not (project / "y.npz").exists()


def test_check_counts_refusals_and_goes_on(cli):
    status, out, _ = cli("check attn.kc --input samples.npz --json")
    result = json.loads(out)
    assert (status, result["samples"], result["refused"], result["engine"]) == (0, 3, 1, "sim")
    assert 0 < result["max_abs_error"] <= TOLERANCE and list(result["refusals"]) == ["1"]
    text = cli("check attn.kc --input samples.npz").out
    assert "SIMULATED" in text and "1 (33.3%)" in text and result["refusals"]["1"] in text


def test_check_with_nothing_accepted(cli):
    assert json.loads(cli("check attn.kc --input high.npz --json").out)["max_abs_error"] is None
    assert "100.0%" in cli("check attn.kc --input high.npz").out


def test_tune_scales_later_plans(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("kestrelc.program.machine._stored", tmp_path.joinpath)
    monkeypatch.setattr("kestrelc.program.machine.openfhe_loads", lambda: False)
    before, factor = json.loads(cli("attn.kc --json").out), float(cli("tune").out.split()[-1])
    after = json.loads(cli("attn.kc --json").out)
    assert after["predicted_seconds"] / before["predicted_seconds"] == pytest.approx(
        factor, abs=0.01
    )


def test_version_names_the_engine(cli):
    status, out, _ = cli("--version")
    assert status == 0 and kestrelc.__version__ in out and "engine: vector" in out
