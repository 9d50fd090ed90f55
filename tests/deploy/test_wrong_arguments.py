"""The Python API, given the wrong kind of thing."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import kestrelc
from tests.deploy.small_attention import ALLOWED, SOURCE, TOLERANCE, error_of, sample


class Model:
    def state_dict(self):
        return {}


@pytest.mark.parametrize("kind", [bytearray, memoryview])
def test_any_kind_of_bytes_is_a_message(kind, deployed):
    client = kestrelc.Client(deployed.client, deployed.secret, **ALLOWED)
    server, request = kestrelc.Server(deployed.program, deployed.keys), client.encrypt(sample(0))
    for reply in (server.evaluate(kind(request)), *server.evaluate_many([kind(request)])):
        assert error_of(client.decrypt(kind(reply)), sample(0)) <= TOLERANCE


def refusal(call, kind=kestrelc.KestrelError):
    with pytest.raises(kind) as raised:
        call()
    message = str(raised.value)
    assert len(message) < 400 and message.replace("\n", "").isprintable() and message.isascii()
    assert "axis t" not in message
    return message


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: kestrelc.compile(np), "path of a .kdsl file, but it is of type module"),
        (lambda: kestrelc.compile(Model()), "kestrelc import"),
        (lambda: kestrelc.compile(SOURCE), "compile_source"),
        (lambda: kestrelc.compile("axis t = 2"), "compile_source"),
        (lambda: kestrelc.compile(SOURCE.encode()), "of type bytes"),
        (lambda: kestrelc.compile("a\0.kdsl"), "null byte"),
        (lambda: kestrelc.compile_source(Path("a.kdsl")), "kestrelc.compile"),
        (lambda: kestrelc.compile_source("models/a.kdsl"), "looks like a path"),
        (lambda: kestrelc.compile_source(None), "but it is None"),
        (lambda: kestrelc.compile_source(SOURCE, directory=3), "directory must be"),
        (lambda: kestrelc.compile_source(SOURCE, tolerance="1e-3"), "tolerance must be a number"),
        (lambda: kestrelc.compile_source(SOURCE, tolerance=None), "tolerance must be a number"),
        (lambda: kestrelc.compile_source(SOURCE, tolerence=0.1), "try tolerance"),
        (lambda: kestrelc.compile_source(SOURCE, insecure="False"), "True or False"),
        (lambda: kestrelc.compile_source(SOURCE, target=["seal"]), "target must be a name"),
        (lambda: kestrelc.compile_source(SOURCE, progress=True), "progress must be a function"),
        (lambda: kestrelc.compile_source(SOURCE, b"abc"), "expected a mapping"),
    ],
)
def test_compiling(call, cause):
    assert cause in refusal(call, kestrelc.CompileError)


@pytest.mark.parametrize(
    "content",
    [
        b"PK\3\4" + bytes(26) + b"archive/data.pkl" + bytes(range(256)),
        pickle.dumps({"weight": np.ones(4)}, protocol=2),
        np.random.default_rng(0).bytes(10_000),
        SOURCE.encode("utf-16"),
    ],
    ids=["zip", "pickle", "noise", "utf-16"],
)
def test_a_binary_file_is_not_quoted(content, tmp_path):
    (path := tmp_path / "model.pt").write_bytes(content)
    assert "is not a .kdsl source" in refusal(lambda: kestrelc.compile(path))


def test_everything_after_compiling(small_program, ours, tmp_path):
    program, server = small_program, kestrelc.Server(ours.program, ours.keys)
    holder, request = (ours.client, ours.secret), ours.request.read_bytes()
    for call, cause in [
        (lambda: kestrelc.compile(ours.program), "kestrelc.load"),
        (lambda: kestrelc.load(program), "of type Program"),
        (lambda: program.run(sample(0), ["sim"]), "the engine must be"),
        (lambda: program.run([1, 2]), "expected a mapping"),
        (lambda: program.check([sample(0)], 3), "the engine must be"),
        (lambda: program.save(3), "the output must be a path"),
        (lambda: program.save(report=True), "the report must be a path"),
        (lambda: program.graph(["parse"]), "the pass must be"),
        (lambda: program.dump_ir(format="yaml"), "the format must be"),
        (lambda: kestrelc.keygen(ours.client, None), "must be a path, but it is None"),
        (lambda: kestrelc.keygen({}, tmp_path), "the client file must be"),
        (lambda: kestrelc.keygen(ours.client, tmp_path, insecure="no"), "True or False"),
        (lambda: kestrelc.Client(ours.client, (ours.secret, ours.keys)), "of type tuple"),
        (lambda: kestrelc.Client(*holder, public=True), "public must be a list"),
        (lambda: kestrelc.Client(*holder, public=[0]), "each entry of public"),
        (lambda: kestrelc.encrypt(*holder, sample(0), None), "the output must be"),
        (lambda: kestrelc.decrypt(*holder, None, insecure=True), "the reply must be"),
        (lambda: server.evaluate(sample(0)), "a path or bytes, but it is of type dict"),
        (lambda: server.evaluate(request.decode("latin-1")), "it is text that"),
        (lambda: server.evaluate(request.hex()), "it is text that"),
        (lambda: next(server.evaluate_many(request)), "a list of requests"),
        (lambda: next(server.evaluate_many([request], 4)), "executor must be"),
        (lambda: next(server.evaluate_many([request], scheduler=8786)), "scheduler must be"),
        (lambda: kestrelc.evaluate(ours.program, ours.keys, request, tmp_path), "of type bytes"),
    ]:
        assert cause in refusal(call)
