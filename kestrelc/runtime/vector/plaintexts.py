"""Cleartext operands as short polynomials, and their residues.

Slots of period n have 2n coefficients. Their values under a prime take a transform of that size,
and each serves a whole run of positions. So a diagonal of weights is stored once, for every level
and every client, and costs little beside the product that reads it (as in Cerium).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from kestrelc.errors import KestrelError
from kestrelc.ir.tensor import Array
from kestrelc.runtime.vector import layout
from kestrelc.runtime.vector.playback import Playback
from kestrelc.runtime.vector.ring import Ring, empty_rows
from kestrelc.runtime.vector.slots import coefficients
from kestrelc.runtime.vector.tape import Poly, Row, Tape

# Larger coefficients are split, since a kernel reads numbers of up to 2^49.
_LIMB = 1 << 49


@cache
def _dither(size: int) -> Array:
    return np.random.default_rng(0).random(size)


def limbs(slots: Array, scale: float, count: int | None = None) -> Array:
    """Rows of whole numbers, which sum to the coefficients when row k is taken _LIMB ** k times.

    Each coefficient rounds up or down at random, with no bias. Rounding to the nearest would lose
    a small sparse vector as a whole, since all of its coefficients are small.
    """
    exact = coefficients(slots) * scale
    peak = float(np.abs(exact).max())
    if not peak < (float(_LIMB) ** count if count else np.inf):
        raise KestrelError(f"a cleartext operand holds {np.abs(slots).max():g}, which is too large")
    whole = np.floor(exact)
    whole += exact - whole > _dither(len(exact))
    count = count or 1 + max(int(peak).bit_length() - 1, 0) // 49
    rows = np.zeros((count, max(len(exact), layout.SHORTEST_ROW)))
    spread = rows[:, :: rows.shape[1] // len(exact)]
    for row in spread[:-1]:
        higher = np.round(whole / _LIMB)
        row[:], whole = whole - higher * _LIMB, higher
    spread[-1] = whole
    return rows


@dataclass(frozen=True, eq=False)
class Plain:
    """`limbs` has one row for each limb. It may be given when the tape is played."""

    limbs: Poly

    @staticmethod
    def of(slots: Array, scale: float) -> "Plain":
        rows = limbs(slots, scale)
        return Plain(Poly(range(len(rows)), rows.shape[1], rows))

    def is_long(self, ring_dim: int) -> bool:
        """Whether its rows weigh on the cache about as much as a ciphertext's."""
        return 8 * self.limbs.size > ring_dim


def _values(tape: Tape, plain: Plain, rows: range, next_read: Sequence[Poly] = ()) -> Poly:
    terms, full = [(Row(plain.limbs, k), _LIMB**k) for k in plain.limbs.rows], tape.ring.size
    return tape.to_values(
        tape.converted(terms, rows), rows, None, next_read if plain.limbs.size == full else ()
    )


class Plaintexts:
    """Keeps residues for up to `cache_bytes` of them. The rest are derived at each use."""

    def __init__(self, ring: Ring, cache_bytes: float) -> None:
        self._once, self._room = Tape(ring), cache_bytes
        self._kept: dict[tuple[Plain, range], Poly] = {}

    def kept(self, plain: Plain, rows: range) -> Poly | None:
        """Its residues, if they are stored or there is still room."""
        needed = 8 * len(rows) * plain.limbs.size
        if (plain, rows) not in self._kept and not plain.limbs.given and needed <= self._room:
            self._room -= needed
            kept = self._kept[plain, rows] = _values(self._once, plain, rows)
            kept.memory = empty_rows(len(rows), kept.size)
        return self._kept.get((plain, rows))

    def values(self, tape: Tape, plain: Plain, rows: range, next_read: Sequence[Poly] = ()) -> Poly:
        return self.kept(plain, rows) or _values(tape, plain, rows, next_read)

    def prepare(self) -> None:
        """Fills in all that is kept. It must come before any tape that reads them is played."""
        Playback(self._once).run({})
        self._once, self._kept = Tape(self._once.ring), {}
