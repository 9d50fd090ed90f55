"""The exchange between a client and a server, on each engine."""

import stat
import subprocess
import sys

import numpy as np
import pytest

import kestrelc
from kestrelc.runtime.engines.simulator import Simulator
from tests.deploy import make_format_samples as tiny
from tests.deploy.small_attention import (
    ALLOWED,
    ENGINES,
    TOLERANCE,
    error_of,
    high_scores,
    sample,
    tree,
)

# In a process of its own, where no other test's garbage is freed meanwhile.
GROWTH_OVER_200_REQUESTS = """
import sys, psutil, kestrelc
program, keys, request = sys.argv[1:]
server, process, sizes = kestrelc.Server(program, keys), psutil.Process(), []
for reply in server.evaluate_many([request] * 220):
    sizes.append((process.memory_info().rss, process.num_fds()))
print(sizes[-1][0] - sizes[19][0], sizes[-1][1] - sizes[19][1])
"""


def test_the_reply_decrypts_to_rounded_attention(deployed, small_program):
    outputs = kestrelc.decrypt(deployed.client, deployed.secret, deployed.reply, insecure=True)
    assert error_of(outputs, sample(0)) <= TOLERANCE
    steps = outputs["out"] / small_program.executable.client.rounding
    assert np.abs(steps - steps.round()).max() < 1e-6


def test_a_reply_is_smaller_than_its_request(deployed):
    assert deployed.reply.stat().st_size < deployed.request.stat().st_size


def test_the_guard_works_across_the_split(deployed, tmp_path):
    client = kestrelc.Client(deployed.client, deployed.secret, **ALLOWED)
    with pytest.raises(kestrelc.OutOfRangeError, match="outside"):
        client.encrypt(sample(0) | {"v": np.full((3, 4), 2)})
    reply = kestrelc.Server(deployed.program, deployed.keys).evaluate(client.encrypt(high_scores()))
    with pytest.raises(kestrelc.OutOfRangeError, match="score"):
        kestrelc.decrypt(deployed.client, deployed.secret, reply, tmp_path / "y.npz", insecure=True)
    assert not tree(tmp_path)


def test_two_key_sets_interleave(deployed, small_program, tmp_path):
    second = kestrelc.keygen(small_program, tmp_path, deployed.engine, insecure=True)
    parties = [
        (kestrelc.Client(small_program, secret, **ALLOWED), kestrelc.Server(small_program, keys))
        for secret, keys in [(deployed.secret, deployed.keys), second]
    ]
    for seed in range(4):
        client, server = parties[seed % 2]
        reply = server.evaluate(client.encrypt(sample(seed)))
        assert error_of(client.decrypt(reply), sample(seed)) <= TOLERANCE


@pytest.mark.parametrize("engine", ENGINES)
def test_200_requests_leave_memory_flat(engine, tmp_path, single_threaded_children):
    program, client = kestrelc.compile_source(tiny.SOURCE, insecure=True, target=engine).save(
        tmp_path / "a.kc"
    )
    secret, keys = kestrelc.keygen(client, tmp_path, engine, insecure=True)
    kestrelc.encrypt(
        client, secret, tiny.INPUTS, tmp_path / "request.ct", public=["gain"], insecure=True
    )
    files = program, keys, tmp_path / "request.ct"
    printed = subprocess.check_output([sys.executable, "-c", GROWTH_OVER_200_REQUESTS, *files])
    growth, new_descriptors = map(int, printed.split())
    # Above one arena of the allocator, and a quarter of what keeping the requests would take.
    assert growth < 50 * files[2].stat().st_size
    assert new_descriptors == 0


@pytest.mark.parametrize("engine", ENGINES)
def test_a_program_without_rotations(engine, tmp_path):
    source = "axis t = 4\ninput x[t] in [-1, 1]\noutput y[t] = x * x"
    program, x = kestrelc.compile_source(source, insecure=True), np.linspace(-1, 1, 4)
    assert not program.executable.client.rotations
    secret, keys = kestrelc.keygen(program, tmp_path, engine, insecure=True)
    client = kestrelc.Client(program, secret, **ALLOWED)
    reply = kestrelc.Server(program, keys).evaluate(client.encrypt({"x": x}))
    assert np.abs(client.decrypt(reply)["y"] - x * x).max() <= TOLERANCE


def test_the_secret_key_is_private(deployed):
    assert stat.S_IMODE(deployed.secret.stat().st_mode) == 0o600


def test_keys_are_never_overwritten(ours, other_client):
    before = tree(ours.secret.parent)
    with pytest.raises(kestrelc.KestrelError, match="never overwritten"):
        kestrelc.keygen(ours.client, ours.secret.parent, insecure=True)
    with pytest.raises(kestrelc.KestrelError, match="never overwritten"):
        kestrelc.encrypt(ours.client, other_client.secret, sample(0), ours.secret, **ALLOWED)
    assert tree(ours.secret.parent) == before


def test_the_simulator_makes_no_keys(small_program, tmp_path):
    with pytest.raises(kestrelc.KestrelError, match="simulator encrypts nothing"):
        kestrelc.keygen(small_program, tmp_path / "keys", "sim", insecure=True)
    assert not tree(tmp_path)


@pytest.mark.parametrize(
    ("method", "refused"), [("generate_keys", False), ("mul", False), ("decrypt", True)]
)
def test_an_engine_exception_is_a_refusal_only_at_decryption(method, refused, ours, monkeypatch):
    def throw(*_):
        raise RuntimeError("from C++")

    monkeypatch.setattr(Simulator, method, throw)
    with pytest.raises(kestrelc.KestrelError, match="from C") as raised:
        kestrelc.load(ours.program).run(sample(0), "sim")
    assert isinstance(raised.value, kestrelc.OutOfRangeError) == refused
