"""The emitted script, as a command."""

import ast
import builtins
import json
import symtable
import sys

import numpy as np
import pytest
from backend_hosts import run_script, write
from backend_programs import INPUTS, conformance

from kestrelc.backend import listing, rendering
from kestrelc.backend.emit_python import python_files

CASE = conformance()


@pytest.fixture
def script(tmp_path):
    return write(tmp_path, python_files(CASE.executable, "p.py"))


def run_on(script, **arrays):
    np.savez(script.with_name("x.npz"), **arrays)
    files = ["--input", script.with_name("x.npz"), "--output", script.with_name("y.npz")]
    return run_script(script, *files)


def assert_refused(done, status, message, folder):
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not (folder / "y.npz").exists()


@pytest.mark.parametrize("large", [False, True])
def test_the_script_is_whole_and_imports_only_numpy_and_openfhe(large, monkeypatch):
    if large:
        monkeypatch.setattr(listing, "LONGEST_STRAIGHT_STAGE", 0)
        monkeypatch.setattr(rendering, "MOST_EMBEDDED_BYTES", 0)
    source = python_files(CASE.executable, "p.py")["p.py"].decode()
    imported = {
        getattr(node, "module", alias.name).partition(".")[0]
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    assert imported - sys.stdlib_module_names - {"openfhe"} == {"numpy"}

    scopes = [top := symtable.symtable(source, "p.py", "exec")]
    for scope in scopes:
        scopes += scope.get_children()
    read = {s.get_name() for scope in scopes for s in scope.get_symbols() if s.is_global()}
    defined = {s.get_name() for s in top.get_symbols() if s.is_assigned() or s.is_imported()}
    assert read - defined - set(vars(builtins)) <= {"__file__"}
    assert source.index("def stage_rotations") < source.index("\nclass ")


@pytest.mark.needs_openfhe
def test_it_reads_its_input_and_uses_its_polynomial(script):
    script.write_text(script.read_text().replace("EXP_Q = [\n    0.5,", "EXP_Q = [2,"))
    done = run_on(script, **INPUTS | {"x": INPUTS["y"].astype(np.float32)})
    figures = json.loads(done.stdout)
    assert 0 < figures["eval_seconds"] < 10
    assert figures["security_bits"] == 0
    assert "INSECURE" in done.stderr
    result = np.load(script.with_name("y.npz"))["mul_coefficient"][:, 0]
    np.testing.assert_allclose(result, 2 * INPUTS["y"], atol=1e-5)


@pytest.mark.needs_openfhe
@pytest.mark.parametrize(("name", "message"), [("x", "input x is 5"), ("y", "the witness is")])
def test_it_guards(name, message, script):
    done = run_on(script, **INPUTS | {name: np.full(64, 5)})
    assert_refused(done, 3, message, script.parent)


def test_it_refuses_bad_inputs(script):
    assert_refused(run_on(script, x=INPUTS["x"]), 1, "missing 'y', 'm'", script.parent)
    assert_refused(run_on(script, **INPUTS | {"x": np.ones(3)}), 1, "shape", script.parent)
    for name, message in [("x.npz", "truncated"), ("x.safetensors", "only .npz")]:
        script.with_name(name).write_bytes(b"PK")
        done = run_script(script, "--input", script.with_name(name))
        assert_refused(done, 1, message, script.parent)


def test_the_side_file_is_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(rendering, "MOST_EMBEDDED_BYTES", 0)
    script, side = write(tmp_path, python_files(CASE.executable, "p.py")), tmp_path / "p.py.npz"
    side.write_bytes(side.read_bytes()[:-1])
    assert_refused(run_on(script, **INPUTS), 1, "p.py.npz is damaged", tmp_path)
    side.unlink()
    assert_refused(run_on(script, **INPUTS), 1, "cannot read", tmp_path)
