import subprocess
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from attention_cases import build, runner

import kestrelc
from kestrelc.ir.slot_graph import Clear, SlotGraph, SlotInfo
from kestrelc.ir.tensor_graph import TensorGraph
from kestrelc.passes.schedule.place_bootstraps.placement import (
    Problem,
    as_late_as_possible,
    cheapest,
)
from kestrelc.runtime.engines import openfhe_loads


def random_problem(seed):
    rng, graph = np.random.default_rng(seed), SlotGraph(8, {})
    nodes = [graph.intern("upload", (), {"n": n}, SlotInfo("", 1, 1, True)) for n in range(2)]
    while len(graph) < 13:
        a, b = nodes[-1 - rng.integers(2)], nodes[rng.integers(len(nodes))]
        op = rng.choice(["product", "product", "weighted", "add"])
        made = graph.apply(op, a, by=(Clear(),)) if op == "weighted" else graph.apply(op, a, b)
        nodes += [made] * (made not in nodes)
    tensors = TensorGraph()
    sink = tensors.apply("output", 0)
    for node in (node for node in nodes if not graph.users(node)):
        graph.apply("reply", node, sink=sink)
    allowed = {node for node in nodes[2:] if rng.random() < 0.9}
    slopes = {node: rng.uniform(0, 0.02) for node in nodes}
    return Problem(graph, 3, int(rng.integers(2, 4)), 400, allowed, 1.0, slopes)


def test_placement_equals_an_exhaustive_search():
    beaten = needed = 0
    for seed in range(25):
        problem = random_problem(seed)
        sizes = range(len(problem.allowed) + 1)
        best = min(problem.seconds(set(c)) for n in sizes for c in combinations(problem.allowed, n))
        assert problem.seconds(cheapest(problem)) == pytest.approx(best, rel=1e-6), seed
        beaten += best < problem.seconds(as_late_as_possible(problem)) - 1e-6
        needed += 1 < best < np.inf
    assert needed > 12
    assert beaten > 0


@pytest.fixture(scope="module", params=["vector", "openfhe"])
def stacked(request):
    source = (Path(__file__).parents[2] / "examples" / "stacked.kdsl").read_text()
    source = source[: source.index("x3 =")] + "output out[t, m] = x2\n"
    samples = {"x": np.random.default_rng(0).normal(0, 0.5, (128, 4, 8))}
    return kestrelc.compile_source(
        source, samples, max_levels=22, insecure=True, target=request.param
    )


def test_stacked_layers_bootstrap_and_say_where(stacked):
    plan = stacked.plan
    assert plan["levels"] <= 22
    assert len(plan["bootstrap_sites"]) == plan["bootstraps"] > 0
    placement = plan["bootstrap_placement"]
    assert placement["predicted_seconds"] <= placement["as_late_as_possible_seconds"]
    assert stacked.measure(engine="sim").max_abs_error <= plan["predicted_error"]


def test_seal_refuses_bootstraps(stacked, tmp_path):
    stored, _ = stacked.save(tmp_path / "stacked.kc")
    with pytest.raises(kestrelc.KestrelError, match="bootstraps, which SEAL cannot"):
        kestrelc.load(stored).run(engine="seal")


def test_the_guard_holds_through_bootstraps(stacked):
    x = np.random.default_rng(1).normal(0, 0.5, (4, 8))
    outcomes = set()
    for gain in np.linspace(0.5, 4, 60):
        try:
            bent = {"x": (gain * x).clip(-2, 2)}
            outcomes.add(stacked.measure(bent, "sim").max_abs_error <= 1e-3)
        except kestrelc.OutOfRangeError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_real_bootstraps_through_every_back_end(stacked, tmp_path):
    arrays, on_openfhe = (
        {"x": np.random.default_rng(1).normal(0, 0.5, (4, 8))},
        stacked.plan["target"] == "openfhe",
    )
    if on_openfhe and not openfhe_loads():
        pytest.skip("OpenFHE's package does not load here")
    stacked.save(tmp_path / "stacked.c")
    results = [stacked.run(arrays), kestrelc.load(tmp_path / "stacked.c").run(arrays)]
    if on_openfhe:
        np.savez(tmp_path / "x.npz", **arrays)
        stacked.save(tmp_path / "stacked.py")
        command = [sys.executable, "stacked.py", "--input", "x.npz", "--output", "y.npz"]
        subprocess.run(command, cwd=tmp_path, check=True)
        results.append(np.load(tmp_path / "y.npz"))
    for result in results:
        assert np.abs(result["out"] - stacked.reference(arrays)["out"]).max() <= 1e-3


@pytest.mark.parametrize(
    "target", ["vector", pytest.param("openfhe", marks=pytest.mark.needs_openfhe)]
)
def test_large_values_are_scaled_down_and_then_meet_fresh_ones(target):
    steps = "".join(
        "y = 2500 - (y - 2000) * (y - 2000) / 4000 in [2200, 2501]\n" for _ in range(13)
    )
    source = (
        "axis i = 16\ninput x[i] in [1000, 3000]\ninput fresh[i] in [-1, 1]\n"
        f"y = x\n{steps}output out[i] = y * fresh + fresh\n"
    )
    executable = build(
        source, max_levels=21, insecure=True, tolerance=0.05, target=target
    ).executable
    x, fresh = np.linspace(1000, 3000, 16), np.linspace(-1, 1, 16)
    y = x
    for _ in range(13):
        y = 2500 - (y - 2000) ** 2 / 4000
    assert executable.plan["bootstraps"] > 0
    found = runner(executable, target)({"x": x, "fresh": fresh})["out"]
    assert np.abs(found - (y * fresh + fresh)).max() <= 0.05


@pytest.mark.parametrize("careful", [True, False])
def test_a_bootstrap_cannot_fold_a_wild_value_back_under_the_verdict(careful, monkeypatch):
    """The vector engine's bootstrap is periodic in each slot, so 72 can come back as 0."""
    if not careful:
        monkeypatch.setattr("kestrelc.targets.vector.VectorTarget.bootstrap_reach", np.inf)
    source = """axis m = 2, n = 2
input x[m] in [-1, 1]
wide = dot(x ** 16, 600 * (m == n), m) in [-0.9, 0.9]
y = wide
for i in range(14):
    y = y * (1 + n * 0.001 * i) + 0.001 * y * y
output out[n] = y
"""
    program = kestrelc.compile_source(source, max_levels=19, insecure=True, tolerance=1e-2)
    assert program.plan["verdict"] and program.plan["bootstraps"]
    wrong = 0
    for wide in [0, 0.8, *np.arange(18, 600, 18)]:
        try:
            run = program.measure({"x": [(wide / 600) ** (1 / 16), 0]}, "sim")
        except kestrelc.OutOfRangeError:
            assert wide > 1
        else:
            wrong += run.max_abs_error > 1e-2
    assert bool(wrong) != careful
