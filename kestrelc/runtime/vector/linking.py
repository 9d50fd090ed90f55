"""Turns a tape into the tables that the kernels play: cuts it into phases, and finds its memory.

Rows of different primes meet only where one is read as a `Row`. So a phase runs on until such a
read needs what the phase itself wrote, and until then the primes are independent. A polynomial that
is made and used up within a phase lies in the thread's scratch memory, which stays in the cache.
"""

import struct
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from kestrelc.ir.tensor import Array
from kestrelc.runtime.vector import layout
from kestrelc.runtime.vector.ring import ROW_GAP
from kestrelc.runtime.vector.tape import Poly, Step, Tape

# Rows that die in a phase are reused only after it, so a long one is cut short.
_MOST_RETIRED = 64
# Rough times, which only share a phase among the threads: a transform, and a term of each kind.
_TRANSFORM, _SUMMED, _CONVERTED = 10, 2, 1


def _operands(step: Step) -> Iterator[tuple[Poly, bool]]:
    """Each with whether it is read under other primes than its own."""
    yield from ((row.poly, True) for row, _ in step.converted)
    for target, terms in zip(step.targets, step.terms, strict=True):
        yield target, False
        for x, weight in terms:
            yield x, False
            if isinstance(weight, Poly):
                yield weight, False


class Phase(NamedTuple):
    # In the linked steps.
    start: int
    stop: int
    # For each prime, roughly.
    work: Array
    # The share of that which is conversions, where several primes read the same rows.
    converting: float


class _Memory:
    """Hands out offsets of rows, in bytes. The row that was freed last is reused first."""

    def __init__(self) -> None:
        self.bytes = 64
        self._free: dict[int, list[int]] = defaultdict(list)

    def take(self, size: int) -> int:
        if self._free[size]:
            return self._free[size].pop()
        start, self.bytes = self.bytes, self.bytes + 8 * (size + ROW_GAP)
        return start

    def give(self, size: int, offsets: Sequence[int]) -> None:
        self._free[size] += offsets


