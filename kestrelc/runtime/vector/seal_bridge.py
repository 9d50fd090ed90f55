"""Moves rows of residues into and out of SEAL's objects, which Python reaches only through files.

Those files are in memory and have no name, since secrets pass through them.
"""

import importlib
import struct
from collections.abc import Sequence
from itertools import count
from typing import Any

import gmpy2
import numpy as np
import zstandard

from kestrelc.errors import KestrelError
from kestrelc.ir.tensor import Array
from kestrelc.runtime.files.scratch import secret_file
from kestrelc.runtime.vector.ciphertexts import SEED_BYTES

# Magic number, length of the header, release, compression, and length of the whole object.
_HEADER = struct.Struct("<HBBBBxxQ")
_ZSTD, _BLAKE2XB = 2, 1
# A seeded ciphertext ends with a header, the kind of generator, and the seed.
_SEED_TRAILER = _HEADER.size + 1 + SEED_BYTES


class SealRing:
    """A SEAL context whose ciphertexts have exactly `primes`.

    SEAL keeps its last prime for switching keys of its own, so it is given a spare one, under which
    nothing is ever encrypted.
    """

    def __init__(self, size: int, primes: Sequence[int]) -> None:
        seal = self.seal = importlib.import_module("tenseal.sealapi")
        spare = next(filter(gmpy2.is_prime, count((1 << 55) + 1, 2 * size)))
        wanted = seal.EncryptionParameters(seal.SCHEME_TYPE.CKKS)
        wanted.set_poly_modulus_degree(size)
        wanted.set_coeff_modulus([*map(seal.Modulus, [*primes, spare])])
        # The caller checks security. SEAL's table would count the spare prime, and ends at 2^15.
        self.context = seal.SEALContext(wanted, False, seal.SEC_LEVEL_TYPE.NONE)
        if not self.context.parameters_set():
            raise KestrelError(f"SEAL refuses the plan: {self.context.parameters_error_message()}")
        self.size, self.primes = size, np.array(primes)[:, None]
        self.evaluator = seal.Evaluator(self.context)

    def _framed(self, *parts: bytes | memoryview) -> list[bytes | memoryview]:
        ours, length = self.seal.Serialization.SEALHeader(), _HEADER.size + sum(map(len, parts))
        release = ours.version_major, ours.version_minor
        return [_HEADER.pack(ours.magic, _HEADER.size, *release, 0, length), *parts]

    def _load(self, target: Any, identifier: Sequence[int], fields: bytes, words: Array) -> Any:
        words = np.ascontiguousarray(words, "<i8")
        data = self._framed(struct.pack("<Q", words.size), words.data.cast("B"))
        with secret_file() as (stream, name):
            stream.writelines(self._framed(struct.pack("<4Q", *identifier), fields, *data))
            stream.seek(0)
            target.load(self.context, name)
        return target

    def ciphertext(self, polys: Array, scale: float = 1.0, as_values: bool = True) -> Any:
        """`polys` is [polynomial, prime, position], and each residue is in [0, prime)."""
        fields = struct.pack(
            "<?QQQdQ", as_values, len(polys), self.size, len(self.primes), scale, 1
        )
        return self._load(self.seal.Ciphertext(), self.context.first_parms_id(), fields, polys)

    def plaintext(self, rows: Array) -> Any:
        fields = struct.pack("<Qd", rows.size, 1.0)
        return self._load(self.seal.Plaintext(), self.context.first_parms_id(), fields, rows)

    def secret_key(self, rows: Array) -> Any:
        padded = np.vstack([rows, np.zeros(self.size, np.int64)])
        fields = struct.pack("<Qd", padded.size, 1.0)
        return self._load(self.seal.SecretKey(), self.context.key_parms_id(), fields, padded)

    def _saved(self, thing: Any) -> bytes:
        with secret_file() as (stream, name):
            thing.save(name)
            stream.seek(0)
            if _HEADER.unpack(stream.read(_HEADER.size))[4] != _ZSTD:
                raise KestrelError("this build of SEAL does not compress with zstd")
            return zstandard.ZstdDecompressor().stream_reader(stream, closefd=False).read()

    def _rows_ending(self, content: bytes, end: int, count: int) -> Array:
        words = np.frombuffer(content, "<i8", count * self.size, end - 8 * count * self.size)
        return words.reshape(count, self.size)

    def rows(self, thing: Any, count: int) -> Array:
        """The last `count` rows of a key, a plaintext or a ciphertext."""
        content = self._saved(thing)
        return self._rows_ending(content, len(content), count)

    def seeded(self, ciphertext: Any) -> tuple[Array, bytes]:
        """The body, and the seed of the mask."""
        content = self._saved(ciphertext)
        if content[-SEED_BYTES - 1] != _BLAKE2XB:
            raise KestrelError("this build of SEAL does not expand seeds with BLAKE2Xb")
        body = self._rows_ending(content, len(content) - _SEED_TRAILER, len(self.primes))
        return body, content[-SEED_BYTES:]

    def carrying(self, rows: Array, as_values: bool = True) -> Any:
        """A ciphertext that only carries a polynomial, as its mask, for SEAL to compute on."""
        return self.ciphertext(np.stack([np.zeros_like(rows), rows]), 1.0, as_values)

    def carried(self, ciphertext: Any) -> Array:
        return self.rows(ciphertext, len(self.primes))

    def values(self, coefficients: Array) -> Array:
        carrier = self.carrying(coefficients % self.primes, as_values=False)
        self.evaluator.transform_to_ntt_inplace(carrier)
        return self.carried(carrier)

    def product(self, x: Array, y: Array) -> Array:
        carrier = self.carrying(x)
        self.evaluator.multiply_plain_inplace(carrier, self.plaintext(y))
        return self.carried(carrier)
