"""Draws up a short list of shapes by a rough estimate. Each entry is then packed and costed."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np

from kestrelc.ir.spec import Parameters
from kestrelc.passes.pack.blocks import Block
from kestrelc.passes.pack.estimate import Estimate
from kestrelc.passes.pack.layout import width
from kestrelc.passes.pack.shapes import Shape
from kestrelc.targets import target_of

# Each block of bands costs a mask on every output, so more than this never pay.
MAX_BAND_BLOCK_BITS = 6
# How many kinds of shape are listed, and how much worse than the best their estimates may be.
KINDS, CLOSE = 4, 1.4
# Bits of copies of q and k, and of v, which is copied at a low level and so more readily.
SERVER_COPIES = [(bits, bits + more) for bits in range(4) for more in range(3)]


def upload_penalty(uploads: Any, limit: int) -> Any:
    """Replicating inputs saves time, so going over the limit must cost more than it can save."""
    return np.where(uploads > limit, 3 * uploads / limit, 1.0)


def ranked_shapes(
    block: Block, sizes: Mapping[str, int], p: Parameters, max_upload: int
) -> list[Shape]:
    """From the likely fastest. The last is a grid, which can do everything, however slowly."""
    table = np.array([*_candidates(block, sizes, width(p.slots))])
    s: Any = Shape(*table.T)
    estimate = Estimate(block, sizes, p, s)
    core, scores = estimate.core(), []
    periods = range(1 + (target_of(p).short_plaintexts and block.queries.fan_in > 0))
    options = [(*copies, short) for copies in SERVER_COPIES for short in periods]
    for score_copies, value_copies, short in options:
        seconds, uploads = estimate.operands(score_copies, value_copies, bool(short))
        scores.append((core + seconds) * upload_penalty(uploads, max_upload))
    choice, score = np.argmin(scores, 0), np.min(scores, 0)
    order = np.argsort(score, kind="stable")
    # The estimate compares shapes of one kind better than it compares the kinds.
    kinds = np.column_stack([s.lane_bits, s.lanes_outside, s.band > 0, s.row_bits])[order]
    leaders = order[np.sort(np.unique(kinds, axis=0, return_index=True)[1])][:KINDS]
    close = [row for row in [*leaders, *order[:2]] if score[row] <= CLOSE * score[order[0]]]
    rows = [*dict.fromkeys(close), *order[s.lanes_outside[order] > 0][:1]]
    return [Shape(*table[row].tolist(), *options[choice[row]]) for row in rows]


def _candidates(block: Block, sizes: Mapping[str, int], total: int) -> Iterator[tuple[int, ...]]:
    """The fields of each `Shape`, but for its copies and periods."""
    rows, keys = width(sizes.get(block.row, 1)), width(sizes[block.key])
    heads = sum(width(sizes[axis]) for axis in block.heads)
    lanes = width(max(block.queries.features, block.values.features, 1))
    splits = [
        (r, n, b, 0)
        for r in range(rows + 1)
        for n in range(min(r, keys) + 1)
        for b in range(keys - n + 1)
    ]
    for b in range(max(keys - rows, 0), MAX_BAND_BLOCK_BITS + 1) if block.outline else ():
        assert block.outline is not None
        splits += [(rows, 0, b, band)] if (band := block.outline.narrowest(1 << b)) else []
    pairs = list(
        product(range(1 + (block.queries.features > 1)), range(1 + (block.values.features > 1)))
    )
    for (r, n, b, band), h in product(splits, range(heads + 1)):
        room, steps = min(lanes, total - r - b - h), (band or 1 << n).bit_length() - 1
        movable = b and n < r and not band and not (block.keys.free and block.values.free)
        for f, g in product(range(room + 1), range(steps // 2 + 2 if steps else 1)):
            # Slots stay empty only for want of anything cheap to put there.
            if r + b + h + f == total or (r, h) == (rows, heads):
                for outside, skewed, pair, moves in product(
                    range(1 + (n == band == 0 and f == room)),
                    range(1 + (0 < f <= g)),
                    pairs,
                    range(1 + bool(movable)),
                ):
                    if not (outside and moves):
                        yield r, n, b, h, f, g, outside, skewed, *pair, moves, band
