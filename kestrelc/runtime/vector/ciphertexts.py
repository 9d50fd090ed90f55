"""Ciphertexts and keys as they pass between the client and the server."""

from dataclasses import dataclass

from kestrelc.ir.tensor import Array

SEED_BYTES = 64


@dataclass(frozen=True, eq=False)
class Encrypted:
    """It decrypts to body + mask * secret. Each has a row of centred values for each prime.

    In a request or a key, the mask is the public seed that it expands from.
    """

    rows: range
    body: Array
    mask: Array | bytes

    @property
    def expanded_mask(self) -> Array:
        if isinstance(self.mask, bytes):
            raise ValueError("it has a seed in place of its mask, as only a request should")
        return self.mask
