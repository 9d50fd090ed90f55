"""Kernels on whole rows of residues, other than the transform. Rows are given by address."""

from collections.abc import Callable

from kestrelc.runtime.vector import layout
from kestrelc.runtime.vector.kernels.compiling import subroutine
from kestrelc.runtime.vector.kernels.modular import (
    Modulus,
    Residue,
    add_fraction,
    multiply_add,
    nearest,
    reduce_sum,
)
from kestrelc.runtime.vector.kernels.simd import (
    WIDE,
    Lanes,
    Word,
    broadcast,
    load,
    prefetch,
    read_word,
    repeating,
    store,
    traced,
    zeros,
)

# Bytes. These read more rows at once than the hardware follows by itself.
_AHEAD = 512
_by_two, _by_four, _by_eight, _by_sixteen = map(repeating, (1, 2, 3, 4))


def _moving(adds: bool) -> Callable[..., None]:
    @traced
    def store_moved(target: Word, x: Lanes, orders: Word, moves: Word, record: Word) -> None:
        """An automorphism keeps groups of eight values together, each in one of eight orders.

        A group's move is 8 times its place in the target, plus the number of its order.
        """
        for group in range(WIDE // 8):
            move, later = (
                (moves + 4 * (group + at)).read_index() for at in (0, layout.MOVES_AHEAD)
            )
            (target + (later & ~7) * 8).prefetch()
            place, order = target + (move & ~7) * 8, (orders + (move & 7) * 64).load_words(8)
            moved = x.shuffled(range(8 * group, 8 * group + 8)).permuted(order)
            if adds:
                moved = Modulus(record, 8).centred(Residue(moved + place.load(8), 1)).lanes
            place.store(moved)

    return store_moved


_store_moved, _add_moved = _moving(False), _moving(True)


@subroutine
def sums(first: int, end: int, size: int, record: int, orders: int, adds: int) -> None:
    """Sums of products. They advance together, so rows that they share are fetched once.

    From `first` to `end` lie, for each sum, its target, the number of its terms, and the terms:
    a row, its weights, and the bits of a position to drop to find the weight. Unless `orders`
    is 0, the results go through the automorphism whose eight orders, and then moves, lie there.
    If `adds`, they are then added to their targets.
    """
    most = 24 * read_word(record + 8 * layout.SUM_TERMS)
    for position in range(0, size, WIDE):
        offset, at = 8 * position, first
        while at < end:
            target, last = read_word(at), at + 16 + 24 * read_word(at + 8)
            total, at = zeros(at), at + 16
            while at < last:
                high, stop = broadcast(record + 8 * layout.SUM_OFFSET), min(last, at + most)
                while at < stop:
                    x, weights, shift = (
                        read_word(at) + offset,
                        read_word(at + 8),
                        read_word(at + 16),
                    )
                    prefetch(x + _AHEAD)
                    weights += 8 * (position >> shift)
                    if shift > 4:
                        weight = broadcast(weights)
                    else:
                        prefetch(weights + _AHEAD)
                        if shift == 0:
                            weight = load(weights)
                        elif shift <= 2:
                            weight = _by_two(weights) if shift == 1 else _by_four(weights)
                        else:
                            weight = _by_eight(weights) if shift == 3 else _by_sixteen(weights)
                    high, total = multiply_add(high, total, load(x), weight)
                    at += 24
                total = reduce_sum(high, total, record)
            if adds:
                _add_moved(target, total, orders, orders + 8 * 64 + position // 2, record)
            elif orders:
                _store_moved(target, total, orders, orders + 8 * 64 + position // 2, record)
            else:
                prefetch(target + offset + _AHEAD)
                store(target + offset, total)


@subroutine
def convert(sources: int, count: int, end: int, size: int, exact: int) -> None:
    """Weighted sums of the same `count` rows, under several primes, with one reading of the rows.

    At `sources` lie each row and the record of its prime. From there to `end` lie, for each sum,
    its target, its prime's record, and the weights. If `exact`, a sum also has the whole number
    nearest to the sum of each row over its own prime.
    """
    first = sources + 16 * count
    targets = (end - first) // (16 + 8 * count)
    for offset in range(0, 8 * size, 8 * WIDE):
        overflow = zeros(offset)
        for at in range(sources, first if exact else sources, 16):
            overflow = add_fraction(overflow, load(read_word(at) + offset), read_word(at + 8))
        fetching, owed = sources, 0
        for at in range(first, end, 16 + 8 * count):
            total, record, done = nearest(overflow), read_word(at + 8), 0
            prefetch(read_word(at) + offset + _AHEAD)
            while done < count:
                high = broadcast(record + 8 * layout.SUM_OFFSET)
                stop = min(count, done + read_word(record + 8 * layout.SUM_TERMS))
                for i in range(done, stop):
                    # Fetches are spread evenly over the terms, since a burst of them would stall.
                    if owed == 0:
                        prefetch(read_word(fetching) + offset + _AHEAD)
                        fetching, owed = fetching + 16, targets
                    x, owed = load(read_word(sources + 16 * i) + offset), owed - 1
                    high, total = multiply_add(high, total, x, broadcast(at + 16 + 8 * i))
                total, done = reduce_sum(high, total, record), stop
            store(read_word(at) + offset, total)
