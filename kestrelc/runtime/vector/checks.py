"""Checks a stored program's primes and keys, on which the kernels and the secret both depend."""

import math

from kestrelc.ir.chain import FROM_SPARSE, TO_SPARSE
from kestrelc.ir.spec import ClientSpec
from kestrelc.targets.primes import suit_ring
from kestrelc.targets.vector import PRIME_BITS

SMALLEST_RING, SMALLEST_PRIME = 1 << 10, 1 << 16


def check_chain(spec: ClientSpec) -> None:
    """Raises ValueError."""
    p, chain = spec.parameters, spec.parameters.chain
    assert chain is not None

    def switches(element: int) -> bool:
        return element in (TO_SPARSE, FROM_SPARSE) or (
            0 < element < 2 * p.ring_dim and element % 2 == 1
        )

    holds = {
        "the ring": p.ring_dim >= SMALLEST_RING,
        "the primes": suit_ring(chain.primes, p.ring_dim, PRIME_BITS)
        and min(chain.primes) > SMALLEST_PRIME,
        "the levels": tuple(map(math.prod, chain.levels)) == p.primes and all(chain.levels),
        "the digits": min(chain.digit_sizes) > 0
        and sum(chain.digit_sizes) == len(chain.rows(p.levels)),
        "the special primes": len(chain.special_counts) == p.levels + 1
        and all(0 < count <= len(chain.special) for count in chain.special_counts),
        "the keys": all(switches(key.element) and 0 <= key.level <= p.levels for key in spec.keys)
        and len({*map(chain.kind, spec.keys)}) == len(spec.keys),
    }
    for what, held in holds.items():
        if not held:
            raise ValueError(what)
