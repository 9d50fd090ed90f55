"""A client's file comes from the server's owner, who may have edited any part of it."""

import math
from dataclasses import replace

import numpy as np
import pytest

import kestrelc
from benchmarks.workbench import outline
from kestrelc.cli import main
from kestrelc.ir.security import SPECIAL_BITS, log_qp, used_log_qp
from kestrelc.ir.spec import Step
from kestrelc.runtime.engines.openfhe_engine import OpenFHE
from kestrelc.runtime.files.stored import Stored
from kestrelc.runtime.formats.client_file import client_file_bytes
from kestrelc.targets import TARGETS, primes
from tests.deploy.small_attention import ENGINES, sample

SQUARE = "axis d = 4\ninput x[d] in [-1, 1]\noutput out[d] = x * x\n"
X = {"x": [0.11, -0.22, 0.33, 0.44]}
LIBRARIES = ENGINES[1:]


@pytest.fixture(scope="module")
def secure():
    return kestrelc.compile_source(SQUARE)


@pytest.fixture
def file_of(tmp_path):
    def write(spec, **parameters):
        path = tmp_path / "edited.client.json"
        edited = replace(spec, parameters=replace(spec.parameters, **parameters))
        path.write_bytes(client_file_bytes(edited))
        return path

    return write


def exposing(spec, steps, index):
    """With more steps, and one more vector in the clear."""
    packing = replace(upload_of_v(spec), step=index, level=0)
    return replace(
        spec, steps=(*spec.steps, *steps), public_vectors=(*spec.public_vectors, packing)
    )


def upload_of_v(spec):
    return next(x for x in spec.uploads if spec.steps[x.step].attrs.get("name") == "v")


