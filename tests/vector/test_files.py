"""The vector engine's files: what is checked before a kernel or a secret meets them."""

import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import kestrelc
from benchmarks.workbench import outline
from kestrelc.ir.chain import TO_SPARSE, SwitchingKey
from kestrelc.runtime.files.container import HEADER_BYTES, Blob, Container, container_bytes
from kestrelc.runtime.formats.client_file import client_file_bytes
from kestrelc.targets.vector import bootstrap_outline
from tests.deploy.conftest import deploy
from tests.deploy.small_attention import ALLOWED, SOURCE, TOLERANCE, error_of, sample

HEADING = 5


@pytest.fixture(scope="module")
def program():
    return kestrelc.compile_source(SOURCE, insecure=True)


@pytest.fixture(scope="module")
def files(program, tmp_path_factory):
    return deploy(program, tmp_path_factory.mktemp("vector"), None)


def resealed(path, change, folder):
    """A copy with right checksums, whose first part has been changed."""
    container = Container(io.BytesIO(path.read_bytes()), path.name)
    first, *rest = container.blobs()
    copy = folder / path.name
    copy.write_bytes(container_bytes(container.label, [Blob.of(change(first.read())), *rest]))
    return copy


DAMAGE = {
    "residues out of range": lambda x: x[:HEADING] + b"\xff" * (len(x) - HEADING),
    "cut short": lambda x: x[:-9],
    "too long": lambda x: x + b"\0",
    "empty": lambda x: b"",
    "other primes": lambda x: x[:2] + b"\xff\x7f" + x[4:],
    "seed and mask confused": lambda x: x[:4] + bytes([not x[4]]) + x[HEADING:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("role", ["keys", "request", "reply"])
def test_damage_behind_right_checksums_reaches_no_kernel(
    role, damage, files, tmp_path, monkeypatch
):
    given = vars(files) | {role: resealed(getattr(files, role), DAMAGE[damage], tmp_path)}
    monkeypatch.setattr("kestrelc.runtime.vector.circuit.Circuit.evaluate", pytest.fail)
    with pytest.raises(kestrelc.KestrelError, match=rf"{given[role].name}: it is damaged"):
        if role == "reply":
            kestrelc.decrypt(files.client, files.secret, given["reply"], insecure=True)
        else:
            kestrelc.Server(files.program, given["keys"]).evaluate(given["request"])


def test_a_secret_that_is_not_ternary(files, tmp_path):
    with pytest.raises(kestrelc.KestrelError, match="not a ternary secret"):
        kestrelc.Client(
            files.client, resealed(files.secret, lambda x: b"\2" + x[1:], tmp_path), **ALLOWED
        )


def test_a_request_with_a_ciphertext_of_another_level(files, tmp_path):
    low = Container(io.BytesIO(files.reply.read_bytes()), "reply").blobs()[0].read()
    with pytest.raises(kestrelc.KestrelError, match="not one that the program takes"):
        kestrelc.Server(files.program, files.keys).evaluate(
            resealed(files.request, lambda _: low, tmp_path)
        )


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_a_public_vector_that_cannot_be_encoded(value, files):
    container = Container(io.BytesIO(files.request.read_bytes()), "request")
    *parts, last = container.blobs()
    request = container_bytes(
        container.label, [*parts, Blob.of(np.full(last.size // 8, value).tobytes())]
    )
    with pytest.raises(kestrelc.KestrelError, match=r"too large|not finite"):
        kestrelc.Server(files.program, files.keys).evaluate(request)


def test_keys_and_requests_are_seeded_and_cut(program, files):
    spec, chain = program.executable.client, program.executable.client.parameters.chain
    assert files.keys.stat().st_size == pytest.approx(program.plan["key_bytes"], rel=0.01)
    assert min(key.level for key in spec.keys) < spec.parameters.levels / 2
    bits = sum(
        chain.modulus(chain.rows(upload.level)).bit_length() + upload.level
        for upload in spec.uploads
    )
    public = 16 * spec.parameters.slots * len(spec.public_vectors)
    assert (
        files.request.stat().st_size - HEADER_BYTES - public
        < 1.05 * bits * spec.parameters.ring_dim / 8
    )


def weakened(spec):
    p, chain = spec.parameters, spec.parameters.chain
    deep = bootstrap_outline(outline(1 << 16), 40, 3)
    return {
        "its ring is": replace(spec, parameters=replace(p, security_bits=128)),
        "sparse key has": replace(spec, parameters=deep, keys=(SwitchingKey(TO_SPARSE, 2),)),
        "the keys": replace(spec, keys=(SwitchingKey(2, 0),)),
        "the primes": replace(
            spec,
            parameters=replace(
                p, chain=replace(chain, special=(chain.levels[0][0], *chain.special[1:]))
            ),
        ),
    }


@pytest.mark.parametrize(
    "cause",
    ["its ring is", "sparse key has", "the keys", "the primes"],
)
def test_the_client_checks_its_parameters(cause, program, tmp_path):
    (client := tmp_path / "weak.client.json").write_bytes(
        client_file_bytes(weakened(program.executable.client)[cause])
    )
    with pytest.raises(kestrelc.KestrelError, match=cause):
        kestrelc.keygen(client, tmp_path / "keys")


CLIENT = """
import sys, numpy, kestrelc
client, folder, reply, secret = sys.argv[1:]
kestrelc.keygen(client, folder, insecure=True)
holder = kestrelc.Client(client, secret, public=["keep"], insecure=True)
shapes = kestrelc.runtime.parties.client.input_shapes(holder.spec)
holder.encrypt({name: numpy.zeros(shape) for name, shape in shapes.items()})
holder.decrypt(reply)
print(sorted(name for name in sys.modules if "kernels" in name or name == "numba"))
"""


def test_the_client_never_loads_a_kernel(files, tmp_path):
    command = [sys.executable, "-c", CLIENT, files.client, tmp_path, files.reply, files.secret]
    assert subprocess.check_output(command, text=True) == "[]\n"


def test_clients_share_one_copy_of_the_weights(program, files, tmp_path):
    secret, keys = kestrelc.keygen(files.client, tmp_path, insecure=True)
    parties = [
        (kestrelc.Client(program, a, **ALLOWED), kestrelc.Server(files.program, b))
        for a, b in ((secret, keys), (files.secret, files.keys))
    ]
    for seed, (client, server) in enumerate(parties * 2):
        reply = server.evaluate(client.encrypt(sample(seed)))
        assert error_of(client.decrypt(reply), sample(seed)) <= TOLERANCE
    first, second = (server._responder._loaded[0].circuit for _, server in parties)
    assert first is second
