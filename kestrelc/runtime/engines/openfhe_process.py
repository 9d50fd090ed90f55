"""OpenFHE's state that belongs to the whole process, which the caller's own code may share."""

import ctypes
import os
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from kestrelc.errors import KestrelError
from kestrelc.runtime.engines.forks import ForkWatch, ProcessLock

# A method of CryptoContextImpl<DCRTPoly> that takes a std::string, as the linker names it.
_CONTEXT_METHOD = (
    "_ZN8lbcrypto17CryptoContextImplINS_12DCRTPolyImplIN9bigintdyn9mubintvecINS2_5ubintImEEEEEEE"
    "{}{}ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
)


@cache
def load_openmp() -> ctypes.CDLL:
    # Its default is to spin for long, which is 20 times slower when a core is busy.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    try:
        return ctypes.CDLL("libgomp.so.1")
    except OSError as error:
        raise ImportError(str(error)) from None


@contextmanager
def openmp_threads(count: int) -> Iterator[None]:
    """An engine that this thread opens meanwhile uses that many cores."""
    try:
        openmp = load_openmp()
    except ImportError as error:
        raise KestrelError(f"OpenFHE's package does not load here: {error}") from None
    usual = openmp.omp_get_max_threads()
    openmp.omp_set_num_threads(count)
    try:
        yield
    finally:
        openmp.omp_set_num_threads(usual)


@cache
def load_openfhe() -> Any:
    load_openmp()
    import openfhe

    # Every operation frees megabytes. Unless malloc keeps them, in one heap for all the threads,
    # the next one faults them in again.
    mmap_threshold, trim_threshold, top_pad, arenas = -3, -1, -2, -8
    settings = {mmap_threshold: 1 << 25, trim_threshold: 1 << 30, top_pad: 1 << 24, arenas: 1}
    for option, value in settings.items():
        ctypes.CDLL(None).mallopt(option, value)
    return openfhe


class _CppString(ctypes.Structure):
    _fields_ = (("text", ctypes.c_char_p), ("size", ctypes.c_size_t), ("own", ctypes.c_char * 16))


def erase_key_set(tag: str) -> None:
    """The Python package can only erase every key in the process, so this calls the library."""
    library, name = ctypes.CDLL("libOPENFHEpke.so.1"), tag.encode()
    for method in ("ClearEvalMultKeys", "ClearEvalAutomorphismKeys"):
        library[_CONTEXT_METHOD.format(len(method), method)](
            ctypes.byref(_CppString(name, len(name)))
        )


class Claim:
    """Keeps something in OpenFHE's global tables, for as long as any engine refers to it."""

    # What the entry holds, where engines may want different things in it.
    content: object = None


class OpenFHEProcess:
    """Keys, contexts and transforms live in global tables with no lock, so engines take turns."""

    def __init__(self) -> None:
        self._fork, self._lock, self._depth = ForkWatch("openfhe"), ProcessLock(), 0
        self._claims: weakref.WeakValueDictionary[Hashable, Claim] = weakref.WeakValueDictionary()
        self._unclaimed: list[tuple[Hashable, Callable[[], None]]] = []

    @contextmanager
    def turn(self) -> Iterator[None]:
        if self._fork.inherited:
            raise KestrelError(
                "this process was forked after OpenFHE was loaded, so OpenFHE would repeat its"
                " parent's random numbers, or hang",
                hint='start processes with multiprocessing.get_context("spawn"),'
                " or compile for the default engine, vector",
            )
        try:
            with self._lock.here():
                self._depth += 1
                try:
                    yield
                finally:
                    self._depth -= 1
        finally:
            self._sweep()

    def claim(self, name: Hashable, erase: Callable[[], None]) -> Claim:
        """Call it during a turn."""
        if (claim := self._claims.get(name)) is None:
            claim = self._claims[name] = Claim()
            weakref.finalize(claim, self._abandon, name, erase).atexit = False
        return claim

    def _abandon(self, name: Hashable, erase: Callable[[], None]) -> None:
        self._unclaimed.append((name, erase))
        self._sweep()

    def _sweep(self) -> None:
        """The collector may call this on any thread, in any turn. That turn's end then does it."""
        lock = self._lock.here()
        if not self._unclaimed or self._fork.inherited or not lock.acquire(blocking=False):
            return
        try:
            while self._unclaimed and not self._depth:
                name, erase = self._unclaimed.pop()
                if name not in self._claims:
                    erase()
                    ctypes.CDLL(None).malloc_trim(0)
        finally:
            lock.release()


OPENFHE_PROCESS = OpenFHEProcess()
