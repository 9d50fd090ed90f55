"""What operations cost in time and memory, fitted to OpenFHE on two cores."""

import math
from dataclasses import dataclass

from kestrelc.ir.spec import Parameters

# Seconds for one prime's worth of each kind of work at ring 2^16, with both cores kept busy.
TRANSFORM, CONVERT, KEY_PRODUCT, MULTIPLY, ADD = 0.49e-3, 0.024e-3, 0.134e-3, 0.078e-3, 0.022e-3
CALL = 0.01e-3
# A bootstrap's time over that of its key switches.
BOOTSTRAP_OVERHEAD = 1.4


@dataclass(frozen=True)
class Costs:
    """Seconds, for ciphertexts at `level`."""

    p: Parameters
    level: int

    def _work(self, seconds: float, calls: int = 1) -> float:
        n = self.p.ring_dim
        return seconds * n / 2**16 * math.log2(n) / 16 + calls * CALL

    @property
    def _primes(self) -> int:
        return self.level + 1

    @property
    def _groups(self) -> list[int]:
        size = math.ceil((self.p.levels + 1) / self.p.digits)
        return [min(size, self._primes - start) for start in range(0, self._primes, size)]

    @property
    def hoist(self) -> float:
        wide = self._primes + self.p.special_primes
        work = sum(wide * TRANSFORM + n * (wide - n) * CONVERT for n in self._groups)
        return self._work(work, 4 * len(self._groups))

    @property
    def key_product(self) -> float:
        wide = self._primes + self.p.special_primes
        return self._work(2 * len(self._groups) * wide * KEY_PRODUCT, 4)

    @property
    def mod_down(self) -> float:
        special = self.p.special_primes
        work = (self._primes + special) * TRANSFORM + self._primes * special * CONVERT
        return self._work(2 * work, 8)

    @property
    def key_switch(self) -> float:
        return self.hoist + self.hoisted

    @property
    def hoisted(self) -> float:
        return self.key_product + self.mod_down

    def sum_rotations(self, count: int) -> float:
        return self.hoist + (count - 1) * (self.key_product + self.add) + self.mod_down

    @property
    def rescale(self) -> float:
        return self._work(2 * self._primes * TRANSFORM, 4)

    @property
    def mul(self) -> float:
        return self._work(4 * self._primes * MULTIPLY, 2)

    @property
    def mul_plain(self) -> float:
        return self._work(2 * self._primes * MULTIPLY, 2)

    @property
    def add(self) -> float:
        return self._work(2 * self._primes * ADD)

    @property
    def encode(self) -> float:
        return self._work((self._primes + 1) * TRANSFORM, 2)


def bootstrap_keys(p: Parameters) -> int:
    """About how many rotation keys OpenFHE makes for its transforms and its partial sums."""
    if p.bootstrapping is None:
        return 0
    levels, copies = p.bootstrapping.transform_levels, p.ring_dim // (2 * p.slots)
    return round(_transform_steps(p) * (1 + 0.35 * (levels - 1)) + 1.2 * math.log2(copies) + 2)


def _transform_steps(p: Parameters) -> float:
    assert p.bootstrapping is not None
    return float(4.2 * p.slots ** (0.5 / p.bootstrapping.transform_levels))


def bootstrap_seconds(p: Parameters) -> float:
    assert p.bootstrapping is not None
    top, middle = Costs(p, p.levels), Costs(p, p.levels - 8)
    halves = 2 if 2 * p.slots == p.ring_dim else 1
    sums = math.log2(p.ring_dim // (2 * p.slots)) * top.key_switch
    transforms = 0.8 * p.bootstrapping.transform_levels * _transform_steps(p) * top.hoisted
    once = sums + transforms + halves * 45 * middle.key_switch
    return BOOTSTRAP_OVERHEAD * p.bootstrapping.iterations * once


def ciphertext_bytes(p: Parameters, level: int, size: int = 2) -> int:
    return 8 * p.ring_dim * (level + 1) * size


def key_bytes(p: Parameters, rotation_keys: int, engine: str = "openfhe") -> int:
    """For those keys, the one that relinearises, and those of bootstrapping."""
    digits, special = (p.levels + 1, 1) if engine == "seal" else (p.digits, p.special_primes)
    return (
        (rotation_keys + 1 + bootstrap_keys(p)) * digits * ciphertext_bytes(p, p.levels + special)
    )
