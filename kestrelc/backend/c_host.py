"""Compiles an emitted C file, and lends it the operations, so that its calls drive an engine."""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from types import TracebackType
from typing import Any

import cffi

from kestrelc.backend.c_trailer import RECOMPILE, read_trailer
from kestrelc.backend.rendering import NATIVE, render
from kestrelc.errors import KestrelError
from kestrelc.ir.executable import Executable
from kestrelc.runtime.engines.protocol import Engine
from kestrelc.runtime.evaluation.calls import Calls, Handle, Service
from kestrelc.runtime.evaluation.interpreter import service

HEADER = (NATIVE / "kestrel.h").read_text()
CALLBACK = "uintptr_t(*)(const char *, const double *)"


@dataclass(frozen=True)
class Operation:
    name: str
    returns: str
    # The C types of the operands.
    kinds: list[str]


OPERATIONS = {
    name: Operation(name, returns, [operand.split()[0] for operand in operands.split(",")])
    for returns, name, operands in re.findall(r"(\w+) kestrel_(\w+)\(kestrel \*k,([^)]+)\)", HEADER)
}


def load_c(path: Path) -> tuple[Executable, Callable[[Engine], Service]]:
    """The program that the file describes, and a maker of services that run the file's code."""
    executable = read_trailer(path)
    library = _build(path)
    if _ffi().string(library.kestrel_hosted_id()) != executable.client.program_id.encode():
        raise KestrelError(
            f"the code and the data of {path} come from different programs", hint=RECOMPILE
        )

    def program(he: Calls) -> None:
        _Run(path, he).drive(library)

    return executable, lambda engine: service(executable, engine, program)


@cache
def _ffi() -> Any:
    ffi = cffi.FFI()
    ffi.cdef(f"const char *kestrel_hosted_id(void); void kestrel_hosted_run({CALLBACK});")
    return ffi


def _build(path: Path) -> Any:
    compiler = os.environ.get("CC", "").strip() or "cc"
    with tempfile.TemporaryDirectory(prefix="kestrelc-") as folder:
        host, library = Path(folder, "host.c"), Path(folder, "program.so")
        host.write_bytes(render("host.c.jinja", header=HEADER, operations=OPERATIONS))
        flags = ["-std=c11", "-shared", "-fPIC", "-o", str(library), "-x", "c"]
        try:
            command = [*shlex.split(compiler), *flags, str(path.absolute()), str(host)]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        except (OSError, ValueError) as error:
            raise KestrelError(
                f"cannot run the C compiler {compiler!r}: {getattr(error, 'strerror', error)}",
                hint="install a C compiler, or name one in the environment variable CC",
            ) from None
        if done.returncode:
            raise KestrelError(f"{compiler} cannot compile {path}:\n{done.stderr[:2000].rstrip()}")
        try:
            loaded = _ffi().dlopen(str(library))
        except OSError as error:
            raise KestrelError(f"{path} compiles, but does not load: {error}") from None
    if not (hasattr(loaded, "kestrel_hosted_id") and hasattr(loaded, "kestrel_hosted_run")):
        raise KestrelError(
            f"{compiler} makes a library of {path} that does not export its functions",
            hint="take the options that hide or rename symbols out of the environment variable CC",
        )
    return loaded


class _Run:
    """One call of the C program. No exception can cross C, so the first waits for its return."""

    def __init__(self, path: Path, he: Calls) -> None:
        self._path, self._he = path, he
        self._values: dict[float, Handle] = {}
        self._handles = count(1)
        self._errors: list[BaseException] = []

    def drive(self, library: Any) -> None:
        # Unlike a try block, onerror also sees a Ctrl-C that lands as the callback is entered.
        library.kestrel_hosted_run(_ffi().callback(CALLBACK, self._call, onerror=self._failed))
        leaked = len(self._values)
        self._values.clear()
        if self._errors:
            raise self._errors[0]
        if leaked:
            raise KestrelError(f"{self._path} never frees {leaked} of its values")

    def _failed(self, kind: type, error: BaseException, traceback: TracebackType | None) -> None:
        self._errors.append(error.with_traceback(traceback))

    def _call(self, c_name: Any, numbers: Any) -> int:
        if self._errors:
            return 0
        name = _ffi().string(c_name).decode()
        kinds = OPERATIONS[name].kinds
        operands = [self._operand(name, kind, numbers[i]) for i, kind in enumerate(kinds)]
        if name in ("free", "accumulate"):
            del self._values[numbers[0]]
        if name == "free" or (result := getattr(self._he, name)(*operands)) is None:
            return 0
        handle = next(self._handles)
        self._values[handle] = result
        return handle

    def _operand(self, name: str, kind: str, number: float) -> Handle | float | None:
        if kind == "kestrel_ct":
            if number not in self._values:
                raise KestrelError(f"{self._path} gives kestrel_{name} a freed or unset value")
            return self._values[number]
        if kind == "kestrel_index" and number < 0:
            return None
        return number if kind == "double" else int(number)
