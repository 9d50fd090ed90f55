"""Chooses the primes and key-switching digits that meet the tolerance in the least time.

ring 2^14, 7 levels   ->   28-bit primes under a 34-bit one, 2 digits, log QP 351 of 438
"""

import math
from dataclasses import dataclass, replace

from kestrelc.ir.chain import (
    MAX_FIRST_BITS,
    MAX_SCALE_BITS,
    SPECIAL_BITS,
    digit_counts,
    group_bits,
    is_secure,
    with_digits,
)
from kestrelc.ir.slot_graph import SlotGraph
from kestrelc.ir.spec import Parameters
from kestrelc.ir.usage import Usage
from kestrelc.passes.noise_budget import noise_error, noise_gains
from kestrelc.passes.options import Options


class NoParametersError(Exception):
    """`limit` says what stood in the way, and `needed` what value of it would do."""

    def __init__(self, limit: str, needed: float = math.inf) -> None:
        super().__init__(limit, needed)
        self.limit, self.needed = limit, needed


@dataclass(frozen=True)
class Choice:
    parameters: Parameters
    seconds: float


def choose_parameters(
    scheduled: SlotGraph, outline: Parameters, headroom: int, budget: float, options: Options
) -> Choice:
    """Fills in `outline`, whose `scale_bits` is the least to consider, but for the primes."""
    gains, usage = noise_gains(scheduled), Usage.of(scheduled)
    choices, failures = [], []
    least, most = outline.scale_bits, min(MAX_SCALE_BITS, MAX_FIRST_BITS - headroom)
    # Fewer digits mean more special primes and more noise, so the bits needed only grow.
    for digits in reversed(digit_counts(outline.levels)):
        p = None
        for bits in range(least, most + 1):
            sized = with_digits(
                replace(outline, scale_bits=bits, first_bits=bits + headroom), digits
            )
            if noise_error(gains, sized) > budget:
                least = bits + 1
            elif _portable(sized):
                p = sized
                break
        if p is None:
            failures.append(NoParametersError("noise"))
        elif p.security_bits and not is_secure(p):
            failures.append(NoParametersError("ring"))
        elif usage.working_bytes(p) > options.max_memory:
            failures.append(NoParametersError("memory", usage.working_bytes(p)))
        else:
            choices.append(Choice(p, sum(usage.stage_seconds(p, options.max_memory).values())))
    if not choices:
        order = ["memory", "ring", "noise"]
        raise min(failures, key=lambda failure: (order.index(failure.limit), failure.needed))
    return min(choices, key=lambda choice: choice.seconds)


def _portable(p: Parameters) -> bool:
    """Keys must suit a native server on OpenFHE 1.5.1, which leaves less room over a group.

    Its bootstrap keys differ from those of later releases in any case.
    """
    return bool(p.bootstrapping) or group_bits(p) > SPECIAL_BITS * (p.special_primes - 1)
