"""Runs an executable through each back end."""

import subprocess
import sys
from functools import partial

import numpy as np

from kestrelc.backend.c_host import load_c
from kestrelc.backend.emit_c import c_files
from kestrelc.backend.emit_python import python_files
from kestrelc.runtime.engines import open_engine
from kestrelc.runtime.evaluation.interpreter import interpreter
from kestrelc.runtime.parties.session import Session, silent

STRICT = ["-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror"]
# Runs a script as `python SCRIPT` does, but lets it import only openfhe and numpy.
ISOLATED = """
import runpy, sys

class Gate:
    def find_spec(name, path, target=None):
        if name.partition(".")[0] not in {"numpy", "openfhe", *sys.stdlib_module_names}:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Gate)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def write(folder, files):
    """Returns the path of the first file."""
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder / next(iter(files))


def run_host(executable, host, engine):
    spec = executable.client
    return Session(spec, open_engine(spec, engine), host, silent).run(executable.example)[0]


def run_script(path, *arguments):
    command = [sys.executable, "-c", ISOLATED, path, *arguments]
    return subprocess.run(command, capture_output=True, text=True, cwd=path.anchor)


def through_interpreter(executable, engine, folder):
    return run_host(executable, partial(interpreter, executable), engine)


def through_c(executable, engine, folder, name="program"):
    path = write(folder, c_files(executable, f"{name}.c"))
    subprocess.run(["cc", *STRICT, "-c", path, "-o", folder / "program.o"], check=True)
    return run_host(*load_c(path), engine)


def through_python(executable, engine, folder, name="program"):
    assert engine == "openfhe"
    path = write(folder, python_files(executable, f"{name}.py"))
    done = run_script(path, "--output", folder / "y.npz")
    assert done.returncode == 0, done.stderr
    return dict(np.load(folder / "y.npz"))
