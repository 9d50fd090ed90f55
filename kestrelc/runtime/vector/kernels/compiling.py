"""How kernels are compiled, and where the machine code is kept."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs

Function = TypeVar("Function", bound=Callable[..., Any])
# Kernels allocate nothing and raise nothing, so they need none of numba's run time.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def subroutine(function: Function) -> Function:
    """For what only other kernels call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def kernel(signature: str) -> Callable[[Function], Function]:
    """For what Python calls. It is loaded or compiled at once, and runs without the GIL."""

    def compiled(function: Function) -> Function:
        dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
        usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_cache_folder())
        # With no folder to write in, every process compiles for itself.
        with suppress(RuntimeError):
            dispatcher.enable_caching()
        numba.config.CACHE_DIR = usual
        with numba.core.event.install_listener("numba:compile", _Announcer()):
            dispatcher.compile(signature)
        dispatcher.disable_compile()
        return cast(Function, dispatcher)

    return compiled


@cache
def _cache_folder() -> Path:
    """Named after all the sources, since numba does not notice a change in a callee's file."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    root = numba.config.CACHE_DIR or platformdirs.user_cache_path("kestrelc")
    return Path(root, f"kernels-{hashlib.sha256(sources).hexdigest()[:16]}")


class _Announcer(numba.core.event.Listener):  # type: ignore[misc]
    def on_start(self, event: object) -> None:
        _announce()

    def on_end(self, event: object) -> None:
        """Nothing is said."""


@cache
def _announce() -> None:
    print("kestrelc: compiling the vector engine's kernels for this CPU, once", file=sys.stderr)
