"""What operations cost in time, from a target's rates and the shape of its key switch."""

import math
from dataclasses import dataclass
from typing import NamedTuple


class Rates(NamedTuple):
    """Seconds for one prime's worth of each kind of work at ring 2^16, on two cores."""

    transform: float
    convert: float
    key_product: float
    multiply: float
    multiply_plain: float
    add: float
    # For each step of an operation, whatever its size.
    call: float


@dataclass(frozen=True)
class Costs:
    """Seconds, for ciphertexts at one level. These formulas hold where nothing is fused."""

    rates: Rates
    ring_dim: int
    # The number of primes in each digit of a key switch, and of those that it adds.
    digits: tuple[int, ...]
    special: int

    def _work(self, seconds: float, calls: int = 1) -> float:
        n = self.ring_dim
        return seconds * n / 2**16 * math.log2(n) / 16 + calls * self.rates.call

    @property
    def primes(self) -> int:
        return sum(self.digits)

    @property
    def hoist(self) -> float:
        wide, rates = self.primes + self.special, self.rates
        work = sum(wide * rates.transform + n * (wide - n) * rates.convert for n in self.digits)
        return self._work(work, 4 * len(self.digits))

    @property
    def key_product(self) -> float:
        wide = self.primes + self.special
        return self._work(2 * len(self.digits) * wide * self.rates.key_product, 4)

    @property
    def mod_down(self) -> float:
        transforms, conversions = self.primes + self.special, self.primes * self.special
        return self._work(
            2 * (transforms * self.rates.transform + conversions * self.rates.convert), 8
        )

    @property
    def key_switch(self) -> float:
        return self.hoist + self.hoisted

    @property
    def hoisted(self) -> float:
        return self.key_product + self.mod_down

    @property
    def summed_mod_down(self) -> float:
        """That of a rotation which is only weighted and summed."""
        return self.mod_down

    def sum_rotations(self, count: int) -> float:
        return self.hoist + (count - 1) * (self.key_product + self.add) + self.mod_down

    @property
    def rescale(self) -> float:
        return self._work(2 * self.primes * self.rates.transform, 4)

    @property
    def rescale_switched(self) -> float:
        """A rescale that follows a key switch."""
        return self.rescale

    @property
    def mul(self) -> float:
        return self._work(4 * self.primes * self.rates.multiply, 2)

    @property
    def mul_plain(self) -> float:
        return self._work(2 * self.primes * self.rates.multiply_plain, 2)

    @property
    def add(self) -> float:
        return self._work(2 * self.primes * self.rates.add)

    @property
    def add_term(self) -> float:
        """Adding a product to the sum that it was made for."""
        return self.add

    @property
    def times_i(self) -> float:
        return self.encode(self.ring_dim // 2) + self.mul

    def encode(self, period: int) -> float:
        """For slots that repeat with that period."""
        return self._work((self.primes + 1) * self.rates.transform, 2)

    def reread(self, period: int) -> float:
        """What a product takes beyond `mul_plain`, to read such a plaintext once it is encoded."""
        return 0.0

    def plaintext_bytes(self, period: int) -> int:
        return 8 * self.ring_dim * (self.primes + 1)
