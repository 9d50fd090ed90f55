"""The negacyclic number-theoretic transform, from coefficients to values in bit-reversed order.

Cooley-Tukey forward and Gentleman-Sande backward (Longa and Naehrig, 2016), as in SEAL. A pass does
up to three stages in registers, and the passes run depth first, so most find their data in the
first cache. Two passes finish each block of 64 numbers, the second across the lanes.

Sizes are powers of two from 64. Input and output are centred, and may be the same row. The roots
for a ring begin with those for every smaller ring.
"""

from collections.abc import Callable

from kestrelc.runtime.vector.kernels.compiling import subroutine
from kestrelc.runtime.vector.kernels.modular import Modulus, Residue
from kestrelc.runtime.vector.kernels.simd import WIDE, Lanes, Word, read_word, traced
from kestrelc.runtime.vector.layout import INVERSE_ROOTS, ROOTS, SHORTEST_ROW

LANES = 8
# Where there are registers for it, two vectors at a time hide more latency.
_PAIRED = WIDE // 2
# Bytes.
_VECTOR, _BLOCK = 8 * LANES, 8 * SHORTEST_ROW
# In blocks. What comes from memory is fetched while earlier blocks are transformed.
_AHEAD = 8
Pair = tuple[Residue, Residue]
# Bounds on the residues between passes, in units of the prime.
_FORWARD_BOUND, _BACKWARD_BOUND = 2.8, 0.99


def _cooley_tukey(q: Modulus, x: Residue, y: Residue, root: Lanes) -> Pair:
    turned = q.times(y, root)
    return x.plus(turned), x.minus(turned)


def _gentleman_sande(q: Modulus, x: Residue, y: Residue, root: Lanes) -> Pair:
    x, y = (q.within(each, 0.499 * q.limit) for each in (x, y))
    return x.plus(y), q.times(x.minus(y), root)


def _stages(q: Modulus, xs: list[Residue], roots: Word, node: Word, forward: bool) -> list[Residue]:
    """Butterflies between vectors. Node k of the tree of roots has the children 2k and 2k + 1."""
    butterfly, depths = _cooley_tukey if forward else _gentleman_sande, len(xs).bit_length() - 1
    xs = list(xs)
    for depth in range(depths) if forward else reversed(range(depths)):
        half = len(xs) >> depth + 1
        for group in range(1 << depth):
            root = (roots + node * (8 << depth) + 8 * group).broadcast(q.lanes)
            for i in range(2 * half * group, 2 * half * group + half):
                xs[i], xs[i + half] = butterfly(q, xs[i], xs[i + half], root)
    return xs


def _forward_stages(q: Modulus, xs: list[Residue], roots: Word, node: Word) -> list[Residue]:
    """Every output is the first input plus products, so a narrow prime reduces only that one."""
    reduced = len(xs) // 2 if q.limit <= 4 else 1
    xs = _stages(q, [*map(q.centred, xs[:reduced]), *xs[reduced:]], roots, node, True)
    assert all(x.bound <= _FORWARD_BOUND for x in xs)
    return xs


def _regrouped(pair: Pair, before: int, after: int) -> Pair:
    """Two vectors hold 16 numbers, split by bit `before` of their position. Splits them by `after`.

    Bit 3 gives the order in memory. Bit b < 3 pairs off the operands of butterflies 2^b apart.
    """

    def order(bit: int) -> list[int]:
        return sorted(range(2 * LANES), key=lambda position: position >> bit & 1)

    (x, y), picks = pair, [order(before).index(position) for position in order(after)]
    bound = max(x.bound, y.bound)
    return (
        Residue(x.lanes.shuffled(picks[:LANES], y.lanes), bound),
        Residue(x.lanes.shuffled(picks[LANES:], y.lanes), bound),
    )


