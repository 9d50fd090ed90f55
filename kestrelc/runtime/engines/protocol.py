"""What an engine offers. Every scale is taken to be exactly 2 ** (scale_bits * degree)."""

from collections.abc import Sequence
from typing import Any, Protocol

from kestrelc.ir.spec import Parameters
from kestrelc.ir.tensor import Array

# An engine's own objects.
Ciphertext = Any
Plaintext = Any


class Engine(Protocol):
    """Holds at most one key set."""

    name: str
    parameters: Parameters

    def generate_keys(self, rotations: Sequence[int], conjugates: bool) -> None: ...

    def encrypt(self, values: Array, level: int) -> Ciphertext: ...

    def decrypt(self, x: Ciphertext) -> Array:
        """The complex slots, noise and all."""


class SteppedEngine(Engine, Protocol):
    """One that is called for each operation. Operands of a sum or product share their level.

    No method changes an operand, except `accumulate`.
    """

    # How many operations it is worth running at once.
    workers: int

    def share_cores(self, among: int) -> None:
        """The calling thread's next operations will run beside `among` - 1 others."""

    def encode(self, values: Array | float, level: int, degree: int) -> Plaintext:
        """A number, or a vector that repeats to fill the slots."""

    def state(self, x: Ciphertext) -> tuple[int, int]:
        """The level and the scale degree."""

    def add(self, x: Ciphertext, y: Ciphertext) -> Ciphertext: ...

    def accumulate(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        """x + y, in the place of x."""

    def sub(self, x: Ciphertext, y: Ciphertext) -> Ciphertext: ...

    def negate(self, x: Ciphertext) -> Ciphertext: ...

    def mul(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        """The product, neither relinearised nor rescaled."""

    def add_plain(self, x: Ciphertext, plain: Plaintext) -> Ciphertext: ...

    def mul_plain(self, x: Ciphertext, plain: Plaintext) -> Ciphertext: ...

    def times_i(self, x: Ciphertext) -> Ciphertext:
        """Costs no level. x has degree 1."""

    def relinearize(self, x: Ciphertext) -> Ciphertext: ...

    def rescale(self, x: Ciphertext) -> Ciphertext: ...

    def drop(self, x: Ciphertext, level: int) -> Ciphertext: ...

    def rotate(self, x: Ciphertext, step: int) -> Ciphertext:
        """Slot p of the result is slot p + step of x."""

    def hoist(self, x: Ciphertext) -> Any:
        """The work that all rotations of x share."""

    def rotate_hoisted(self, x: Ciphertext, hoisted: Any, step: int) -> Ciphertext: ...

    def add_rotations(self, x: Ciphertext, steps: Sequence[int]) -> Ciphertext:
        """x plus its rotation by each step."""

    def conjugate(self, x: Ciphertext) -> Ciphertext: ...

    def bootstrap(self, x: Ciphertext, shrink: int, grow: int, real: bool) -> Ciphertext:
        """x * 2 ** (grow - shrink), at `refreshed_level`. Needs |x| <= 2 ** shrink."""
