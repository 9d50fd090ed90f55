"""Kinds of fault that other tools have had."""

import re
from dataclasses import replace

import numpy as np
import pytest
from attention_cases import Case, build, runner

from kestrelc.approx.fit import Fit, fit_exp, fit_function
from kestrelc.errors import CompileError, KestrelError
from kestrelc.passes.checks.verify import verify
from kestrelc.runtime.engines import open_engine

UNARY = "axis i = 64\ninput x[i] in [{}, {}]\noutput y[i] = {}\n"


@pytest.mark.parametrize(("keys", "heads"), [(1, 3), (5, 12), (33, 3)])
def test_padding_stays_out_of_the_inverse(keys, heads):
    case = Case(t=3, s=keys, kv=heads, mask="none", spread=2.0)
    arrays = case.draw(np.random.default_rng(2))
    found = runner(case.compile(insecure=True).executable, None)(arrays)["out"]
    assert np.abs(found - case.exact(arrays)).max() <= 1e-3


@pytest.mark.parametrize("sign", [-1, 1])
def test_rows_wholly_at_one_end_of_a_wide_range(sign):
    """The denominator spans five decades, and each end magnifies noise in its own way."""
    case = Case(t=8, s=8, d=36, dv=4)
    source = case.source.replace("[-2, 2]", "[-6, 6]")
    arrays = case.draw(np.random.default_rng(0))
    arrays["q"][:], arrays["k"][:], arrays["v"] = sign, 1, np.sign(arrays["v"])
    found = runner(build(source, insecure=True).executable, None)(arrays)["out"]
    assert np.abs(found - case.exact(arrays)).max() <= 1e-3


@pytest.mark.parametrize("spelling", ["built_in", "with_max", "no_max"])
def test_a_wholly_masked_row_gives_zeros(spelling):
    case = Case(mask="strict", spelling=spelling)
    found = runner(case.compile().executable)(case.draw(np.random.default_rng(0)))["out"]
    assert np.abs(found[:, 0]).max() <= 1e-4 < np.abs(found[:, 1]).max()


@pytest.mark.parametrize("expression", ["1 / x", "rsqrt(x)", "x ** -2", "1 / sum(x, i) + x"])
def test_a_divisor_that_may_be_zero_is_a_compile_error(expression):
    with pytest.raises(CompileError, match="includes zero"):
        build(UNARY.format(-1, 1, expression))


def test_every_degree_to_63_is_as_accurate_encrypted_as_its_fit():
    x = np.linspace(1, 20, 64)
    for degree in range(1, 64):
        tolerance = max(2 * fit_function(Fit("power", 1, 20, exponent=-1), degree).error, 1e-8)
        source = UNARY.format(1, 20, "1 / x")
        built = build(source, recip_degree=degree, tolerance=tolerance, insecure=True).executable
        assert len(built.polynomials[0].chebyshev) == degree + 1
        assert built.plan["levels"] == degree.bit_length()
        assert np.abs(runner(built, None)({"x": x})["y"] - 1 / x).max() <= tolerance, degree


def test_fits_do_not_break_down_at_high_degree():
    errors = [fit_function(Fit("tanh", -6, 6), degree).error for degree in (15, 31, 47, 63, 127)]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 1e-12


@pytest.mark.parametrize(
    ("expression", "exact"),
    [
        ("tanh(x)", np.tanh),
        ("tanh(x * x)", lambda x: np.tanh(x * x)),
        ("exp(x * 1e-9)", np.ones_like),
        ("x * x * 0 + 2", lambda x: 0 * x + 2),
    ],
)
def test_odd_even_and_constant_polynomials(expression, exact):
    x = np.linspace(-2, 2, 64)
    executable = build(UNARY.format(-2, 2, expression), insecure=True).executable
    assert np.abs(runner(executable, None)({"x": x})["y"] - exact(x)).max() <= 1e-3


