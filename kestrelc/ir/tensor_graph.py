"""The tensor op set.

Leaves       input, public {name, dims}; const {value, weights}
Source ops   those of `tensor.ELEMENTWISE`; dot, sum, max {over}; rename {old, new};
             take(x, index) {axis}
Sinks        output {name, dims}; promise {lo, hi}; guard {lo, hi, sure, what, ...};
             outweighed {gap, constants}
From passes  softmax(score, live) {axis}; power {exponent}; function {formula}; encrypt;
             poly {fit}; inverse {fit}

A guard accepts nothing outside [lo, hi], and everything inside the narrower `sure`.
"""

import hashlib
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np

from kestrelc.errors import Span
from kestrelc.ir.graph import Graph, Node
from kestrelc.ir.tensor import LOGICAL, Axes, Dims, Tensor, compute, result_axes, union

SINKS = ("output", "promise", "guard", "outweighed")
Note = TypeVar("Note")


class Visibility(IntEnum):
    """When a value is known in the clear: at compile time, at run time, or never."""

    CONST = 0
    PUBLIC = 1
    SECRET = 2


class Notes:
    """What passes leave for later ones. A note is named by its class, which says what it holds."""

    def __init__(self) -> None:
        self._by_class: dict[type, Any] = {}

    def add(self, note: object) -> None:
        self._by_class[type(note)] = note

    def __getitem__(self, kind: type[Note]) -> Note:
        note: Note = self._by_class[kind]
        return note

    def get(self, kind: type[Note]) -> Note | None:
        return self._by_class.get(kind)

    def inherit(self, other: "Notes") -> None:
        self._by_class = other._by_class | self._by_class


@dataclass
class TensorInfo:
    axes: Axes
    visibility: Visibility
    name: str = ""
    span: Span | None = None
    # Holds for every input that the guard accepts.
    range: tuple[float, float] | None = None
    # For a sum: a bound that holds whatever the signs of its terms.
    mass: float | None = None
    # Set where either of those rests on a guard of this value, or of one made from it: a bound that
    # holds even if that guard fails.
    unguarded: float | None = None
    # The most that any output moves per unit of independent error in each element of this value.
    sensitivity: float | None = None
    notes: Notes = field(default_factory=Notes)

    @property
    def secret(self) -> bool:
        return self.visibility is Visibility.SECRET

    @property
    def place(self) -> str:
        """For text that goes into compiled files, which must not hold the source's path."""
        return f"line {self.span.line}" if self.span else "an unknown line"

    @property
    def bound(self) -> float:
        return float(np.abs(self.range).max()) if self.range else np.inf


Value = Node[TensorInfo]
Rule = Callable[["TensorGraph", Value, list[Value]], Value | None]


class TensorGraph(Graph[TensorInfo]):
    def __init__(self, sizes: Mapping[str, int] | None = None) -> None:
        super().__init__()
        self.sizes = dict(sizes or {})
        # Given to each new node, for messages about it.
        self.span: Span | None = None
        self._constants: dict[Hashable, Tensor] = {}

    def leaf(self, op: str, name: str, dims: Dims) -> Value:
        """An `input` or a `public`."""
        visibility = Visibility.SECRET if op == "input" else Visibility.PUBLIC
        info = TensorInfo(union(*dims), visibility, name, self.span)
        return self.intern(op, (), {"name": name, "dims": dims}, info)

    def const(self, value: Tensor | float, weights: bool = False) -> Value:
        """`weights` marks what was loaded from a file, which must never reach the client."""
        tensor = value if isinstance(value, Tensor) else Tensor.of((), value)
        digest = hashlib.sha256(np.ascontiguousarray(tensor.array).data).digest()
        return self._const(self._constants.setdefault((tensor.axes, digest), tensor), weights)

    def _const(self, tensor: Tensor, weights: bool) -> Value:
        info = TensorInfo(tensor.axes, Visibility.CONST, span=self.span)
        return self.intern("const", (), {"value": tensor, "weights": weights}, info)

    def terms(self, node: Value) -> int:
        """How many elements each of its own is the sum of."""
        return math.prod(self.sizes[axis] for axis in node.attrs.get("over", ()))

    def position(self, axis: str) -> Value:
        return self.const(Tensor.of([axis], np.arange(self.sizes[axis])))

    def apply(self, op: str, *operands: Value | Tensor | float, **attrs: Any) -> Value:
        """Add an op whose operands are known to suit it. Ops on constants fold at once."""
        args = [x if isinstance(x, Node) else self.const(x) for x in operands]
        visibility = max(arg.info.visibility for arg in args)
        if visibility is Visibility.CONST and op not in SINKS:
            weights = op not in LOGICAL and any(arg["weights"] for arg in args)
            return self.const(compute(op, [arg["value"] for arg in args], attrs), weights)
        if op == "encrypt":
            visibility = Visibility.SECRET
        axes = result_axes(op, [arg.info.axes for arg in args], attrs)
        return self.intern(op, args, attrs, TensorInfo(axes, visibility, span=self.span))

    def copy_node(self, node: Value, args: list[Value]) -> Value:
        """`node`, from another graph, on operands from this one."""
        if node.op == "const":
            return self._const(node["value"], node["weights"])
        if node.op in ("input", "public"):
            return self.leaf(node.op, node["name"], node["dims"])
        return self.apply(node.op, *args, **node.attrs)

    def rewrite(self, rule: Rule | None = None) -> "TensorGraph":
        """A new graph, without dead nodes. `rule` replaces a node, or returns None to keep it.

        A replacement inherits whatever was known of the original and not of itself.
        """
        graph = TensorGraph(self.sizes)
        image: dict[Value, Value] = {}
        for node in self.needed_by(self.find("input", "public", *SINKS)):
            graph.span = node.info.span
            args = [image[arg] for arg in node.args]
            new = (rule and rule(graph, node, args)) or graph.copy_node(node, args)
            for name, known in vars(node.info).items():
                if getattr(new.info, name) is None or getattr(new.info, name) == "":
                    setattr(new.info, name, known)
            new.info.notes.inherit(node.info.notes)
            image[node] = new
        return graph.rewrite() if rule else graph


def scalar(node: Value) -> float | None:
    """The value of a constant that has no axes."""
    return float(node["value"].array) if node.op == "const" and not node.info.axes else None
