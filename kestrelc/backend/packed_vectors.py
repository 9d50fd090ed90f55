"""A program's constant vectors as two arrays, for hosts that cannot read a compiled program."""

from collections.abc import Sequence

import numpy as np

from kestrelc.ir.placement import Vector
from kestrelc.ir.tensor import Array


def pack_vectors(vectors: Sequence[Vector]) -> tuple[Array, Array]:
    """All the values as doubles, and a row (start, end, is complex, mask, turn) for each vector."""
    pieces: list[Array] = [np.zeros(0)]
    rows, start = [], 0
    for vector in vectors:
        is_complex = np.iscomplexobj(vector.values)
        piece = np.ascontiguousarray(vector.values, complex if is_complex else float).view(float)
        pieces.append(piece)
        rows.append((start, start + len(piece), is_complex, vector.mask, vector.turn))
        start += len(piece)
    return np.concatenate(pieces).astype("<f8"), np.array(rows, "<i8").reshape(-1, 5)
