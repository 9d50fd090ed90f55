"""Counts what lowering spends, and refuses work before it passes a limit."""

import math
from collections.abc import Sequence

from kestrelc.errors import CompileError
from kestrelc.frontend import limits
from kestrelc.frontend.hints import bracketed
from kestrelc.ir.tensor import Axes, union
from kestrelc.ir.tensor_graph import TensorGraph
from kestrelc.units import size_text

# For one element, in additions, on the operands that take longest.
_COSTS = {"mod": 16, "floordiv": 16, "pow": 16, "sin": 8, "cos": 8, "exp": 8, "log": 4, "tanh": 4}
_READS_PER_ADDITION = 4
_PRODUCTS_PER_ADDITION = 128


class Budget:
    def __init__(self, graph: TensorGraph) -> None:
        self._graph = graph
        self._steps = self._bytes = self._work = 0

    def step(self, count: int = 1) -> None:
        self._steps += count
        if self._steps > limits.STEPS:
            raise CompileError(
                f"with its functions inlined and its loops unrolled, the program is over the "
                f"limit of {limits.STEPS:,} operations",
                self._graph.span,
                "name a result that is used twice, and write a sum over an axis as `sum` or `dot`",
            )

    def check_shape(self, axes: Axes) -> None:
        if len(axes) > limits.AXES_PER_VALUE:
            excess = f"{len(axes)} axes, over the limit of {limits.AXES_PER_VALUE}"
        elif (elements := self._elements(axes)) > limits.ELEMENTS_PER_VALUE:
            excess = f"{elements:,} elements, over the limit of {limits.ELEMENTS_PER_VALUE:,}"
        else:
            return
        raise CompileError(
            f"a value over {bracketed(axes)} has {excess}",
            self._graph.span,
            "operands broadcast over all their axes; `dot` contracts without doing so",
        )

    def constant(self, axes: Axes, op: str = "", operands: Sequence[Axes] = ()) -> None:
        """Pay for a constant over `axes`, folded from `operands` if there are any."""
        self.check_shape(axes)
        self._bytes += 8 * self._elements(axes)
        touched = max(self._elements(shape) for shape in [axes, *operands])
        self._work += touched * _COSTS.get(op, 1)
        if op == "dot":
            self._work += self._elements(union(*operands)) // _PRODUCTS_PER_ADDITION
        self._check_constants(axes)

    def scan(self, axes: Axes) -> None:
        """Pay for looking through a constant."""
        self._work += self._elements(axes) // _READS_PER_ADDITION
        self._check_constants(axes)

    def _check_constants(self, axes: Axes) -> None:
        if self._bytes > limits.CONSTANT_BYTES:
            excess = f"constants take more than the limit of {size_text(limits.CONSTANT_BYTES)}"
        elif self._work > limits.CONSTANT_WORK:
            excess = f"arithmetic on constants is over the limit of {limits.CONSTANT_WORK:,} steps"
        else:
            return
        raise CompileError(
            f"with this value over {bracketed(axes)}, {excess}",
            self._graph.span,
            "combine small constants before large ones, or compute the table ahead and `load` it",
        )

    def _elements(self, axes: Axes) -> int:
        return math.prod(self._graph.sizes[axis] for axis in axes)
