"""Chooses the primes and key-switching digits that meet the tolerance in the least time.

ring 2^14, 7 levels   ->   28-bit primes under a 34-bit one, 2 digits, log QP 351 of 438
"""

import math
from dataclasses import dataclass, replace
from functools import cache

from kestrelc.ir.security import is_secure
from kestrelc.ir.slot_graph import SlotGraph
from kestrelc.ir.spec import Parameters
from kestrelc.passes.options import Options
from kestrelc.passes.schedule.noise_budget import noise_error, noise_gains
from kestrelc.targets import target_of
from kestrelc.targets.usage import Usage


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
    """Fills in `outline`, whose `scale_bits` is the least to consider."""
    # Most candidates fail on noise, before their usage is needed.
    gains, usage = noise_gains(scheduled), cache(lambda: Usage.of(scheduled, outline.ring_dim))
    target, choices, failures = target_of(outline), [], [NoParametersError("noise")]
    scales = list(target.scale_choices(outline, headroom))
    # More special primes mean more noise, so the bits needed only grow.
    for switching in target.switching_choices(outline.levels):
        for bits in list(scales):
            p = target.sized(
                replace(outline, scale_bits=bits, first_bits=bits + headroom), switching
            )
            if p and noise_error(gains, p) > budget:
                scales.remove(bits)
            elif not p or target.admits(p):
                break
        else:
            continue
        if not p:
            continue
        if p.security_bits and not is_secure(p):
            failures.append(NoParametersError("ring"))
        elif usage().working_bytes(p) > options.max_memory:
            failures.append(NoParametersError("memory", usage().working_bytes(p)))
        else:
            choices.append(Choice(p, sum(usage().stage_seconds(p, options.max_memory).values())))
    if not choices:
        order = ["memory", "ring", "noise"]
        raise min(failures, key=lambda failure: (order.index(failure.limit), failure.needed))
    return min(choices, key=lambda choice: choice.seconds)
