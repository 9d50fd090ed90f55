"""Programs on which an error, a mask or a rounding is easily misjudged."""

import numpy as np
import pytest
from scipy import special

import kestrelc
from kestrelc.passes import planning
from kestrelc.passes.approximate.budget.gains import Gain

ENGINES = ["vector", "seal", pytest.param("openfhe", marks=pytest.mark.needs_openfhe)]
on_every_engine = pytest.mark.parametrize("engine", ENGINES)
CLASSIFIER = """axis s = 4
input score[s]
input v[s]
output out = tanh(8 * dot(softmax(score, s), v, s))
"""


def compiled(source, samples=None, engine="vector", **options):
    return kestrelc.compile_source(source, samples, target=engine, insecure=True, **options)


def classifier_samples(rng, count):
    """One in ten lies near the boundary, where errors grow, and those come last."""
    far = rng.choice([-0.7, 0.7], (count, 1)) * (np.arange(count)[:, None] < 0.9 * count)
    return {"score": rng.uniform(-1, 1, (count, 4)), "v": rng.uniform(-0.3, 0.3, (count, 4)) + far}


@on_every_engine
def test_a_steep_chain_meets_the_tolerance_at_every_point(engine):
    x = np.linspace(-3, 3, 101)
    source = "axis i = 101\ninput x[i]\noutput out[i] = tanh(4 * tanh(x))"
    program = compiled(source, {"x": np.repeat(x[:, None], 101, 1)}, engine)
    assert program.plan["error_bound"] == "proved"
    assert np.abs(program.run({"x": x})["out"] - np.tanh(4 * np.tanh(x))).max() <= 1e-3


@on_every_engine
def test_a_classifier_is_right_at_its_boundary(engine):
    rng = np.random.default_rng(3)
    program = compiled(CLASSIFIER, classifier_samples(rng, 128), engine)
    assert program.plan["error_bound"] == "proved"
    for runs, on in ((40, "sim"), (2, engine)):
        for _ in range(runs):
            score, v = rng.uniform(-1, 1, 4), rng.uniform(-0.8, 0.8, 4)
            v = (v - special.softmax(score) @ v).clip(-1, 1)
            found = program.run({"score": score, "v": v}, on)["out"]
            assert abs(found - np.tanh(8 * special.softmax(score) @ v)) <= 1e-3


@on_every_engine
@pytest.mark.parametrize("factor", ["where(i == 5, 3e-5, 0)", "g"])
def test_sparse_cleartext_does_not_round_away(engine, factor):
    declarations = "axis i = 2048\ninput x[i] in [-1000, 1000]\npublic g[i] in [0, 1]\n"
    program = kestrelc.compile_source(f"{declarations}output out[i] = x * {factor}", target=engine)
    x, g = np.full(2048, 1000.0), 3e-5 * (np.arange(2048) == 5)
    for on in (engine, "sim"):
        assert np.abs(program.run({"x": x, "g": g}, on)["out"] - x * g).max() <= 1e-3


@pytest.mark.parametrize("engine", ENGINES[1:])
def test_the_simulator_rounds_a_faint_vector_as_the_engine_does(engine):
    from kestrelc.runtime.engines import open_engine

    source = "axis i = 2048\ninput x[i] in [-1, 1]\noutput out[i] = x * i"
    spec = kestrelc.compile_source(source, target=engine, tolerance=1).executable.client
    p = spec.parameters
    faint = np.eye(1, p.slots)[0] * 0.4 * p.slots / 2**p.scale_bits
    for name in (engine, "sim"):
        opened = open_engine(spec, name)
        opened.generate_keys((), False)
        x = opened.encrypt(np.full(p.slots, 1000.0), 1)
        product = opened.rescale(opened.mul_plain(x, opened.encode(faint, 1, 1)))
        assert abs(opened.decrypt(product)[0]) < 0.1 * 1000 * faint[0]


