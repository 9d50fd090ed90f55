"""How much noise CKKS operations add, as measured on OpenFHE.

Each figure is the standard deviation of a slot's real part, for a value at the nominal scale.
"""

import math
from dataclasses import dataclass

from kestrelc.ir.spec import Parameters

# What the primes of a bootstrapping chain differ from 2 ** scale_bits by, relatively.
FLEXIBLE_DRIFT = 2.0**-31


@dataclass(frozen=True)
class Noise:
    encoding: float
    fresh: float
    rescale: float
    key_switch: float
    # A key switch also rounds with a bias, which lands almost wholly in slot 0.
    spike: float

    @staticmethod
    def of(p: Parameters) -> "Noise":
        # With fewer slots than the ring has, decoding averages the copies.
        copies = p.ring_dim // (2 * p.slots)
        n, unit = p.ring_dim, 2.0**-p.scale_bits / math.sqrt(copies)
        return Noise(
            encoding=math.sqrt(n / 24) * unit,
            fresh=3.2 * math.sqrt(n / 2) * unit,
            rescale=n / 6 * unit,
            key_switch=n / 6 * math.sqrt(p.special_primes + 1) * unit,
            spike=p.special_primes * n / math.pi * math.sqrt(n / 3 / copies) * unit,
        )


def bootstrap_bits(ring_dim: int, slots: int) -> float:
    """-log2 of the standard deviation that one iteration adds to values in [-1, 1]."""
    return 41.5 - 1.25 * math.log2(ring_dim) - 0.55 * max(math.log2(slots), 6)


def bootstrap_noise(p: Parameters) -> float:
    assert p.bootstrapping is not None
    gained = p.bootstrapping.precision * (p.bootstrapping.iterations - 1)
    return max(2.0 ** -(bootstrap_bits(p.ring_dim, p.slots) + gained), FLEXIBLE_DRIFT)
