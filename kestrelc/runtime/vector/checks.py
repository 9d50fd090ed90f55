"""Checks a stored program's primes and keys, on which the kernels and the secret both depend."""

import math

import gmpy2

from kestrelc.ir.chain import FROM_SPARSE, TO_SPARSE
from kestrelc.ir.security import SECURE_BITS, SPARSE_BITS, SPARSE_RING, is_secure, log_qp
from kestrelc.ir.spec import ClientSpec
from kestrelc.targets.vector import PRIME_BITS

SMALLEST_RING, SMALLEST_PRIME = 1 << 10, 1 << 16


def check_chain(spec: ClientSpec) -> None:
    """Raises ValueError. SEAL checks no security for these parameters, so this must."""
    p, chain = spec.parameters, spec.parameters.chain
    assert chain is not None
    primes, sparse = chain.primes, [key for key in spec.keys if key.element == TO_SPARSE]

    def usable(prime: int) -> bool:
        fits = SMALLEST_PRIME < prime < 1 << PRIME_BITS and prime % (2 * p.ring_dim) == 1
        return fits and gmpy2.is_prime(prime)

    def switches(element: int) -> bool:
        return element in (TO_SPARSE, FROM_SPARSE) or (
            0 < element < 2 * p.ring_dim and element % 2 == 1
        )

    holds = {
        "the ring": p.ring_dim >= SMALLEST_RING,
        "the primes": all(map(usable, primes)) and len(set(primes)) == len(primes),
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
    if p.security_bits and not is_secure(p):
        most = SECURE_BITS.get(p.ring_dim, 0)
        raise ValueError(f"it claims 128 bits, but has log QP {log_qp(p)} where {most} is secure")
    for key in sparse if p.security_bits else ():
        modulus = chain.modulus(chain.extended_rows(key.level, key.element))
        if p.ring_dim < SPARSE_RING or modulus.bit_length() > SPARSE_BITS:
            raise ValueError("it claims 128 bits, but its bootstrap's sparse key would be weaker")
