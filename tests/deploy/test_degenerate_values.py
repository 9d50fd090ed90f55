"""Ciphertexts that cancel exactly, and cleartext that is no number."""

import subprocess
import sys

import numpy as np
import pytest

import kestrelc
from kestrelc.runtime.engines import open_engine
from tests.deploy.small_attention import ENGINES, TOLERANCE

HEAD = "axis d = 4\ninput x[d] in [-1, 1]\npublic p[d] in [-1, 1]\n"
X = np.array([0.5, -0.25, 1, 0])
CANCELLING = """\
y = x * x
z = y - y
output difference[d] = z
output onwards[d] = sum(z * x, d) * z + x + 1
output by_zero[d] = y * 0
output by_public[d] = (y * p) * (y * p) + sum(y * p, d)
"""


@pytest.mark.parametrize("engine", ENGINES)
def test_values_that_cancel(engine, tmp_path):
    program = kestrelc.compile_source(HEAD + CANCELLING, insecure=True, target=engine)
    secret, keys = kestrelc.keygen(program, tmp_path, insecure=True)
    client = kestrelc.Client(program, secret, public=["p"], insecure=True)
    request = client.encrypt({"x": X, "p": np.zeros(4)})
    outputs = client.decrypt(kestrelc.Server(program, keys).evaluate(request))
    for name, found in outputs.items():
        assert np.abs(found - (X + 1) * (name == "onwards")).max() <= TOLERANCE


def test_every_operation_of_seal_takes_an_exact_zero(small_program):
    spec = small_program.planned_for("seal").executable.client
    he, top = open_engine(spec, "seal"), spec.parameters.levels
    he.generate_keys([1], True)
    x = he.encrypt(np.array([0.5]), top)
    by_zero = he.mul_plain(x, he.encode(np.zeros(2), top, 1))
    zero = he.add_rotations(he.conjugate(he.times_i(he.negate(he.sub(x, x)))), [1])
    product = he.rescale(he.accumulate(he.relinearize(he.mul(zero, x)), by_zero))
    low = he.drop(product, 0)
    assert he.state(low) == (0, 1) and not he.decrypt(low).any()
    assert np.abs(he.decrypt(he.add_plain(low, he.encode(0.25, 0, 1))) - 0.25).max() < 1e-6


@pytest.mark.parametrize("engine", [*ENGINES, "sim"])
@pytest.mark.parametrize(
    ("factor", "p", "cause"),
    [("sin(1 / p)", 0, "a division by zero"), ("cos(log(p))", -1, "the result of log")],
)
def test_what_is_no_number_is_refused_by_cause(engine, factor, p, cause):
    source = f"{HEAD}output out[d] = x * {factor}"
    target = "vector" if engine == "sim" else engine
    program = kestrelc.compile_source(source, insecure=True, target=target)
    with pytest.raises(kestrelc.OutOfRangeError, match=f"from 'p' is NaN.*{cause}"):
        program.run({"x": X, "p": [1, p, 1, 1]}, engine)


@pytest.mark.needs_openfhe
def test_an_emitted_script_refuses_it_too(tmp_path):
    source = f"{HEAD}output out[d] = x * sin(1 / p)"
    kestrelc.compile_source(source, insecure=True, target="openfhe").save(tmp_path / "a.py")
    np.savez(tmp_path / "x.npz", x=X, p=X)
    command = [sys.executable, "a.py", "--input", "x.npz"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 3 and "a division by zero" in done.stderr
