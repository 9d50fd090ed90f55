"""Expands the public seed of a ciphertext into its uniform half, bit for bit as SEAL does.

SEAL's stream is BLAKE2Xb (Aumasson, Neves, Wilcox-O'Hearn and Winnerlein, 2016), keyed with the
seed, of a counter, 4,096 bytes at a time. It gives one word for each residue, and then the
replacements for words that would bias one. Eight hashes run side by side, one in each lane.
"""

from itertools import product, zip_longest
from math import isqrt

import numpy as np

from kestrelc.ir.tensor import Array
from kestrelc.runtime.vector import layout
from kestrelc.runtime.vector.kernels.compiling import kernel, subroutine
from kestrelc.runtime.vector.kernels.modular import reduce_words
from kestrelc.runtime.vector.kernels.simd import WIDE, Word, Words, read_word, traced, write_word

_LANES, _BUFFER_WORDS = 8, 512
# BLAKE2b's constants (RFC 7693). The initial words are the fractions of square roots of primes.
_INITIAL = [isqrt(prime << 128) % 2**64 for prime in (2, 3, 5, 7, 11, 13, 17, 19)]
_SCHEDULE = [
    "0123456789abcdef",
    "ea489fd61c02b753",
    "b8c052fdae367194",
    "7931dcbe265a40f8",
    "905724afe1bc683d",
    "2c6a0b834d75fe19",
    "c51fed4a0763928b",
    "db7ec13950f4862a",
    "6fe9b308c2d714a5",
    "a2847615fb9e3cd0",
]
# The first three words of the parameter blocks, with the length of the output in the second.
_ROOT_PARAMETERS = 0x01014040, 8 * _BUFFER_WORDS << 32, 0
_LEAF_PARAMETERS = 64 << 32 | 64, 8 * _BUFFER_WORDS << 32, 64 << 8
# The working memory holds the state of each lane's root, and then eight buffers.
_ROOT_WORDS, _BATCH = 8 * _LANES, _LANES * _BUFFER_WORDS
WORK_WORDS = _ROOT_WORDS + _BATCH


def _begun(like: Words, parameters: tuple[int, ...]) -> list[Words]:
    return [like.filled(a ^ b) for a, b in zip_longest(_INITIAL, parameters, fillvalue=0)]


def _compressed(state: list[Words], message: list[Words], length: int, final: bool) -> list[Words]:
    """`message` is padded with zeros."""
    filled = state[0].filled
    message, v = [*message, *[filled(0)] * 16], [*state, *map(filled, _INITIAL)]
    v[12], v[14] = v[12] ^ filled(length), v[14] ^ filled(-final)
    for order in [*_SCHEDULE, *_SCHEDULE[:2]]:
        words = (message[int(digit, 16)] for digit in order)
        # First the columns of the state, as a square of four by four, and then its diagonals.
        for skew, column in product((0, 1), range(4)):
            a, b, c, d = (4 * row + (column + skew * row) % 4 for row in range(4))
            for first, second in ((32, 24), (16, 63)):
                v[a] = v[a] + next(words) + v[b]
                v[d] = (v[d] ^ v[a]).rotated_right(first)
                v[c] = v[c] + v[d]
                v[b] = (v[b] ^ v[c]).rotated_right(second)
    return [word ^ v[row] ^ v[row + 8] for row, word in enumerate(state)]


@traced
def _hash_roots(roots: Word, seed: Word, counter: Word) -> None:
    """Of eight counters, from that one."""
    key = [(seed + 8 * i).load_words(1).shuffled([0] * _LANES) for i in range(8)]
    state = _compressed(_begun(key[0], _ROOT_PARAMETERS), key, 128, False)
    counters = counter.in_lanes(_LANES) + key[0].numbered()
    for row, word in enumerate(_compressed(state, [counters], 128 + 8, True)):
        (roots + 8 * _LANES * row).store(word)


@traced
def _hash_leaves(target: Word, roots: Word, leaf: Word) -> None:
    """Each goes to its place in the buffer of its own root."""
    message = [(roots + 8 * _LANES * row).load_words(_LANES) for row in range(8)]
    state = _begun(message[0], _LEAF_PARAMETERS)
    state[1] ^= leaf.in_lanes(_LANES)
    rows = _compressed(state, message, 64, True)
    # Three perfect shuffles transpose them.
    zipped = [lane // 2 + _LANES * (lane % 2) for lane in range(2 * _LANES)]
    for _ in range(3):
        halves = zipped[:_LANES], zipped[_LANES:]
        rows = [rows[i].shuffled(half, rows[i + 4]) for i in range(4) for half in halves]
    for lane, words in enumerate(rows):
        (target + leaf * 64 + 8 * _BUFFER_WORDS * lane).store(words)


@subroutine
def _stream(target: int, seed: Array, start: int, work: Array) -> None:
    """Eight buffers of the stream, from the one that begins at the word `start`."""
    _hash_roots(work.ctypes.data, seed.ctypes.data, start // _BUFFER_WORDS)
    for leaf in range(_BUFFER_WORDS // 8):
        _hash_leaves(target, work.ctypes.data, leaf)


@subroutine
def _count_from(start: int, size: int, limit: np.uint64) -> int:
    """How many of those words are at least `limit`."""
    count = 0
    for i in range(size):
        count += int(np.uint64(read_word(start + 8 * i)) >= limit)
    return count


@kernel("void(i8[::1], i8, i8[::1], f8[:, ::1], i8[::1])")
def expand(rows: Array, size: int, seed: Array, primes: Array, work: Array) -> None:
    """Fills the rows at those addresses. `work` has room for WORK_WORDS."""
    spare, part = work.ctypes.data + 8 * _ROOT_WORDS, min(size, _BATCH)
    replacement, held, largest = len(rows) * size, -1, np.uint64(0xFFFFFFFFFFFFFFFF)
    for j in range(len(rows)):
        limit = largest - largest % np.uint64(primes[j, layout.PRIME]) - np.uint64(1)
        for done in range(0, size, part):
            start = rows[j] + 8 * done
            _stream(start if part == _BATCH else spare, seed, j * size + done, work)
            for i in range(part if part < _BATCH else 0):
                write_word(start + 8 * i, read_word(spare + 8 * i))
                held = -1
            for at in range(
                start, start + 8 * part if _count_from(start, part, limit) else start, 8
            ):
                while np.uint64(read_word(at)) >= limit:
                    if replacement // _BATCH != held:
                        held = replacement // _BATCH
                        _stream(spare, seed, held * _BATCH, work)
                    write_word(at, read_word(spare + 8 * (replacement % _BATCH)))
                    replacement += 1
            for at in range(start, start + 8 * part, 8 * WIDE):
                reduce_words(at, primes[j].ctypes.data)
