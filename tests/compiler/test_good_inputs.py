"""What must compile, and what must be accepted."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import kestrelc

ROWS = "axis t = 3, d = 4\ninput x[t, d]\noutput out[t, d] = {}"
GELU_TANH = "0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x)))"


def gelu_tanh(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


@pytest.mark.parametrize(
    "expression", ["rmsnorm(x, d, eps=0.01)", "x / (1 + x * x)", "x / (1 + sum(x * x, d))"]
)
@pytest.mark.parametrize("margin", [0, 0.15])
def test_every_calibration_sample_is_accepted(expression, margin):
    x = np.random.default_rng(0).uniform(-2, 2, (32, 3, 4))
    x[::2, 0] = 0
    program = kestrelc.compile_source(
        ROWS.format(expression), {"x": x}, margin=margin, insecure=True
    )
    checked = program.check({"x": x})
    assert (checked.refused, checked.max_abs_error <= 1e-3) == (0, True)
    assert program.check({"x": x[:2]}, "vector").refused == 0


def test_the_share_of_refusals_has_an_upper_bound_that_is_never_zero():
    x = np.random.default_rng(0).choice([-1.0, 1.0], (128, 3, 4))
    found = kestrelc.compile_source(ROWS.format("x * x"), {"x": x}).plan["calibration"]
    assert found["refused"] == 0
    assert found["estimated_refusal_rate"] == pytest.approx(1 - 0.05 ** (1 / 128))


@pytest.mark.parametrize(
    ("mean", "weights"),
    [
        ("dot(x, keep, t) / sum(keep, t)", [0, 1e-4, 0, 3e-4]),
        ("sum(keep * x, t) * (1 / sum(keep, t))", [1, 0.5, 0, 0]),
        ("sum(x * (keep / sum(keep, t)), t)", [0, 0, 0, 1]),
        ("sum(where(keep > 0, x, 0), t) / sum(keep > 0, t)", [1, 0, 1, 1]),
        ("mean(x * keep, t) / mean(keep, t)", [1, 1, 0, 0]),
    ],
)
def test_a_masked_mean_compiles_and_an_empty_one_is_refused(mean, weights):
    declarations = "axis t = 4, d = 3\ninput x[t, d] in [-1, 1]\npublic keep[t] in [0, 1]\n"
    program = kestrelc.compile_source(f"{declarations}output out[d] = {mean}", insecure=True)
    x = np.random.default_rng(0).uniform(-1, 1, (4, 3))
    found = program.run({"x": x, "keep": weights})["out"]
    assert np.abs(found - np.average(x, 0, weights)).max() <= 1e-3
    with pytest.raises(kestrelc.OutOfRangeError, match=r"divis|NaN"):
        program.run({"x": x, "keep": np.zeros(4)})


@pytest.mark.parametrize(
    ("expression", "exact", "lo", "hi"),
    [
        (GELU_TANH, gelu_tanh, -17, 25),
        ("gelu_tanh(x)", gelu_tanh, -17, 25),
        ("gelu(x)", lambda x: x * special.ndtr(x), -17, 25),
        ("silu(x)", lambda x: x * special.expit(x), -20, 30),
        ("x / (1 + exp(-x))", lambda x: x * special.expit(x), -20, 30),
        ("sigmoid(x)", special.expit, -30, 30),
        ("erf(x)", special.erf, -5, 5),
        ("relu(x)", lambda x: x.clip(0), -1, 2),
        ("log(1 + exp(x))", lambda x: np.logaddexp(0, x), -20, 20),
        ("sin(3 * x) * cos(x)", lambda x: np.sin(3 * x) * np.cos(x), -3, 3),
    ],
)
def test_a_chain_of_one_variable_is_fitted_as_one_function(expression, exact, lo, hi):
    source = f"axis i = 512\ninput x[i] in [{lo}, {hi}]\noutput out[i] = {expression}"
    program, x = kestrelc.compile_source(source, insecure=True), np.linspace(lo, hi, 512)
    assert len(program.plan["approximations"]) == 1
    assert np.abs(program.run({"x": x})["out"] - exact(x)).max() <= 1e-3


def test_a_chain_with_a_peak_too_narrow_for_one_polynomial_is_fitted_in_steps():
    source = "axis i = 5\ninput x[i] in [-1, 1]\noutput out[i] = x + exp(-3e4 * (x * x))"
    program, x = kestrelc.compile_source(source, insecure=True), np.array([-1, -0.01, 0, 0.003, 1])
    assert [fit["function"] for fit in program.plan["approximations"]] == ["exp"]
    assert np.abs(program.run({"x": x}, "sim")["out"] - x - np.exp(-3e4 * x * x)).max() <= 1e-3


def test_a_value_on_the_axes_of_the_scores_times_one_on_those_of_the_output():
    source = """axis t = 5, s = 5, m = 6
input x[t, m]
y = rename(x, t, s)
p = softmax(where(s <= t, dot(x, y, m) * 0.7, -inf), s)
a = dot(p, y, s)
output out[t, m, s] = tanh(a) * p - a
"""
    samples = np.random.default_rng(0).uniform(-1, 1, (64, 5, 6))
    x = samples[0]
    p = special.softmax(np.where(np.tri(5), 0.7 * x @ x.T, -np.inf), 1)
    a = (p @ x)[:, :, None]
    program = kestrelc.compile_source(source, {"x": samples}, tolerance=0.01)
    assert np.abs(program.run({"x": x}, "sim")["out"] - (np.tanh(a) * p[:, None] - a)).max() <= 0.01


def test_a_stack_that_is_too_deep_is_refused_for_its_depth(monkeypatch):
    monkeypatch.setattr("kestrelc.passes.planning.shortfall.PATIENCE", 0)
    stacked = (Path(__file__).parents[2] / "examples" / "stacked.kdsl").read_text()
    layers = "for i in range(20):\n    x = layer(x, 4 * i)\noutput out[t, m] = x\n"
    samples = {"x": np.random.default_rng(0).uniform(-1, 1, (8, 4, 8))}
    with pytest.raises(kestrelc.CompileError, match="in a chain of 20 approximations"):
        kestrelc.compile_source(stacked[: stacked.index("x1 =")] + layers, samples, tolerance=1e-10)


def test_a_plan_says_when_the_memory_limit_rules_seal_out():
    source = "axis i = 4096\ninput x[i] in [-3, 3]\noutput out = sum(tanh(x), i) / 4096"
    with pytest.raises(kestrelc.CompileError) as refusal:
        kestrelc.compile_source(source, target="openfhe", max_memory="1M")
    least = re.search(r"--max-memory (\S+)", str(refusal.value))[1]
    plan = kestrelc.compile_source(source, target="openfhe", max_memory=least).plan
    assert "seal" not in plan["engines"]
    assert "SEAL would need" in plan["warnings"][0]
