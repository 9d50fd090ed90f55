"""Slot-level building blocks: cleartext operands, sums, and rotations that need few keys."""

import hashlib
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kestrelc.ir.placement import Placement, Vector, gather
from kestrelc.ir.slot_graph import Cipher, Clear, Mark, Pending, SlotGraph, Source
from kestrelc.ir.tensor import LOGICAL, Array, Axes, Tensor, compute, union
from kestrelc.ir.tensor_graph import TensorGraph, Value, scalar
from kestrelc.targets.target import Target


@dataclass(frozen=True)
class Factor:
    """A cleartext multiplier that is yet to be applied.

    The constant and run-time parts stay apart, so that no constant reaches the client.
    """

    number: float = 1.0
    constant: Tensor | None = None
    public: Value | None = None
    # A bound on the run-time part.
    peak: float = 1.0

    @property
    def axes(self) -> Axes:
        return union(
            self.constant.axes if self.constant else (),
            self.public.info.axes if self.public else (),
        )

    @property
    def is_number(self) -> bool:
        return not (self.constant or self.public)

    def scaled(self, number: float) -> "Factor":
        return replace(self, number=self.number * number)

    def times(self, value: Value, graph: TensorGraph) -> "Factor":
        if (number := scalar(value)) is not None:
            return self.scaled(number)
        if value.op != "const":
            public = graph.apply("mul", self.public, value) if self.public else value
            return replace(self, public=public, peak=self.peak * value.info.bound)
        tensor: Tensor = value["value"]
        return replace(
            self, constant=compute("mul", [self.constant, tensor], {}) if self.constant else tensor
        )

    def root(self, degree: int, graph: TensorGraph) -> "Factor":
        """Of a factor that is never negative."""
        power = 1 / degree
        return (
            self
            if degree == 1
            else Factor(
                self.number**power,
                self.constant and Tensor(self.constant.axes, self.constant.array**power),
                self.public and graph.apply("pow", self.public, power),
                self.peak**power,
            )
        )


ONE = Factor()
UNIT = Tensor.of((), 1)


def least_nonzero(values: Array) -> float:
    return float(np.abs(values).min(where=values != 0, initial=1e30))


def _least(node: Value) -> float:
    """A lower bound on the size of a cleartext value, wherever it is not zero."""
    if node.op == "const":
        return least_nonzero(node["value"].array)
    if node.op == "mul":
        return math.prod(map(_least, node.args))
    if node.op == "div":
        return _least(node.args[0]) / node.args[1].info.bound
    if node.op == "pow" and (exponent := scalar(node.args[1]) or 0) > 0:
        return float(_least(node.args[0]) ** exponent)
    return float(node.op in LOGICAL)


