"""Records a program's calls as a graph, in which every run of linear calls is one sum."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kestrelc.errors import KestrelError
from kestrelc.ir.chain import galois_element
from kestrelc.ir.spec import ClientSpec
from kestrelc.runtime.evaluation.calls import Calls, Cleartext, Handle

# A whole number, the imaginary unit, or cleartext that is yet to be encoded.
Factor = int | complex | Cleartext


@dataclass(eq=False)
class Node:
    # The level at which it reads its operands, which may have been made at a higher one.
    level: int
    operands: list["Node"]
    # Polynomials in the result.
    size: int = field(default=2, kw_only=True)


@dataclass(eq=False)
class Load(Node):
    index: int


@dataclass(eq=False)
class Store(Node):
    index: int


@dataclass(eq=False)
class Mark(Node):
    callback: Callable[[], None]


@dataclass(eq=False)
class Sum(Node):
    terms: list[tuple[Node, Factor]] = field(default_factory=list)
    products: list[tuple[Node, Node]] = field(default_factory=list)
    offsets: list[Cleartext] = field(default_factory=list)
    # How many other nodes came before it. Merging sums across one would keep operands alive.
    epoch: int = -1


@dataclass(eq=False)
class Automorphism(Node):
    element: int
    # Those that share its hoisting, itself included.
    siblings: list["Automorphism"]


@dataclass(eq=False)
class RotationSum(Node):
    elements: tuple[int, ...]


class Relinearize(Node):
    pass


class Rescale(Node):
    pass


@dataclass(eq=False)
class Refresh(Node):
    shrink: int
    grow: int
    real: bool


class _Trace(Calls):
    def __init__(self, spec: ClientSpec) -> None:
        self.spec, self.nodes, self._epoch = spec, list[Node](), 0

    def when_reached(self, callback: Callable[[], None]) -> None:
        self.nodes.append(Mark(0, [], callback))

    def load(self, index: int) -> Handle:
        self.nodes.append(Load(self.spec.uploads[index].level, [], index))
        return Handle(self.nodes[-1], self.nodes[-1].level, 1)

    def store(self, x: Handle, index: int) -> None:
        self._other(Store(x.level, [x.value], index))

    def _other(self, node: Node) -> Node:
        self.nodes.append(node)
        self._epoch += 1
        return node

    def _sum(self, level: int, *terms: tuple[Node, Factor]) -> Sum:
        size = max((x.size for x, _ in terms), default=3)
        made = Sum(level, [x for x, _ in terms], [*terms], epoch=self._epoch, size=size)
        self.nodes.append(made)
        return made

    def _turned(self, x: Handle, step: int | None, siblings: list[Automorphism]) -> Node:
        n = self.spec.parameters.ring_dim
        element = 2 * n - 1 if step is None else galois_element(step, n)
        siblings.append(Automorphism(x.level, [x.value], element, siblings))
        return self._other(siblings[-1])

    def _call(self, op: str, level: int, degree: int, *operands: Any) -> Handle:
        states = {(x.level, x.degree) for x in operands if isinstance(x, Handle)}
        if len(states) > 1 or level < 0 or (op == "drop" and level > operands[0].level):
            raise KestrelError(f"{op} cannot take operands at (level, degree) {sorted(states)}")
        return Handle(self._node(op, *operands), level, degree)

    def _node(self, op: str, x: Handle, *rest: Any) -> Any:
        match op:
            case "add" | "accumulate" | "sub":
                return self._sum(x.level, (x.value, 1), (rest[0].value, -1 if op == "sub" else 1))
            case "negate" | "times_i":
                return self._sum(x.level, (x.value, -1 if op == "negate" else 1j))
            case "mul_plain":
                return self._sum(x.level, (x.value, rest[0]))
            case "add_plain":
                made = self._sum(x.level, (x.value, 1))
                made.offsets.append(rest[0])
                return made
            case "mul":
                made = self._sum(x.level)
                made.products.append((x.value, rest[0].value))
                made.operands += made.products[0]
                return made
            case "drop":
                return x.value
            case "hoist":
                return []
            case "rotate_hoisted":
                return self._turned(x, rest[1], rest[0].value)
            case "rotate" | "conjugate":
                return self._turned(x, rest[0] if rest else None, [])
            case "add_rotations":
                elements = tuple(
                    galois_element(step, self.spec.parameters.ring_dim) for step in rest[0]
                )
                turned = self._other(RotationSum(x.level, [x.value], elements))
                return self._sum(x.level, (x.value, 1), (turned, 1))
            case "bootstrap":
                return self._other(Refresh(x.level, [x.value], *rest))
            case "rescale":
                return self._other(Rescale(x.level, [x.value], size=x.value.size))
        return self._other(Relinearize(x.level, [x.value]))


def traced_graph(spec: ClientSpec, program: Callable[[Calls], None]) -> list[Node]:
    """In the order of the calls."""
    program(trace := _Trace(spec))
    readers = Counter(x for node in trace.nodes for x in node.operands)
    merged: set[Node] = set()
    for node in trace.nodes:
        if isinstance(node, Sum):
            merged.update(_absorb(node, readers))
    nodes = [node for node in trace.nodes if node not in merged]
    for node in nodes:
        if isinstance(node, Sum):
            operands = [*(x for x, _ in node.terms), *(x for pair in node.products for x in pair)]
            node.operands = list(dict.fromkeys(operands))
    return nodes


def _absorb(node: Sum, readers: Counter[Node]) -> list[Sum]:
    """Takes over the terms of each sum that only `node` adds, and returns those sums."""
    terms, node.terms, absorbed = node.terms, [], list[Sum]()
    for x, factor in terms:
        if isinstance(x, Sum) and factor == 1 and readers[x] == 1 and x.epoch == node.epoch:
            # The inner lists are extended, or a chain of n additions would take n^2 steps.
            if not absorbed:
                node.terms, x.terms = x.terms, node.terms
                node.products, x.products = x.products, node.products
            node.terms += x.terms
            node.products += x.products
            node.offsets += x.offsets
            absorbed.append(x)
        else:
            node.terms.append((x, factor))
    return absorbed
