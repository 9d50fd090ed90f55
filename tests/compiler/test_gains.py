"""Gains that are measured, for programs too deep to prove them."""

import numpy as np
import pytest

import kestrelc
from kestrelc.frontend import parse_source
from kestrelc.ir.evaluate import evaluate, trace
from kestrelc.ir.gradients import gradients
from kestrelc.passes.approximate.fuse_chains import fuse_chains
from kestrelc.passes.approximate.recognize_softmax import recognize_softmax
from kestrelc.passes.approximate.simplify import simplify

DEEP = """axis m = 4, n = 4
input x[m]
for i in range(3):
    x = tanh(rename(dot(x, 3 * sin((i + 2) * (m + 3 * n + 1) ** 2), m), n, m) / 2)
output out = tanh(6 * sum(x, m))
"""


def test_gradients_agree_with_finite_differences():
    source = """axis t = 3, s = 3, d = 4
input x[t, d]
y = rename(layernorm(rope(x, t, d), d), t, s)
p = softmax(where(s <= t, dot(x, y, d), -inf), s)
output out[t] = sum(gelu(dot(p, y, s)) * exp(x) / (2 + sum(x * x, t)), d)
"""
    graph, rng = (
        fuse_chains(simplify(recognize_softmax(parse_source(source)))),
        np.random.default_rng(0),
    )
    x, direction, weights = rng.normal(size=(3, 4)), rng.normal(size=(3, 4)), rng.normal(size=3)
    values = {node: value for node, _, value in trace(graph, {"x": x})}
    found = dict(gradients(graph, values, {graph.find("output")[0]: weights}))
    above, below = (evaluate(graph, {"x": x + h * direction})["out"] for h in (1e-6, -1e-6))
    slope = np.sum(found[graph.find("input")[0]].over(["t", "d"]) * direction)
    assert slope == pytest.approx(weights @ (above - below) / 2e-6, rel=1e-6)


def test_measured_gains_hold_for_a_searched_input_whatever_the_order_of_the_samples(monkeypatch):
    monkeypatch.setattr("kestrelc.passes.planning.PRICE_OF_PROOF", 0)
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (64, 4))
    programs = [
        kestrelc.compile_source(DEEP, {"x": xs}, insecure=True, tolerance=0.01)
        for xs in (x, x[::-1])
    ]
    first, second = (program.plan for program in programs)
    assert first["error_bound"] == "measured"
    assert first["approximations"] == second["approximations"]
    # Every layer is steepest at zero, which no sample is near.
    near = programs[0].check(
        {"x": rng.uniform(-1, 1, (60, 4)) * np.geomspace(1e-4, 1, 60)[:, None]}
    )
    assert near.refused < 5
    assert near.max_abs_error <= 0.01
