"""The .kc file and the client's file."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kestrelc
from kestrelc.ir.evaluate import evaluate
from kestrelc.ir.spec import Check, Step
from kestrelc.runtime.files.container import Blob, Kind, Label, container_bytes
from kestrelc.runtime.files.stored import Stored
from kestrelc.runtime.formats.client_file import client_file_bytes, read_client_file
from kestrelc.runtime.formats.program_file import executable_from_bytes, executable_to_bytes
from tests.deploy.small_attention import sample

WEIGHTED = """\
axis t = 2, m = 8, n = 8
input x[t, m] in [-1, 1]
const w[n, m] = load("w.npz", "w")
output y[t, n] = dot(x, w, m)
"""


def read_client(content):
    return read_client_file(Stored(content, "a.client.json"))


def test_a_program_survives_storage(small_program):
    before = small_program.executable
    after = executable_from_bytes(executable_to_bytes(before), "memory")
    for field in ("client", "stages", "polynomials", "coefficients", "cache_bytes"):
        assert getattr(after, field) == getattr(before, field)
    assert after.plan == json.loads(json.dumps(before.plan))
    for old, new in zip(before.vectors, after.vectors, strict=True):
        assert_array_equal(new.period(), old.period())
    for graph in ("reference", "fitted"):
        old, new = (evaluate(getattr(each, graph), sample(0)) for each in (before, after))
        assert_array_equal(new["out"], old["out"])


def test_weights_are_stored_once_and_never_for_the_client(tmp_path):
    weights = np.random.default_rng(0).uniform(0.1, 0.2, (8, 8))
    np.savez(tmp_path / "w.npz", w=weights)
    program = kestrelc.compile_source(WEIGHTED, directory=tmp_path, insecure=True)
    compiled, client = program.save(tmp_path / "a.kc")
    assert compiled.read_bytes().count(weights.T.tobytes()) == 1
    numbers = []
    json.loads(client.read_text(), parse_float=lambda text: numbers.append(float(text)))
    assert numbers and not np.isclose(np.c_[numbers], weights.ravel(), rtol=1e-6).any()


@pytest.mark.parametrize("structure", [[], [b""], [b"\x80"], [b"\x91" * 100_000]], ids=len)
def test_a_sound_container_of_nonsense_is_refused(structure):
    data = container_bytes(Label(Kind.PROGRAM, "", 0), map(Blob.of, structure))
    with pytest.raises(kestrelc.KestrelError, match="does not describe a program"):
        executable_from_bytes(data, "a.kc")


def test_the_client_file_is_strict_json_even_with_infinities(small_program):
    constant = Step("const", (), {"name": "inf", "over": ("a",)}, ("t",), (-math.inf, 0.1))
    spec = replace(
        small_program.executable.client,
        checks=(Check("inf", -math.inf, math.inf, "-inf"),),
        steps=(*small_program.executable.client.steps, constant),
    )
    content = client_file_bytes(spec)
    json.loads(content, parse_constant=pytest.fail)
    assert read_client(content) == spec


def test_the_client_file_may_be_reformatted_but_not_edited(small_program):
    spec = small_program.executable.client
    document = json.loads(client_file_bytes(spec))
    assert read_client(json.dumps(document, indent=1).replace("\n", "\r\n").encode()) == spec
    document["client"]["tolerance"] *= 2
    with pytest.raises(kestrelc.KestrelError, match="checksum does not match"):
        read_client(json.dumps(document).encode())


def test_any_flipped_bit_in_the_client_file_is_called_damage(small_program):
    content = client_file_bytes(small_program.executable.client)
    rng = np.random.default_rng(0)
    for position in [*range(150), *rng.integers(len(content), size=150)]:
        flipped = bytearray(content)
        flipped[position] ^= 1 << rng.integers(8)
        try:
            # The last of a float's 17 digits may not change its value.
            assert read_client(bytes(flipped)) == small_program.executable.client
        except kestrelc.KestrelError as error:
            assert "damaged" in str(error)


@pytest.mark.parametrize(
    "content", [b"[]", b"{}", b"axis t = 4", b"KESTRELC\1", b"[" * 10**5], ids=len
)
def test_other_files_are_not_client_files(content):
    with pytest.raises(kestrelc.KestrelError, match="is not a client file"):
        read_client(content)
