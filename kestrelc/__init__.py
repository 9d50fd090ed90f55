"""A compiler from softmax attention to CKKS homomorphic encryption."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kestrelc.errors import CompileError, KestrelError, OutOfRangeError
from kestrelc.version import __version__

if TYPE_CHECKING:
    from kestrelc.frontend.importer import import_layer
    from kestrelc.program.compiled import Program
    from kestrelc.program.deployment import Client, Server, decrypt, encrypt, evaluate, keygen
    from kestrelc.program.loading import compile, compile_source, load
    from kestrelc.program.machine import measure_machine as tune

__all__ = [
    "Client",
    "CompileError",
    "KestrelError",
    "OutOfRangeError",
    "Program",
    "Server",
    "__version__",
    "compile",
    "compile_source",
    "decrypt",
    "encrypt",
    "evaluate",
    "import_layer",
    "keygen",
    "load",
    "tune",
]

# Each is imported when it is first used, because numpy alone would double the time of --help.
_HOMES = {
    "Client": "program.deployment.Client",
    "Program": "program.compiled.Program",
    "Server": "program.deployment.Server",
    "compile": "program.loading.compile",
    "compile_source": "program.loading.compile_source",
    "decrypt": "program.deployment.decrypt",
    "encrypt": "program.deployment.encrypt",
    "evaluate": "program.deployment.evaluate",
    "import_layer": "frontend.importer.import_layer",
    "keygen": "program.deployment.keygen",
    "load": "program.loading.load",
    "tune": "program.machine.measure_machine",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'kestrelc' has no attribute {name!r}")
        module, _, attribute = _HOMES[name].rpartition(".")
        return getattr(import_module(f"kestrelc.{module}"), attribute)

    def __dir__() -> list[str]:
        return __all__
