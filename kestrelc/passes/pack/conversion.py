"""Changes that leave a tensor the same, up to a cleartext factor."""

from collections.abc import Callable
from dataclasses import replace

from kestrelc.ir.slot_graph import Cipher
from kestrelc.ir.tensor import union
from kestrelc.passes.pack.builder import ONE, Builder, Factor
from kestrelc.passes.pack.layout import Grid, Layout, Packed, Tile, UnsupportedError
from kestrelc.passes.pack.linear_map import Map, linear_map


def _partner(tile: Tile, grid: Grid) -> Tile:
    """The real tile that goes in the imaginary parts of `tile`."""
    assert grid.imag is not None
    axis, bit = grid.imag
    return Tile(tuple((a, at + (1 << bit) * (a == axis)) for a, at in tile.offsets))


def pair_up(build: Builder, x: Packed, grid: Grid) -> Packed:
    """Two real ciphertexts in each complex one, at no cost in levels."""
    tiles = {}
    for tile in grid.tiles(x.axes, build.sizes):
        tiles[tile] = x.tiles[tile]
        if second := x.tiles.get(_partner(tile, grid)):
            turned = build.graph.apply("times_i", second)
            tiles[tile] = build.graph.apply(
                "sub" if grid.conjugated else "add", tiles[tile], turned
            )
    return replace(x, layout=grid, tiles=tiles)


def split(build: Builder, x: Packed) -> Packed:
    """The reverse, which doubles the values."""
    apply, tiles = build.graph.apply, {}
    wanted = set(x.grid.real().tiles(x.axes, build.sizes))
    for tile, cipher in x.tiles.items():
        tiles[tile] = build.real_part(cipher)
        if (partner := _partner(tile, x.grid)) in wanted:
            a, b = cipher, apply("conjugate", cipher)
            a, b = (a, b) if x.grid.conjugated else (b, a)
            tiles[partner] = apply("times_i", apply("sub", a, b))
            tiles[partner].info.real = True
    return replace(x, layout=x.grid.real(), tiles=tiles)


def splits(have: Layout, want: Layout) -> bool:
    return isinstance(have, Grid) and have.imag is not None and have != want


def convert(build: Builder, x: Packed, target: Layout, number: float) -> tuple[Packed, float]:
    """x in `target`, perhaps times `number`, and what it must still be multiplied by."""
    if not isinstance(target, Grid):
        raise UnsupportedError
    if x.grid.imag:
        x, number = split(build, x), number / 2
    if x.grid.bits != target.bits:
        return linear_map(build, x, target, x.axes, Map(number)), 1.0
    return pair_up(build, x, target) if target.imag else x, number


def multiply(
    build: Builder,
    x: Packed,
    layout: Layout,
    factor: Factor,
    junk_ok: bool,
    operand: Callable[[Packed, Layout, Tile], Cipher],
) -> Packed:
    """x times `factor`, which may add axes. The same level clears junk, unless that may stay."""
    axes = union(x.axes, factor.axes)
    if x.junk and axes != x.axes:
        x = clean(build, x)
    if factor.is_number and abs(abs(factor.number) - 1) < 1e-14:
        if factor.number < 0:
            x = replace(x, tiles={at: build.graph.apply("negate", c) for at, c in x.tiles.items()})
        if junk_ok or not x.junk:
            return x
        return _spread(build, x) if x.sparse else clean(build, x)
    tiles = {tile: operand(x, layout, tile) for tile in layout.tiles(axes, build.sizes)}
    return clean(build, Packed(layout, axes, tiles, junk=x.junk), factor, junk_ok)


def clean(build: Builder, x: Packed, factor: Factor = ONE, junk_ok: bool = False) -> Packed:
    """Spends a level to multiply by `factor`, zero the padding, and replace junk with copies."""
    tiles = {}
    for tile, cipher in x.tiles.items():
        # Both halves of a complex slot get the same real multiplier.
        placement = tuple(part for part in x.layout.placement(tile, x.junk) if not part.phase)
        tiles[tile] = build.weighted([(cipher, build.clear(factor, placement))])
    masked = Packed(x.layout, x.axes, tiles, junk=x.junk, sparse=True)
    return masked if junk_ok else _spread(build, masked)


def _spread(build: Builder, x: Packed) -> Packed:
    tiles = {tile: build.spread(cipher, x.junk) for tile, cipher in x.tiles.items()}
    return Packed(x.layout, x.axes, tiles, x.dirty)