V, KEEP = Step("input", attrs={"name": "v"}), Step("public", attrs={"name": "keep"})
LEAKS = {
    "listed as it is": lambda s: exposing(s, [], upload_of_v(s).step),
    "labelled public": lambda s: exposing(s, [replace(V, op="public")], len(s.steps)),
    "counted from the end": lambda s: exposing(s, [V, Step("neg", (-1,))], -1),
    "mixed with an allowed one": lambda s: exposing(s, [V, KEEP, Step("add", (-1, -2))], -1),
    "as a condition": lambda s: exposing(s, [KEEP, V, Step("where", (-1, -2, -2))], -1),
    "under an allowed name": lambda s: exposing(s, [V, Step("neg", (-1,), KEEP.attrs)], -1),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_only_named_inputs_go_in_the_clear(leak, deployed, small_program, file_of, tmp_path):
    edited = file_of(LEAKS[leak](small_program.planned_for(deployed.engine).executable.client))
    request = tmp_path / "request.ct"
    with pytest.raises(kestrelc.KestrelError, match=r"asks for 'v' to be(.|\n)*add --public v "):
        kestrelc.encrypt(edited, deployed.secret, sample(0), request, public="keep", insecure=True)
    assert not request.exists()
    client = kestrelc.Client(edited, deployed.secret, insecure=True)
    assert len(client.encrypt(sample(0), public=["keep", "v"])) > deployed.request.stat().st_size


def test_the_commands_say_which_flag_to_add(ours, tmp_path, capsys):
    np.savez(tmp_path / "x.npz", **sample(0))
    holder = f"{ours.client} --key {ours.secret}"
    encrypt = f"encrypt {holder} --input {tmp_path}/x.npz -o {tmp_path}/request.ct"
    for line, flag in [
        (f"keygen {ours.client} -o {tmp_path}/keys", "--insecure"),
        (f"{encrypt} --public keep", "--insecure"),
        (f"{encrypt} --insecure --public q", "--public keep"),
        (f"decrypt {holder} {ours.reply} -o {tmp_path}/y.npz", "--insecure"),
    ]:
        assert main(line.split()) == 1 and f"add {flag} " in capsys.readouterr().err
        assert main(f"{line} {flag}".split()) == 0


@pytest.mark.parametrize("engine", ENGINES)
def test_a_secure_program_needs_no_flag(engine, secure, tmp_path):
    stored, file = secure.planned_for(engine).save(tmp_path / "a.kc")
    secret, keys = kestrelc.keygen(file, tmp_path)
    client = kestrelc.Client(file, secret)
    out = client.decrypt(kestrelc.Server(stored, keys).evaluate(client.encrypt(X)))["out"]
    assert np.abs(out - np.square(X["x"])).max() <= 1e-3


def test_a_false_heading_counts_for_nothing(deployed, small_program, file_of, tmp_path):
    file = file_of(small_program.planned_for(deployed.engine).executable.client, security_bits=128)
    for attempt in (
        lambda: kestrelc.keygen(file, tmp_path / "keys"),
        lambda: kestrelc.encrypt(file, deployed.secret, sample(0), tmp_path / "a", public=["keep"]),
        lambda: kestrelc.decrypt(file, deployed.secret, deployed.reply),
    ):
        with pytest.raises(kestrelc.KestrelError, match=r"edited.* does not give 128-bit security"):
            attempt()
    secret, _ = kestrelc.keygen(file, tmp_path / "keys", insecure=True)
    assert Stored.of(secret, "").label().security_bits == 0


@pytest.mark.parametrize("engine", LIBRARIES)
@pytest.mark.parametrize(
    ("ring", "count", "digits", "cause"),
    [(64, 2, 1, "its ring is 64"), (1 << 16, 30, 30, "log QP 18[3-9]"), (1 << 13, 3, 1, "log QP")],
)
def test_the_real_primes_count_and_not_their_stated_sizes(
    engine, ring, count, digits, cause, secure, file_of, tmp_path
):
    real = {"ring_dim": ring, "primes": tuple(primes.below(ring, 59, count)), "digits": digits}
    stated = {"scale_bits": 20, "first_bits": 20, "special_primes": 1, "security_bits": 128}
    spec = secure.planned_for(engine).executable.client
    file = file_of(spec, slots=4, levels=count - 1, **real, **stated)
    with pytest.raises(kestrelc.KestrelError, match=cause):
        kestrelc.keygen(file, tmp_path / "keys")


@pytest.mark.parametrize("engine", LIBRARIES)
@pytest.mark.parametrize("fault", ["repeated", "composite"])
def test_moduli_must_be_distinct_primes(engine, fault, secure, file_of, tmp_path):
    spec = secure.planned_for(engine).executable.client
    _, *rest = spec.parameters.primes
    first = rest[0] if fault == "repeated" else (2 * spec.parameters.ring_dim + 1) ** 2
    with pytest.raises(kestrelc.KestrelError, match="not distinct primes"):
        kestrelc.keygen(file_of(spec, primes=(first, *rest)), tmp_path / "keys", insecure=True)


def test_a_key_from_weak_parameters_stays_weak(secure, file_of, tmp_path):
    spec = secure.executable.client
    secret, _ = kestrelc.keygen(file_of(spec, security_bits=0), tmp_path, insecure=True)
    with pytest.raises(kestrelc.KestrelError, match="made for weak parameters"):
        kestrelc.Client(file_of(spec), secret)


def test_a_stored_program_with_a_false_heading_does_not_run(small_program):
    executable, spec = small_program.executable, small_program.executable.client
    spec = replace(spec, parameters=replace(spec.parameters, security_bits=128))
    with pytest.raises(kestrelc.KestrelError, match="claims 128-bit security, but"):
        kestrelc.Program(replace(executable, client=spec), "a").run(sample(0))


@pytest.mark.needs_openfhe
@pytest.mark.parametrize(
    ("first", "scale", "levels", "digits"),
    [(55, 30, 2, 1), (56, 30, 2, 1), (60, 55, 3, 2), (60, 56, 3, 2), (40, 25, 6, 3)],
)
def test_no_special_prime_of_openfhes_goes_uncounted(first, scale, levels, digits):
    sizes = {"first_bits": first, "scale_bits": scale, "levels": levels}
    sketch = replace(outline(1 << 10), target="openfhe", security_bits=0, **sizes)
    p = TARGETS["openfhe"].with_primes(TARGETS["openfhe"].sized(sketch, digits))
    engine = OpenFHE(p)
    engine.generate_keys([], False)
    x = engine.encrypt(np.ones(2), levels)
    plain, extended = (
        len(engine.fhe.Serialize(y, engine.fhe.BINARY))
        for y in (x, engine.cc.KeySwitchExt(x, True))
    )
    special = round((extended - plain) / (16 * p.ring_dim))
    real = math.prod(p.primes).bit_length() + SPECIAL_BITS * special
    assert real <= used_log_qp(replace(p, special_primes=1), "openfhe") <= log_qp(p)
