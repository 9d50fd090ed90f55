"""The operations that a compiled program calls, and the levels and degrees that they leave."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from kestrelc.ir.placement import Vector
from kestrelc.ir.spec import ClientSpec, refreshed_level, rotation_steps
from kestrelc.ir.tensor import Array
from kestrelc.runtime.parties.client import Request


@dataclass(frozen=True)
class Handle:
    """A ciphertext that may not be made yet, with the level and scale degree that it must have."""

    value: Any
    level: int
    degree: int


class Cleartext(NamedTuple):
    """`factor`, times a constant vector, times a vector of the request, at a scale degree."""

    factor: float
    vector: int | None
    public: int | None
    degree: int

    @property
    def is_number(self) -> bool:
        return self.vector is None and self.public is None

    def slots(self, vectors: Sequence[Vector], public_vectors: Sequence[Array]) -> Array:
        """One period of them."""
        values = np.array([self.factor])
        if self.vector is not None:
            values = values * vectors[self.vector].period()
        if self.public is not None:
            given = public_vectors[self.public]
            values = np.tile(values, len(given) // len(values)) * given
        return values


class Service(Protocol):
    """A program with one client's keys."""

    def evaluate(self, request: Request) -> list[Any]:
        """The reply's ciphertexts."""


class Calls(ABC):
    """A program is a function that is given one of these. A subclass runs or records the calls."""

    spec: ClientSpec

    @abstractmethod
    def _call(self, op: str, level: int, degree: int, *operands: Any) -> Handle:
        """`level` and `degree` are the result's."""

    @abstractmethod
    def when_reached(self, callback: Callable[[], None]) -> None:
        """For showing progress."""

    @abstractmethod
    def load(self, index: int) -> Handle: ...

    @abstractmethod
    def store(self, x: Handle, index: int) -> None: ...

    def _like(self, op: str, x: Handle, *others: Any) -> Handle:
        return self._call(op, x.level, x.degree, x, *others)

    def add(self, x: Handle, y: Handle) -> Handle:
        return self._like("add", x, y)

    def accumulate(self, x: Handle, y: Handle) -> Handle:
        """x + y. It uses up x."""
        return self._like("accumulate", x, y)

    def sub(self, x: Handle, y: Handle) -> Handle:
        return self._like("sub", x, y)

    def negate(self, x: Handle) -> Handle:
        return self._like("negate", x)

    def mul(self, x: Handle, y: Handle) -> Handle:
        return self._call("mul", x.level, x.degree + y.degree, x, y)

    def add_plain(
        self, x: Handle, factor: float, vector: int | None = None, public: int | None = None
    ) -> Handle:
        return self._like("add_plain", x, Cleartext(float(factor), vector, public, x.degree))

    def mul_plain(
        self, x: Handle, factor: float, vector: int | None = None, public: int | None = None
    ) -> Handle:
        by = Cleartext(float(factor), vector, public, 1)
        return self._call("mul_plain", x.level, x.degree + 1, x, by)

    def times_i(self, x: Handle) -> Handle:
        return self._like("times_i", x)

    def relinearize(self, x: Handle) -> Handle:
        return self._like("relinearize", x)

    def rescale(self, x: Handle) -> Handle:
        return self._call("rescale", x.level - 1, x.degree - 1, x)

    def drop(self, x: Handle, level: int) -> Handle:
        return self._call("drop", level, x.degree, x, level)

    def rotate(self, x: Handle, step: int) -> Handle:
        return self._like("rotate", x, step)

    def hoist(self, x: Handle) -> Handle:
        """Not a ciphertext: only `rotate_hoisted` reads it."""
        return self._like("hoist", x)

    def rotate_hoisted(self, x: Handle, hoisted: Handle, step: int) -> Handle:
        return self._like("rotate_hoisted", x, hoisted, step)

    def sum_rotations(self, x: Handle, stride: int, first: int, count: int) -> Handle:
        """The sum of x rotated by k * stride, for `count` values of k from `first`. One is 0."""
        return self._like("add_rotations", x, rotation_steps(stride, first, count))

    def conjugate(self, x: Handle) -> Handle:
        return self._like("conjugate", x)

    def bootstrap(self, x: Handle, shrink: int, grow: int) -> Handle:
        return self._call(
            "bootstrap", refreshed_level(self.spec.parameters), 1, x, shrink, grow, False
        )

    def bootstrap_real(self, x: Handle, shrink: int, grow: int) -> Handle:
        """The same for real slots, which an engine may do with less work."""
        return self._call(
            "bootstrap", refreshed_level(self.spec.parameters), 1, x, shrink, grow, True
        )
