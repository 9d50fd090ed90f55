"""Expressions that are source text and its float64 meaning at once. Nothing here uses kestrelc.

Every array has a leading batch axis and then all of AXES, with size 1 for those that it lacks, so
that numpy's broadcasting is the language's.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

AXES = "htsnd"
COMPARISON, SUM, PRODUCT, POWER, ATOM = range(5)
FUNCTIONS = {
    "exp": np.exp,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "tanh": np.tanh,
    "sin": np.sin,
    "abs": np.abs,
}


def _operator(symbol, function, binding, flipped=False):
    def apply(self, other):
        a, b = (term(other), self) if flipped else (self, term(other))
        # Comparisons would chain, and ** groups to the right, so their left side needs brackets.
        left = a.within(binding + (binding in (COMPARISON, POWER)))
        return combined(f"{left} {symbol} {b.within(binding + 1)}", function, a, b, binding=binding)

    return apply


@dataclass(frozen=True)
class Term:
    text: str
    axes: str
    value: Callable  # from the arrays of the names before it
    binding: int = ATOM

    def within(self, binding):
        return self.text if self.binding >= binding else f"({self.text})"

    __add__, __radd__ = (_operator("+", np.add, SUM, flip) for flip in (False, True))
    __sub__, __rsub__ = (_operator("-", np.subtract, SUM, flip) for flip in (False, True))
    __mul__, __rmul__ = (_operator("*", np.multiply, PRODUCT, flip) for flip in (False, True))
    __truediv__, __rtruediv__ = (_operator("/", np.divide, PRODUCT, flip) for flip in (False, True))
    __pow__, __rpow__ = (_operator("**", np.power, POWER, flip) for flip in (False, True))
    __mod__ = _operator("%", np.mod, PRODUCT)
    __lt__ = _operator("<", lambda a, b: 1.0 * (a < b), COMPARISON)
    __le__ = _operator("<=", lambda a, b: 1.0 * (a <= b), COMPARISON)
    __gt__ = _operator(">", lambda a, b: 1.0 * (a > b), COMPARISON)


def term(x):
    if isinstance(x, Term):
        return x
    array = np.full([1] * (1 + len(AXES)), float(x))
    return Term(repr(float(x)).removesuffix(".0"), "", lambda _: array, SUM if x < 0 else ATOM)


def named(name, axes):
    return Term(name, ordered(axes), lambda known: known[name])


def ordered(axes, without=""):
    return "".join(axis for axis in AXES if axis in axes and axis not in without)


def place(axis):
    return 1 + AXES.index(axis)


def combined(text, function, *operands, binding=ATOM, without="", adding=""):
    axes = ordered("".join(x.axes for x in operands) + adding, without)
    return Term(text, axes, lambda known: function(*(x.value(known) for x in operands)), binding)


def call(name, x):
    return combined(f"{name}({x.text})", FUNCTIONS[name], x)


def where(condition, a, b):
    a, b = term(a), term(b)
    return combined(f"where({condition.text}, {a.text}, {b.text})", np.where, condition, a, b)


def reduced(name, x, axis):
    """By sum, mean or max."""
    text, function = f"{name}({x.text}, {axis})", getattr(np, name)
    return combined(text, lambda a: function(a, place(axis), keepdims=True), x, without=axis)


def dot(a, b, axis):
    total = reduced("sum", a * b, axis)
    return Term(f"dot({a.text}, {b.text}, {axis})", total.axes, total.value)


def rename(x, old, new):
    def moved(a):
        return a.swapaxes(place(old), place(new))

    return combined(f"rename({x.text}, {old}, {new})", moved, x, without=old, adding=new)


def roll(x, axis):
    text = f"take({x.text}, {axis}, ({axis} + 1) % len({axis}))"
    return combined(text, lambda a: np.roll(a, -1, place(axis)), x)


def softmax(x, axis):
    def weights(a):
        top = a.max(place(axis), keepdims=True)
        masked = top == -np.inf
        e = np.exp(a - np.where(masked, 0, top))
        return e / np.where(masked, 1, e.sum(place(axis), keepdims=True))

    return combined(f"softmax({x.text}, {axis})", weights, x)


def norm(name, x, axis, eps):
    centred = x - reduced("mean", x, axis) if name == "layernorm" else x
    meaning = centred / call("sqrt", reduced("mean", centred * centred, axis) + eps)
    return Term(f"{name}({x.text}, {axis}, eps={eps!r})", x.axes, meaning.value)
