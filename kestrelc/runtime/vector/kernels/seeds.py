"""Expands the public seed of a ciphertext into its uniform half, bit for bit as SEAL does.

SEAL's stream is BLAKE2Xb (Aumasson, Neves, Wilcox-O'Hearn and Winnerlein, 2016), keyed with the
seed, of a counter, 4,096 bytes at a time. It gives one word for each residue, and then the
replacements for words that would bias one. Eight hashes run side by side, one in each lane.
"""

from math import isqrt

import numpy as np

from kestrelc.ir.tensor import Array
from kestrelc.runtime.vector import layout
from kestrelc.runtime.vector.kernels.compiling import kernel, subroutine
from kestrelc.runtime.vector.kernels.modular import reduce_words
from kestrelc.runtime.vector.kernels.simd import WIDE, Word, read_word, traced, write_word

_LANES, _BUFFER_WORDS = 8, 512
# BLAKE2b's constants (RFC 7693). The initial words are the fractions of square roots of primes.
_INITIAL = [isqrt(prime << 128) % 2**64 for prime in (2, 3, 5, 7, 11, 13, 17, 19)]
_SCHEDULE = (
    "0123456789abcdef ea489fd61c02b753 b8c052fdae367194 7931dcbe265a40f8 905724afe1bc683d"
    " 2c6a0b834d75fe19 c51fed4a0763928b db7ec13950f4862a 6fe9b308c2d714a5 a2847615fb9e3cd0"
).split()
_SIGNED_INITIAL = np.array(_INITIAL, np.uint64).view(np.int64)
# The first three words of the parameter blocks, with the length of the output in the second.
_ROOT_PARAMETERS = np.array([0x01014040, 8 * _BUFFER_WORDS << 32, 0])
_LEAF_PARAMETERS = np.array([64 << 32 | 64, 8 * _BUFFER_WORDS << 32, 64 << 8])
# Rows of the working memory, each of one word for each lane.
_STATE, _MESSAGE, _ENDING, _SPARE, WORK_ROWS = 0, 8, 24, 26, 26 + _BUFFER_WORDS


@traced
def _compress(work: Word) -> None:
    rows = [(work + 8 * _LANES * row).load_words(_LANES) for row in range(_SPARE)]
    state, message, (length, final) = rows[:_MESSAGE], rows[_MESSAGE:_ENDING], rows[_ENDING:]
    v = [*state, *map(length.filled, _INITIAL)]
    v[12], v[14] = v[12] ^ length, v[14] ^ final
    for order in [*_SCHEDULE, *_SCHEDULE[:2]]:
        words = (message[int(digit, 16)] for digit in order)
        # First the columns of the state, as a square of four by four, and then its diagonals.
        for skew, column in ((skew, column) for skew in (0, 1) for column in range(4)):
            a, b, c, d = (4 * row + (column + skew * row) % 4 for row in range(4))
            for first, second in ((32, 24), (16, 63)):
                v[a] = v[a] + next(words) + v[b]
                v[d] = (v[d] ^ v[a]).rotated_right(first)
                v[c] = v[c] + v[d]
                v[b] = (v[b] ^ v[c]).rotated_right(second)
    for row, word in enumerate(state):
        (work + 8 * _LANES * row).store(word ^ v[row] ^ v[row + 8])


@subroutine
def _fill(work: Array, row: int, word: int) -> None:
    for lane in range(_LANES):
        work[_LANES * row + lane] = word


@subroutine
def _begin(work: Array, parameters: Array, length: int, final: int) -> None:
    for row in range(8):
        _fill(work, _STATE + row, _SIGNED_INITIAL[row] ^ (parameters[row] if row < 3 else 0))
    _fill(work, _ENDING, length)
    _fill(work, _ENDING + 1, final)


@subroutine
def _stream(target: int, seed: Array, counter: int, work: Array) -> None:
    """Eight buffers of the stream, from the one numbered `counter`."""
    _begin(work, _ROOT_PARAMETERS, 128, 0)
    for row in range(16):
        _fill(work, _MESSAGE + row, seed[row] if row < 8 else 0)
    _compress(work.ctypes.data)
    for at in range(_LANES * 8):
        work[_LANES * _MESSAGE + at] = counter + at if at < _LANES else 0
    _fill(work, _ENDING, 128 + 8)
    _fill(work, _ENDING + 1, -1)
    _compress(work.ctypes.data)
    for at in range(_LANES * 8):
        work[_LANES * _MESSAGE + at] = work[at]
    for leaf in range(_BUFFER_WORDS // 8):
        _begin(work, _LEAF_PARAMETERS, 64, -1)
        for lane in range(_LANES):
            work[_LANES + lane] ^= leaf
        _compress(work.ctypes.data)
        for lane in range(_LANES):
            for row in range(8):
                at = target + 8 * (_BUFFER_WORDS * lane + 8 * leaf + row)
                write_word(at, work[_LANES * row + lane])


@kernel("void(i8[::1], i8, i8[::1], f8[:, ::1], i8[::1])")
def expand(rows: Array, size: int, seed: Array, primes: Array, work: Array) -> None:
    """Fills the rows at those addresses. `work` has room for 8 * WORK_ROWS words."""
    batch, spare = _LANES * _BUFFER_WORDS, work.ctypes.data + 8 * _LANES * _SPARE
    replacement, held = len(rows) * size, -1
    for j in range(len(rows)):
        for start in range(0, size, batch):
            if size < batch:
                held = -1
                _stream(spare, seed, j * size // _BUFFER_WORDS, work)
                for i in range(size):
                    write_word(rows[j] + 8 * i, read_word(spare + 8 * i))
            else:
                _stream(rows[j] + 8 * start, seed, (j * size + start) // _BUFFER_WORDS, work)
        largest = np.uint64(0xFFFFFFFFFFFFFFFF)
        limit = largest - largest % np.uint64(primes[j, layout.PRIME]) - np.uint64(1)
        for at in range(rows[j], rows[j] + 8 * size, 8):
            while np.uint64(read_word(at)) >= limit:
                if replacement // batch != held:
                    held = replacement // batch
                    _stream(spare, seed, _LANES * held, work)
                write_word(at, read_word(spare + 8 * (replacement % batch)))
                replacement += 1
        for at in range(rows[j], rows[j] + 8 * size, 8 * WIDE):
            reduce_words(at, primes.ctypes.data + 8 * layout.RECORD_WORDS * j)
