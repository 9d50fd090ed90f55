"""The slot op set. Each node is one ciphertext.

Packed       upload {source}; product(a1, b1, a2, b2, ...); weighted(x...) {by}; add(x...);
             sub; offset {by}; negate; rotate {step}; sum_rotations {stride, first, count};
             conjugate; times_i; settle; reply {sink, placement, gain}
Scheduled    also relinearize; rescale; drop {level}; bootstrap {shrink, grow}

`product` and `weighted` are sums of products, and each spends one level. `settle` is x itself,
and asks for it to be rescaled before what follows.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from kestrelc.approx.fit import Fit
from kestrelc.ir.graph import Graph, Node
from kestrelc.ir.placement import Placement, Vector
from kestrelc.ir.spec import Parameters
from kestrelc.ir.tensor import Array
from kestrelc.ir.tensor_graph import Value

MULTIPLICATIONS = ("product", "weighted")
# The same numbers as their operand, moved or with a constant added.
CARRIERS = ("offset", "negate", "rotate", "conjugate", "times_i", "settle")


@dataclass(frozen=True)
class Source:
    """A vector that the client makes from a value that it knows."""

    value: Value
    placement: Placement
    gain: float = 1.0


@dataclass(frozen=True, eq=False)
class Pending:
    """A `Vector` whose values are worked out only if its plan is chosen."""

    values: Callable[[], Array]
    mask: int
    turn: int
    real: bool

    def made(self) -> Vector:
        return Vector(self.values(), self.mask, self.turn)


@dataclass(frozen=True)
class Clear:
    """A cleartext operand: the product of a number and whichever of the rest are set."""

    factor: float = 1.0
    vector: Pending | None = None
    public: Source | None = None
    # A weighted sum of a fit's Chebyshev coefficients.
    coefficient: tuple[Fit, tuple[tuple[int, float], ...]] | None = None
    # The largest magnitude of the vectors' product.
    peak: float = 1.0
    # About the least Euclidean length that it can have over one period, unless it is all zero.
    length: float = 1.0

    def times(self, factor: float) -> "Clear":
        return replace(self, factor=self.factor * factor)

    @property
    def number(self) -> float:
        if self.coefficient is None:
            return self.factor
        fit, terms = self.coefficient
        return self.factor * sum(weight * fit.chebyshev[index] for index, weight in terms)

    @property
    def bound(self) -> float:
        return abs(self.number) * self.peak


@dataclass(frozen=True)
class Mark:
    """Noise here moves the outputs by at most `sensitivity` times itself.

    Ciphertexts with one `owner` hold different elements of one value, so their effects do not add.
    """

    owner: Hashable
    sensitivity: float


@dataclass
class SlotInfo:
    stage: str
    # On the magnitude of a slot: from the operands alone, and given that the guards pass.
    proved: float
    bound: float
    real: bool
    mark: Mark | None = None
    # The largest cleartext that is encoded for it, which must fit the modulus by itself.
    encoded: float = 0.0
    # How large it can be, if the guard that bounds it has yet to see it.
    unchecked: float = 0.0
    # Whether a bootstrap may be placed on it.
    refreshable: bool = True
    # Set by scheduling. `size` counts polynomials: 3 until a product is relinearised.
    level: int = 0
    degree: int = 1
    size: int = 2
    # The true scale over the nominal one, since no prime is a power of two.
    drift: float = 1.0


Cipher = Node[SlotInfo]


class SlotGraph(Graph[SlotInfo]):
    def __init__(self, slots: int, sizes: dict[str, int]) -> None:
        super().__init__()
        self.slots, self.sizes = slots, sizes
        self.stage = "inputs"
        # Guards on values that the client knows, and a line on each attention's layout.
        self.client_guards: list[Value] = []
        self.layouts: list[str] = []
        self.parameters: Parameters | None = None
        self.scheduled = False

    def blank(self) -> "SlotGraph":
        graph = SlotGraph(self.slots, self.sizes)
        graph.client_guards, graph.layouts = self.client_guards, self.layouts
        graph.parameters, graph.scheduled = self.parameters, self.scheduled
        return graph

    def apply(self, op: str, *args: Cipher, **attrs: Any) -> Cipher:
        bound = _bound(op, [arg.info.bound for arg in args], attrs)
        mark = args[0].info.mark if op in CARRIERS else None
        info = SlotInfo(self.stage, bound, bound, _real(op, args, attrs), mark)
        info.encoded = max((by.bound for by in clears(op, attrs)), default=bound * (op == "upload"))
        return self.intern(op, args, attrs, info)

    def copy_node(self, node: Cipher, args: Sequence[Cipher], **attrs: Any) -> Cipher:
        return self.intern(node.op, args, {**node.attrs, **attrs}, SlotInfo(**vars(node.info)))

    def derive(self, op: str, x: Cipher, attrs: dict[str, Any], **state: Any) -> Cipher:
        """The same numbers as x, in another state."""
        return self.intern(op, [x], attrs, SlotInfo(**vars(x.info) | state))

    def pruned(self) -> "SlotGraph":
        graph = self.blank()
        image: dict[Cipher, Cipher] = {}
        for node in self.needed_by(self.find("reply")):
            image[node] = graph.copy_node(node, [image[arg] for arg in node.args])
        return graph


def amplifications(node: Cipher) -> list[float]:
    """For each operand, how much `node` magnifies independent errors in it."""
    if node.op == "weighted":
        return [by.bound for by in node["by"]]
    if node.op == "product":
        others = [node.args[position ^ 1] for position in range(len(node.args))]
        # A square's two errors are the same one.
        return [
            y.info.bound * (1 + 0.42 * (x is y)) for x, y in zip(node.args, others, strict=True)
        ]
    if len(node.args) == 2 and "conjugate" in (x.op for x in node.args):
        # Likewise those of a value and its conjugate.
        return [math.sqrt(2)] * 2
    growth = 2.0 ** (node["grow"] - node["shrink"]) if node.op == "bootstrap" else 1.0
    return [growth * math.sqrt(node.attrs.get("count", 1))] * len(node.args)


def _bound(op: str, bounds: list[float], attrs: dict[str, Any]) -> float:
    if op == "upload":
        source: Source = attrs["source"]
        return (
            source.value.info.bound * abs(source.gain) * (1 if _is_real(source) else math.sqrt(2))
        )
    if op == "product":
        return sum(a * b for a, b in zip(bounds[::2], bounds[1::2], strict=True))
    if op == "weighted":
        return float(sum(x * by.bound for x, by in zip(bounds, attrs["by"], strict=True)))
    if op == "offset":
        return float(bounds[0] + attrs["by"].bound)
    return float(sum(bounds) * attrs.get("count", 1))


def _is_real(source: Source | None) -> bool:
    return source is None or not any(part.phase for part in source.placement)


def clears(op: str, attrs: Mapping[str, Any]) -> Sequence[Clear]:
    return attrs["by"] if op == "weighted" else [attrs["by"]] if op == "offset" else ()


def _real(op: str, args: Sequence[Cipher], attrs: dict[str, Any]) -> bool:
    return (
        op != "times_i"
        and _is_real(attrs.get("source"))
        and all(arg.info.real for arg in args)
        and all(_is_real(c.public) and (not c.vector or c.vector.real) for c in clears(op, attrs))
    )
