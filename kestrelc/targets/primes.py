"""Primes that are 1 modulo twice the ring, as the number-theoretic transform needs."""

from collections.abc import Collection, Iterator
from functools import cache
from itertools import count, islice

import gmpy2

MIN_SCALE_BITS, MAX_SCALE_BITS, MAX_FIRST_BITS = 22, 59, 60


def least_scale_bits(ring_dim: int, levels: int) -> int:
    """There must be enough primes close to the scale."""
    return max(MIN_SCALE_BITS, (ring_dim * (levels + 1)).bit_length() + 8)


def suit_ring(primes: Collection[int], ring_dim: int, bits: int) -> bool:
    """Whether they are distinct primes of at most that size, with the roots that the ring needs."""
    return len(set(primes)) == len(primes) and all(
        1 < x < 1 << bits and x % (2 * ring_dim) == 1 and gmpy2.is_prime(x) for x in primes
    )


def _beside(ring_dim: int, bits: int, direction: int) -> Iterator[int]:
    step = 2 * ring_dim * direction
    return filter(gmpy2.is_prime, count((1 << bits) + 1 + min(step, 0), step))


@cache
def _nearest_below(ring_dim: int, bits: int, how_many: int) -> tuple[int, ...]:
    return tuple(islice(_beside(ring_dim, bits, -1), how_many))


def below(ring_dim: int, bits: int, how_many: int, taken: Collection[int] = ()) -> list[int]:
    """The largest primes under 2^bits that are not `taken`."""
    rivals = sum(prime.bit_length() == bits for prime in taken)
    return [x for x in _nearest_below(ring_dim, bits, how_many + rivals) if x not in taken][
        :how_many
    ]


@cache
def around(ring_dim: int, bits: int, how_many: int) -> tuple[int, ...]:
    """Alternately just above and just below 2^bits, ending with the nearest, as OpenFHE's do."""
    sides = _beside(ring_dim, bits, 1), _beside(ring_dim, bits, -1)
    return tuple([next(sides[index % 2]) for index in range(how_many)][::-1])


@cache
def _pairs_by_nearness(ring_dim: int, bits: int) -> list[tuple[int, int]]:
    step, pairs = 2 * ring_dim, []
    first = (1 << min(bits // 2 - 3, 22)) // step * step + step + 1
    for small in islice(filter(gmpy2.is_prime, range(first, 1 << bits // 2, step)), 4096):
        ideal = round((1 << bits) / small / step) * step + 1
        nearby = (ideal + step * k * sign for k in count() for sign in (1, -1))
        pairs.append((small, next(filter(gmpy2.is_prime, nearby))))
    return sorted(pairs, key=lambda pair: abs(pair[0] * pair[1] - (1 << bits)))


def paired(
    ring_dim: int, bits: int, how_many: int, taken: Collection[int] = ()
) -> list[tuple[int, ...]]:
    """Pairs whose products are close to 2^bits, ending with the closest. There may be too few."""
    used, found = set(taken), list[tuple[int, ...]]()
    for pair in _pairs_by_nearness(ring_dim, bits):
        if len(found) < how_many and len({*pair} - used) == 2:
            used.update(pair)
            found.insert(0, pair)
    return found
