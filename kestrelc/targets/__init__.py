"""What the planner knows of each engine: its primes, costs, noise and bootstrap."""

from kestrelc.ir.spec import Parameters
from kestrelc.targets.openfhe import OpenFHETarget
from kestrelc.targets.seal import SEALTarget
from kestrelc.targets.target import Target
from kestrelc.targets.vector import VectorTarget

TARGETS: dict[str, Target] = {x.name: x for x in (VectorTarget(), OpenFHETarget(), SEALTarget())}


def target_of(p: Parameters) -> Target:
    return TARGETS[p.target]
