"""Whether parameters give 128 bits of security."""

import math

from kestrelc.ir.chain import TO_SPARSE
from kestrelc.ir.spec import ClientSpec, Parameters

SECURITY_BITS = 128
# The largest log2(QP) with 128-bit security for a uniform ternary secret, by ring dimension.
SECURE_BITS = {1 << 12: 109, 1 << 13: 218, 1 << 14: 438, 1 << 15: 881, 1 << 16: 1747, 1 << 17: 3523}
# Of each special prime of OpenFHE and SEAL.
SPECIAL_BITS = 60
# A bootstrap's sparse secret has this many nonzero coefficients. It is secure from this ring, up to
# this modulus (Bossuat, Troncoso-Pastoriza and Hubaux, 2022).
SPARSE_WEIGHT, SPARSE_RING, SPARSE_BITS = 32, 1 << 16, 121


def log_qp(p: Parameters) -> int:
    if p.chain:
        return p.chain.modulus(range(len(p.chain.primes))).bit_length()
    return p.first_bits + p.levels * p.scale_bits + 1 + SPECIAL_BITS * p.special_primes


def is_secure(p: Parameters) -> bool:
    return log_qp(p) <= SECURE_BITS.get(p.ring_dim, 0)


def openfhe_special_primes(group_bits: int) -> int:
    """OpenFHE takes enough to exceed the largest group of primes in a key switch by 5 bits."""
    return math.ceil((group_bits + 5) / SPECIAL_BITS)


def used_log_qp(p: Parameters, engine: str) -> int:
    """Of the keys that `engine` would make. `log_qp` believes the sizes that a plan states."""
    if engine == "vector":
        return log_qp(p)
    # OpenFHE's engine checks that the library's primes are these.
    sizes = [*map(math.log2, p.primes)] or [p.first_bits + 0.01, *[p.scale_bits] * p.levels]
    group = math.ceil(len(sizes) / p.digits)
    largest = max(sum(sizes[start : start + group]) for start in range(0, len(sizes), group))
    special = 1 if engine == "seal" else openfhe_special_primes(round(largest))
    return math.ceil(sum(sizes)) + SPECIAL_BITS * special


def weakness(spec: ClientSpec, engine: str) -> str | None:
    """Why the keys and ciphertexts that `engine` makes from `spec` would be weak, if they would."""
    p = spec.parameters
    if p.ring_dim not in SECURE_BITS:
        return f"its ring is {p.ring_dim}, and the smallest secure one is {min(SECURE_BITS)}"
    if (bits := used_log_qp(p, engine)) > (most := SECURE_BITS[p.ring_dim]):
        return f"it has log QP {bits}, and at most {most} is secure on ring {p.ring_dim}"
    for key in spec.keys:
        if p.chain and key.element == TO_SPARSE:
            bits = p.chain.modulus(p.chain.extended_rows(key.level, key.element)).bit_length()
            if p.ring_dim < SPARSE_RING or bits > SPARSE_BITS:
                return (
                    f"its bootstrap's sparse key has {bits} bits on ring {p.ring_dim},"
                    f" and at most {SPARSE_BITS} are secure, from ring {SPARSE_RING}"
                )
    return None
