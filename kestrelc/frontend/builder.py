"""Adds ops to the graph, under the rules about what is encrypted and what may be infinite."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kestrelc.errors import CompileError
from kestrelc.frontend.budget import Budget
from kestrelc.frontend.hints import bracketed
from kestrelc.ir.tensor import Axes, Tensor, result_axes
from kestrelc.ir.tensor_graph import TensorGraph, Value, Visibility, scalar

_CLEARTEXT_ONLY = {
    **dict.fromkeys(["lt", "le", "gt", "ge", "eq", "ne"], "a comparison"),
    **{op: f"'{op}'" for op in ["and", "or", "not"]},
    "mod": "'%'",
    "floordiv": "'//'",
}
_MASK_HINT = "mask a score with where(condition, score, -inf), or by adding -inf"


@dataclass(frozen=True)
class AxisNames:
    """An axis, or the several that a `*parameter` collects."""

    names: Axes


# What an expression can stand for.
Term = Value | AxisNames | str


class Builder:
    """Its errors point at `graph.span`."""

    def __init__(self) -> None:
        self.graph = TensorGraph()
        self.budget = Budget(self.graph)
        self._positions: dict[str, Value] = {}

    def error(self, message: str, hint: str = "") -> CompileError:
        return CompileError(message, self.graph.span, hint)

    def value(self, term: Term) -> Value:
        """An axis stands for the position along it."""
        if isinstance(term, str):
            raise self.error(f"expected a number or a tensor, found the string {term!r}")
        if not isinstance(term, AxisNames):
            return term
        axis = self.axis(term)
        if axis not in self._positions:
            self.budget.constant((axis,))
            self._positions[axis] = self.graph.position(axis)
        return self._positions[axis]

    def axes(self, term: Term) -> Axes:
        if not isinstance(term, AxisNames):
            hint = f"the axes are {bracketed(self.graph.sizes)}"
            raise self.error(f"expected the name of an axis, found {describe(term)}", hint)
        return term.names

    def axis(self, term: Term) -> str:
        names = self.axes(term)
        if len(names) != 1:
            raise self.error(f"expected one axis, found {bracketed(names)}")
        return names[0]

    def text(self, term: Term) -> str:
        if not isinstance(term, str):
            raise self.error(f"expected a quoted string, found {describe(term)}")
        return term

    def number(self, term: Term, what: str) -> float:
        number = None if isinstance(term, AxisNames | str) else scalar(term)
        if number is None or not np.isfinite(number):
            hint = f"its size is len({term.names[0]})" if isinstance(term, AxisNames) else ""
            message = f"{what} must be a finite constant without axes, but is {describe(term)}"
            raise self.error(message, hint)
        return number

    def whole_number(self, term: Term, what: str) -> int:
        number = self.number(term, what)
        if not number.is_integer():
            raise self.error(f"{what} must be a whole number, but is {number!r}")
        return int(number)

    def broadcast(self, constant: Value, axes: Axes) -> Value:
        if constant.info.axes == axes:
            return constant
        self.budget.constant(axes)
        shape = [self.graph.sizes[axis] for axis in axes]
        array = np.broadcast_to(constant["value"].over(axes), shape).copy()
        return self.graph.const(Tensor(axes, array), constant["weights"])

    def apply(self, op: str, *operands: Value, **attrs: Any) -> Value:
        if op == "pow" and operands[1].info.secret:
            return self._exponential(*operands)
        self._check_secrecy(op, operands)
        shapes = [operand.info.axes for operand in operands]
        axes = result_axes(op, shapes, attrs)
        folds = all(operand.op == "const" for operand in operands)
        if folds:
            self.budget.constant(axes, op, shapes)
        else:
            self.budget.check_shape(axes)
            self._check_infinities(op, operands)
        # A constant table may divide by zero in places that a later `where` discards.
        if op == "div" and not (folds and axes) and self._holds(operands[1], 0):
            raise self.error("division by zero")
        if op in ("mod", "floordiv") and folds:
            self._check_quotient(*operands)
        result = self.graph.apply(op, *operands, **attrs)
        if folds and np.isnan(result["value"].array).any():
            hint = "look for 0 * inf, inf - inf, or a root or logarithm of a negative number"
            raise self.error("this constant is not a number (NaN)", hint)
        return result

    def promise(self, value: Value, lo: float, hi: float) -> None:
        if not lo < hi:
            message = f"the range [{lo:g}, {hi:g}] is empty or a single point"
            raise self.error(message, "write [lo, hi], with lo < hi")
        if value.op != "const":
            self.graph.apply("promise", value, lo=lo, hi=hi)
            return
        least, most = self.extremes(value)
        if least < lo or most > hi:
            raise self.error(
                f"this constant spans [{least}, {most}], outside its promised range [{lo}, {hi}]",
                "widen the range or remove it: a constant needs none",
            )

    def extremes(self, constant: Value) -> tuple[float, float]:
        self.budget.scan(constant.info.axes)
        array = constant["value"].array
        return float(array.min()), float(array.max())

    def _holds(self, value: Value, *numbers: float) -> bool:
        if value.op != "const":
            return False
        self.budget.scan(value.info.axes)
        return any((value["value"].array == number).any() for number in numbers)

    def _exponential(self, base: Value, exponent: Value) -> Value:
        if base.op != "const" or self.extremes(base)[0] <= 0:
            raise self.error("an encrypted exponent needs a positive constant as its base")
        return self.apply("exp", self.apply("mul", exponent, self.apply("log", base)))

    def _check_quotient(self, dividend: Value, divisor: Value) -> None:
        """Past 2**53 a remainder is only rounding error, and takes very long to find."""
        smallest = float(np.abs(divisor["value"].array).min())
        if smallest == 0:
            raise self.error("division by zero")
        if max(map(abs, self.extremes(dividend))) > 2**53 * smallest:
            raise self.error("'%' and '//' need quotients within the limit of 2**53")

    def _check_secrecy(self, op: str, operands: tuple[Value, ...]) -> None:
        secret = next((operand for operand in operands if operand.info.secret), None)
        if secret is None:
            return
        hint = "use positions along axes, constants, or values declared `public`"
        if op in _CLEARTEXT_ONLY:
            message = f"{_CLEARTEXT_ONLY[op]} needs cleartext, but is given {describe(secret)}"
            raise self.error(message, hint)
        if op == "where" and secret is operands[0]:
            raise self.error(f"the condition must be cleartext, but is {describe(secret)}", hint)
        if op == "pow":
            self.number(operands[1], "the exponent of an encrypted value")

    def _check_infinities(self, op: str, operands: tuple[Value, ...]) -> None:
        """The only infinity that a ciphertext can stand for is the -inf of a masked score."""
        encrypted = any(operand.info.secret for operand in operands)
        for index, operand in enumerate(operands):
            if op in ("mul", "div", "dot", "pow"):
                refused = [np.inf, -np.inf]
            elif encrypted:
                refused = [-np.inf if (op, index) == ("sub", 1) else np.inf]
            else:
                continue
            if self._holds(operand, *refused):
                raise self.error("an infinite constant can only mask a score", _MASK_HINT)


def describe(term: Term) -> str:
    if isinstance(term, str):
        return f"the string {term!r}"
    if isinstance(term, AxisNames):
        return f"the axis '{' '.join(term.names)}'"
    if (number := scalar(term)) is not None:
        return f"the number {number:g}"
    kind = {
        Visibility.CONST: "constant",
        Visibility.PUBLIC: "public value",
        Visibility.SECRET: "encrypted value",
    }[term.info.visibility]
    return f"the {kind} {term.info.name}{bracketed(term.info.axes)}"
