"""The engines, and which one a program runs on."""

import sys
from collections.abc import Callable
from functools import cache

from kestrelc.errors import KestrelError
from kestrelc.ir.spec import ClientSpec, Parameters
from kestrelc.runtime.engines.openfhe_engine import OpenFHE, load_openfhe
from kestrelc.runtime.engines.protocol import Engine
from kestrelc.runtime.engines.seal_engine import SEAL
from kestrelc.runtime.engines.simulator import Simulator

ENGINES: dict[str, Callable[[Parameters], Engine]] = {
    "openfhe": OpenFHE,
    "seal": SEAL,
    "sim": Simulator,
}
GET_OPENFHE = "use Python 3.10 on x86-64 Linux (or 3.12 on Ubuntu 24.04) to get OpenFHE"


@cache
def default_engine() -> str:
    """OpenFHE wherever its package loads, and SEAL elsewhere. Never the simulator."""
    try:
        load_openfhe()
    except ImportError:
        return "seal"
    return "openfhe"


@cache
def _mention_fallback() -> None:
    print(f"kestrelc: OpenFHE does not load here, so using SEAL; {GET_OPENFHE}", file=sys.stderr)


def open_engine(spec: ClientSpec, name: str | None = None) -> Engine:
    """An engine with the program's parameters and no keys."""
    chosen = name or default_engine()
    if chosen not in ENGINES:
        raise KestrelError(f"no engine is called {chosen!r}", hint=f"choose from {list(ENGINES)}")
    if chosen not in spec.engines:
        reason = (
            "it bootstraps, which SEAL cannot"
            if spec.parameters.bootstrapping
            else "its keys would not fit the memory limit there"
        )
        hint = GET_OPENFHE if default_engine() == "seal" else "run it on openfhe"
        raise KestrelError(f"this program cannot run on {chosen}: {reason}", hint=hint)
    if chosen == "openfhe" and default_engine() != "openfhe":
        raise KestrelError("OpenFHE's package does not load here", hint=GET_OPENFHE)
    if name is None and chosen == "seal":
        _mention_fallback()
    return ENGINES[chosen](spec.parameters)