def _lane_stages(
    q: Modulus, xs: list[Residue], roots: Word, node: Word, forward: bool
) -> list[Residue]:
    """Butterflies within the vectors of a block of 64, which is `node` of the tree."""
    pairs, split = [*zip(xs[::2], xs[1::2], strict=True)], 3
    for bit in (2, 1, 0) if forward else (0, 1, 2):
        count = LANES >> bit
        for i, pair in enumerate(pairs):
            x, y = _regrouped(pair, split, bit)
            if i * count % LANES == 0:
                (roots + ((node + _AHEAD) * len(pairs) + i) * (8 * count)).prefetch()
            own = (roots + (node * len(pairs) + i) * (8 * count)).load(count)
            root = own.shuffled([lane >> bit for lane in range(LANES)])
            if forward:
                pairs[i] = _cooley_tukey(q, q.within(x, q.limit / 2 + 0.1), y, root)
            else:
                pairs[i] = _gentleman_sande(q, x, y, root)
        split = bit
    return [x for pair in pairs for x in _regrouped(pair, split, 3)]


def _loaded(
    source: Word, stride: Word | int, count: int, q: Modulus, bound: float
) -> list[Residue]:
    return [Residue((source + stride * i).load(q.lanes), bound) for i in range(count)]


def _store(target: Word, stride: Word | int, xs: list[Residue]) -> None:
    for i, x in enumerate(xs):
        (target + stride * i).store(x.lanes)


def _fetch(*blocks: Word) -> None:
    for line in range(0, _BLOCK, 64):
        for block in blocks:
            (block + line).prefetch()


def _forward_transform(bits: int) -> Callable[[int, int, int, int, int, int], None]:
    def strided(radix: int, lanes: int) -> Callable[..., None]:
        @traced
        def run(
            target: Word, source: Word, stride: Word, roots: Word, node: Word, record: Word
        ) -> None:
            q = Modulus(record, lanes, bits)
            xs = _loaded(source, stride, radix, q, _FORWARD_BOUND)
            _store(target, stride, _forward_stages(q, xs, roots, node))

        return run

    @traced
    def across_lanes(
        row: Word, roots: Word, node: Word, record: Word, soon: Word, later: Word
    ) -> None:
        q = Modulus(record, LANES, bits)
        xs = _lane_stages(q, _loaded(row, _VECTOR, 8, q, _FORWARD_BOUND), roots, node, True)
        _store(row, _VECTOR, [*map(q.centred, xs)])
        _fetch(soon, later)

    by_two, by_four, by_eight = (strided(radix, _PAIRED) for radix in (2, 4, 8))
    within_block = strided(8, LANES)

    @subroutine
    def transform(target: int, source: int, size: int, record: int, soon: int, later: int) -> None:
        """Memory would be idle meanwhile, so it fetches the rows `soon` and `later`."""
        roots, radix = read_word(record + 8 * ROOTS), _outer_radix(size)
        stride = 8 * size // radix
        if radix > 1:
            for at in range(0, stride, 8 * _PAIRED):
                if radix == 2:
                    by_two(target + at, source + at, stride, roots, 1, record)
                elif radix == 4:
                    by_four(target + at, source + at, stride, roots, 1, record)
                else:
                    by_eight(target + at, source + at, stride, roots, 1, record)
            source = target
        blocks, inner_bits = size // SHORTEST_ROW, _log2(size // SHORTEST_ROW // radix)
        for first in range(0, blocks, 8):
            # The passes over 2^span blocks that begin here.
            for span in range(inner_bits, 0, -3):
                if first & (1 << span) - 1 == 0:
                    start, stride = target + _BLOCK * first, _VECTOR << span
                    for at in range(start, start + stride, 8 * _PAIRED):
                        by_eight(at, at, stride, roots, blocks + first >> span, record)
            for block in range(first, min(first + 8, blocks)):
                at = _BLOCK * block
                within_block(target + at, source + at, _VECTOR, roots, blocks + block, record)
            for block in range(first, min(first + 8, blocks)):
                at = _BLOCK * block
                across_lanes(target + at, roots, blocks + block, record, soon + at, later + at)

    return transform


