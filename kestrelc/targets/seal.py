"""Microsoft SEAL as a target: one thread, a digit for each prime, and one special prime."""

import math
from collections.abc import Sequence
from dataclasses import replace

from kestrelc.ir.security import SPECIAL_BITS
from kestrelc.ir.spec import Parameters
from kestrelc.targets.costs import Costs, Rates
from kestrelc.targets.openfhe import OpenFHETarget
from kestrelc.targets.target import Noise, noise_unit

RATES = Rates(0.5e-3, 0.03e-3, 0.075e-3, 0.17e-3, 0.17e-3, 0.066e-3, call=0.005e-3)


class _Unhoisted(Costs):
    @property
    def hoist(self) -> float:
        return 0.0

    @property
    def key_product(self) -> float:
        return super().hoist + super().key_product + super().mod_down

    @property
    def mod_down(self) -> float:
        return 0.0


class SEALTarget(OpenFHETarget):
    """It takes any primes, and is given those that OpenFHE would choose."""

    name = "seal"
    splitting, baby_step_share = 0.0, 1.0
    least_bootstrap_levels = None

    def switching_choices(self, levels: int) -> Sequence[int]:
        return [levels + 1]

    def sized(self, p: Parameters, switching: int) -> Parameters:
        return replace(p, digits=switching, special_primes=1)

    def admits(self, p: Parameters) -> bool:
        return True

    def costs(self, p: Parameters, level: int) -> Costs:
        return _Unhoisted(RATES, p.ring_dim, (1,) * (level + 1), 1)

    def noise(self, p: Parameters) -> Noise:
        """Its division rounds with no bias, but its digits are never negative."""
        squares = 4.0**p.first_bits + p.levels * 4.0**p.scale_bits
        n, usual = p.ring_dim, super().noise(p)
        digits = 3.2 * math.sqrt(squares) / 2**SPECIAL_BITS * noise_unit(p)
        return replace(
            usual,
            key_switch=math.hypot(usual.rescale, digits * n / math.sqrt(24)),
            spike=digits * n / math.pi * math.sqrt(p.slots),
        )

    def bootstrap_outlines(self, p: Parameters, max_levels: int | None) -> list[Parameters]:
        return []
