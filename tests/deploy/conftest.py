from types import SimpleNamespace

import pytest

import kestrelc
from tests.deploy.small_attention import ALLOWED, ENGINES, SOURCE, sample


@pytest.fixture(scope="session")
def small_program():
    return kestrelc.compile_source(SOURCE, insecure=True)


def deploy(program, folder, engine):
    compiled, client = program.planned_for(engine).save(folder / "attn.kc")
    secret, keys = kestrelc.keygen(client, folder / "keys", engine, insecure=True)
    request, reply = folder / "request.ct", folder / "reply.ct"
    kestrelc.encrypt(client, secret, sample(0), request, **ALLOWED)
    kestrelc.evaluate(compiled, keys, request, reply)
    return SimpleNamespace(
        engine=engine,
        program=compiled,
        client=client,
        secret=secret,
        keys=keys,
        request=request,
        reply=reply,
    )


@pytest.fixture(scope="session", params=ENGINES)
def deployed(request, small_program, tmp_path_factory):
    """The files of one whole exchange, on each engine."""
    return deploy(small_program, tmp_path_factory.mktemp("deployed"), request.param)


@pytest.fixture(scope="session")
def ours(small_program, tmp_path_factory):
    """The same on the default engine alone, for what does not depend on the engine."""
    return deploy(small_program, tmp_path_factory.mktemp("ours"), None)


@pytest.fixture(scope="session")
def other_client(small_program, tmp_path_factory):
    return deploy(small_program, tmp_path_factory.mktemp("other_client"), None)


@pytest.fixture(scope="session")
def other_program(tmp_path_factory):
    recompiled = kestrelc.compile_source(SOURCE.replace("/ 2 in", "/ 2.1 in"), insecure=True)
    return deploy(recompiled, tmp_path_factory.mktemp("other_program"), None)


@pytest.fixture
def single_threaded_children(monkeypatch):
    """On a ring this small, OpenMP's threads only wait for each other."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
