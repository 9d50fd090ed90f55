"""The native server, wherever CMake finds OpenFHE. CMAKE_PREFIX_PATH says where to look, and
CFLAGS and CXXFLAGS can turn on a sanitizer.
"""

import shutil
import subprocess
import zlib
from dataclasses import replace
from itertools import count

import pytest
from backend_programs import HOSTILE, LEVELLED, attention, bootstrapping, conformance, hostile

from kestrelc.backend import listing
from kestrelc.backend.emit_server import server_files
from kestrelc.backend.rendering import NATIVE
from kestrelc.runtime.files.container import HEADER_BYTES
from kestrelc.runtime.files.stored import Stored
from kestrelc.runtime.parties.key_holder import KeyHolder, write_keys

pytestmark = pytest.mark.needs_openfhe


class Deployment:
    """A built server, with a client's keys and one request."""

    def __init__(self, executable, server, folder, spec=None, engine="openfhe"):
        spec = spec or executable.client
        self.executable, self.server = executable, server
        self.request, self.reply = folder / "request.ct", folder / "reply.ct"
        self.secret, self.keys = write_keys(spec, "the program", folder, engine, insecure=True)
        self.client = KeyHolder(spec, "the program", Stored.of(self.secret, ""), insecure=True)
        self.request.write_bytes(self.client.encrypt(executable.example, spec.inputs))

    def run(self, keys=None, request=None, reply=None):
        command = [self.server, keys or self.keys, request or self.request, reply or self.reply]
        return subprocess.run(command, capture_output=True, text=True, cwd=self.server.anchor)

    def outputs(self):
        done = self.run()
        assert done.returncode == 0, done.stderr
        outputs = self.client.decrypt(Stored.of(self.reply, ""))
        self.reply.unlink()
        return outputs

    def assert_refuses(self, message, **paths):
        done = self.run(**paths)
        assert done.returncode == 1, done.stderr
        assert message in done.stderr
        assert "Sanitizer" not in done.stderr
        assert not self.reply.exists()


@pytest.fixture(scope="module")
def deploy(tmp_path_factory):
    """Every program is built in one project, so that the adapter is compiled once."""
    if not shutil.which("cmake"):
        pytest.skip("CMake is not installed")
    source, build = tmp_path_factory.mktemp("a server"), tmp_path_factory.mktemp("build")
    fixed, numbers = {file.name for file in NATIVE.iterdir()}, count()

    def deploy(executable, stem="program"):
        for name, content in server_files(executable, stem).items():
            if not (name in fixed and (source / name).exists()):
                (source / name).write_bytes(content)
        done = subprocess.run(["cmake", "-S", source, "-B", build], capture_output=True, text=True)
        if "OpenFHEConfig.cmake" in done.stderr:
            pytest.skip("CMake finds no installed OpenFHE; set CMAKE_PREFIX_PATH")
        assert done.returncode == 0, done.stderr
        subprocess.run(["cmake", "--build", build, "--parallel", "2"], check=True)
        # Away from its project, which the next program overwrites.
        folder = tmp_path_factory.mktemp(f"deployment{next(numbers)}")
        shutil.copy(build / "kestrel_server", folder)
        return Deployment(executable, folder / "kestrel_server", folder)

    return deploy


@pytest.fixture(scope="module")
def deployed(deploy):
    return deploy(conformance().executable)


def test_the_adapter_conforms(deployed):
    conformance().check(deployed.outputs())


def test_tables_and_hostile_names(deploy, monkeypatch):
    monkeypatch.setattr(listing, "LONGEST_STRAIGHT_STAGE", 0)
    case = hostile()
    case.check(deploy(case.executable, HOSTILE).outputs())


def test_the_attention_example(deploy):
    case = attention()
    case.check(deploy(case.executable).outputs())


@pytest.mark.parametrize("iterations", [1, 2])
def test_real_bootstraps(iterations, deploy):
    # With these as well as its own, a 1.6.1 client has the keys that a 1.5.1 server needs.
    rotations = [*range(57, 64), *range(-7, 0), *range(-56, 0, 8)]
    case = bootstrapping(iterations, rotations)
    case.check(deploy(case.executable).outputs())


def test_keys_that_lack_the_bootstraps_are_refused(deploy, tmp_path, monkeypatch):
    built = deploy(bootstrapping(2).executable)
    context = type(built.client._engine.cc)
    monkeypatch.setattr(context, "EvalBootstrapKeyGen", lambda *arguments: None)
    Deployment(built.executable, built.server, tmp_path).assert_refuses("lacks bootstrap keys")


def test_other_special_primes_never_give_wrong_numbers(deploy):
    # For a digit of 118 bits, OpenFHE 1.6.1 takes three special primes, and 1.5.1 two.
    primes = (1152921504606830593, 288230376151760897, 288230376151683073, 288230376151748609)
    case = conformance(replace(LEVELLED, scale_bits=58, first_bits=60, primes=primes))
    built = deploy(case.executable)
    if built.run().returncode:
        built.assert_refuses("other special primes than this OpenFHE uses: 3 against 2")
    else:
        case.check(built.outputs())


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 2]) + data[position + 1 :]


def newer(data):
    fields = data[:8] + b"\4" + data[9 : HEADER_BYTES - 4]
    return fields + zlib.crc32(fields).to_bytes(4, "little") + data[HEADER_BYTES:]


@pytest.mark.parametrize("which", ["keys", "request"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "is truncated"),
        (lambda data: data[:50], "is truncated"),
        (lambda data: data[:-1], "is truncated"),
        (lambda data: data + b"\0", "is damaged"),
        (lambda data: flipped(data, 0), "is damaged"),
        (lambda data: flipped(data, 40), "is damaged"),
        (lambda data: flipped(data, len(data) // 2), "is damaged"),
        (newer, "has the newer format version 4"),
        (lambda data: b"some other file", "is not"),
    ],
)
def test_spoilt_files_are_refused(which, spoil, message, deployed, tmp_path):
    path = tmp_path / "spoilt"
    path.write_bytes(spoil(getattr(deployed, which).read_bytes()))
    deployed.assert_refuses(f"spoilt {message}", **{which: path})


def test_files_of_others_are_refused(deployed, tmp_path):
    spec = deployed.executable.client

    def other(name, engine="openfhe", **changes):
        (folder := tmp_path / name).mkdir()
        return Deployment(
            deployed.executable, deployed.server, folder, replace(spec, **changes), engine
        )

    deployed.assert_refuses("another key set", request=other("client").request)
    deployed.assert_refuses("another program", request=other("id", program_id="0" * 64).request)
    other("seal", "seal").assert_refuses("made with SEAL")
    other("few", rotations=(2, 4, 5)).assert_refuses("no key for a rotation by -2")
    other("short", public_vectors=()).assert_refuses("does not hold the parts")
    low = tuple(replace(upload, level=2) for upload in spec.uploads)
    other("low", uploads=low).assert_refuses("not a fresh one at level 3")
    other("digits", parameters=replace(spec.parameters, digits=4)).assert_refuses(
        "other parameters"
    )


def test_wrong_paths_are_refused(deployed, tmp_path):
    deployed.assert_refuses("holds a secret key, not evaluation keys", keys=deployed.secret)
    deployed.assert_refuses("cannot read", request=tmp_path / "absent")
    deployed.assert_refuses("cannot write", reply=tmp_path / "absent" / "reply.ct")
    deployed.assert_refuses("not a regular file", reply=tmp_path)
    deployed.assert_refuses("never overwrites", reply=deployed.secret)
