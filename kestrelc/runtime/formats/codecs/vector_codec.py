"""The vector engine's keys and ciphertexts, as docs/formats.md describes them.

Every residue is checked as it is read, since the kernels are exact only for those in range.
"""

import secrets
import struct
from collections.abc import Iterator, Sequence

import numpy as np

from kestrelc.ir.tensor import Array
from kestrelc.runtime.engines.vector_engine import VectorEngine
from kestrelc.runtime.files.container import Blob
from kestrelc.runtime.vector.ciphertexts import SEED_BYTES, Encrypted
from kestrelc.runtime.vector.ring import centred_rows
from kestrelc.runtime.vector.secret import Secret

# The first row, the row past the last, and whether the mask is a seed.
_HEADING = struct.Struct("<HH?")


def _packed(values: Array, prime: int) -> bytes:
    """The whole bytes of each residue, and then a plane for each bit that is left."""
    whole, rest = divmod(prime.bit_length(), 8)
    octets = (values + prime * (values < 0)).astype("<u8").view(np.uint8).reshape(-1, 8)
    planes = (np.packbits(octets[:, whole] >> bit & 1) for bit in range(rest))
    return b"".join(part.tobytes() for part in (octets[:, :whole], *planes))


def _unpacked(content: bytes, start: int, size: int, prime: int) -> Array:
    """`content` must go on for 8 bytes past the row."""
    whole, rest = divmod(prime.bit_length(), 8)
    residues = np.ndarray(size, "<i8", content, start, (whole,)) & (1 << 8 * whole) - 1
    planes = np.unpackbits(np.frombuffer(content, np.uint8, rest * size // 8, start + whole * size))
    for bit, plane in enumerate(planes.reshape(rest, size)):
        residues.view(np.uint8)[whole::8] |= plane << np.uint8(bit)
    if residues.max() >= prime:
        raise ValueError(f"it is damaged: it holds the residue {residues.max()} modulo {prime}")
    return residues


class VectorCodec:
    def __init__(self, engine: VectorEngine) -> None:
        self._engine, self._chain, self._size = engine, engine.chain, engine.parameters.ring_dim
        self.key_blobs = len(engine.digit_rows())

    def name_key_set(self) -> str:
        return secrets.token_hex(16)

    def save_secret_key(self) -> Iterator[Blob]:
        yield Blob.of(self._engine.secret.coefficients.tobytes())

    def load_secret_key(self, blob: Blob) -> None:
        coefficients = np.frombuffer(blob.read(), np.int8)
        if len(coefficients) != self._size or not np.isin(coefficients, (-1, 0, 1)).all():
            raise ValueError("it is damaged: it is not a ternary secret for this ring")
        self._engine.secret = Secret(self._engine.parameters, coefficients)

    def save_evaluation_keys(self) -> Iterator[Blob]:
        return map(self._blob, self._engine.key_digits())

    def load_evaluation_keys(self, key_set: str, blobs: Sequence[Blob]) -> None:
        digits = zip(blobs, self._engine.digit_rows(), strict=True)
        self._engine.load_keys(self._read(blob, [(rows, True)]) for blob, rows in digits)

    def save_ciphertext(self, x: Encrypted) -> Iterator[Blob]:
        yield self._blob(x)

    def load_ciphertext(self, blob: Blob) -> Encrypted:
        levels = map(self._chain.rows, range(len(self._chain.levels)))
        return self._read(blob, [(rows, seeded) for rows in levels for seeded in (False, True)])

    def _blob(self, x: Encrypted) -> Blob:
        def rows(poly: Array) -> bytes:
            return b"".join(
                _packed(row, self._chain.primes[j]) for row, j in zip(poly, x.rows, strict=True)
            )

        mask = x.mask if isinstance(x.mask, bytes) else rows(x.mask)
        return Blob.of(
            _HEADING.pack(x.rows.start, x.rows.stop, mask is x.mask) + rows(x.body) + mask
        )

    def _read(self, blob: Blob, allowed: Sequence[tuple[range, bool]]) -> Encrypted:
        content = blob.read() + bytes(8)
        first, stop, seeded = _HEADING.unpack_from(content)
        rows, primes = range(first, stop), self._chain.primes[first:stop]
        lengths = [self._size * prime.bit_length() // 8 for prime in primes]
        mask_start = _HEADING.size + sum(lengths)
        if (rows, seeded) not in allowed or blob.size != mask_start + (
            SEED_BYTES if seeded else sum(lengths)
        ):
            raise ValueError("it is damaged: a part of it has the wrong primes or length")

        def poly(start: int) -> Array:
            starts = np.cumsum([start, *lengths]).tolist()
            found = (
                _unpacked(content, at, self._size, q) for at, q in zip(starts, primes, strict=False)
            )
            return centred_rows(found, primes, self._size)

        mask = content[mask_start : blob.size] if seeded else poly(mask_start)
        return Encrypted(rows, poly(_HEADING.size), mask)
