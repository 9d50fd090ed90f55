"""What a target states. The planner and the simulator read an engine's traits from here alone."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kestrelc.ir.chain import SwitchingKey
from kestrelc.ir.order import key_uses, rotation_keys
from kestrelc.ir.security import is_secure
from kestrelc.ir.slot_graph import SlotGraph
from kestrelc.ir.spec import Parameters
from kestrelc.ir.tensor import Array
from kestrelc.targets.costs import Costs
from kestrelc.targets.primes import MAX_FIRST_BITS, MAX_SCALE_BITS


@dataclass(frozen=True)
class Noise:
    """Each figure is the standard deviation of a slot's real part, at the nominal scale."""

    encoding: float
    fresh: float
    rescale: float
    key_switch: float
    # A key switch that rounds with a bias puts most of that in slot 0.
    spike: float
    # Whether constants are rounded to the nearest. The coefficients of a faint vector then all err
    # the same way, and a sparse one can vanish whole.
    biased: bool = True


def noise_unit(p: Parameters) -> float:
    """With fewer slots than the ring has, decoding averages the copies."""
    return 2.0**-p.scale_bits / math.sqrt(p.ring_dim // (2 * p.slots))


class KeyDemand(NamedTuple):
    """What a program asks for, outside its bootstraps."""

    # Of distinct rotations and conjugations.
    rotations: int
    uses: frozenset[SwitchingKey]

    @staticmethod
    def of(graph: SlotGraph, ring_dim: int) -> "KeyDemand":
        count = len(rotation_keys(graph)) + bool(graph.find("conjugate"))
        return KeyDemand(count, key_uses(graph, ring_dim))


class KeyBytes(NamedTuple):
    sent: int
    loaded: int


class Target(ABC):
    name: str
    # The time that is lost in splitting one operation over the cores, and that a first request
    # spends on getting its memory, as shares of the work.
    splitting = paging = 0.0
    # The time of a baby step, which is hoisted, over that of a giant step.
    baby_step_share = 0.65
    # Whether a cleartext operand costs less for repeating with a short period.
    short_plaintexts = False
    # The shortest chain that leaves two levels between bootstraps, if there are any.
    least_bootstrap_levels: int | None = None
    # An operand of up to this many times its bound comes back from a bootstrap as plainly too
    # large, or else as nonsense in every slot.
    bootstrap_reach = math.inf

    def scale_choices(self, p: Parameters, headroom: int) -> Sequence[int]:
        """In bits, from that of `p`. The first prime has `headroom` bits more."""
        return range(p.scale_bits, min(MAX_SCALE_BITS, MAX_FIRST_BITS - headroom) + 1)

    @abstractmethod
    def switching_choices(self, levels: int) -> Sequence[int]:
        """Ways to switch keys, for `sized`, from the one that needs the least modulus."""

    @abstractmethod
    def sized(self, p: Parameters, switching: int) -> Parameters | None:
        """With its digits and special primes, or None if the engine cannot have it so."""

    def admits(self, p: Parameters) -> bool:
        """Whether a plan may have these, and not only an estimate."""
        return True

    def typical(self, p: Parameters) -> Parameters:
        """For estimates: the secure choice whose key switch is quickest, or else the smallest."""
        every = [x for choice in self.switching_choices(p.levels) if (x := self.sized(p, choice))]
        secure = [x for x in every if is_secure(x) or not p.security_bits]
        return min(secure, key=lambda x: self.costs(x, x.levels).key_switch, default=every[0])

    def highest_level(self, p: Parameters) -> int:
        """That a program's own ciphertexts may have."""
        return p.levels

    def with_primes(self, p: Parameters) -> Parameters:
        """For a target that leaves them until a plan is chosen."""
        return p

    @abstractmethod
    def costs(self, p: Parameters, level: int) -> Costs: ...

    @abstractmethod
    def noise(self, p: Parameters) -> Noise: ...

    def keys(self, p: Parameters, demand: KeyDemand) -> tuple[SwitchingKey, ...]:
        """For a target whose client must be told the level of each."""
        return ()

    @abstractmethod
    def key_bytes(self, p: Parameters, demand: KeyDemand) -> KeyBytes: ...

    @abstractmethod
    def scratch_bytes(self, p: Parameters, live_bytes: int) -> int:
        """The server's memory beyond keys, constants and `live_bytes` of ciphertexts."""

    def bootstrap_outlines(self, p: Parameters, max_levels: int | None) -> list[Parameters]:
        """Chains worth trying, with the ring, slots and security of `p`."""
        return []

    def bootstrap_seconds(self, p: Parameters, real: bool) -> float:
        raise NotImplementedError

    def bootstrap_noise(self, p: Parameters) -> float:
        """For values in [-1, 1]. No error is likely to pass five times this."""
        raise NotImplementedError

    def largest_shrink(self, p: Parameters) -> int:
        """A bootstrap takes values of up to 2 to this power."""
        raise NotImplementedError

    def bootstrapped(self, p: Parameters, slots: Array) -> Array | None:
        """What a bootstrap makes of `slots`, noise apart, or None for nonsense."""
        raise NotImplementedError

    def rescale_drift(self, p: Parameters) -> float:
        """How far the primes are from the scale, relatively, if the plan does not know them."""
        return 0.0
