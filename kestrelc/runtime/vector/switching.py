"""Hybrid key switching and rescaling on polynomials (Han and Ki, 2020), recorded on a tape.

A key switch splits a polynomial into digits, raises each to the special primes P as well, and sums
their products with the key. That gives P times the result. Dividing by P is a step of its own, so
that several results can be summed first, and so that a rescale can share it.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from kestrelc.errors import KestrelError
from kestrelc.ir.chain import Chain, SwitchingKey
from kestrelc.runtime.vector.tape import Poly, Row, Tape, Term

Pair = tuple[Poly, Poly]


class Operand(NamedTuple):
    """A polynomial to switch, with its raised digits."""

    poly: Poly
    raised: Sequence[Poly]
    # The rest of its ciphertext, which may be P times too large already.
    added: Sequence[Poly]
    extended: bool = False


@lru_cache(maxsize=4096)
def _crt(primes: tuple[int, ...]) -> tuple[int, list[int]]:
    """A factor f and the cofactors c, such that x = sum of c[i] * (f * x modulo primes[i])."""
    modulus = math.prod(primes)
    cofactors = [modulus // prime for prime in primes]
    return pow(sum(cofactors), -1, modulus), cofactors


_inverse = lru_cache(maxsize=1 << 14)(lambda number, modulus: pow(number, -1, modulus))


class Switching:
    def __init__(self, tape: Tape, chain: Chain, keys: Iterable[SwitchingKey]) -> None:
        self.tape, self.chain = tape, chain
        self._keys = {chain.kind(key): key for key in keys}
        # Both halves of each digit of each key that is read. They are given at every playing.
        self.key_polys: dict[SwitchingKey, list[Pair]] = {}

    def _key(self, element: int, level: int) -> list[Pair]:
        key = self._keys.get(self.chain.kind(SwitchingKey(element, level)))
        if key is None or key.level < level:
            raise KestrelError(f"the program has no key for X -> X^{element} at level {level}")
        if key not in self.key_polys:
            rows, size = self.chain.extended_rows(key.level, element), self.tape.ring.size
            self.key_polys[key] = [
                (Poly(rows, size, given=True), Poly(rows, size, given=True))
                for _ in self.chain.digits(key.level, element)
            ]
        return self.key_polys[key]

    def raised_digits(self, xs: Sequence[Poly], level: int, element: int) -> list[list[Poly]]:
        """For each of `xs`. A digit lacks its own rows, which are those of x. It may be off by a
        small multiple of its modulus, which the key cancels. The key for `element` is read next."""
        tape, digits, rows = self.tape, self.chain.digits(level), self.chain.extended_rows(level)
        bases = {own: _crt(self.chain.primes[own.start : own.stop]) for own in digits}
        parts = [tape.to_coefficients(x, own, bases[own][0]) for x in xs for own in digits]

        def other_rows(own: range) -> tuple[range, range]:
            return range(rows.start, own.start), range(own.stop, rows.stop)

        converted, raised = ([tape.new(rows) for _ in parts] for _ in range(2))
        for target, part in zip(converted, parts, strict=True):
            terms = [(Row(part, j), c) for j, c in zip(part.rows, bases[part.rows][1], strict=True)]
            for side in other_rows(part.rows):
                tape.convert(target, terms, side)
        # These come last, so that each prime's rows are still in the cache for its key product.
        key = self._key(element, level)[: len(digits)]
        for i, (source, target, part) in enumerate(zip(converted, raised, parts, strict=True)):
            for side in other_rows(part.rows):
                tape.to_values(source, side, target, key[i] if i < len(key) else ())
        return [raised[at : at + len(digits)] for at in range(0, len(raised), len(digits))]

    def key_products(
        self, operands: Sequence[Operand], element: int, level: int, onto: Sequence[Pair] = ()
    ) -> list[Pair]:
        """Each is P times its operand under the key, which is read once for all of them. They are
        added `onto` earlier results if those are given.

        A rotation's key switches to the secret that its automorphism then restores.
        """
        chain, key = self.chain, self._key(element, level)
        special, digits = chain.special_rows(level, element), chain.digits(level, element)
        extended = chain.extended_rows(level, element)
        results = [*onto] or [(self.tape.new(extended), self.tape.new(extended)) for _ in operands]
        for rows in (special, *digits):
            sums: list[list[Term]] = []
            for x, half in product(operands, range(2)):
                factors = (
                    x.poly if rows is own else y for own, y in zip(digits, x.raised, strict=True)
                )
                sums.append([(y, halves[half]) for y, halves in zip(factors, key, strict=False)])
                if half < len(x.added) and (x.extended or rows is not special):
                    sums[-1].append((x.added[half], 1 if x.extended else chain.modulus(special)))
            self.tape.sums([y for pair in results for y in pair], sums, rows, element, bool(onto))
        return results

    def divided(self, polys: Sequence[Poly], dropped: Sequence[range], kept: range) -> list[Poly]:
        """Each over the product of the `dropped` primes, rounded to the nearest.

        The multiple of that product by which the conversion overflows is worked out in floating
        point, and taken off (Halevi, Polyakov and Shoup, 2019). So the only error is the rounding.
        """
        tape, modulus = self.tape, self.chain.modulus(kept)
        primes = tuple(self.chain.primes[j] for rows in dropped for j in rows)
        parts = [
            [tape.to_coefficients(x, rows, _crt(primes)[0]) for rows in dropped] for x in polys
        ]
        remainders = [[Row(part, j) for part in each for j in part.rows] for each in parts]
        weights = [-_inverse(prime, modulus) for prime in primes]
        results, factor = [], _inverse(math.prod(primes), modulus)
        for at in range(0, len(polys), 2):
            corrections = [
                tape.converted([*zip(rows, weights, strict=True)], kept, len(primes) > 1)
                for rows in remainders[at : at + 2]
            ]
            for x, correction in zip(polys[at:], corrections, strict=False):
                values = tape.to_values(correction, kept, tape.new(kept), [x])
                results.append(tape.sum([(x, factor), (values, 1)], kept))
        return results
