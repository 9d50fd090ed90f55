"""Records operations on polynomials, to be played later with no Python between them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kestrelc.ir.tensor import Array
from kestrelc.runtime.vector import layout
from kestrelc.runtime.vector.ring import Ring, automorphism_moves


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
Term = tuple[Poly, Weight]


@dataclass(eq=False)
class Step:
    operation: int
    rows: range
    targets: Sequence[Poly]
    # For each target. The first term of a transform is its operand.
    terms: Sequence[Sequence[Term]]
    moves: Array | None = None
    converted: Sequence[tuple[Row, int]] = ()
    exact: bool = False
    adds: bool = False
    # Called, roughly, when playing has got this far.
    marks: list[Callable[[], None]] = field(default_factory=list)


class Tape:
    def __init__(self, ring: Ring) -> None:
        self.ring = ring
        self.steps: list[Step] = []

    def _record(self, step: Step) -> None:
        if step.rows:
            self.steps.append(step)

    def new(self, rows: range, size: int | None = None) -> Poly:
        return Poly(rows, size or self.ring.size)

    def sums(
        self,
        targets: Sequence[Poly],
        terms: Sequence[Sequence[Term]],
        rows: range,
        element: int = 1,
        adds: bool = False,
    ) -> None:
        """Each target becomes the sum of its terms, at X ** element.

        If `adds`, which needs an automorphism, the target also keeps what it had.
        """
        assert element > 1 or not adds
        moves = automorphism_moves(element, self.ring.size) if element > 1 else None
        self._record(Step(layout.SUMS, rows, targets, terms, moves, adds=adds))

    def sum(self, terms: Iterable[Term], rows: range) -> Poly:
        total = self.new(rows)
        self.sums([total], [list(terms)], rows)
        return total

    def to_values(
        self, x: Poly, rows: range, target: Poly | None = None, next_read: Sequence[Poly] = ()
    ) -> Poly:
        """In place by default. Up to two of the polynomials `next_read` are fetched meanwhile."""
        target = target or x
        self._record(Step(layout.FORWARD, rows, [target], [[(y, 1) for y in [x, *next_read][:3]]]))
        return target

    def to_coefficients(self, x: Poly, rows: range, factor: int = 1) -> Poly:
        """Those of x * factor."""
        target, modulus = self.new(rows, x.size), self.ring.modulus(rows)
        terms = [[(x, factor * pow(x.size, -1, modulus))]]
        self._record(Step(layout.BACKWARD, rows, [target], terms))
        return target

    def convert(
        self, target: Poly, terms: Sequence[tuple[Row, int]], rows: range, exact: bool = False
    ) -> None:
        """A weighted sum of coefficients. If `exact`, it also has the whole number nearest to the
        sum of each row over its own prime."""
        operation = layout.CONVERT if len(terms) > 1 else layout.LIFT
        self._record(Step(operation, rows, [target], [[]], converted=terms, exact=exact))

    def converted(self, terms: Sequence[tuple[Row, int]], rows: range, exact: bool = False) -> Poly:
        result = self.new(rows, terms[0][0].poly.size)
        self.convert(result, terms, rows, exact)
        return result

    def mark(self, callback: Callable[[], None]) -> None:
        if self.steps:
            self.steps[-1].marks.append(callback)
