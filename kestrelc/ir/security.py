"""Whether parameters give 128 bits of security."""

from kestrelc.ir.spec import Parameters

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
