"""What the search must find. Nothing here is timed."""

import re
from pathlib import Path

import numpy as np
import pytest
from attention_cases import Case, attention, build, runner

import kestrelc
from kestrelc.approx.inverse import Inverse
from kestrelc.ir.evaluate_slots import evaluate_slots
from kestrelc.passes.options import Options
from kestrelc.passes.pack import pack
from kestrelc.passes.pack.structure import Structure

NARROW = Path(__file__).parents[2] / "examples" / "attn.kdsl"


def test_the_narrow_example_under_128_bit_encryption():
    program, rng = kestrelc.compile(NARROW), np.random.default_rng(0)
    q, k = (rng.uniform(-0.5, 0.5, (heads, 4, 128)) for heads in (16, 8))
    v = rng.uniform(-1, 1, (8, 4, 128))
    # Head h reads key/value head h % 8.
    exact = attention(q, np.tile(k, (2, 1, 1)), np.tile(v, (2, 1, 1)), np.tri(4, dtype=bool))
    plan = program.plan
    assert (plan["ring_dim"], plan["security_bits"], plan["bootstraps"]) == (1 << 14, 128, 0)
    assert plan["levels"] <= 6
    assert plan["upload_ciphertexts"] <= 12
    error = np.abs(program.run({"q": q, "k": k, "v": v})["out"] - exact).max()
    assert error <= plan["predicted_error"] <= 1e-3


def test_the_original_recipe_degrees(tmp_path):
    kestrelc.compile(NARROW, exp_degree=6, recip_degree=8).save(tmp_path / "t23_m3p.c")
    text = (tmp_path / "t23_m3p.c").read_text()
    assert "const double RECIP_Q[9]" in text
    body = re.sub(r"/\*.*?\*/", "", re.search(r"EXP_Q\[7\] = \{(.*?)\}", text, re.S)[1])
    loaded = kestrelc.load(tmp_path / "t23_m3p.c")
    lo, hi = loaded.plan["approximations"][0]["fitted"]
    fit = np.polynomial.Chebyshev([float(x) for x in body.replace(",", " ").split()], [lo, hi])
    x = np.linspace(lo, hi, 5001)
    assert lo <= -0.6
    assert hi >= 0.5
    assert np.abs(fit(x) - np.exp(x)).max() <= 1.1e-7
    assert loaded.measure().max_abs_error <= 1e-3


def test_masks_skip_work_with_no_more_uploads():
    def work(mask):
        compiled = Case(t=256, s=256, kv=4, d=8, dv=8, mask=mask).compile()
        assert compiled.executable.plan["upload_ciphertexts"] <= 12
        products = sum(len(node.args) for node in compiled.graphs["pack"].find("product"))
        return np.array([products, compiled.executable.plan["predicted_seconds"]])

    window, causal, full = map(work, ("window", "causal", "none"))
    assert (window / full < [0.15, 0.25]).all()
    assert (causal / full < [0.7, 0.95]).all()


def test_bands_survive_their_files_under_real_encryption(tmp_path):
    case = Case(t=40, s=40, kv=3, d=8, dv=8)
    program = kestrelc.compile_source(case.source, insecure=True)
    assert "bands" in program.plan["layouts"][0]
    stored, client_file = program.save(tmp_path / "bands.kc")
    keys = kestrelc.keygen(client_file, tmp_path / "keys", insecure=True)
    client, server = (
        kestrelc.Client(client_file, keys.secret, insecure=True),
        kestrelc.Server(stored, keys.evaluation),
    )
    arrays = case.draw(np.random.default_rng(0))
    found = client.decrypt(server.evaluate(client.encrypt(arrays)))["out"]
    assert np.abs(found - case.exact(arrays)).max() <= program.plan["predicted_error"]


def test_the_server_makes_the_copies_that_a_short_request_lacks():
    case = Case(t=64, s=64, kv=1, d=16, dv=16, mask="none")
    executable = case.compile(insecure=True, max_upload=3).executable
    assert "copies of q and k" in executable.plan["layouts"][0]
    arrays = case.draw(np.random.default_rng(0))
    assert np.abs(runner(executable, None)(arrays)["out"] - case.exact(arrays)).max() <= 1e-3


def test_a_projection_wraps_into_padding():
    source = (
        "axis t = 64, m = 96, n = 12\ninput x[t, m] in [-1, 1]\n"
        "output y[t, n] = dot(x, sin(7 * m * m + n * m) / 10, m)\n"
    )
    x, m = np.random.default_rng(0).uniform(-1, 1, (64, 96)), np.arange(96)[:, None]
    graph = build(source, insecure=True).graphs["fit_polynomials"].rewrite()
    products = []
    for copy_bits in (0, 2):
        packed = pack(graph, Structure(graph), [], 1024, False, Options(), copy_bits)
        found = evaluate_slots(packed, {"x": x})["y"]
        assert np.allclose(found, x @ np.sin(7 * m * m + np.arange(12) * m) / 10)
        products.append(sum(len(node.args) for node in packed.find("weighted")))
    assert products[1] == 96 < 0.65 * products[0]


@pytest.mark.parametrize("radius", [0.01, 0.27, 0.5])
def test_the_factored_inverse_has_its_stated_error(radius):
    fit = Inverse(radius, 3, factored=True)
    d = np.linspace(fit.lo, fit.hi, 2001)
    assert np.abs(d * fit.on_unit(d) - 1).max() == pytest.approx(fit.error, abs=1e-14)


def test_one_program_serves_every_length():
    case, rng = Case(t=12, s=12, d=8, mask="none", spread=5.0), np.random.default_rng(0)
    source = case.source.replace("live = t >= 0", "public keep[s]\nlive = keep > 0")
    lengths = rng.integers(1, 13, (128, 1))
    samples = case.draw(rng, 128) | {"keep": np.arange(12) < lengths}
    run = runner(build(source, samples, insecure=True).executable)
    for length in range(13):
        arrays, keep = case.draw(rng), np.arange(12) < length
        found = run(arrays | {"keep": keep.astype(float)})["out"]
        assert np.abs(found - attention(*arrays.values(), keep)).max() <= 1e-3


@pytest.mark.parametrize("expression", ["x * (gain * w)", "x + dot(gain, w, i)", "x * gain + w"])
def test_weights_do_not_reach_the_client(expression, tmp_path):
    weights, arrays = np.linspace(0.123, 0.789, 4), {"x": np.ones(4), "gain": np.full(4, -0.5)}
    np.save(tmp_path / "w.npy", weights)
    source = (
        "axis i = 4\ninput x[i] in [-1, 1]\npublic gain[i] in [-1, 1]\n"
        f'const w[i] = load("w.npy")\noutput y[i] = {expression}\n'
    )
    program = kestrelc.compile_source(source, directory=tmp_path)
    program.save(tmp_path / "p.kc")
    assert repr(float(weights[1])) not in (tmp_path / "p.client.json").read_text()
    assert program.measure(arrays, "sim").max_abs_error <= 1e-3