def _backward_transform(bits: int) -> Callable[[int, int, int, int, int], None]:
    def settled(q: Modulus, xs: list[Residue]) -> list[Residue]:
        return [q.within(x, _BACKWARD_BOUND) for x in xs]

    @traced
    def across_lanes(target: Word, source: Word, roots: Word, node: Word, record: Word) -> None:
        q = Modulus(record, LANES, bits)
        xs = _lane_stages(q, _loaded(source, _VECTOR, 8, q, 0.5), roots, node, False)
        _store(target, _VECTOR, settled(q, xs))
        _fetch(source + _AHEAD * _BLOCK, target + _AHEAD * _BLOCK)

    def inner(lanes: int) -> Callable[..., None]:
        @traced
        def run(row: Word, stride: Word, roots: Word, node: Word, record: Word) -> None:
            q = Modulus(record, lanes, bits)
            xs = _stages(q, _loaded(row, stride, 8, q, _BACKWARD_BOUND), roots, node, False)
            _store(row, stride, settled(q, xs))

        return run

    def outer(radix: int) -> Callable[..., None]:
        @traced
        def run(
            row: Word, stride: Word, roots: Word, node: Word, record: Word, factor: Word
        ) -> None:
            q = Modulus(record, _PAIRED, bits)
            xs = _stages(q, _loaded(row, stride, radix, q, _BACKWARD_BOUND), roots, node, False)
            xs = [q.times(q.within(x, 0.999 * q.limit), factor.broadcast(_PAIRED)) for x in xs]
            _store(row, stride, [*map(q.centred, xs)])

        return run

    within_block, between_blocks = inner(LANES), inner(_PAIRED)
    by_two, by_four, by_eight = map(outer, (2, 4, 8))

    @subroutine
    def transform(target: int, source: int, size: int, record: int, factor: int) -> None:
        roots, radix = read_word(record + 8 * INVERSE_ROOTS), _outer_radix(size)
        blocks, inner_bits = size // SHORTEST_ROW, _log2(size // SHORTEST_ROW // radix)
        for first in range(0, blocks, 8):
            for block in range(first, min(first + 8, blocks)):
                at = _BLOCK * block
                across_lanes(target + at, source + at, roots, blocks + block, record)
            for block in range(first, min(first + 8, blocks)):
                within_block(target + _BLOCK * block, _VECTOR, roots, blocks + block, record)
            # The passes over 2^span blocks that end here.
            for span in range(3, inner_bits + 1, 3):
                if first + 8 & (1 << span) - 1 == 0:
                    start, stride = target + _BLOCK * (first + 8 - (1 << span)), _VECTOR << span
                    for at in range(start, start + stride, 8 * _PAIRED):
                        between_blocks(at, stride, roots, blocks + first >> span, record)
        stride = 8 * size // radix
        for at in range(target, target + stride, 8 * _PAIRED):
            if radix == 2:
                by_two(at, stride, roots, 1, record, factor)
            elif radix == 4:
                by_four(at, stride, roots, 1, record, factor)
            else:
                by_eight(at, stride, roots, 1, record, factor)

    return transform


@subroutine
def _log2(power: int) -> int:
    bits = 0
    while power >> bits > 1:
        bits += 1
    return bits


@subroutine
def _outer_radix(size: int) -> int:
    """It takes the stages that passes of three leave over."""
    return 1 if size == SHORTEST_ROW else 2 << (_log2(size // SHORTEST_ROW) - 1) % 3


# Primes of up to 48 bits leave room to skip most reductions.
NARROW_BITS = 48
forward_narrow, forward_wide = _forward_transform(NARROW_BITS), _forward_transform(50)
# The result is multiplied by the size, and by the double at the address `factor`. Sizes from 128.
backward_narrow, backward_wide = _backward_transform(NARROW_BITS), _backward_transform(50)
