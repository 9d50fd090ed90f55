"""Records operations on polynomials, to be played later with no Python between them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kestrelc.ir.tensor import Array
from kestrelc.runtime.vector import layout
from kestrelc.runtime.vector.ring import Ring


@dataclass(eq=False)
class Poly:
    """A row of `size` residues for each prime in `rows`.

    A short row stands for a full one in which each value is repeated. Memory is found when the
    tape is linked, unless the rows are in `memory`, or are `given` each time that it is played.
    """

    rows: range
    size: int
    memory: Array | None = None
    given: bool = False


class Row(NamedTuple):
    """One row of coefficients, read as whole numbers under every other prime."""

    poly: Poly
    prime: int


# A row of values, or a whole number of any size.
Weight = Poly | int
Term = tuple[Poly | Row, Weight]


@dataclass(eq=False)
class Step:
    operation: int
    rows: range
    targets: Sequence[Poly]
    # For each target. A transform or a permutation has one term.
    terms: Sequence[Sequence[Term]]
    indices: Array | None = None
    # Called, roughly, when playing has got this far.
    marks: list[Callable[[], None]] = field(default_factory=list)


class Tape:
    def __init__(self, ring: Ring) -> None:
        self.ring = ring
        self.steps: list[Step] = []

    def _record(
        self,
        operation: int,
        rows: range,
        targets: Sequence[Poly],
        terms: Sequence[Sequence[Term]],
        indices: Array | None = None,
    ) -> None:
        if rows:
            self.steps.append(Step(operation, rows, targets, terms, indices))

    def new(self, rows: range, size: int | None = None) -> Poly:
        return Poly(rows, size or self.ring.size)

    def sums(self, targets: Sequence[Poly], terms: Sequence[Sequence[Term]], rows: range) -> None:
        """Each target becomes the sum of its terms. Several sums read shared operands once."""
        self._record(layout.SUMS, rows, targets, terms)

    def sum(self, terms: Iterable[Term], rows: range, size: int | None = None) -> Poly:
        total = self.new(rows, size)
        self.sums([total], [list(terms)], rows)
        return total

    def to_values(self, x: Poly, rows: range) -> None:
        """In place."""
        self._record(layout.FORWARD, rows, [x], [[(x, 1)]])

    def to_coefficients(self, x: Poly, rows: range, factor: int = 1) -> Poly:
        """Those of x * factor."""
        target, modulus = self.new(rows, x.size), self.ring.modulus(rows)
        self._record(layout.BACKWARD, rows, [target], [[(x, factor * pow(x.size, -1, modulus))]])
        return target

    def permuted(self, x: Poly, rows: range, indices: Array) -> Poly:
        target = self.new(rows, len(indices))
        self._record(layout.PERMUTE, rows, [target], [[(x, 1)]], indices)
        return target

    def overflow(self, xs: Sequence[Row], prime: int) -> Row:
        """The whole number nearest to the sum of each row over its prime. The job of `prime`
        works it out."""
        target = self.new(range(prime, prime + 1))
        self._record(layout.OVERFLOW, target.rows, [target], [[(x, 1) for x in xs]])
        return Row(target, prime)

    def mark(self, callback: Callable[[], None]) -> None:
        if self.steps:
            self.steps[-1].marks.append(callback)
