"""Kernels on whole rows of residues, other than the transform. Rows are given by address."""

from kestrelc.runtime.vector import layout
from kestrelc.runtime.vector.kernels.compiling import subroutine
from kestrelc.runtime.vector.kernels.modular import add_fraction, multiply_add, nearest, reduce_sum
from kestrelc.runtime.vector.kernels.simd import (
    WIDE,
    broadcast,
    load,
    prefetch,
    read_index,
    read_word,
    store,
    write_word,
    zeros,
)

# Bytes. These read more rows at once than the hardware follows by itself.
_AHEAD = 512


@subroutine
def sums(first: int, end: int, size: int, record: int) -> None:
    """Sums of products. They advance together, so rows that they share are fetched once.

    From `first` to `end` lie, for each sum, its target, the number of its terms, and the terms:
    a row, its weights, and the bits of a position to drop to find the weight.
    """
    most = 24 * read_word(record + 8 * layout.SUM_TERMS)
    for position in range(0, size, WIDE):
        offset, at = 8 * position, first
        while at < end:
            target, last = read_word(at), at + 16 + 24 * read_word(at + 8)
            total, at = zeros(at), at + 16
            prefetch(target + offset + _AHEAD)
            while at < last:
                high, stop = broadcast(record + 8 * layout.SUM_OFFSET), min(last, at + most)
                while at < stop:
                    x, weights, shift = read_word(at) + offset, read_word(at + 8), read_word(at + 16)
                    prefetch(x + _AHEAD)
                    if shift:
                        weight = broadcast(weights + 8 * (position >> shift))
                        high, total = multiply_add(high, total, load(x), weight)
                    else:
                        prefetch(weights + offset + _AHEAD)
                        high, total = multiply_add(high, total, load(x), load(weights + offset))
                    at += 24
                total = reduce_sum(high, total, record)
            store(target + offset, total)


@subroutine
def convert(sources: int, count: int, end: int, size: int, exact: int) -> None:
    """Weighted sums of the same `count` rows, under several primes, with one reading of the rows.

    At `sources` lie each row and the record of its prime. From there to `end` lie, for each sum,
    its target, its prime's record, and the weights. If `exact`, a sum also has the whole number
    nearest to the sum of each row over its own prime.
    """
    first = sources + 16 * count
    for offset in range(0, 8 * size, 8 * WIDE):
        overflow = zeros(offset)
        for at in range(sources, first, 16):
            prefetch(read_word(at) + offset + _AHEAD)
            if exact:
                overflow = add_fraction(overflow, load(read_word(at) + offset), read_word(at + 8))
        for at in range(first, end, 16 + 8 * count):
            total, record, done = nearest(overflow), read_word(at + 8), 0
            while done < count:
                high = broadcast(record + 8 * layout.SUM_OFFSET)
                stop = min(count, done + read_word(record + 8 * layout.SUM_TERMS))
                for i in range(done, stop):
                    x = load(read_word(sources + 16 * i) + offset)
                    high, total = multiply_add(high, total, x, broadcast(at + 16 + 8 * i))
                total, done = reduce_sum(high, total, record), stop
            store(read_word(at) + offset, total)


@subroutine
def permute(target: int, source: int, size: int, indices: int) -> None:
    for start in range(0, size, WIDE):
        prefetch(target + 8 * start + 4 * _AHEAD)
        prefetch(indices + 4 * start + 4 * _AHEAD)
        for i in range(WIDE):
            index = read_index(indices + 4 * (start + i))
            write_word(target + 8 * (start + i), read_word(source + 8 * index))
