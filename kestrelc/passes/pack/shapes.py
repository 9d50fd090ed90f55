"""A way to share a ciphertext's slots among tokens, keys, heads and features, and its layout."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from kestrelc.ir.placement import Walk
from kestrelc.ir.tensor import Array
from kestrelc.passes.pack.bands import Bands, with_runs
from kestrelc.passes.pack.blocks import Block
from kestrelc.passes.pack.layout import Bit, Diagonals, Grid, Layout, UnsupportedError, width


@dataclass(frozen=True)
class Shape:
    """Numbers of slot bits, and how the 2^diagonal_bits rotations split into giant steps."""

    row_bits: int
    diagonal_bits: int
    block_bits: int
    head_bits: int
    lane_bits: int
    giant_bits: int
    # With no diagonals, lanes can go outermost, where their sum needs no mask.
    lanes_outside: int
    skewed: int
    pair_scores: int
    pair_values: int
    # Whether the server makes keys and values as it does queries, and then moves their tokens.
    moves_keys: int = 0
    # If not zero, the scores lie in bands of at least this many diagonals.
    band: int = 0
    # Bits of copies that the server makes, to shorten the request: of q and k, and of v.
    score_copies: int = 0
    value_copies: int = 0
    # Whether projections keep features inside the tokens, which keeps their diagonals short.
    short_diagonals: int = 0


def head_bits(block: Block, count: int, sizes: Mapping[str, int]) -> list[Bit]:
    """The `count` bits of the heads' axes that leave fewest tiles, and then of keys."""
    taken = dict.fromkeys(block.heads, 0)
    for _ in range(count):
        left = {a: math.ceil(sizes[a] / 2**n) for a, n in taken.items() if 2**n < sizes[a]}
        taken[
            min(left, key=lambda a: (math.ceil(left[a] / 2) / left[a], a not in block.key_heads))
        ] += 1
    return [(axis, k) for axis, n in taken.items() for k in range(n)]


def live_diagonals(live: Array, row_bits: int, diagonal_bits: int, block_bits: int) -> Array:
    """[tile of rows, tile of keys, diagonal]: whether any score there matters."""
    rows, n, keys = 1 << row_bits, 1 << diagonal_bits, 1 << diagonal_bits + block_bits
    padded = np.pad(live, [(0, -live.shape[0] % rows), (0, -live.shape[1] % keys)])
    folded = np.asarray(
        padded.reshape(-1, rows // n, n, padded.shape[1] // keys, keys // n, n).any((1, 4))
    )
    i = np.arange(n)
    return np.asarray(folded.transpose(0, 2, 1, 3)[:, :, i[:, None], (i[:, None] + i) % n].any(2))


def block_layout(block: Block, shape: Shape, sizes: Mapping[str, int], slot_bits: int) -> Layout:
    def grid(*bits: Bit | None) -> Grid:
        return Grid((*bits, *[None] * (slot_bits - len(bits))))

    heads, n = head_bits(block, shape.head_bits, sizes), shape.diagonal_bits
    rows = [(block.row, k) for k in range(shape.row_bits)]
    keys = [(block.key, k) for k in range(n + shape.block_bits)]
    if shape.lanes_outside:
        return grid(*heads, *rows, *keys)
    inner = [*[None] * shape.lane_bits, *heads]
    queries = grid(*inner, *rows)
    in_blocks = grid(*inner, *keys[:n], *[None] * (len(rows) - n), *keys[n:])
    layout = Diagonals(
        queries=queries,
        keys=grid(*inner, *keys) if shape.moves_keys else in_blocks,
        row_line=queries.walk(block.row, 0),
        key_line=in_blocks.walk(block.key, 0),
        blocks=(1 << shape.block_bits) - 1 << len(inner) + len(rows),
        lane_bits=shape.lane_bits,
        stride=1 << len(inner),
        giants=1 << shape.giant_bits,
        babies=math.ceil((shape.band or 1 << n) / (1 << shape.giant_bits)),
        skewed=bool(shape.skewed),
        live=None if shape.band else _live_tiles(block, shape),
        score_copies=shape.score_copies,
        value_copies=shape.value_copies,
    )
    if not shape.band:
        return layout
    whole = grid(*inner, *((block.key, k) for k in range(width(sizes[block.key]))))
    return _in_bands(block, shape, replace(layout, keys=whole))


def _live_tiles(block: Block, shape: Shape) -> frozenset[tuple[int, int, int]] | None:
    if block.live is None:
        return None
    table = live_diagonals(block.live, shape.row_bits, shape.diagonal_bits, shape.block_bits)
    # A row tile with no live key still needs a sum.
    table[~table.any((1, 2)), 0, 0] = True
    return frozenset(
        (i << shape.row_bits, j << shape.diagonal_bits + shape.block_bits, diagonal)
        for i, j, diagonal in np.argwhere(table).tolist()
    )


def _in_bands(block: Block, shape: Shape, layout: Diagonals) -> Bands:
    """Rounding the bands' width up to whole steps can leave gaps that no band fits."""
    assert block.outline is not None
    for babies in range(layout.babies, 2 * layout.babies + 1):
        diagonals = layout.giants * babies
        if bands := block.outline.laid(diagonals, 1 << shape.block_bits):
            break
    else:
        raise UnsupportedError
    first, last = width(layout.stride), max(block.outline.offsets)
    bits = tuple((first + k, k) for k in range(shape.row_bits + shape.block_bits))
    keys = [(x.place - x.offset, x.keys) for x in bands]
    layout = replace(
        layout,
        row_line=with_runs(Walk(block.row, 0, bits), [(x.place, x.rows) for x in bands]),
        key_line=with_runs(Walk(block.key, 0, bits), keys),
        babies=babies,
        live=frozenset((0, 0, (d - last - 1) % diagonals) for d in block.outline.offsets),
    )
    return Bands(**vars(layout), bands=bands)


def describe(block: Block, shape: Shape, layout: Layout) -> str:
    blocks = (
        f"holding {len(layout.bands)} bands" if isinstance(layout, Bands) else f"of {block.key}"
    )
    parts = [
        f"{1 << shape.block_bits} blocks {blocks}",
        f"{1 << shape.row_bits} of {block.row or 'the single row'}",
        f"{1 << shape.head_bits} heads",
    ]
    parts.insert(0 if shape.lanes_outside else 3, f"{1 << shape.lane_bits} feature lanes")
    giants, babies = (layout.giants, layout.babies) if isinstance(layout, Diagonals) else (1, 1)
    steps = f"{giants} giant x {babies} baby steps"
    steps += ", with giant steps across the lanes" * shape.skewed
    paired = ["q and k"] * shape.pair_scores + ["v"] * shape.pair_values
    copied = {"q and k": shape.score_copies, "v": shape.value_copies}
    notes = [f"two reals a slot in {x}" for x in paired]
    notes += ["weights with short periods"] * shape.short_diagonals
    notes += [f"the server makes up to {1 << n} copies of {x}" for x, n in copied.items() if n]
    return "; ".join([" x ".join(parts), steps, *notes])
