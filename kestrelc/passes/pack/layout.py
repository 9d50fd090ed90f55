"""Grids and diagonals. Each layout cuts a tensor into tiles, one for each ciphertext.

Axes are padded to powers of two, so a layout is a list of which bit of which axis each bit of the
slot number holds. The axes' other bits number the tiles. Along a slot bit that holds nothing, or an
axis that the tensor lacks, the tensor repeats. docs/passes.md defines the words used here.

    slot       0    1    2    3    4    5    6    7
    holds    x00  x01  x10  x11  x00  x01  x10  x11      x[t, d] with the bits (d0, t0, none)
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

from kestrelc.ir.placement import Part, Placement, Walk
from kestrelc.ir.slot_graph import Cipher
from kestrelc.ir.tensor import Axes, union, without

Bit = tuple[str, int]
Sizes = Mapping[str, int]


class UnsupportedError(Exception):
    """The program does something that this layout has no kernel for."""


class Column(NamedTuple):
    giant: int
    first_key: int
    baby: int


class Tile(NamedTuple):
    offsets: tuple[tuple[str, int], ...]
    # For diagonals, what each lane holds.
    columns: tuple[Column, ...] = ()

    def on(self, axes: Iterable[str], /, **offsets: int) -> "Tile":
        """The grid tile of a tensor with `axes` that lines up with this one."""
        known = {**dict(self.offsets), **offsets}
        return Tile(tuple((axis, known[axis]) for axis in axes))


def width(size: int) -> int:
    return (size - 1).bit_length()


def by_size(axes: Iterable[str], sizes: Sizes) -> list[str]:
    return sorted(axes, key=lambda axis: -sizes[axis])


@dataclass(frozen=True)
class Grid:
    # Least significant first. Only the outermost bits in use rotate cyclically.
    bits: tuple[Bit | None, ...]
    # The axis bit that chooses between a slot's real and imaginary parts, and the latter's sign.
    imag: Bit | None = None
    conjugated: bool = False

    def on(self, axes: Sequence[str]) -> "Grid":
        bits = tuple(bit if bit and bit[0] in axes else None for bit in self.bits)
        return replace(self if self.pairs(axes) else self.real(), bits=bits)

    def real(self) -> "Grid":
        return replace(self, imag=None, conjugated=False)

    def pairs(self, axes: Sequence[str]) -> bool:
        """Whether a tensor with these axes has two numbers in a slot."""
        return self.imag is not None and self.imag[0] in axes

    def renamed(self, old: str, new: str) -> "Grid":
        def moved(bit: Bit | None) -> Bit | None:
            return None if not bit or bit[0] == new else (new, bit[1]) if bit[0] == old else bit

        return Grid(tuple(map(moved, self.bits)), moved(self.imag), self.conjugated)

    def spare(self, axes: Sequence[str], sizes: Sizes) -> list[Bit]:
        """The bits of `axes` that number the tiles."""
        every = [(axis, k) for axis in axes for k in range(width(sizes[axis]))]
        return [bit for bit in every if bit not in self.bits and bit != self.imag]

    def filled(
        self, axes: Sequence[str], sizes: Sizes, free: Iterable[int] | None = None
    ) -> "Grid":
        """With the bits of `axes` that have no place put in `free` slot bits, as far as they go."""
        bits = list(self.bits)
        places = [i for i in (range(len(bits)) if free is None else free) if bits[i] is None]
        for place, bit in zip(places, self.spare(axes, sizes), strict=False):
            bits[place] = bit
        return replace(self, bits=tuple(bits))

    def with_features(
        self, features: Axes, sizes: Sizes, paired: bool, free: Iterable[int] | None = None
    ) -> "Grid":
        """Filled from the longest of `features`, whose first bit goes in `imag` if `paired`."""
        longest = by_size(features, sizes)
        imag = (longest[0], 0) if paired and longest and (longest[0], 0) not in self.bits else None
        return Grid(self.bits, imag).filled(longest, sizes, free)

    def for_reader(self, axes: Sequence[str]) -> "Grid":
        return self

    def slot_mask(self, axes: Sequence[str]) -> int:
        return sum(1 << i for i, bit in enumerate(self.bits) if bit and bit[0] in axes)

    def inside(self, axes: Sequence[str]) -> range:
        """The slot bits below all those of `axes`."""
        mask = self.slot_mask(axes)
        return range((mask & -mask).bit_length() - 1 if mask else len(self.bits))

    def held(self, axis: str) -> int:
        """The bits of `axis` that lie within a ciphertext."""
        return sum(1 << bit[1] for bit in (*self.bits, self.imag) if bit and bit[0] == axis)

    def padded(self, axes: Sequence[str], sizes: Sizes) -> frozenset[str]:
        return frozenset(a for a in axes if sizes[a] % (1 << self.held(a).bit_length()))

    def tiles(self, axes: Axes, sizes: Sizes) -> list[Tile]:
        starts = [[(a, at) for at in range(sizes[a]) if not at & self.held(a)] for a in axes]
        return [Tile(offsets) for offsets in product(*starts)]

    def walk(self, axis: str, offset: int, turn: int = 0) -> Walk:
        bits = tuple((i, bit[1]) for i, bit in enumerate(self.bits) if bit and bit[0] == axis)
        return Walk(axis, offset, bits, turn if bits else 0)

    def placement(self, tile: Tile, junk: int = 0) -> Placement:
        def part(phase: int) -> Part:
            axis, k = self.imag if self.imag and phase else ("", 0)
            walks = (self.walk(a, at + (1 << k) * (a == axis)) for a, at in tile.offsets)
            return Part(tuple(walks), junk, phase=phase)

        paired = self.pairs([axis for axis, _ in tile.offsets])
        return (part(0), part(-1 if self.conjugated else 1)) if paired else (part(0),)


@dataclass(frozen=True)
class Line(Grid):
    """An operand as a product needs it. Only the client can lay one out so for free."""

    tokens: Walk = field(kw_only=True)
    # How many of the bits that it repeats along are filled in by the server.
    copy_bits: int = 0

    @staticmethod
    def of(grid: Grid, tokens: Walk, copy_bits: int) -> Grid:
        if grid.walk(tokens.axis, 0) == tokens and not copy_bits:
            return grid
        return Line(grid.bits, grid.imag, grid.conjugated, copy_bits, tokens=tokens)

    @property
    def plain(self) -> Grid:
        return Grid(self.bits, self.imag, self.conjugated)

    def compact(self, axes: Axes, sizes: Sizes) -> Grid:
        """The grid that the server makes it from, which holds other tiles in place of copies."""
        plain = self.plain.on(axes)
        empty = [i for i, bit in enumerate(plain.bits) if bit is None]
        unpadded_first = sorted(axes, key=lambda axis: sizes[axis].bit_count())
        return plain.filled(unpadded_first, sizes, empty[::-1][: self.copy_bits])

    def walk(self, axis: str, offset: int, turn: int = 0) -> Walk:
        if axis == self.tokens.axis:
            return replace(self.tokens, offset=offset, turn=turn)
        return super().walk(axis, offset, turn)


@dataclass(frozen=True)
class Diagonals:
    """Scores, as products of rotated queries and rotated keys.

    From the outside in, slots run over blocks of keys, queries, heads and lanes. Within a block,
    keys lie along the queries, so that rotating them by j tokens meets diagonal j. With queries
    rotated back by a giant step, that is diagonal `giant * babies + j`, itself rotated back.
    Rotation carries into the blocks, which only reorders them.

    Lanes hold features in the two products, and different diagonals between them: successive baby
    steps, or if `skewed`, successive giant steps. With four tokens, two blocks and one lane:

        slot           0    1    2    3  |  4    5    6    7
        queries       q0   q1   q2   q3  | q0   q1   q2   q3
        keys          k0   k1   k0   k1  | k2   k3   k2   k3
        baby step 0   00   11   20   31  | 02   13   22   33      row and key of each score
        baby step 1   01   10   21   32  | 03   12   23   30      the keys rotated by one
    """

    # The grids in which the operands are made, and how their tokens lie in the products.
    queries: Grid
    keys: Grid
    row_line: Walk
    key_line: Walk
    # The slot bits that number the blocks.
    blocks: int
    lane_bits: int
    # Slots from one token to the next.
    stride: int
    giants: int
    babies: int
    skewed: bool
    # The (first query, first key, diagonal) that are not wholly masked, or None for all.
    live: frozenset[tuple[int, int, int]] | None = field(default=None, repr=False)
    # The `copy_bits` of queries and keys, and of values.
    score_copies: int = 0
    value_copies: int = 0

    @property
    def row(self) -> str:
        return self.row_line.axis

    @property
    def key(self) -> str:
        return self.key_line.axis

    def for_reader(self, axes: Sequence[str]) -> "Diagonals | Grid":
        """The layout in which to ask for a tensor with `axes`. A row's value lies as queries do."""
        return self if self.key in axes else self.queries

    def on(self, axes: Sequence[str]) -> "Diagonals | Grid":
        if self.key not in axes:
            return self.queries.on(axes)
        if self.row and self.row not in axes:
            raise UnsupportedError
        return self

    def pairs(self, axes: Sequence[str]) -> bool:
        return False

    def padded(self, axes: Sequence[str], sizes: Sizes) -> frozenset[str]:
        """Lanes with no diagonal count as padding of the keys."""
        rows = self.queries.padded(without(axes, [self.key]), sizes)
        full = all(
            len(tile.columns) == 1 << self.lane_bits for tile in self.tiles(tuple(axes), sizes)
        )
        return rows | (self.keys.padded([self.key], sizes) if full else {self.key})

    def tiles(self, axes: Axes, sizes: Sizes) -> list[Tile]:
        starts = [tile.offsets[0][1] for tile in self.keys.tiles((self.key,), sizes)]
        tiles, lanes = [], 1 << self.lane_bits
        for rows in self.queries.tiles(without(axes, [self.key]), sizes):
            first = dict(rows.offsets).get(self.row, 0)
            for giant in range(0, self.giants, lanes if self.skewed else 1):
                giants = range(giant, giant + (lanes if self.skewed else 1))
                columns = [
                    Column(i, start, baby)
                    for start, baby in product(starts, range(self.babies))
                    if self.live is None
                    or any((first, start, i * self.babies + baby) in self.live for i in giants)
                    for i in giants
                ]
                for at in range(0, len(columns), lanes):
                    tiles.append(Tile(rows.offsets, tuple(columns[at : at + lanes])))
        return tiles

    @property
    def lane_step(self) -> int:
        """Slots from a row's place in one lane to its place in the next."""
        return 1 + self.skewed * self.giant_step

    @property
    def giant_step(self) -> int:
        return self.babies * self.stride

    def placement(self, tile: Tile, junk: int = 0) -> Placement:
        def part(lane: int, column: Column) -> Part:
            rows, keys = self.lines(column)
            walks = [
                replace(rows, offset=at) if axis == self.row else self.queries.walk(axis, at)
                for axis, at in tile.offsets
            ]
            return Part((*walks, keys), (1 << self.lane_bits) - 1, lane)

        return tuple(part(*lane) for lane in enumerate(tile.columns))

    def lines(self, column: Column) -> tuple[Walk, Walk]:
        """The row and the key of each of a column's scores."""
        return (
            replace(self.row_line, turn=-column.giant * self.giant_step),
            replace(self.key_line, offset=column.first_key, turn=column.baby * self.stride),
        )


Layout = Grid | Diagonals


@dataclass(frozen=True)
class Packed:
    """A tensor in ciphertexts. Padding is zero, except along the `dirty` axes."""

    layout: Layout
    axes: Axes
    tiles: dict[Tile, Cipher]
    dirty: frozenset[str] = frozenset()
    # Slot bits along which it does not repeat: where one of them is set, slots hold partial sums.
    junk: int = 0
    # Whether those slots hold zeros instead.
    sparse: bool = False

    @property
    def grid(self) -> Grid:
        if not isinstance(self.layout, Grid):
            raise UnsupportedError
        return self.layout

    def renamed(self, old: str, new: str) -> "Packed":
        axes = union(without(self.axes, [old]), [new])
        tiles = {at.on(axes, **{new: dict(at.offsets)[old]}): x for at, x in self.tiles.items()}
        dirty = frozenset(new if axis == old else axis for axis in self.dirty)
        return Packed(self.grid.renamed(old, new), axes, tiles, dirty, self.junk)
