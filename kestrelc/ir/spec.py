"""What a client knows of a compiled program. None of it holds weights.

A ciphertext's level is the number of rescales that it can still take: its primes, less one.
"""

from dataclasses import dataclass, field

from kestrelc.ir.chain import Chain, SwitchingKey
from kestrelc.ir.placement import Placement
from kestrelc.ir.tensor import Axes, Dims

# The most that noise moves a verdict, or a slot beside it.
VERDICT_NOISE = 0.05


@dataclass(frozen=True)
class Bootstrapping:
    # Levels spent on the transform from coefficients to slots.
    transform_levels: int
    iterations: int
    # Bits of precision that one iteration is trusted to give.
    precision: int
    # The level of a bootstrap's operand. Both defaults are OpenFHE's.
    input_level: int = 1
    # Levels spent on reducing modulo the first prime.
    reduction_levels: int = 14


@dataclass(frozen=True)
class Parameters:
    ring_dim: int
    slots: int
    levels: int
    scale_bits: int
    first_bits: int
    # How many groups the primes form in a key switch, and how many primes it adds.
    digits: int
    special_primes: int
    # A rescale at level l divides by primes[l]. Empty where OpenFHE bootstraps: it then keeps
    # its own primes so close to the scale that the difference counts as noise.
    primes: tuple[int, ...]
    # 128, or 0 for a ring that `--insecure` allowed.
    security_bits: int
    bootstrapping: Bootstrapping | None = None
    # The engine that these were chosen for.
    target: str = "openfhe"
    # For the vector engine, where an entry of `primes` may be the product of two.
    chain: Chain | None = None


def refreshed_level(parameters: Parameters) -> int:
    """A second iteration costs a level. The vector engine turns slots into coefficients below its
    input level, where OpenFHE does so at the end."""
    settings = parameters.bootstrapping
    assert settings is not None
    transforms = settings.transform_levels * (1 if parameters.target == "vector" else 2)
    return parameters.levels - transforms - settings.reduction_levels - (settings.iterations - 1)


@dataclass(frozen=True)
class Step:
    """One cleartext value that the client works out. `args` index earlier steps."""

    op: str
    args: tuple[int, ...] = ()
    attrs: dict[str, str | Axes] = field(default_factory=dict)
    # For a constant: its axes, and its values in row-major order.
    axes: Axes = ()
    values: tuple[float, ...] = ()


@dataclass(frozen=True)
class Packing:
    """One vector of a request: a step's value, laid out and multiplied by `gain`."""

    step: int
    placement: Placement
    gain: float = 1.0
    level: int = 0


@dataclass(frozen=True)
class Reading:
    """Part of a value: one reply, multiplied by `gain`."""

    reply: int
    placement: Placement
    gain: float


@dataclass(frozen=True)
class Check:
    """An assumption of the plan, on a step of the client's or on witnesses in the reply."""

    what: str
    lo: float
    hi: float
    advice: str
    step: int | None = None
    witnesses: tuple[Reading, ...] = ()
    # What each axis is, where that is known: "head", "row" or "key".
    roles: dict[str, str] = field(default_factory=dict)
    # Messages speak of value * unit + origin, which is what the user would recognise.
    unit: float = 1.0
    origin: float = 0.0


@dataclass(frozen=True)
class Output:
    dims: Dims
    readings: tuple[Reading, ...]


@dataclass(frozen=True)
class ClientSpec:
    # A digest of the whole compiled program. Keys and ciphertexts carry it.
    program_id: str
    engines: tuple[str, ...]
    parameters: Parameters
    rotations: tuple[int, ...]
    conjugates: bool
    sizes: dict[str, int]
    inputs: dict[str, Dims]
    steps: tuple[Step, ...]
    uploads: tuple[Packing, ...]
    public_vectors: tuple[Packing, ...]
    reply_levels: tuple[int, ...]
    # In the order of evaluation, so the first to fail is the cause.
    checks: tuple[Check, ...]
    outputs: dict[str, Output]
    tolerance: float
    # Outputs are rounded to multiples of this, which hides the low bits of the noise.
    rounding: float
    # For the vector engine: every evaluation key, those of bootstraps included.
    keys: tuple[SwitchingKey, ...] = ()


def rotation_steps(stride: int, first: int, count: int) -> list[int]:
    """The rotations in a sum of `count` of them, less the one by zero."""
    return [k * stride for k in range(first, first + count) if k]
