"""The interpreter, emitted C and emitted Python all compute what numpy does."""

from dataclasses import replace

import pytest
from backend_hosts import through_c, through_interpreter, through_python
from backend_programs import (
    HOSTILE,
    LEVELLED,
    ON_VECTOR,
    attention,
    bootstrapping,
    conformance,
    hostile,
)

from kestrelc.backend import listing, rendering
from kestrelc.backend.c_host import OPERATIONS
from kestrelc.backend.emit_c import c_files
from kestrelc.backend.emit_python import python_files
from kestrelc.backend.emit_server import server_files
from kestrelc.runtime.evaluation.calls import Calls

OPENFHE = pytest.param("openfhe", marks=pytest.mark.needs_openfhe)
PYTHON = pytest.param(through_python, marks=pytest.mark.needs_openfhe)
EMITTERS = [c_files, python_files, server_files]


@pytest.fixture(params=[1000, 15, 0], ids=["straight", "mixed", "tables"])
def form(request, monkeypatch):
    monkeypatch.setattr(listing, "LONGEST_STRAIGHT_STAGE", request.param)


def test_the_programs_and_the_header_cover_every_operation():
    stages = conformance().executable.stages + bootstrapping(1).executable.stages
    used = {step.op for stage in stages for step in stage.instructions}
    offered = {name for name in vars(Calls) if name[0] != "_"} - {"when_reached"}
    assert used == offered == OPERATIONS.keys() - {"free"}


@pytest.mark.parametrize("engine", ["vector", OPENFHE, "seal", "sim"])
def test_interpreter_conforms(engine, tmp_path):
    case = conformance(ON_VECTOR if engine == "vector" else LEVELLED)
    case.check(through_interpreter(case.executable, engine, tmp_path))


@pytest.mark.parametrize("engine", ["vector", OPENFHE, "seal", "sim"])
def test_c_conforms(engine, form, tmp_path):
    case = conformance(ON_VECTOR if engine == "vector" else LEVELLED)
    case.check(through_c(case.executable, engine, tmp_path))


@pytest.mark.needs_openfhe
def test_python_conforms(form, tmp_path):
    case = conformance()
    case.check(through_python(case.executable, "openfhe", tmp_path))


@pytest.mark.needs_openfhe
@pytest.mark.parametrize("iterations", [1, 2])
@pytest.mark.parametrize("through", [through_interpreter, through_c, through_python])
def test_real_bootstraps(through, iterations, tmp_path, monkeypatch):
    if iterations == 1:
        monkeypatch.setattr(listing, "LONGEST_STRAIGHT_STAGE", 0)
    case = bootstrapping(iterations)
    case.check(through(case.executable, "openfhe", tmp_path))


@pytest.mark.parametrize("through", [through_interpreter, through_c])
def test_real_bootstraps_on_the_vector_engine(through, tmp_path):
    case = bootstrapping(1, target="vector")
    case.check(through(case.executable, "vector", tmp_path))


@pytest.mark.parametrize("through", [through_interpreter, through_c, PYTHON])
def test_the_attention_example(through, tmp_path):
    case = attention("openfhe" if through is through_python else "vector")
    case.check(through(case.executable, case.executable.plan["engines"][0], tmp_path))


@pytest.mark.parametrize("through", [through_c, PYTHON])
def test_hostile_text_and_file_names_stay_text(through, tmp_path, monkeypatch):
    monkeypatch.setattr(rendering, "MOST_EMBEDDED_BYTES", 0)
    case = hostile()
    name = "-" + HOSTILE.replace("/", "")
    case.check(
        through(case.executable, "openfhe" if through is through_python else "seal", tmp_path, name)
    )


@pytest.mark.parametrize("emit", EMITTERS)
def test_every_file_of_an_insecure_program_says_so(emit, monkeypatch):
    monkeypatch.setattr(rendering, "MOST_EMBEDDED_BYTES", 0)
    executable = conformance().executable
    files = emit(executable, "p")
    assert len(files) > 1
    assert [name for name, data in files.items() if b"INSECURE: compiled" not in data] == []

    spec = executable.client
    spec = replace(spec, parameters=replace(spec.parameters, security_bits=128))
    files = emit(replace(executable, client=spec), "p")
    assert [name for name, data in files.items() if b"INSECURE" in data[:1000]] == []


@pytest.mark.parametrize("emit", EMITTERS)
def test_output_does_not_depend_on_the_clock(emit, monkeypatch):
    first = emit(conformance().executable, "p")
    monkeypatch.setattr("time.time", lambda: 1e9)
    assert emit(conformance().executable, "p") == first
