"""What a user may ask of a compilation."""

import math
from dataclasses import dataclass

from kestrelc.approx.fit import MAX_DEGREE
from kestrelc.errors import CompileError
from kestrelc.targets import TARGETS


@dataclass(frozen=True)
class Options:
    tolerance: float = 1e-3
    # Whether that replaces the source's own tolerances too.
    overrides: bool = False
    margin: float = 0.15
    exp_degree: int | None = None
    recip_degree: int | None = None
    max_levels: int | None = None
    # Bytes, for the server: keys, live ciphertexts and encoded constants.
    max_memory: int = 16 << 30
    # Ciphertexts in a request. By default it follows the size of the inputs.
    max_upload: int | None = None
    guard: bool = True
    insecure: bool = False
    # The engine to plan for.
    target: str = "vector"
    # The pipeline sets the rest. Whether a reply must hold nothing but outputs and a verdict:
    hides_weights: bool = False
    # What gains are multiplied by, once a plan has failed its trial.
    caution: float = 1.0

    def __post_init__(self) -> None:
        if self.target not in TARGETS:
            raise CompileError(
                f"no target is called {self.target!r}", hint=f"choose from {list(TARGETS)}"
            )
        if not 0 < self.tolerance < math.inf:
            raise CompileError(f"the tolerance must be a positive number, not {self.tolerance}")
        if not 0 <= self.margin <= 10:
            raise CompileError(f"the margin must be between 0 and 10, not {self.margin}")
        for name in ("exp_degree", "recip_degree", "max_levels", "max_memory", "max_upload"):
            value, most = getattr(self, name), MAX_DEGREE if "degree" in name else math.inf
            if value is not None and not (1 <= value <= most and value == int(value)):
                limit = f"from 1 to {most}" if "degree" in name else "above 0"
                raise CompileError(f"{name} must be a whole number {limit}, not {value}")