def test_exp_on_the_unit_interval_takes_three_levels():
    executable = build(UNARY.format(-1, 1, "exp(x)"), tolerance=5e-5).executable
    x = np.linspace(-1, 1, 64)
    assert executable.plan["levels"] == 3
    assert np.abs(runner(executable, None)({"x": x})["y"] - np.exp(x)).max() <= 5e-5


def test_degree_six_beats_the_original_recipe():
    fit, x = fit_exp(-0.6, 0.5, 0.0, 1e-3, 0, 6), np.linspace(-0.6, 0.5, 10001)
    assert np.abs(np.polynomial.Chebyshev(fit.chebyshev, [-0.6, 0.5])(x) - np.exp(x)).max() < 1.1e-7


def test_the_widest_sum_at_the_smallest_scale():
    source = (
        "axis i = 4096\ninput a[i] in [-1, 1]\ninput b[i] in [-1, 1]\noutput y = dot(a, b, i)\n"
    )
    a = np.random.default_rng(0).choice([-1.0, 1.0], 4096)
    assert abs(runner(build(source).executable, None)({"a": a, "b": a})["y"] - 4096) <= 1e-3


@pytest.mark.parametrize(
    ("options", "flag", "parse"),
    [
        ({"tolerance": 1e-13}, "tolerance", float),
        ({"max_levels": 4}, "max-levels", int),
        ({"max_memory": 1 << 20}, "max-memory", lambda text: int(text[:-1]) << 20),
        ({"max_upload": 1}, "max-upload", int),
        ({"recip_degree": 3}, "tolerance", float),
    ],
)
def test_an_impossible_target_names_the_nearest_that_works(options, flag, parse):
    case = Case(d=1)
    with pytest.raises(CompileError) as refusal:
        case.compile(**options)
    nearest = parse(re.search(rf"--{flag} (\S+)", str(refusal.value))[1])
    assert case.compile(**options | {flag.replace("-", "_"): nearest}).executable.stages


@pytest.mark.parametrize(
    "expression", ["max(x, i) + x", "exp(x - max(x, i))", "exp(x - max(x, i)) / sum(exp(x), i)"]
)
def test_a_max_that_does_not_cancel_is_an_error(expression):
    with pytest.raises(CompileError, match="cancels out of a softmax"):
        build(UNARY.format(-1, 1, expression))


def test_a_program_too_large_to_run_is_refused_before_any_work():
    with pytest.raises(CompileError, match="268,435,456 elements"):
        Case(t=4096, s=4096, kv=16, mask="none").compile()


@pytest.mark.needs_openfhe
def test_other_primes_than_planned_are_noticed():
    spec = Case().compile(insecure=True, target="openfhe").executable.client
    p = spec.parameters
    swapped = replace(p, primes=(p.primes[0], *p.primes[:0:-1]))
    with pytest.raises(KestrelError, match="other primes"):
        open_engine(replace(spec, parameters=swapped), "openfhe")


@pytest.mark.needs_openfhe
def test_predicted_key_bytes_are_the_real_ones():
    executable = Case().compile(target="openfhe").executable
    spec, engine = executable.client, open_engine(executable.client, "openfhe")
    engine.generate_keys(spec.rotations, spec.conjugates)
    fhe, tag = engine.fhe, engine.secret_key.GetKeyTag()
    writers = (fhe.SerializeEvalMultKeyString, fhe.SerializeEvalAutomorphismKeyString)
    size = sum(len(write(fhe.BINARY, tag)) for write in writers)
    assert size == pytest.approx(executable.plan["key_bytes"], rel=0.01)


@pytest.mark.parametrize(("field", "value"), [("level", 0), ("degree", 1), ("drift", 1.001)])
def test_the_verifier_catches_a_bad_schedule(field, value):
    graph = Case().compile().graphs["verify"]
    setattr(graph.find("product")[0].info, field, value)
    with pytest.raises(CompileError, match="internal error"):
        verify(graph)
