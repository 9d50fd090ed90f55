"""The built-in functions that are ops of the graph, with their rules about axes."""

import math
from functools import partial

import numpy as np

from kestrelc.frontend.builder import Builder, Term, describe
from kestrelc.frontend.functions import Function
from kestrelc.ir.tensor import FUNCTIONS, Axes, union
from kestrelc.ir.tensor_graph import Value


def primitives(builder: Builder) -> dict[str, Function]:
    functions = [
        *(
            Function(op, ("x",), partial(_elementwise, builder, op))
            for op in (*FUNCTIONS, "sqrt", "rsqrt")
        ),
        *(
            Function(op, ("x", "axis"), partial(_reduce, builder, op), collects_axes=True)
            for op in ("sum", "max")
        ),
        Function("where", ("cond", "a", "b"), partial(_elementwise, builder, "where")),
        Function("dot", ("a", "b", "axis"), partial(_dot, builder), collects_axes=True),
        Function("len", ("axis",), partial(_len, builder), collects_axes=True),
        Function("rename", ("x", "old", "new"), partial(_rename, builder)),
        Function("take", ("x", "axis", "index"), partial(_take, builder)),
        Function("at", ("x", "axis", "position"), partial(_at, builder)),
    ]
    return {function.name: function for function in functions}


def _having(builder: Builder, term: Term, axes: Axes, hint: str = "") -> Value:
    value = builder.value(term)
    for axis in axes:
        if axis not in value.info.axes:
            raise builder.error(f"{describe(value)} has no axis '{axis}'", hint)
    return value


def _elementwise(builder: Builder, op: str, *operands: Term) -> Value:
    return builder.apply(op, *map(builder.value, operands))


def _reduce(builder: Builder, op: str, x: Term, axis: Term) -> Value:
    over = union(builder.axes(axis))
    return builder.apply(op, _having(builder, x, over, "name one of its own axes"), over=over)


def _dot(builder: Builder, a: Term, b: Term, axis: Term) -> Value:
    over = union(builder.axes(axis))
    hint = "dot contracts axes that both operands have; rename(x, old, new) lines two up"
    return builder.apply("dot", *(_having(builder, x, over, hint) for x in (a, b)), over=over)


def _len(builder: Builder, axis: Term) -> Value:
    names = builder.axes(axis)
    builder.budget.check_shape(names)
    return builder.graph.const(math.prod(builder.graph.sizes[name] for name in names))


def _rename(builder: Builder, x: Term, old_axis: Term, new_axis: Term) -> Value:
    old, new = builder.axis(old_axis), builder.axis(new_axis)
    value = _having(builder, x, (old,), "the order is rename(x, old, new)")
    if new in value.info.axes:
        hint = f"declare another with `axis {new}2 = len({old})`"
        raise builder.error(f"{describe(value)} already has the axis '{new}'", hint)
    sizes = builder.graph.sizes
    if sizes[old] != sizes[new]:
        message = f"cannot rename '{old}', of size {sizes[old]}, to '{new}', of size {sizes[new]}"
        raise builder.error(message, "the two axes must have the same size")
    return builder.apply("rename", value, old=old, new=new)


def _take(builder: Builder, x: Term, along: Term, positions: Term) -> Value:
    axis = builder.axis(along)
    value, index = _having(builder, x, (axis,)), builder.value(positions)
    size = builder.graph.sizes[axis]
    hint = f"for example, take(x, {axis}, ({axis} + 1) % len({axis}))"
    if index.op != "const" or index.info.axes != (axis,):
        message = f"the index must be a constant over exactly [{axis}], but is {describe(index)}"
        raise builder.error(message, hint)
    builder.budget.constant((), "take", [index.info.axes])
    array = index["value"].array
    wrong = array[(array != np.floor(array)) | (array < 0) | (array >= size)]
    if wrong.size:
        message = f"the index must hold whole numbers from 0 to {size - 1}, but holds {wrong[0]:g}"
        raise builder.error(message, hint)
    return builder.apply("take", value, index, axis=axis)


def _at(builder: Builder, x: Term, along: Term, position: Term) -> Value:
    axis = builder.axis(along)
    value = _having(builder, x, (axis,), "the order is at(x, axis, position)")
    index, size = builder.whole_number(position, "the position"), builder.graph.sizes[axis]
    if not -size <= index < size:
        hint = f"positions run from 0 to {size - 1}, or back from the end, from -1 to {-size}"
        raise builder.error(f"the axis '{axis}' has no position {index:g}", hint)
    chosen = builder.apply("eq", builder.value(along), builder.graph.const(index % size))
    if value.info.secret:
        return builder.apply("dot", value, chosen, over=(axis,))
    # Cleartext may be infinite at other positions, and a product with zero would then be NaN.
    kept = builder.apply("where", chosen, value, builder.graph.const(0))
    return builder.apply("sum", kept, over=(axis,))
