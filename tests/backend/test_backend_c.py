"""The emitted C file, and the host that compiles and runs it."""

import gc
import signal
import weakref
from dataclasses import replace

import numpy as np
import pytest
from backend_hosts import run_host, write
from backend_programs import INPUTS, conformance

from kestrelc.backend import listing, rendering
from kestrelc.backend.c_host import load_c
from kestrelc.backend.emit_c import c_files
from kestrelc.errors import KestrelError
from kestrelc.runtime.engines import open_engine
from kestrelc.runtime.parties.client import make_request, open_reply

CASE = conformance()


def emitted(folder, old="", new=""):
    path = write(folder, c_files(CASE.executable, "p.c"))
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    return path


@pytest.mark.parametrize("longest", [1000, 0])
def test_editing_a_polynomial_changes_the_result(longest, tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "LONGEST_STRAIGHT_STAGE", longest)
    path = emitted(tmp_path, "const double EXP_Q[3] = {\n    0.5,", "const double EXP_Q[3] = {2,")
    outputs = run_host(*load_c(path), "sim")
    np.testing.assert_allclose(outputs["mul_coefficient"][:, 0], 2 * INPUTS["x"], atol=1e-5)


def test_the_calls_of_the_file_run_and_not_the_stored_ones(tmp_path):
    path = emitted(tmp_path, "= kestrel_sub(", "= kestrel_add(")
    np.testing.assert_allclose(run_host(*load_c(path), "sim")["sub"], CASE.expected["add"], 0, 1e-5)


def test_small_programs_are_one_file_and_long_stages_are_tables(monkeypatch):
    monkeypatch.setattr(listing, "MOST_STRAIGHT_INSTRUCTIONS", 40)
    (source,) = c_files(CASE.executable, "p.c").values()
    assert b"table_plains" in source
    assert b"table_sums" not in source


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kestrel_negate(k, ", "kestrel_negate(k; ", r"cannot compile .*p\.c"),
        ("#define NONE", "int gone(void); int f(void) { return gone(); }\n#define NONE", "gone"),
        ('kestrel_program_id[] = "', 'kestrel_program_id[] = "0', "different programs"),
        ("kestrelc-data", "other-data", "not written by kestrelc"),
        ("\nVGhl", "\nTGhl", "closing comment .* is damaged"),
        ("\nVGhl", "\nVGh", "closing comment .* is damaged"),
        ("kestrel_free(k, v2);", "", "never frees 1 of"),
        ("kestrel_free(k, v2);", "kestrel_free(k, v2);" * 2, "kestrel_free a freed or unset"),
    ],
)
def test_a_broken_file_gets_a_clear_error(old, new, message, tmp_path):
    with pytest.raises(KestrelError, match=message):
        run_host(*load_c(emitted(tmp_path, old, new)), "sim")


def test_a_missing_file_or_compiler_gets_a_clear_error(tmp_path, monkeypatch):
    with pytest.raises(KestrelError, match="cannot read"):
        load_c(tmp_path / "p.c")
    monkeypatch.setenv("CC", str(tmp_path / "no-compiler"))
    with pytest.raises(KestrelError, match="cannot run the C compiler"):
        load_c(emitted(tmp_path))


@pytest.mark.parametrize("flags", ["-fvisibility=hidden", "-O2 -flto -fvisibility=internal"])
def test_a_compiler_that_hides_symbols(flags, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", f"cc {flags}")
    CASE.check(run_host(*load_c(emitted(tmp_path)), "sim"))


def test_a_library_without_its_functions_gets_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "cc -Dkestrel_hosted_run=renamed")
    with pytest.raises(KestrelError, match="does not export its functions"):
        load_c(emitted(tmp_path))


def test_the_side_file_is_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(rendering, "MOST_EMBEDDED_BYTES", 0)
    path, side = emitted(tmp_path), tmp_path / "p.c.data"
    side.write_bytes(c_files(replace(CASE.executable, vectors=()), "p.c")[side.name])
    with pytest.raises(KestrelError, match=r"p\.c\.data is damaged, or belongs to another"):
        load_c(path)
    side.unlink()
    with pytest.raises(KestrelError, match=r"cannot read .*p\.c\.data"):
        load_c(path)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (lambda: 1 / 0, ZeroDivisionError),
        (lambda: signal.default_int_handler(signal.SIGINT, None), KeyboardInterrupt),
    ],
)
def test_an_exception_comes_out_as_itself_and_leaves_no_value(fault, kind, tmp_path, capfd):
    executable, host = load_c(emitted(tmp_path))
    spec = executable.client
    engine = open_engine(spec, "sim")
    engine.generate_keys(spec.rotations, spec.conjugates)
    evaluator, request = host(engine), make_request(spec, engine, INPUTS)
    made = []

    def times_i(x):
        made.append(weakref.ref(result := type(engine).times_i(engine, x)))
        return result

    engine.times_i, engine.relinearize = times_i, lambda x: fault()
    with pytest.raises(kind):
        evaluator.evaluate(request)
    gc.collect()
    assert [alive() for alive in made] == [None]
    assert capfd.readouterr().err == ""

    del engine.relinearize
    CASE.check(open_reply(spec, engine, evaluator.evaluate(request)))
