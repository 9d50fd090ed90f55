"""The client's side of the vector engine. It and `seal_bridge` are all that touch a secret.

SEAL draws the secret and all noise, and does every product, encryption and decryption. This code
only chooses and reorders rows. It runs none of the server's kernels.
"""

import secrets
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np

from kestrelc.ir.chain import FROM_SPARSE, RELINEARIZE, TO_SPARSE, SwitchingKey
from kestrelc.ir.security import SPARSE_WEIGHT
from kestrelc.ir.spec import Parameters
from kestrelc.ir.tensor import Array
from kestrelc.runtime.vector.ciphertexts import Encrypted
from kestrelc.runtime.vector.ring import automorphism, centred, centred_rows
from kestrelc.runtime.vector.seal_bridge import SealRing
from kestrelc.runtime.vector.slots import seal_order


def draw_secret(p: Parameters) -> Array:
    """The coefficients, each -1, 0 or 1."""
    assert p.chain is not None
    prime = p.chain.special[0]
    ring = SealRing(p.ring_dim, [prime])
    # The second row is that of the spare prime.
    carrier = ring.carrying(ring.rows(ring.seal.KeyGenerator(ring.context).secret_key(), 2)[:1])
    ring.evaluator.transform_from_ntt_inplace(carrier)
    return centred(ring.carried(carrier)[0], prime).astype(np.int8)


def _draw_sparse(size: int) -> Array:
    """The one draw that SEAL cannot make."""
    source, sparse = secrets.SystemRandom(), np.zeros(size, np.int8)
    sparse[source.sample(range(size), SPARSE_WEIGHT)] = source.choices((-1, 1), k=SPARSE_WEIGHT)
    return sparse


class Secret:
    def __init__(self, p: Parameters, coefficients: Array) -> None:
        assert p.chain is not None
        self._p, self._chain, self.coefficients = p, p.chain, coefficients
        self._made: dict[range, tuple[SealRing, Any, Any]] = {}

    def _ring(self, rows: range) -> SealRing:
        return SealRing(self._p.ring_dim, self._chain.primes[rows.start : rows.stop])

    def _tools(self, rows: range) -> tuple[SealRing, Any, Any]:
        """A context, the secret key in it, and an encoder."""
        if rows not in self._made:
            ring = self._ring(rows)
            key = ring.secret_key(ring.values(self.coefficients))
            self._made[rows] = ring, key, ring.seal.CKKSEncoder(ring.context)
        return self._made[rows]

    def encrypt(self, values: Array, level: int) -> Encrypted:
        p, rows = self._p, self._chain.rows(level)
        ring, key, encoder = self._tools(rows)
        plain, scale = ring.seal.Plaintext(), 2.0**p.scale_bits
        slots = np.resize(values, p.ring_dim // 2) + _dither(p.ring_dim) / scale
        encoder.encode(seal_order(slots).tolist(), ring.context.first_parms_id(), scale, plain)
        return _encrypted(ring, rows, ring.seal.Encryptor(ring.context, key), plain)

    def decrypt(self, x: Encrypted) -> Array:
        ring, key, encoder = self._tools(x.rows)
        plain, polys = ring.seal.Plaintext(), np.stack([x.body, x.expanded_mask]).astype(np.int64)
        loaded = ring.ciphertext(polys % ring.primes, 2.0**self._p.scale_bits)
        ring.seal.Decryptor(ring.context, key).decrypt(loaded, plain)
        copies = seal_order(np.array(encoder.decode_complex(plain)))
        slots: Array = copies.reshape(-1, self._p.slots).mean(0)
        return slots

    def switching_keys(self, keys: Sequence[SwitchingKey]) -> Iterator[Encrypted]:
        """The digits of each key in turn. It is quickest if keys with the same rows are together.

        A digit encrypts P times the old secret under the digit's primes, and zero under the rest.
        """
        chain, size = self._chain, self._p.ring_dim
        sparse = _draw_sparse(size)
        for rows, group in groupby(keys, lambda key: chain.extended_rows(key.level, key.element)):
            ring = self._ring(rows)
            dense = ring.values(self.coefficients)
            messages: dict[int, list[Any]] = {}
            for key in group:
                old, new, origin = dense, dense, min(key.element, 2)
                if key.element == TO_SPARSE:
                    new = ring.values(sparse)
                elif key.element == FROM_SPARSE:
                    old = ring.values(sparse)
                elif key.element == RELINEARIZE:
                    old = ring.product(dense, dense)
                else:
                    new = dense[:, automorphism(pow(key.element, -1, 2 * size), size)]
                if origin not in messages:
                    messages[origin] = self._digit_messages(ring, key, old)
                encryptor = ring.seal.Encryptor(ring.context, ring.secret_key(new))
                for message in messages[origin]:
                    yield _encrypted(ring, rows, encryptor, message)

    def _digit_messages(self, ring: SealRing, key: SwitchingKey, old: Array) -> list[Any]:
        chain, rows = self._chain, self._chain.extended_rows(key.level, key.element)
        special = chain.modulus(chain.special_rows(key.level, key.element))
        factor = np.array([[special % chain.primes[j]] for j in rows])
        scaled = ring.product(old, np.broadcast_to(factor, old.shape))
        digits = chain.digits(key.level, key.element)
        return [ring.plaintext(scaled * np.isin(rows, digit)[:, None]) for digit in digits]


def _encrypted(ring: SealRing, rows: range, encryptor: Any, plain: Any) -> Encrypted:
    body, seed = ring.seeded(encryptor.encrypt_symmetric(plain))
    return Encrypted(rows, centred_rows(body, ring.primes.ravel().tolist(), ring.size), seed)


@cache
def _dither(ring_dim: int) -> Array:
    """Public, and half a unit in each coefficient. It keeps SEAL's encoder from rounding a small
    sparse vector away as a whole."""
    return np.random.default_rng(0).normal(0, (ring_dim / 8) ** 0.5, ring_dim).view(complex)
