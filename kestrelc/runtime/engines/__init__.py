"""The engines, and which one a program runs on."""

import sys
from collections.abc import Callable
from functools import cache

from kestrelc.errors import KestrelError
from kestrelc.ir.security import weakness
from kestrelc.ir.spec import ClientSpec
from kestrelc.runtime.engines.openfhe_engine import OpenFHE
from kestrelc.runtime.engines.openfhe_process import load_openfhe
from kestrelc.runtime.engines.protocol import Engine
from kestrelc.runtime.engines.seal_engine import SEAL
from kestrelc.runtime.engines.simulator import Simulator
from kestrelc.runtime.engines.vector_engine import VectorEngine
from kestrelc.targets.primes import MAX_FIRST_BITS, suit_ring

ENGINES: dict[str, Callable[[ClientSpec], Engine]] = {
    "vector": VectorEngine,
    "openfhe": lambda spec: OpenFHE(spec.parameters),
    "seal": lambda spec: SEAL(spec.parameters),
    "sim": lambda spec: Simulator(spec.parameters),
}
GET_OPENFHE = "use Python 3.10 on x86-64 Linux (or 3.12 on Ubuntu 24.04) to get OpenFHE"


@cache
def openfhe_loads() -> bool:
    try:
        load_openfhe()
    except ImportError:
        return False
    return True


def default_engine(spec: ClientSpec) -> str:
    """The program's target. SEAL stands in for an OpenFHE that does not load, if it can."""
    target = spec.parameters.target
    stands_in = target == "openfhe" and "seal" in spec.engines and not openfhe_loads()
    return "seal" if stands_in else target


def check_available(name: str) -> None:
    if name not in ENGINES:
        raise KestrelError(f"no engine is called {name!r}", hint=f"choose from {list(ENGINES)}")
    if name == "openfhe" and not openfhe_loads():
        hint = f"{GET_OPENFHE}, or compile the source for the default engine, vector"
        raise KestrelError("OpenFHE's package does not load here", hint=hint)


def check_planned(spec: ClientSpec, name: str) -> None:
    if name not in spec.engines:
        bootstraps = name == "seal" and spec.parameters.bootstrapping
        reason = (
            "it bootstraps, which SEAL cannot"
            if bootstraps
            else f"it was planned for {spec.parameters.target}"
        )
        raise KestrelError(
            f"this program cannot run on {name}: {reason}",
            hint=f"compile its source again with --target {name}",
        )


@cache
def _mention_fallback() -> None:
    print(f"kestrelc: OpenFHE does not load here, so using SEAL; {GET_OPENFHE}", file=sys.stderr)


def choose_engine(spec: ClientSpec, name: str | None = None) -> str:
    """`name` or the default, if it loads here and can run the program."""
    chosen = name or default_engine(spec)
    if chosen in ENGINES:
        check_planned(spec, chosen)
    check_available(chosen)
    if name is None and chosen != spec.parameters.target:
        _mention_fallback()
    return chosen


def _check_sound(spec: ClientSpec, name: str) -> None:
    """The libraries do not check all of this, and the table of secure sizes assumes it."""
    p = spec.parameters
    if name != "vector" and not suit_ring(p.primes, p.ring_dim, MAX_FIRST_BITS):
        raise KestrelError("the program is damaged: its moduli are not distinct primes of its ring")
    if any(abs(step) >= p.ring_dim for step in spec.rotations):
        raise KestrelError("the program is damaged: it has a rotation that is longer than its ring")
    if p.security_bits and (reason := weakness(spec, name)):
        raise KestrelError(f"the program claims {p.security_bits}-bit security, but {reason}")


def open_engine(spec: ClientSpec, name: str | None = None) -> Engine:
    """An engine with the program's parameters and no keys."""
    chosen = choose_engine(spec, name)
    if chosen != "sim":
        _check_sound(spec, chosen)
    return ENGINES[chosen](spec)