class Linked:
    """Polynomials with no memory of their own have offsets in `table`, at the words `in_arena`."""

    def __init__(self, tape: Tape) -> None:
        self.ring = tape.ring
        self.steps, self.table, self.in_arena = array("q"), array("q"), array("q")
        self.phases: list[Phase] = []
        self.marks: list[tuple[int, Callable[[], None]]] = []
        # Scratch rows that last across a conversion are each prime's own.
        self.arena, self.own_scratch, self.common_scratch = _Memory(), _Memory(), _Memory()
        self.longest_step = 0
        # The columns of polynomials that are given, and all that the tables point into.
        self.given: dict[Poly, int] = {}
        self.kept: list[object] = []
        self._columns: dict[Poly, int] = {}
        self._numbers: dict[tuple[int, range], int] = {}
        touched = {step: dict.fromkeys(_operands(step)) for step in tape.steps}
        self._last_use = {x: step for step, found in touched.items() for x, _ in found}
        phase: list[Step] = []
        written: set[Poly] = set()
        retired = 0
        for step, found in touched.items():
            if retired > _MOST_RETIRED or any(across and x in written for x, across in found):
                self._link(phase, touched)
                phase, written, retired = [], set(), 0
            phase.append(step)
            written.update(step.targets)
            dying = (x for x, _ in found if self._last_use[x] is step and x not in written)
            retired += sum(map(_is_temporary, dying))
        self._link(phase, touched)
        self._last_use.clear()
        self._columns.clear()

    def _link(self, phase: list[Step], touched: dict[Step, dict[tuple[Poly, bool], None]]) -> None:
        start, work = len(self.steps), np.zeros(len(self.ring.primes))
        conversions = accumulate(step.operation == layout.CONVERT for step in phase)
        converted_by = dict(zip(phase, conversions, strict=True))
        homes: dict[Poly, _Memory] = {}
        retired: list[Poly] = []
        for step in phase:
            polys = dict.fromkeys(x for x, _ in touched[step])
            for x in polys:
                if x not in self._columns:
                    assert x in step.targets or not _is_temporary(x), "read before it is written"
                    last = converted_by.get(self._last_use[x])
                    if _is_temporary(x) and last is not None:
                        own = step.operation == layout.CONVERT or last > converted_by[step]
                        homes[x] = self.own_scratch if own else self.common_scratch
                    self._place(x, homes.get(x))
            self._write(step)
            work[step.rows.start : step.rows.stop] += _work(step)
            for x in polys:
                if self._last_use[x] is step and x in homes:
                    homes[x].give(x.size, [-self.table[self._columns[x] + x.rows.start] & ~1])
                elif self._last_use[x] is step and _is_temporary(x):
                    retired.append(x)
        for x in retired:
            first = self._columns[x] + x.rows.start
            self.arena.give(x.size, self.table[first : first + len(x.rows)])
        shared = sum(_work(x) * len(x.rows) for x in phase if x.operation == layout.CONVERT)
        self.phases.append(Phase(start, len(self.steps), work, shared / max(work.sum(), 1)))
        self.marks += [(len(self.phases), mark) for step in phase for mark in step.marks]

    def _place(self, x: Poly, scratch: _Memory | None) -> None:
        start, count = len(self.table), len(x.rows)
        self._columns[x] = start - x.rows.start
        if x.memory is not None:
            assert x.memory.shape == (count, x.size)
            first, stride = x.memory.ctypes.data, x.memory.strides[0]
            self.table.extend(first + stride * row for row in range(count))
            self.kept.append(x.memory)
        elif x.given:
            self.given[x] = start
            self.table.extend([0] * count)
        elif scratch:
            self.table.extend([-scratch.take(x.size) - (scratch is self.common_scratch)] * count)
        else:
            self.table.extend(self.arena.take(x.size) for _ in range(count))
            self.in_arena.extend(range(start, start + count))

    def _column(self, x: Poly, rows: range, size: int) -> int:
        """The kernels check nothing, so this is what keeps them within their rows."""
        if not (x.rows.start <= rows.start and rows.stop <= x.rows.stop and x.size == size):
            raise ValueError("an operation reads primes that its operand lacks")
        return self._columns[x]

    def _number(self, number: int, rows: range) -> int:
        if (number, rows) not in self._numbers:
            self._numbers[number, rows] = len(self.table) - rows.start
            primes = self.ring.primes[rows.start : rows.stop]
            residues = ((number + q // 2) % q - q // 2 for q in primes)
            self.table.frombytes(struct.pack(f"{len(rows)}d", *residues))
        return self._numbers[number, rows]

    def _sum_words(self, step: Step, size: int) -> list[int]:
        rows, words = (
            step.rows,
            [0 if step.moves is None else step.moves.ctypes.data, int(step.adds)],
        )
        self.kept.append(step.moves)
        for target, terms in zip(step.targets, step.terms, strict=True):
            words += self._column(target, rows, size), len(terms)
            for x, weight in terms:
                words.append(self._column(x, rows, size))
                if isinstance(weight, Poly):
                    shift = (size // weight.size).bit_length() - 1
                    words += self._column(weight, rows, size >> shift), shift
                else:
                    words += self._number(weight, rows), layout.NUMBER
        return words

    def _words(self, step: Step, size: int) -> list[int]:
        if step.operation == layout.SUMS:
            return self._sum_words(step, size)
        rows, (terms,) = step.rows, step.terms
        target = self._column(step.targets[0], rows, size)
        if step.converted:
            words = [target, int(step.exact)]
            for (x, prime), weight in step.converted:
                words += (
                    self._column(x, range(prime, prime + 1), size),
                    prime,
                    self._number(weight, rows),
                )
            return words
        if step.operation == layout.FORWARD:
            return [target, *(self._column(x, rows, size) for x, _ in terms), target, target][:4]
        ((source, factor),) = terms
        assert isinstance(factor, int)
        return [target, self._column(source, rows, size), self._number(factor, rows)]

    def _write(self, step: Step) -> None:
        size = step.targets[0].size
        words = self._words(step, size)
        length = layout.HEADER_WORDS + len(words)
        self.steps.extend([step.operation, step.rows.start, step.rows.stop, size, length, *words])
        self.longest_step = max(self.longest_step, length)


def _is_temporary(x: Poly) -> bool:
    return x.memory is None and not x.given


def _work(step: Step) -> int:
    transforms = step.operation in (layout.FORWARD, layout.BACKWARD)
    summed = _SUMMED * sum(1 + len(terms) for terms in step.terms)
    each = _TRANSFORM if transforms else summed + _CONVERTED * len(step.converted)
    return each * step.targets[0].size
