"""What replies and files must not hold."""

import base64
import re

import numpy as np
import pytest
from scipy.special import softmax

import kestrelc
from kestrelc.ir.placement import locate, read
from kestrelc.runtime.engines import open_engine
from kestrelc.runtime.evaluation.interpreter import interpreter
from kestrelc.runtime.parties.client import make_request

ENGINES = ["vector", "seal", pytest.param("openfhe", marks=pytest.mark.needs_openfhe)]
LAYER = """axis t = 5, s = 5, m = 6, h = 3, d = 2
input x[t, m]
const wq[m, h, d] = load("w.npz", "q")
const wk[m, h, d] = load("w.npz", "k")
const wv[m, h, d] = load("w.npz", "v")
y = rename(x, t, s)
score = dot(dot(x, wq, m), dot(y, wk, m), d)
context = dot(softmax(score, s), dot(y, wv, m), s)
output out[t, h, d] = context
output total[t] = sum(context, h, d) / 6
"""
RNG = np.random.default_rng(0)
WEIGHTS = {name: RNG.normal(0, 0.5, (6, 3, 2)) for name in "qkv"}
SAMPLES = RNG.uniform(-1, 1, (64, 5, 6))


def exact(x):
    q, k, v = (np.einsum("tm,mhd->htd", x, WEIGHTS[name]) for name in "qkv")
    context = (softmax(q @ k.transpose(0, 2, 1), 2) @ v).transpose(1, 0, 2)
    return {"out": context, "total": context.mean((1, 2))}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layer")
    np.savez(folder / "w.npz", **WEIGHTS)
    return kestrelc.compile_source(LAYER, {"x": SAMPLES}, directory=folder, insecure=True)


@pytest.mark.parametrize("engine", ENGINES)
def test_every_slot_of_a_reply_is_an_output_the_verdict_or_zero(program, engine):
    executable, x = program.planned_for(engine).executable, SAMPLES[7]
    spec, opened = executable.client, open_engine(executable.client, engine)
    opened.generate_keys(spec.rotations, spec.conjugates)
    reply = interpreter(executable, opened).evaluate(make_request(spec, opened, {"x": x}))
    vectors = [opened.decrypt(ciphertext) for ciphertext in reply]
    for name, output in spec.outputs.items():
        for reading in output.readings:
            for part in reading.placement:
                slots, _ = locate(part, spec.sizes, spec.parameters.slots)
                _, at = read(vectors[reading.reply], part, spec.sizes)
                expected = exact(x)[name][tuple(at[axis] for (axis,) in output.dims)]
                vectors[reading.reply][slots] -= expected / reading.gain * 1j**part.phase
    (verdict,) = np.concatenate([slots[np.abs(slots) > 2e-3] for slots in vectors])
    assert 0 < verdict.real < 1
    assert abs(verdict.imag) < 2e-3


@pytest.mark.parametrize("engine", ["sim", *ENGINES])
def test_the_verdict_refuses_from_just_outside_to_overflowing(program, engine):
    """Each input is within its own range. Equal rows give every score of a head the same value."""
    outcomes = set()
    for row in np.random.default_rng(1).choice([-1.0, 1.0], (3, 6)):
        for size in (0.3, 0.7, 1.0, 1.25):
            x = np.tile(size * row, (5, 1))
            try:
                found = program.run({"x": x}, engine)
            except kestrelc.OutOfRangeError as refusal:
                outcomes.add("refused")
                assert "h=" in str(refusal)
            else:
                outcomes.add("accepted")
                assert all(np.abs(found[name] - y).max() <= 1e-3 for name, y in exact(x).items())
    assert outcomes == {"accepted", "refused"}


def test_a_client_learns_only_that_it_is_refused(program, tmp_path):
    keys = kestrelc.keygen(program, tmp_path, insecure=True)
    client = kestrelc.Client(program, keys.secret, insecure=True)
    x = {"x": 1.25 * np.sign(SAMPLES[0])}
    reply = kestrelc.Server(program, keys.evaluation).evaluate(client.encrypt(x))
    with pytest.raises(kestrelc.OutOfRangeError, match="verdict") as refusal:
        client.decrypt(reply)
    assert "h=" not in str(refusal.value)
    assert "h=" in program.check([x]).refusals[0]


@pytest.mark.parametrize("name", ["p.kc", "p.c", "p.py", "server/"])
def test_no_file_holds_a_calibration_sample(program, tmp_path, name):
    if name in ("p.py", "server/"):
        program = program.planned_for("openfhe")
    for path in program.save(f"{tmp_path}/{name}"):
        content = path.read_bytes()
        if embedded := re.search(rb'b64decode\("""(.*?)"""', content, re.DOTALL):
            content += base64.b64decode(embedded[1])
        assert not any(
            x.tobytes() in content or repr(x).encode() in content for x in SAMPLES[0].flat
        )
    if name.endswith("c"):
        loaded = kestrelc.load(tmp_path / name)
        assert not loaded.executable.example
        assert np.abs(SAMPLES - loaded.example["x"]).max((1, 2)).min() > 0.5
        assert loaded.measure(engine="sim").max_abs_error <= 1e-3
