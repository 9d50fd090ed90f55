"""OpenFHE as a target. The figures are fitted to its Python package, on two cores."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kestrelc.ir.security import SPECIAL_BITS, is_secure, openfhe_special_primes
from kestrelc.ir.spec import Bootstrapping, Parameters, refreshed_level
from kestrelc.ir.tensor import Array
from kestrelc.targets import primes
from kestrelc.targets.costs import Costs, Rates
from kestrelc.targets.target import KeyBytes, KeyDemand, Noise, Target, noise_unit

RATES = Rates(0.49e-3, 0.024e-3, 0.134e-3, 0.078e-3, 0.078e-3, 0.022e-3, call=0.01e-3)
# A bootstrap's time over that of its key switches.
BOOTSTRAP_OVERHEAD = 1.4
# What the primes of a bootstrapping chain differ from 2 ** scale_bits by, relatively.
FLEXIBLE_DRIFT = 2.0**-31
LEAST_BOOTSTRAP_LEVELS = 19


class OpenFHETarget(Target):
    name = "openfhe"
    splitting, paging = 0.2, 0.08
    least_bootstrap_levels: int | None = LEAST_BOOTSTRAP_LEVELS

    def switching_choices(self, levels: int) -> Sequence[int]:
        """The numbers of digits that leave no group of primes empty."""
        return sorted({math.ceil((levels + 1) / n) for n in range(1, levels + 2)}, reverse=True)

    def sized(self, p: Parameters, switching: int) -> Parameters:
        p = replace(p, digits=switching)
        return replace(p, special_primes=openfhe_special_primes(_group_bits(p)))

    def admits(self, p: Parameters) -> bool:
        """Keys must suit a native server on OpenFHE 1.5.1, which leaves less room over a group.

        Its bootstrap keys differ from those of later releases in any case.
        """
        return bool(p.bootstrapping) or _group_bits(p) > SPECIAL_BITS * (p.special_primes - 1)

    def typical(self, p: Parameters) -> Parameters:
        """The fewest digits that are secure, from two."""
        counts = self.switching_choices(p.levels)[::-1]
        choices = [self.sized(p, digits) for digits in counts[p.levels > 1 :] or counts]
        return next((x for x in choices if is_secure(x) or not p.security_bits), choices[-1])

    def with_primes(self, p: Parameters) -> Parameters:
        """Those that OpenFHE will choose."""
        if p.bootstrapping:
            return p
        first = primes.below(p.ring_dim, p.first_bits, 1)
        return replace(p, primes=(*first, *primes.around(p.ring_dim, p.scale_bits, p.levels)))

    def costs(self, p: Parameters, level: int) -> Costs:
        size = math.ceil((p.levels + 1) / p.digits)
        digits = tuple(min(size, level + 1 - start) for start in range(0, level + 1, size))
        return Costs(RATES, p.ring_dim, digits, p.special_primes)

    def noise(self, p: Parameters) -> Noise:
        n, unit = p.ring_dim, noise_unit(p)
        return Noise(
            encoding=math.sqrt(n / 24) * unit,
            fresh=3.2 * math.sqrt(n / 2) * unit,
            rescale=n / 6 * unit,
            key_switch=n / 6 * math.sqrt(p.special_primes + 1) * unit,
            spike=p.special_primes * n / math.pi * math.sqrt(2 * p.slots / 3) * unit,
        )

    def key_bytes(self, p: Parameters, demand: KeyDemand) -> KeyBytes:
        """With the key that relinearises, and those of bootstrapping."""
        count = demand.rotations + 1 + _bootstrap_keys(p)
        size = count * p.digits * 16 * p.ring_dim * (p.levels + 1 + p.special_primes)
        return KeyBytes(size, size)

    def scratch_bytes(self, p: Parameters, live_bytes: int) -> int:
        switching = 8 * p.ring_dim * (p.digits + 8) * (p.levels + 1 + p.special_primes)
        refreshing = self.key_bytes(p, KeyDemand(0, frozenset())).loaded if p.bootstrapping else 0
        return switching + int(0.3 * refreshing)

    def bootstrap_outlines(self, p: Parameters, max_levels: int | None) -> list[Parameters]:
        """The longest chain allowed, and shorter ones whose keys are smaller."""
        precision = int(_bootstrap_bits(p)) - 6
        settings = [
            Bootstrapping(transform, iterations, precision)
            for transform in (1, 2, 3)
            if 2**transform <= p.slots <= 2 ** (7 * transform)
            for iterations in (1, 2)
        ]
        p = replace(p, scale_bits=primes.MAX_SCALE_BITS, first_bits=primes.MAX_FIRST_BITS)
        found: list[Parameters] = []
        for levels in range(min(max_levels or 36, 36), LEAST_BOOTSTRAP_LEVELS - 1, -1):
            fit = self.typical(replace(p, levels=levels))
            secure = is_secure(fit) or not p.security_bits
            if secure and fit.digits <= 9 and (len(found) < 2 or levels % 4 == 0):
                found.append(fit)
        chains = [replace(x, bootstrapping=setting) for x in found[:4] for setting in settings]
        return [x for x in chains if refreshed_level(x) >= 3]

    def bootstrap_seconds(self, p: Parameters, real: bool) -> float:
        assert p.bootstrapping is not None
        top, middle = self.costs(p, p.levels), self.costs(p, p.levels - 8)
        halves = 2 if 2 * p.slots == p.ring_dim else 1
        sums = math.log2(p.ring_dim // (2 * p.slots)) * top.key_switch
        transforms = 0.8 * p.bootstrapping.transform_levels * _transform_steps(p) * top.hoisted
        once = sums + transforms + halves * 45 * middle.key_switch
        return BOOTSTRAP_OVERHEAD * p.bootstrapping.iterations * once

    def bootstrap_noise(self, p: Parameters) -> float:
        assert p.bootstrapping is not None
        gained = p.bootstrapping.precision * (p.bootstrapping.iterations - 1)
        return max(2.0 ** -(_bootstrap_bits(p) + gained), FLEXIBLE_DRIFT)

    def largest_shrink(self, p: Parameters) -> int:
        return 30

    def bootstrapped(self, p: Parameters, slots: Array) -> Array | None:
        """Past its range, the sine that stands in for reduction modulo q0 returns nonsense."""
        return slots if np.abs(slots).max() <= 2 else None

    def rescale_drift(self, p: Parameters) -> float:
        return FLEXIBLE_DRIFT if p.bootstrapping else 0.0


def _group_bits(p: Parameters) -> int:
    """Of the largest group of primes in a key switch."""
    return p.first_bits + (math.ceil((p.levels + 1) / p.digits) - 1) * p.scale_bits


def _bootstrap_bits(p: Parameters) -> float:
    """-log2 of the standard deviation that one iteration adds to values in [-1, 1]."""
    return 41.5 - 1.25 * math.log2(p.ring_dim) - 0.55 * max(math.log2(p.slots), 6)


def _transform_steps(p: Parameters) -> float:
    assert p.bootstrapping is not None
    return float(4.2 * p.slots ** (0.5 / p.bootstrapping.transform_levels))


def _bootstrap_keys(p: Parameters) -> int:
    """About how many rotation keys OpenFHE makes for its transforms and its partial sums."""
    if p.bootstrapping is None:
        return 0
    levels, copies = p.bootstrapping.transform_levels, p.ring_dim // (2 * p.slots)
    return round(_transform_steps(p) * (1 + 0.35 * (levels - 1)) + 1.2 * math.log2(copies) + 2)
