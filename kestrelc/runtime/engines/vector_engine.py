"""The vector engine's keys: the client's secret, and what a server loads.

Its arithmetic is in `runtime.vector.circuit`, which a client never imports.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from kestrelc.ir.chain import SwitchingKey
from kestrelc.ir.spec import ClientSpec
from kestrelc.ir.tensor import Array
from kestrelc.runtime.vector.ciphertexts import Encrypted
from kestrelc.runtime.vector.secret import Secret, draw_secret


class VectorEngine:
    name = "vector"
    secret: Secret

    def __init__(self, spec: ClientSpec) -> None:
        assert spec.parameters.chain is not None
        self.parameters, self.chain, self.keys = spec.parameters, spec.parameters.chain, spec.keys
        self._loaded: dict[SwitchingKey, list[Encrypted]] | None = None

    def generate_keys(self, rotations: Sequence[int], conjugates: bool) -> None:
        """`keys` already lists those. They are made as they are read, to save memory."""
        self.secret, self._loaded = Secret(self.parameters, draw_secret(self.parameters)), None

    def key_digits(self) -> Iterator[Encrypted]:
        return self.secret.switching_keys(self.keys)

    def digit_rows(self) -> list[range]:
        """For each digit of each key."""
        return [
            self.chain.extended_rows(key.level, key.element)
            for key in self.keys
            for _ in self.chain.digits(key.level, key.element)
        ]

    def load_keys(self, digits: Iterable[Encrypted]) -> None:
        from kestrelc.runtime.vector.expansion import expanded

        each = iter(expanded(self.parameters.ring_dim, self.chain.primes, list(digits)))
        counts = (len(self.chain.digits(key.level, key.element)) for key in self.keys)
        self._loaded = {
            key: list(islice(each, n)) for key, n in zip(self.keys, counts, strict=True)
        }

    def loaded_keys(self) -> dict[SwitchingKey, list[Encrypted]]:
        """Where one process plays both parties, it loads its own."""
        if self._loaded is None:
            self.load_keys(self.key_digits())
        assert self._loaded is not None
        return self._loaded

    def encrypt(self, values: Array, level: int) -> Encrypted:
        return self.secret.encrypt(values, level)

    def decrypt(self, x: Encrypted) -> Array:
        return self.secret.decrypt(x)
