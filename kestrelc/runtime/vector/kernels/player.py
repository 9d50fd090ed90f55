"""Plays a tape. Every thread runs `play`, and takes the next job whose phase has begun."""

from kestrelc.ir.tensor import Array
from kestrelc.runtime.vector import layout
from kestrelc.runtime.vector.kernels import ntt
from kestrelc.runtime.vector.kernels.compiling import kernel, subroutine
from kestrelc.runtime.vector.kernels.modular import add_fraction, multiply_add, nearest, reduce_sum
from kestrelc.runtime.vector.kernels.simd import (
    WIDE,
    atomic_exchange,
    atomic_increment,
    atomic_read,
    broadcast,
    load,
    prefetch,
    read_index,
    read_word,
    store,
    write_word,
    zeros,
)

# About a tenth of a millisecond. A thread that has waited longer gives up its core.
_PATIENCE = 200_000
_PAGE = 2048


@subroutine
def _row(table: Array, word: int, scratch: int) -> int:
    address: int = table[word]
    return scratch - address if address < 0 else address


@subroutine
def _resolve(words: Array, table: Array, j: int, scratch: int, resolved: Array) -> int:
    """Copies the words of sums with addresses in place of columns. A term shrinks to three."""
    end = words[0]
    for i in range(end):
        prime = j if words[2 + 2 * i] == layout.OWN_ROW else words[2 + 2 * i]
        resolved[i] = _row(table, words[1 + 2 * i] + prime, scratch)
    at = 1 + 2 * end
    while at < len(words):
        resolved[end], resolved[end + 1] = _row(table, words[at] + j, scratch), words[at + 1]
        terms, at, end = words[at + 1], at + 2, end + 2
        for _ in range(terms):
            weight, shift = words[at + 1] + j, words[at + 2]
            resolved[end], resolved[end + 2] = resolved[words[at]], shift
            if shift == layout.NUMBER:
                resolved[end + 1] = table.ctypes.data + 8 * weight
            else:
                resolved[end + 1] = _row(table, weight, scratch)
            at, end = at + 3, end + 3
    return int(end)


@subroutine
def _sums(rows: int, first: int, end: int, size: int, record: int) -> None:
    """All the sums advance together, so rows that they share are fetched from memory once.

    Memory is slow to serve many rows at once. So between terms, the next page of each row is
    fetched in turn. The rows' addresses lie from `rows` to `first`, and the sums from there on.
    """
    most = 24 * read_word(record + 8 * layout.SUM_TERMS)
    fetching, ahead, owed = rows, _PAGE, 0
    for position in range(0, size, WIDE):
        offset, at = 8 * position, first
        while at < end:
            target, last = read_word(at), at + 16 + 24 * read_word(at + 8)
            total, at = zeros(at), at + 16
            owed += 2 * (first - rows)
            while at < last:
                high, stop = broadcast(record + 8 * layout.SUM_OFFSET), min(last, at + most)
                while at < stop:
                    x, weights, shift = (
                        read_word(at) + offset,
                        read_word(at + 8),
                        read_word(at + 16),
                    )
                    if shift:
                        weight = broadcast(weights + 8 * (position >> shift))
                        high, total = multiply_add(high, total, load(x), weight)
                    else:
                        high, total = multiply_add(high, total, load(x), load(weights + offset))
                    at, owed = at + 24, owed + 3 * (first - rows)
                    while owed >= end - first:
                        prefetch(read_word(fetching) + ahead)
                        ahead, owed = ahead + 8 * WIDE, owed - (end - first)
                        if ahead % _PAGE == 0:
                            fetching += 8
                            fetching, ahead = (
                                (rows, ahead) if fetching == first else (fetching, ahead - _PAGE)
                            )
                total = reduce_sum(high, total, record)
            store(target + offset, total)


@subroutine
def _overflow(target: int, words: Array, table: Array, size: int, records: int) -> None:
    """The whole number nearest to the sum of each row over its own prime."""
    for offset in range(0, 8 * size, 8 * WIDE):
        total = zeros(offset)
        for at in range(0, len(words), 2):
            prime = words[at + 1]
            x = load(table[words[at] + prime] + offset)
            total = add_fraction(total, x, records + 8 * layout.RECORD_WORDS * prime)
        store(target + offset, nearest(total))


@subroutine
def _permute(target: int, source: int, size: int, indices: int) -> None:
    for start in range(0, size, 8):
        for i in range(8):
            index = read_index(indices + 4 * (start + i))
            write_word(target + 8 * (start + i), read_word(source + 8 * index))


@subroutine
def _step(step: Array, table: Array, j: int, primes: Array, scratch: int, resolved: Array) -> None:
    operation, size = step[layout.OPERATION], step[layout.ROW_SIZE]
    words, records = step[layout.HEADER_WORDS :], primes.ctypes.data + 0
    record, narrow = records + 8 * layout.RECORD_WORDS * j, primes[j, 0] < 2.0**ntt.NARROW_BITS
    if operation == layout.SUMS:
        rows, length = resolved.ctypes.data + 0, _resolve(words, table, j, scratch, resolved)
        _sums(rows, rows + 8 * words[0], rows + 8 * length, size, record)
        return
    target = _row(table, words[0] + j, scratch)
    if operation == layout.OVERFLOW:
        _overflow(target, words[1:], table, size, records)
    else:
        source = _row(table, words[1] + j, scratch)
        if operation == layout.PERMUTE:
            _permute(target, source, size, words[2])
        elif operation == layout.FORWARD and narrow:
            ntt.forward_narrow(target, source, size, record)
        elif operation == layout.FORWARD:
            ntt.forward_wide(target, source, size, record)
        else:
            factor = table.ctypes.data + 8 * (words[2] + j)
            if narrow:
                ntt.backward_narrow(target, source, size, record, factor)
            else:
                ntt.backward_wide(target, source, size, record, factor)


@kernel("i8(i8[::1], i8[::1], i8[:, ::1], f8[:, ::1], i8, i8, i8, i8[::1])")
def play(
    steps: Array,
    table: Array,
    jobs: Array,
    primes: Array,
    counters: int,
    until: int,
    scratch: int,
    resolved: Array,
) -> int:
    """Returns 1 once the jobs before `until` are all taken, or 0 after a long wait for others."""
    claimed, finished = counters + 8 * layout.CLAIMED, counters + 8 * layout.FINISHED
    waited = 0
    while waited < _PATIENCE:
        job = atomic_read(claimed)
        if job >= until:
            return 1
        waited += 1
        begun = atomic_read(finished) >= jobs[job, layout.JOB_AFTER]
        if begun and atomic_exchange(claimed, job, job + 1) == job:
            j, at = jobs[job, layout.JOB_PRIME], jobs[job, layout.JOB_START]
            while at < jobs[job, layout.JOB_STOP]:
                step = steps[at : at + steps[at + layout.STEP_WORDS]]
                if step[layout.FIRST_PRIME] <= j < step[layout.STOP_PRIME]:
                    _step(step, table, j, primes, scratch, resolved)
                at += len(step)
            atomic_increment(finished)
            waited = 0
    return 0
