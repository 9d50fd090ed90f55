"""Programs that are not plain attention, against the float64 meaning of their source."""

import numpy as np
import pytest
from attention_cases import build, runner

from kestrelc.frontend import parse_source
from kestrelc.ir.evaluate import evaluate, largest_difference

SIZES = [
    {"t": 3, "s": 5, "d": 6, "n": 7},
    {"t": 8, "s": 8, "d": 4, "n": 4},
    {"t": 20, "s": 20, "d": 40, "n": 33},
]
PRELUDE = """
input x[t, d] in [-1, 1]
input y[s, d] in [-1, 1]
input z[t] in [1, 3]
public keep[s] in [0, 1]
public gain[t] in [-2, 2]
const w[n, d] = sin(3 * n + 7 * d * d) / sqrt(len(d))
const u[s, d] = cos(s * d + 1)
score = dot(x, y, d) / len(d)
"""
PROGRAMS = [
    "output o[t, d] = x",
    "output o[d, t] = 2 - 3 * x",
    "output o[t, d] = x * x * x + x * z - z",
    "output o[t, d] = (x * x) * z + (x * x) * (z * z)",
    "output o[t, d] = x ** 5 / z ** 2",
    "output o[t, d] = x * 0 + 1",
    "output o[t, d] = exp(3 * x) + tanh(4 * x)",
    "output o[t] = sqrt(z) + rsqrt(z) + z ** 1.5 + 1 / -z",
    "output o[t] = sum(x, d)\noutput r[d] = mean(x * z, t)",
    "output o[t, d] = x - mean(x, t, d)",
    "output o[t, d] = where(d < t, x, z) * gain + gain",
    "output o[t, s] = score",
    "output o[s] = sum(score * score, t)",
    "output o[t, s] = exp(where(s <= t, score, -inf))",
    "output o[t, s] = softmax(where(s <= t, score, -inf), s)",
    "output o[t, s] = softmax(score, t) + 1\noutput r[s, t] = score",
    "output o[t, d] = softmax(2 * x, d)",
    "output o[t, d] = dot(softmax(score, s), u, s)",
    "output o[t, d] = dot(softmax(dot(x, u, d) / len(d), s), y, s)",
    "output o[s, d] = dot(softmax(score, s), x, t)",
    "output o[t] = dot(softmax(score, s), sum(y, d), s) / len(d)",
    "output o[t, d] = dot(softmax(score + sum(y, d) / len(d), s), y, s)",
    "output o[t, d] = dot(softmax(score - abs(t - s) / 2, s) * (s != 1), y, s)",
    "output o[t, d] = dot(softmax(where(keep > 0, score * gain, -inf), s), y, s) + x",
    "output o[t, d] = dot(softmax(3 * tanh(score), s) - softmax(-score, s) / 2, y, s)",
    "output o[t, d] = dot(softmax(where(s < t - 1, score, -inf), s), y, s) * z",
    "output o[t, n] = dot(x, w, d) * z + 1",
    "output o[t, d] = dot(dot(x, w, d) ** 2, w, n) / len(n) + x",
    "output o[n] = dot(dot(x, gain, t), w, d) / len(t)",
    "output o[t, s, n] = dot(x * y, w, d)",
    "output o[t, d] = take(x, d, (d + 1) % len(d)) * x + take(x, t, len(t) - 1 - t)",
    "output o[t, n] = dot(dot(softmax(score, s), y, s), w, d)\noutput r[t, n] = dot(x, w, d)",
    "output o[t, n] = dot(softmax(dot(dot(x, w, d), dot(y, w, d), n) / 99, s), dot(y, w, d), s)",
    "output o[t, d] = rmsnorm(x + z, d, eps=0.5)",
    "output o[t, d] = layernorm(dot(softmax(score, s), y, s) + x, d, eps=0.3)",
]


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("number", range(len(PROGRAMS)))
def test_program_meets_its_predicted_error(number, calibrated, sizes=None):
    sizes, rng = sizes or SIZES[(number + calibrated) % len(SIZES)], np.random.default_rng(number)
    axes = ", ".join(f"{axis} = {size}" for axis, size in sizes.items())
    source = f"axis {axes}{PRELUDE}{PROGRAMS[number]}\n"
    t, s, d = (sizes[axis] for axis in "tsd")
    samples = {
        "x": rng.uniform(-1, 1, (32, t, d)),
        "y": rng.uniform(-1, 1, (32, s, d)),
        "z": rng.uniform(1, 3, (32, t)),
        "keep": rng.integers(2, size=(32, s)).astype(float),
        "gain": rng.uniform(-2, 2, (32, t)),
    }
    executable = build(source, samples if calibrated else None, insecure=True).executable
    arrays = {name: values[0] for name, values in samples.items()}
    error = largest_difference(runner(executable)(arrays), evaluate(parse_source(source), arrays))
    assert error <= executable.plan["predicted_error"] <= 1e-3
