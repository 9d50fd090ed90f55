"""A numpy model of CKKS, with the noise and overflow of a target. It encrypts nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kestrelc.ir.spec import Parameters, refreshed_level
from kestrelc.ir.tensor import Array
from kestrelc.runtime.engines.protocol import Plaintext
from kestrelc.runtime.vector.slots import coefficients, evaluations, root_exponents
from kestrelc.targets import target_of

# Stands for any modulus too large for float64 to wrap around meaningfully.
HUGE = 2.0**200


@dataclass(frozen=True)
class Simulated:
    slots: Array
    level: int
    degree: int = 1


class Simulator:
    name = "sim"
    workers = 1

    def __init__(self, parameters: Parameters, seed: int = 0) -> None:
        self.parameters = parameters
        self.target = target_of(parameters)
        self.noise = self.target.noise(parameters)
        self.scale = 2.0**parameters.scale_bits
        self.primes = (
            parameters.primes
            or [1 << parameters.first_bits] + [1 << parameters.scale_bits] * parameters.levels
        )
        self.rotations: set[int] = set()
        self.rng = np.random.default_rng(seed)
        n = parameters.slots
        # Drawing afresh would take most of the time, so noise is a random window on a pool.
        self.pool = self.rng.standard_normal(8 * n + 8192).view(complex)
        # Slot j is the polynomial's value at the odd root of unity exp(2 pi i roots[j] / 4n).
        self.roots = root_exponents(n)
        # Rounding errors are multiplied by the secret key, whose slots vary in size.
        secret = self._gaussian(1.0)
        self.secret_size = np.abs(secret) / math.sqrt(2)
        self.spike = self.noise.spike * secret / np.minimum(self.roots, 4 * n - self.roots)

    def _gaussian(self, deviation: float | Array) -> Array:
        n = self.parameters.slots
        start = self.rng.integers(len(self.pool) - n)
        window: Array = self.pool[start : start + n] * deviation
        return window

    def _wrapped(self, x: Simulated) -> Simulated:
        """Coefficients, not slots, wrap around the modulus: one large slot spoils them all."""
        bits = math.log2(math.prod(self.primes[: x.level + 1]))
        modulus = 2.0 ** min(bits - x.degree * self.parameters.scale_bits, math.log2(HUGE))
        parts = x.slots.view(float)
        if max(parts.max(), -parts.min()) < modulus / 4:
            return x
        found = coefficients(np.nan_to_num(parts).clip(-HUGE, HUGE).view(complex))
        if np.abs(found).max() > modulus * 2.0**40:
            found = self.rng.uniform(0, modulus, len(found))
        return replace(x, slots=evaluations(found - modulus * np.round(found / modulus)))

    def _rounded(self, values: Array, degree: int = 1) -> Array:
        scale = self.scale**degree
        return evaluations(np.round(coefficients(values) * scale) / scale)

    def _switched(self, x: Simulated, slots: Array) -> Simulated:
        """At the squared scale, a key switch's noise is far below the next rescale's."""
        if x.degree == 1:
            slots = slots + self._gaussian(self.noise.key_switch) * self.secret_size + self.spike
        return replace(x, slots=slots)

    def share_cores(self, among: int) -> None:
        """It only ever uses one."""

    def generate_keys(self, rotations: Sequence[int], conjugates: bool) -> None:
        self.rotations = set(rotations)

    def encrypt(self, values: Array, level: int) -> Simulated:
        noisy = self._rounded(values) + self._gaussian(self.noise.fresh)
        return self._wrapped(Simulated(noisy, level))

    def decrypt(self, x: Simulated) -> Array:
        return self._wrapped(x).slots

    def encode(self, values: Array | float, level: int, degree: int) -> Plaintext:
        if isinstance(values, float):
            return round(values * self.scale) / self.scale
        if self.noise.biased:
            return self._rounded(values, degree)
        sparseness = math.sqrt(len(values) / self.parameters.slots)
        return values + self._gaussian(self.noise.encoding * sparseness)[: len(values)]

    def state(self, x: Simulated) -> tuple[int, int]:
        return x.level, x.degree

    def add(self, x: Simulated, y: Simulated) -> Simulated:
        return Simulated(x.slots + y.slots, x.level, x.degree)

    def accumulate(self, x: Simulated, y: Simulated) -> Simulated:
        return self.add(x, y)

    def sub(self, x: Simulated, y: Simulated) -> Simulated:
        return Simulated(x.slots - y.slots, x.level, x.degree)

    def negate(self, x: Simulated) -> Simulated:
        return replace(x, slots=-x.slots)

    def mul(self, x: Simulated, y: Simulated) -> Simulated:
        return Simulated(x.slots * y.slots, x.level, x.degree + y.degree)

    def add_plain(self, x: Simulated, plain: Plaintext) -> Simulated:
        return replace(x, slots=(x.slots.reshape(-1, np.size(plain)) + plain).ravel())

    def mul_plain(self, x: Simulated, plain: Plaintext) -> Simulated:
        slots = (x.slots.reshape(-1, np.size(plain)) * plain).ravel()
        return Simulated(slots, x.level, x.degree + 1)

    def times_i(self, x: Simulated) -> Simulated:
        return replace(x, slots=x.slots * 1j)

    def relinearize(self, x: Simulated) -> Simulated:
        return self._switched(x, x.slots)

    def rescale(self, x: Simulated) -> Simulated:
        slots = self._gaussian(self.noise.rescale * self.secret_size)
        slots += x.slots * (self.scale / self.primes[x.level])
        return self._wrapped(Simulated(slots, x.level - 1, x.degree - 1))

    def drop(self, x: Simulated, level: int) -> Simulated:
        return self._wrapped(replace(x, level=level))

    def rotate(self, x: Simulated, step: int) -> Simulated:
        assert step in self.rotations, f"no key for a rotation by {step}"
        return self._switched(x, np.roll(x.slots, -step))

    def hoist(self, x: Simulated) -> Any:
        return None

    def rotate_hoisted(self, x: Simulated, hoisted: Any, step: int) -> Simulated:
        return self.rotate(x, step)

    def add_rotations(self, x: Simulated, steps: Sequence[int]) -> Simulated:
        assert self.rotations.issuperset(steps), f"no key for one of the rotations {steps}"
        return self._switched(x, sum((np.roll(x.slots, -step) for step in steps), x.slots))

    def conjugate(self, x: Simulated) -> Simulated:
        return self._switched(x, x.slots.conj())

    def bootstrap(self, x: Simulated, shrink: int, grow: int, real: bool) -> Simulated:
        p = self.parameters
        slots = self.target.bootstrapped(p, x.slots / 2.0**shrink)
        noise = self._gaussian(1.0 if slots is None else self.target.bootstrap_noise(p))
        return Simulated(((0 if slots is None else slots) + noise) * 2.0**grow, refreshed_level(p))