@on_every_engine
def test_a_large_constant_is_no_mask_if_the_scores_can_match_it(engine):
    rng, steps = np.random.default_rng(0), 1000 * np.arange(4)
    source = "axis s = 4\ninput x[s]\noutput out[s] = softmax(x - 1000 * s, s)"
    program = compiled(source, {"x": steps + rng.uniform(-0.3, 0.3, (64, 4))}, engine)
    x, exact = {"x": steps + np.arange(4) / 10}, special.softmax(np.arange(4) / 10)
    assert np.allclose(program.reference(x)["out"], exact, rtol=0, atol=1e-12)
    assert np.abs(program.run(x)["out"] - exact).max() <= 1e-3


@pytest.mark.parametrize(
    ("masked", "logits"),
    [
        ("where(keep > 0, x, -1e9)", lambda x, keep, low: np.where(keep > 0, x, -1e9)),
        ("where(s < t, x, -1e4)", lambda x, keep, low: np.where(low, x, -1e4)),
        ("x + where(s < t, 0, -1e9)", lambda x, keep, low: x + np.where(low, 0, -1e9)),
        (
            "where(keep >= 0, x + (sin(t + s) + where(s < t, 0, -1e9)), -inf)",
            lambda x, keep, low: x + np.sin(np.add(*np.ogrid[:4, :4])) + np.where(low, 0, -1e9),
        ),
        ("x - 1000 * s", lambda x, keep, low: x - 1000 * np.arange(4)),
        (
            "where(keep > 0, x + where(s < t, 0, -1e4), -1e9)",
            lambda x, keep, low: np.where(keep > 0, x + np.where(low, 0, -1e4), -1e9),
        ),
        (
            "where(keep > 0, where(s < t, 2 * x, -1e9), -1e9) / 2",
            lambda x, keep, low: np.where((keep > 0) & low, x, -5e8),
        ),
    ],
)
def test_finite_masks_mean_what_they_say_in_rows_that_they_cover(masked, logits):
    declarations = "axis t = 4, s = 4\ninput x[t, s] in [-1, 1]\npublic keep[s]\n"
    program = compiled(f"{declarations}output out[t, s] = softmax({masked}, s)")
    x = np.random.default_rng(0).uniform(-1, 1, (4, 4))
    for keep in np.array([[0, 0, 0, 0], [0, 1, 0, 1], [1, 1, 1, 1]]):
        exact = special.softmax(logits(x, keep, np.tri(4, k=-1, dtype=bool)), 1)
        assert np.abs(program.run({"x": x, "keep": keep})["out"] - exact).max() <= 1e-3


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("constant", ["-1e9", "1000", "0 * s - 1e9"])
def test_a_large_constant_that_every_score_has_cancels(constant, calibrated):
    source = f"axis s = 4\ninput x[s] in [-1, 1]\noutput out[s] = softmax(x + ({constant}), s)"
    x = np.random.default_rng(0).uniform(-1, 1, (16, 4))
    program = compiled(source, {"x": x} if calibrated else None)
    assert np.abs(program.run({"x": x[0]})["out"] - special.softmax(x[0])).max() <= 1e-3


def test_a_promise_about_masked_scores_is_guarded():
    source = """axis s = 4
input x[s] in [-9, 9]
masked = where(s > 0, x, -inf) in [-1, 1]
output out[s] = softmax(masked, s)
"""
    program = compiled(source)
    assert np.allclose(program.run({"x": [9, 0, 0, 0]}, "sim")["out"][1:], 1 / 3, atol=1e-3)
    with pytest.raises(kestrelc.OutOfRangeError):
        program.run({"x": [0, 3, 0, 0]}, "sim")


@on_every_engine
@pytest.mark.parametrize("factor", [1e6, 1e10, 1e13, 1e100])
def test_a_huge_factor_is_met_or_refused_when_compiling(engine, factor):
    source, x = f"axis i = 4\ninput x[i] in [-1, 1]\noutput out[i] = x * {factor}", [1, -1, 0.3, 0]
    if factor > 1e10:
        with pytest.raises(kestrelc.CompileError, match=r"cannot be met|too large to encrypt"):
            compiled(source, engine=engine)
    else:
        found = compiled(source, engine=engine).run({"x": x})["out"]
        assert np.abs(found - np.multiply(x, factor)).max() <= 1e-3