class Builder:
    """`thrifty` spends more key switches to need fewer rotation keys.

    The client may send 2^`copy_bits` copies of what a projection reads.
    """

    def __init__(
        self, tensors: TensorGraph, slots: int, thrifty: bool, copy_bits: int, target: Target
    ) -> None:
        self.copy_bits, self.baby_step_share = copy_bits, target.baby_step_share
        self.tensors, self.sizes, self.slots, self.thrifty = tensors, tensors.sizes, slots, thrifty
        self.graph = SlotGraph(slots, tensors.sizes)
        self.real_parts: set[Cipher] = set()
        # The masked diagonals that each merged ciphertext of scores is the sum of.
        self.merges: dict[Cipher, list[tuple[Cipher, Clear]]] = {}
        self._factors: dict[Cipher, tuple[Cipher, Cipher]] = {}
        self._vectors: dict[Hashable, Pending] = {}

    def constant(self, slots: Array) -> Clear:
        vector, real = Vector.of(slots), slots.dtype.kind != "c"
        if real and not vector.mask:
            return Clear(float(slots[0]))
        key = (hashlib.blake2b(vector.values.tobytes()).digest(), vector.mask)
        known = self._vectors.setdefault(key, Pending(lambda: vector.values, vector.mask, 0, real))
        sizes = np.abs(vector.values)
        return Clear(vector=known, peak=float(sizes.max()), length=float(np.linalg.norm(sizes)))

    def clear(self, factor: Factor, placement: Placement, within: Placement = ()) -> Clear:
        """`factor` in the slots of `within`, which is by default all of `placement`, else zero."""
        if factor.public and len({part.phase for part in placement}) > 1:
            # Two complex vectors would not multiply part by part.
            assert not factor.constant
            real = Source(factor.public, placement)
            peak, length = factor.peak * math.sqrt(2), _least(factor.public)
            return Clear(factor.number, public=real, peak=peak, length=length)
        slots = gather(factor.constant or UNIT, within or placement, self.sizes, self.slots)
        clear = self.constant(slots).times(factor.number)
        if factor.public:
            public = Source(factor.public, placement)
            length = _least(factor.public) * (least_nonzero(slots) if clear.vector else 1)
            return replace(clear, public=public, peak=clear.peak * factor.peak, length=length)
        return clear

    def summed(self, clears: Sequence[Clear]) -> list[Clear]:
        """The same sum, with its constant terms added up."""
        fixed = [clear for clear in clears if not clear.public]
        if len(fixed) < 2:
            return list(clears)
        periods = (c.factor * (c.vector.made().period() if c.vector else np.ones(1)) for c in fixed)
        terms = (np.tile(period, self.slots // len(period)) for period in periods)
        return [self.constant(sum(terms, np.zeros(self.slots))), *(c for c in clears if c.public)]

    def add(self, terms: Iterable[Cipher]) -> Cipher:
        first, *rest = terms
        return self.graph.apply("add", first, *rest) if rest else first

    def offset(self, x: Cipher, by: Clear) -> Cipher:
        return self.graph.apply("offset", x, by=by) if by.bound else x

    def product(self, pairs: Iterable[tuple[Cipher, Cipher]]) -> Cipher:
        return self.graph.apply("product", *(x for pair in pairs for x in pair))

    def deferred(self, early: Cipher, late: Cipher) -> Cipher:
        """Their product, which `times` takes apart again, to have the deeper factor come last."""
        product = self.product([(early, late)])
        self._factors[product] = early, late
        return product

    def times(self, x: Cipher, y: Cipher) -> Cipher:
        for factor in self._factors.get(y, [y]):
            x = self.product([(x, factor)])
        return x

    def weighted(self, terms: Sequence[tuple[Cipher, Clear]]) -> Cipher:
        kept = [term for term in terms if term[1].bound] or [(terms[0][0], Clear(0.0))]
        return self.graph.apply("weighted", *(x for x, _ in kept), by=tuple(by for _, by in kept))

    def real_part(self, x: Cipher) -> Cipher:
        """Twice the real part."""
        total = self.add([x, self.graph.apply("conjugate", x)])
        total.info.real = True
        self.real_parts.add(total)
        return total

    def rotate(self, x: Cipher, step: int) -> Cipher:
        half = self.slots // 2
        step = half - (half - step) % self.slots
        return self.graph.apply("rotate", x, step=step) if step else x

    def stepped(self, x: Cipher, unit: int, count: int) -> Cipher:
        """x rotated `count` times by `unit`. Rotations of one ciphertext share their hoisting."""
        reach = 1 if self.thrifty else 8
        for done in range(0, count, reach):
            x = self.rotate(x, min(reach, count - done) * unit)
        return x

    def settled(self, x: Cipher) -> Cipher:
        """Rescale once, before many rotations that are each multiplied."""
        return x if x.op in ("upload", "settle") else self.graph.apply("settle", x)

    def horner(self, terms: Mapping[int, Cipher]) -> Cipher:
        """The sum of each term rotated by its key. Evenly spaced terms need one rotation key."""
        sides = []
        for sign in (1, -1):
            steps = sorted((at for at in terms if (at >= 0) == (sign > 0)), key=abs, reverse=True)
            total = None
            for at, nearer in zip(steps, [*steps[1:], 0], strict=False):
                total = self.rotate(
                    self.add([total, terms[at]]) if total else terms[at], at - nearer
                )
            sides += [total] if total else []
        return self.add(sides)

    def fold(self, x: Cipher, mask: int, into: int = 0, step: int = 1) -> Cipher:
        """Sums over the slot bits in `mask`. The sums land where those bits equal `into`.

        With `step`, the terms are that many times further apart.
        """
        for stride, count in self._digits(mask):
            first = -(into // stride % count)
            x = self.graph.apply("sum_rotations", x, stride=stride * step, first=first, count=count)
        return x

    def spread(self, x: Cipher, mask: int, source: int = 0, step: int = 1) -> Cipher:
        """The reverse: copies from where the bits in `mask` equal `source`, into zeros."""
        bound = x.info.bound
        for stride, count in self._digits(mask):
            first = source // stride % count - count + 1
            x = self.graph.apply("sum_rotations", x, stride=stride * step, first=first, count=count)
            x.info.bound = x.info.proved = bound
        return x

    def picked(self, x: Cipher, mask: int, where: int) -> Cipher:
        """Zero, but where the slot bits in `mask` equal `where`."""
        period = np.arange(1 << mask.bit_length())
        return self.weighted([(x, self.constant((period & mask == where).astype(float)))])

    def _digits(self, mask: int) -> list[tuple[int, int]]:
        """Hoisted sums of 4 or 8 rotations cost two thirds as much, bit for bit, as sums of 2."""
        digits = []
        while mask:
            stride = mask & -mask
            run = ((mask + stride & ~mask) // stride).bit_length() - 1
            count = 2 if self.thrifty or run == 1 else 8 if run == 3 else 4
            digits.append((stride, count))
            mask -= stride * (count - 1)
        return digits


def know(
    x: Cipher, bound: float, owner: Hashable = None, sensitivity: float | None = None
) -> Cipher:
    """Records what is known of x from the meaning of its value."""
    x.info.bound = min(x.info.bound, bound)
    # One ciphertext can stand for several values, and the most sensitive of them counts.
    if sensitivity is not None and not (x.info.mark and x.info.mark.sensitivity >= sensitivity):
        x.info.mark = Mark(owner, sensitivity)
    return x
