"""A compiled program: what every back end runs or writes."""

from dataclasses import dataclass, field
from typing import Any

from kestrelc.ir.placement import Vector
from kestrelc.ir.spec import ClientSpec
from kestrelc.ir.tensor import Array
from kestrelc.ir.tensor_graph import TensorGraph


@dataclass(frozen=True)
class Plain:
    """A cleartext operand: `factor`, times a constant vector, times a vector of the request."""

    factor: float = 1.0
    vector: int | None = None
    public: int | None = None
    # If set, `factor` is also multiplied by this entry of `Executable.coefficients`.
    coefficient: int | None = None


@dataclass(frozen=True)
class Polynomial:
    """A fit, in the Chebyshev basis of [lo, hi], lowest degree first, with no term halved."""

    name: str
    description: str
    lo: float
    hi: float
    chebyshev: tuple[float, ...]


@dataclass(frozen=True)
class Coefficient:
    """The sum of weight * chebyshev[index] over `terms`, in one of the program's polynomials."""

    polynomial: int
    terms: tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class Instruction:
    """`result = evaluator.op(*args, *numbers)`, or with `plain` spelled out after `args`.

    Each register is written once. `store` has no result. `accumulate` uses up its first operand.
    """

    op: str
    result: int | None
    args: tuple[int, ...] = ()
    numbers: tuple[int, ...] = ()
    plain: Plain | None = None
    # The registers that this is the last to read, a used-up operand included.
    frees: tuple[int, ...] = ()
    # The result's planned level and scale degree.
    level: int = 0
    degree: int = 1


@dataclass(frozen=True)
class Stage:
    """Instructions that come from one part of the source. Names are unique ASCII identifiers."""

    name: str
    description: str
    instructions: tuple[Instruction, ...]


@dataclass(frozen=True, eq=False)
class Executable:
    client: ClientSpec
    stages: tuple[Stage, ...]
    vectors: tuple[Vector, ...]
    polynomials: tuple[Polynomial, ...]
    coefficients: tuple[Coefficient, ...]
    # Bytes of encoded plaintexts that a server may keep between requests.
    cache_bytes: int
    # The figures that `--json` prints.
    plan: dict[str, Any]
    # The source as parsed. It holds the weights.
    reference: TensorGraph
    # The same with its approximations, for telling their error from noise.
    fitted: TensorGraph
    # The input of a run that is given none. If this is empty, one is made up when it is needed.
    example: dict[str, Array] = field(default_factory=dict)

    def coefficient_values(self) -> list[float]:
        return [
            sum(weight * self.polynomials[c.polynomial].chebyshev[i] for i, weight in c.terms)
            for c in self.coefficients
        ]
