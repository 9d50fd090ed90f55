"""Gives the server the masks of ciphertexts and keys, which arrive as seeds."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from kestrelc.ir.tensor import Array
from kestrelc.runtime.vector.ciphertexts import SEED_BYTES, Encrypted
from kestrelc.runtime.vector.kernels.seeds import WORK_WORDS, expand
from kestrelc.runtime.vector.ring import Ring, addresses, empty_rows


def expand_masks(ring: Ring, seeded: Sequence[Encrypted], masks: Sequence[Array]) -> None:
    """Into `masks`, on all the cores."""

    def fill(x: Encrypted, mask: Array) -> None:
        assert isinstance(x.mask, bytes) and len(x.mask) == SEED_BYTES
        assert mask.shape == (len(x.rows), ring.size) and x.rows.stop <= len(ring.primes)
        seed, work = np.frombuffer(x.mask, "<i8").copy(), np.empty(WORK_WORDS, np.int64)
        expand(np.array(addresses(mask)), ring.size, seed, ring.records[x.rows.start :], work)

    with ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:
        list(pool.map(fill, seeded, masks))


def expanded(ring_dim: int, primes: Sequence[int], seeded: Sequence[Encrypted]) -> list[Encrypted]:
    masks = [empty_rows(len(x.rows), ring_dim) for x in seeded]
    expand_masks(Ring(ring_dim, primes), seeded, masks)
    return [Encrypted(x.rows, x.body, mask) for x, mask in zip(seeded, masks, strict=True)]
