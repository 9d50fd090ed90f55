"""The engines' global state, across forks, threads and programs."""

import gc
import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import kestrelc
from benchmarks.workbench import outline
from kestrelc.ir.spec import Bootstrapping
from kestrelc.runtime.engines.openfhe_engine import OpenFHE
from kestrelc.runtime.engines.openfhe_process import load_openfhe
from kestrelc.runtime.evaluation.evaluator import Evaluator
from kestrelc.runtime.files.stored import Stored
from kestrelc.runtime.parties.session import Session, silent
from kestrelc.targets import TARGETS
from tests.deploy.small_attention import ALLOWED, TOLERANCE, error_of, sample

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
SQUARE = "axis d = 4\ninput x[d] in [-1, 1]\noutput out = sum(x * x, d)\n"
X = {"x": [0.5, 0.5, -0.5, 0]}


def in_child(work):
    """What `work` returns in a forked child, or its refusal."""
    context = multiprocessing.get_context("fork")
    answers, sender = context.Pipe(duplex=False)

    def answer():
        try:
            sender.send(work())
        except kestrelc.KestrelError as error:
            sender.send(error)

    child = context.Process(target=answer)
    child.start()
    try:
        assert answers.poll(60), "the child hangs"
        return answers.recv()
    finally:
        child.kill()
        child.join()


def is_refusal(answer):
    return isinstance(answer, kestrelc.KestrelError) and "spawn" in str(answer)


@pytest.mark.parametrize("act", ["old client", "new client", "keygen"])
def test_forked_children_never_share_randomness(act, deployed, tmp_path):
    def new_client():
        return kestrelc.Client(deployed.client, deployed.secret, **ALLOWED)

    def random_part(name):
        if act == "keygen":
            made = kestrelc.keygen(deployed.client, tmp_path / name, insecure=True).secret
            return made.read_bytes()[200:]
        return (client if act == "old client" else new_client()).encrypt(sample(0))

    client = new_client()
    client.encrypt(sample(0))
    answers = [in_child(lambda name=name: random_part(name)) for name in "ab"]
    if deployed.engine == "openfhe":
        assert all(map(is_refusal, answers))
    else:
        assert all(isinstance(answer, bytes) for answer in answers)
        assert len({*answers, random_part("c")}) == 3


def test_a_child_does_not_wait_for_its_parents_thread(deployed):
    inside, finish = threading.Event(), threading.Event()

    def pause(message):
        if "evaluated" in message and threading.current_thread() is busy:
            inside.set()
            finish.wait()

    program = kestrelc.load(deployed.program, progress=pause)
    busy = threading.Thread(target=program.run, args=[sample(0)])
    busy.start()
    try:
        assert inside.wait(60)
        answer = in_child(lambda: program.run(sample(1)))
    finally:
        finish.set()
        busy.join()
    if deployed.engine == "openfhe":
        assert is_refusal(answer)
    else:
        assert error_of(answer, sample(1)) <= TOLERANCE


FORK_BEFORE_IMPORT = """
import os, sys, openfhe
if not os.fork():
    from kestrelc.cli import main
    os._exit(main(["keygen", *sys.argv[1:], "--insecure"]))
os.wait()
"""


@pytest.fixture(scope="module")
def square(tmp_path_factory):
    program = kestrelc.compile_source(SQUARE, insecure=True, target="openfhe")
    return program.save(tmp_path_factory.mktemp("square") / "a.kc")


@pytest.mark.needs_openfhe
def test_a_fork_from_before_kestrelc_was_imported(square, tmp_path):
    command = [sys.executable, "-c", FORK_BEFORE_IMPORT, square[1], "-o", tmp_path / "keys"]
    assert "was forked after" in subprocess.run(command, capture_output=True, text=True).stderr
    assert not (tmp_path / "keys").exists()


def key_sets():
    gc.collect()
    return set(load_openfhe().CryptoContext.GetAllEvalMultKeys())


@pytest.mark.needs_openfhe
def test_programs_come_and_go_on_two_threads_and_leave_no_keys(square):
    before = key_sets()
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: kestrelc.load(square[0]).run(X)["out"], range(50)))
    assert np.abs(np.array(results) - 0.75).max() <= TOLERANCE
    assert key_sets() == before


@pytest.mark.needs_openfhe
def test_keys_go_with_their_last_user_and_the_callers_own_stay(square, tmp_path):
    (stored, file), fhe = square, load_openfhe()
    cc = OpenFHE(kestrelc.load(stored).executable.client.parameters).cc
    own = cc.KeyGen().secretKey
    cc.EvalMultKeyGen(own)
    cc.EvalRotateKeyGen(own, [1])

    secret, keys = kestrelc.keygen(file, tmp_path, insecure=True)
    client, tag = kestrelc.Client(file, secret, insecure=True), Stored.of(keys, "").label().key_set
    servers = [kestrelc.Server(stored, keys) for _ in range(2)]
    while servers:
        replies = [server.evaluate(client.encrypt(X)) for server in servers]
        assert abs(client.decrypt(replies[0])["out"] - 0.75) <= TOLERANCE and tag in key_sets()
        servers.pop()
    assert tag not in key_sets() and not cc.GetExistingEvalAutomorphismKeyIndices(tag)

    x = cc.Encrypt(own, cc.MakeCKKSPackedPlaintext([0.25, 0.5]))
    x = fhe.DeserializeCiphertextString(fhe.Serialize(x, fhe.BINARY), fhe.BINARY)
    y = cc.Decrypt(cc.EvalRotate(cc.EvalMult(x, x), 1), own)
    assert abs(y.GetCKKSPackedValue()[0] - 0.25) <= 0.01


@pytest.mark.needs_openfhe
def test_two_bootstraps_with_one_context_take_turns(square):
    spec = kestrelc.load(square[0]).executable.client
    sizes = {"slots": 16, "levels": 21, "scale_bits": 59, "first_bits": 60}
    sketch = replace(outline(64), target="openfhe", security_bits=0, **sizes)

    def session(transform_levels):
        settings = Bootstrapping(transform_levels, 1, 20)
        p = TARGETS["openfhe"].sized(replace(sketch, bootstrapping=settings), 3)
        uploads = (replace(spec.uploads[0], level=1),)
        own = replace(spec, parameters=p, uploads=uploads, rotations=())

        def program(he):
            he.store(he.bootstrap(he.load(0), 2, 2), 0)

        return Session(own, OpenFHE(p), lambda e: Evaluator(own, e, program, [], 0), silent)

    a, b = session(1), session(2)
    assert a.engine.cc is b.engine.cc
    first, *others = (x.run({"x": np.full(4, 0.25)})[0]["out"] for x in (a, b, a, b))
    assert abs(first) > 0.1 and np.abs(np.array(others) - first).max() <= TOLERANCE
