"""A layout for scores that spends no slots on those that are masked.

A cyclic diagonal has a score for every row, so a causal mask never empties one. Here the diagonals
do not wrap. They are cut into bands, and each band takes only the rows that have a live key in it.
The bands lie end to end along the slots, so a short one fills the room that a long one leaves:

    block 0   [ band 0: rows 0 to 8                      ]
    block 1   [ band 2: rows 6 to 8 | band 1: rows 3 to 8 ]

Those two blocks cover the triangle in three rotations, where cyclic diagonals take five.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from kestrelc.ir.placement import Walk
from kestrelc.ir.tensor import Array
from kestrelc.passes.pack.layout import Column, Diagonals, Sizes, width


class Band(NamedTuple):
    # Key minus row on its first diagonal.
    offset: int
    rows: range
    keys: range
    # Where on the line row 0 would be.
    place: int = 0


class Outline:
    """The first and last live row on each diagonal of a mask."""

    def __init__(self, live: Array) -> None:
        self.period = 1 << width(len(live))
        offsets = range(1 - live.shape[0], live.shape[1])
        found = ((d, np.flatnonzero(live.diagonal(d)) - min(d, 0)) for d in offsets)
        self._ends = {d: (int(rows[0]), int(rows[-1])) for d, rows in found if len(rows)}

    @property
    def offsets(self) -> list[int]:
        return list(self._ends)

    def narrowest(self, blocks: int) -> int | None:
        """About the fewest diagonals that a band can have, if they are to fit so many blocks."""
        widths = range(1, max(self._ends, default=-2) - min(self._ends, default=0) + 2)
        at = bisect_left(widths, True, key=lambda n: self.laid(n, blocks) is not None)
        return widths[at] if at < len(widths) else None

    def laid(self, diagonals: int, blocks: int) -> tuple[Band, ...] | None:
        """Longest first, each where its rows lie anyway, or else in the widest gap."""
        gaps, laid = [range(blocks * self.period)], []
        for band, span in sorted(self._bands(diagonals), key=lambda found: -len(found[1])):
            starts = ((gap, gap.start + (span.start - gap.start) % self.period) for gap in gaps)
            widest = max(gaps, key=len)
            gap, start = next(
                (x for x in starts if x[1] + len(span) <= x[0].stop), (widest, widest.start)
            )
            if start + len(span) > gap.stop:
                return None
            at = gaps.index(gap)
            gaps[at : at + 1] = range(gap.start, start), range(start + len(span), gap.stop)
            laid.append(band._replace(place=start - span.start))
        return tuple(laid)

    def _bands(self, diagonals: int) -> list[tuple[Band, range]]:
        """Each with the places that its rows and keys need, relative to row 0."""
        found = []
        for last in range(max(self._ends), min(self._ends) - 1, -diagonals):
            within = [d for d in range(last - diagonals + 1, last + 1) if d in self._ends]
            if within:
                rows = _hull([row for d in within for row in self._ends[d]])
                keys = _hull([row + d for d in within for row in self._ends[d]])
                span = _hull([rows[0], rows[-1], keys[0] - last, keys[-1] - last])
                found.append((Band(last - diagonals + 1, rows, keys), span))
        return found


def _hull(numbers: Sequence[int]) -> range:
    return range(min(numbers), max(numbers) + 1)


def with_runs(line: Walk, stretches: Sequence[tuple[int, range]]) -> Walk:
    """`line` holding each stretch, given with the place where its axis would begin."""
    places = 1 << len(line.bits)
    runs = (((zero + at.start) % places, at.start, len(at)) for zero, at in stretches if at)
    return replace(line, runs=tuple(runs))


@dataclass(frozen=True)
class Bands(Diagonals):
    """Rows and blocks together make one line, along which `bands` lie."""

    bands: tuple[Band, ...] = field(kw_only=True)

    def padded(self, axes: Sequence[str], sizes: Sizes) -> frozenset[str]:
        return super().padded(axes, sizes) | {self.key}

    def lines(self, column: Column) -> tuple[Walk, Walk]:
        """A row that meets the keys of another band counts as padding."""
        rows, keys = [], []
        for band in self.bands:
            ahead = band.offset + column.giant * self.babies + column.baby
            first = max(band.rows.start, band.keys.start - ahead)
            stop = min(band.rows.stop, band.keys.stop - ahead)
            rows.append((band.place, range(first, stop)))
            keys.append((band.place - ahead, range(first + ahead, stop + ahead)))
        line = replace(self.row_line, turn=-column.giant * self.giant_step)
        return with_runs(line, rows), with_runs(replace(line, axis=self.key), keys)
