"""Arrays with named axes, and what each tensor op means on them in float64."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Axes = tuple[str, ...]
# An array's shape outside the program: each entry is one array axis, its last name fastest.
Dims = tuple[Axes, ...]


def union(*groups: Iterable[str]) -> Axes:
    """Axes are always held in sorted order, so that broadcasting needs no transpose."""
    return tuple(sorted({axis for group in groups for axis in group}))


def without(axes: Iterable[str], removed: Sequence[str]) -> Axes:
    return tuple(axis for axis in axes if axis not in removed)


@dataclass(frozen=True, eq=False)
class Tensor:
    axes: Axes
    array: Array

    @staticmethod
    def of(axes: Sequence[str], values: Any) -> "Tensor":
        """From an array whose dimensions are `axes`, in any order."""
        order = sorted(range(len(axes)), key=axes.__getitem__)
        return Tensor(union(axes), np.asarray(values, dtype=np.float64).transpose(order))

    @staticmethod
    def from_outside(values: Array, dims: Dims, sizes: Mapping[str, int]) -> "Tensor":
        axes = [axis for group in dims for axis in group]
        return Tensor.of(axes, values.reshape([sizes[axis] for axis in axes]))

    def to_outside(self, dims: Dims, sizes: Mapping[str, int]) -> Array:
        axes = [axis for group in dims for axis in group]
        full = np.broadcast_to(self.over(axes), [sizes[axis] for axis in axes])
        return full.reshape(outside_shape(dims, sizes)).copy()

    def over(self, axes: Sequence[str]) -> Array:
        """A view with one dimension for each of `axes`, of size 1 where this lacks the axis."""
        ordered = self.array.transpose([self.axes.index(a) for a in axes if a in self.axes])
        return np.expand_dims(ordered, [i for i, a in enumerate(axes) if a not in self.axes])


def outside_shape(dims: Dims, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(math.prod(sizes[axis] for axis in group) for group in dims)


# Truth is 1 and falsehood 0. A wholly masked row meets -inf - -inf and 0 / 0, and gives zeros.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": lambda a, b: np.where(a == -np.inf, a, a - b),
    "mul": np.multiply,
    "div": lambda a, b: np.where(a == 0, 0.0, a / b),
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "pow": np.power,
    "neg": np.negative,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "where": np.where,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "tanh": np.tanh,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "erf": np.vectorize(math.erf, otypes=[float]),
}
# Those of one operand that can be fitted, but for the powers.
FUNCTIONS = ("exp", "log", "tanh", "erf", "abs", "sin", "cos")
LOGICAL = frozenset({"lt", "le", "gt", "ge", "eq", "ne", "and", "or", "not"})


def result_axes(op: str, operands: Sequence[Axes], attrs: Mapping[str, Any]) -> Axes:
    axes = union(*operands)
    if op in ("dot", "sum", "max"):
        return without(axes, attrs["over"])
    if op == "rename":
        return union(without(axes, [attrs["old"]]), [attrs["new"]])
    return axes


def compute(op: str, operands: Sequence[Tensor], attrs: Mapping[str, Any]) -> Tensor:
    """The value of one op of the source language."""
    axes = result_axes(op, [x.axes for x in operands], attrs)
    x = operands[0]
    with np.errstate(all="ignore"):
        if op == "dot":
            return _contract(x, operands[1], attrs["over"])
        if op in ("sum", "max"):
            positions = tuple(x.axes.index(axis) for axis in attrs["over"])
            return Tensor.of(axes, getattr(x.array, op)(axis=positions))
        if op == "rename":
            return Tensor.of([attrs["new"] if a == attrs["old"] else a for a in x.axes], x.array)
        if op == "take":
            index = operands[1].array.astype(np.intp)
            return Tensor(axes, x.array.take(index, x.axes.index(attrs["axis"])))
        return Tensor.of(axes, ELEMENTWISE[op](*(operand.over(axes) for operand in operands)))


def _contract(a: Tensor, b: Tensor, over: Axes) -> Tensor:
    """As one batched matrix product, which einsum would not hand to BLAS."""
    sizes = dict(zip(a.axes + b.axes, a.array.shape + b.array.shape, strict=True))
    batch = [axis for axis in a.axes if axis in b.axes and axis not in over]
    left, right = without(a.axes, b.axes), without(b.axes, a.axes)

    def matrices(x: Tensor, rows: Axes, columns: Axes) -> Array:
        return x.over([*batch, *rows, *columns]).reshape(
            outside_shape((tuple(batch), rows, columns), sizes)
        )

    axes = [*batch, *left, *right]
    product = matrices(a, left, over) @ matrices(b, over, right)
    return Tensor.of(axes, product.reshape([sizes[axis] for axis in axes]))