@on_every_engine
@pytest.mark.parametrize("zero", ["x * 0", "x * y * 0", "x * y - y * x"])
def test_noise_in_a_zero_is_not_magnified(engine, zero):
    source = f"""axis i = 4
input x[i] in [-1, 1]
input y[i] in [-1, 1]
z = {zero} in [-1e-4, 1e-4]
w = {zero.replace("x", "(x + 0 * y)")} in [-1e-4, 1e-4]
output out[i] = sqrt((tanh(z * w * 3e6) * 500) ** 2 + 1)
"""
    inputs = {"x": [1, -1, 0.5, 0], "y": [1, 1, -0.5, 1]}
    assert np.abs(compiled(source, engine=engine).run(inputs)["out"] - 1).max() <= 1e-3


def test_a_public_value_that_is_not_a_number_is_refused_even_where_it_is_never_sent():
    program = compiled(
        "axis i = 2\ninput x[i] in [-1, 1]\npublic p\noutput y[i] = x * (0 * i) * sin(1 / p)"
    )
    with pytest.raises(kestrelc.OutOfRangeError, match="division by zero"):
        program.run({"x": [1, 1], "p": 0}, "sim")


@pytest.mark.parametrize("eps", [1e-4, 1e-6])
def test_a_norm_is_right_from_rows_of_zeros_to_full_ones(eps):
    x = np.random.default_rng(0).normal(size=(16, 8, 4)) * np.geomspace(1e-5, 1, 8)[:, None]
    x[::2, 0] = 0
    source = f"axis t = 8, d = 4\ninput x[t, d]\noutput out[t, d] = rmsnorm(x, d, eps={eps})"
    program = compiled(source, {"x": x / 3})
    assert program.plan["error_bound"] == "proved"
    exact = x[0] / np.sqrt(np.mean(x[0] ** 2, 1, keepdims=True) + 9 * eps)
    assert np.abs(program.run({"x": x[0] / 3})["out"] - exact).max() <= 1e-3


def test_padding_that_a_norm_magnifies_does_not_overflow_the_reply():
    """Where the axis is padded, x - mean is -mean, which is large beside a small variance."""
    source = "axis d = 6\ninput x[d]\noutput out[d] = layernorm(x, d, eps=1e-3)"
    x = 30 + np.random.default_rng(0).normal(0, 0.1, (32, 6))
    exact = (x[0] - x[0].mean()) / np.sqrt(x[0].var() + 1e-3)
    assert np.abs(compiled(source, {"x": x}).run({"x": x[0]})["out"] - exact).max() <= 1e-3


def test_each_output_meets_its_own_tolerance():
    source = """axis i = 64
input x[i] in [-4, 4]
output rough[i] = tanh(x) within 0.05
output fine[i] = erf(x) within 1e-5
"""
    x = np.linspace(-4, 4, 64)
    program = compiled(source)
    assert program.plan["tolerances"] == pytest.approx({"rough": 0.05, "fine": 1e-5})
    found = program.measure({"x": x})
    assert 1e-3 < np.abs(found.outputs["rough"] - np.tanh(x)).max() <= 0.05
    assert np.abs(found.outputs["fine"] - special.erf(x)).max() <= 1e-5
    assert found.tolerance_used <= 1
    assert compiled(source, tolerance=1e-3).plan["tolerances"] == {"rough": 1e-3, "fine": 1e-3}


def test_a_plan_that_misses_on_a_sample_is_mended_or_never_handed_out(monkeypatch):
    samples, gains_of = classifier_samples(np.random.default_rng(0), 32), planning.gains_of

    def understated(by):
        def gains(*args):
            return {x: Gain(g.aligned / by, g.independent) for x, g in gains_of(*args).items()}

        monkeypatch.setattr(planning, "gains_of", gains)

    understated(40)
    assert compiled(CLASSIFIER, samples).check(samples).max_abs_error <= 1e-3
    understated(1e9)
    with pytest.raises(kestrelc.CompileError, match="its own calibration samples"):
        compiled(CLASSIFIER, samples)
