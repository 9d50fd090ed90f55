"""Compiled programs on the vector engine, where fusion and memory take their less usual paths."""

from dataclasses import replace

import numpy as np
import pytest

import kestrelc
from kestrelc.passes.planning.search import Variant
from tests.compiler.attention_cases import runner

LAYER = """axis t = {tokens}, s = {tokens}, m = 40, n = 40, h = 3, d = 8
input x[t, m]
def weights(seed):
    return sin((seed + 1) * (7 * m + 13 * h + 29 * d + 1) ** 2) / 8
y = rename(x, t, s)
score = dot(dot(x, weights(0), m), dot(y, weights(1), m), d)
context = dot(softmax(score, s), dot(y, weights(2), m), s)
output out[t, n] = dot(context, rename(weights(3), m, n), h, d)
"""


@pytest.mark.parametrize("short", [False, True])
@pytest.mark.parametrize("tokens", [3, 8, 20])
def test_weights_of_any_period_whether_kept_or_derived(tokens, short, monkeypatch):
    monkeypatch.setattr(Variant, "_periods", lambda *_: [short])
    samples = {"x": np.random.default_rng(tokens).normal(0, 0.5, (64, tokens, 40))}
    program, x = (
        kestrelc.compile_source(LAYER.format(tokens=tokens), samples, insecure=True),
        {"x": samples["x"][5]},
    )
    for room in (0, program.executable.cache_bytes):
        found = runner(replace(program.executable, cache_bytes=room), "vector")(x)["out"]
        assert np.abs(found - program.reference(x)["out"]).max() <= 1e-3


def test_many_tokens_get_weights_with_short_periods():
    source = "axis t = 128, m = 256, n = 256\ninput x[t, m] in [-1, 1]\n"
    source += "output y[t, n] = tanh(dot(x, sin(7 * m * m + n * m) / 200, m))\n"
    executable = kestrelc.compile_source(source).executable
    assert (
        max(len(vector.period()) for vector in executable.vectors)
        <= executable.plan["slots"] // 128
    )


def test_an_interrupted_request_leaves_the_program_usable():
    interrupts = [KeyboardInterrupt]

    def progress(message):
        if "evaluated" in message and interrupts:
            raise interrupts.pop()

    program = kestrelc.compile_source(
        "axis i = 4\ninput x[i] in [-1, 1]\ny = tanh(x)\noutput z[i] = tanh(y)\n",
        progress=progress,
        insecure=True,
    )
    with pytest.raises(KeyboardInterrupt):
        program.run()
    assert program.measure().max_abs_error <= 1e-3
