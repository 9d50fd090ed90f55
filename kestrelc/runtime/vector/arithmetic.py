"""CKKS operations on ciphertexts, as a few fused calls that are recorded on a tape."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kestrelc.ir.chain import FROM_SPARSE, RELINEARIZE, TO_SPARSE, Chain, SwitchingKey
from kestrelc.runtime.vector.plaintexts import Plain, Plaintexts
from kestrelc.runtime.vector.ring import Ring
from kestrelc.runtime.vector.switching import Operand, Pair, Switching
from kestrelc.runtime.vector.tape import Poly, Row, Tape, Term

# X^(N/2), which multiplies every slot by i and adds no noise.
TIMES_I = Plain.of(np.array([1j]), 1)
# How many sums and how many of their terms are taken at a time, so that the weights stay in the
# cache: if those are long and must be derived, and otherwise.
_LONG_TILE, _TILE = (3, 2), (32, 32)


@dataclass(frozen=True, eq=False)
class Cipher:
    """Two polynomials, or three until a product is relinearised. They may have rows to spare.

    One that is `extended` has rows for the special primes too, and is their product times too
    large. It can be summed, weighted, rotated and rescaled as it is, but only at its own level.
    """

    polys: tuple[Poly, ...]
    level: int
    extended: bool = False


@dataclass
class Combination:
    """A sum of weighted ciphertexts, products of ciphertexts, and cleartext."""

    terms: list[tuple[Cipher, int | Plain]] = field(default_factory=list)
    products: list[tuple[Cipher, Cipher]] = field(default_factory=list)
    offsets: list[int | Plain] = field(default_factory=list)


class Arithmetic:
    def __init__(
        self, ring_dim: int, chain: Chain, keys: Iterable[SwitchingKey], cache_bytes: float
    ) -> None:
        ring = Ring(ring_dim, chain.primes)
        self.chain, self.tape = chain, Tape(ring)
        self.switching = Switching(self.tape, chain, keys)
        self.plaintexts = Plaintexts(ring, cache_bytes)
        every = len(chain.primes)
        self._ones = Poly(
            range(every), ring_dim, np.broadcast_to(np.ones(ring_dim), (every, ring_dim))
        )

    def given(self, level: int) -> Cipher:
        """One whose rows are named each time that the tape is played."""
        rows, size = self.chain.rows(level), self.tape.ring.size
        return Cipher((Poly(rows, size, given=True), Poly(rows, size, given=True)), level)

    def copy(self, x: Cipher, target: Cipher) -> None:
        assert not x.extended
        sums = [[(poly, 1)] for poly in x.polys]
        self.tape.sums(target.polys, sums, self.chain.rows(target.level))

    def combine(self, level: int, combinations: Sequence[Combination]) -> list[Cipher]:
        """Several at once read the operands that they share only once.

        Each is reduced once. They are all extended if an operand is, and then have no products.
        """
        extended = any(x.extended for c in combinations for x, _ in c.terms)
        rows = self.chain.extended_rows(level) if extended else self.chain.rows(level)
        weights = (by for c in combinations for _, by in c.terms if isinstance(by, Plain))
        derived = [by for by in weights if not self.plaintexts.kept(by, rows)]
        long = sum(by.is_long(self.tape.ring.size) for by in derived) > math.prod(_LONG_TILE)
        sums, terms = _LONG_TILE if long else _TILE
        groups = (combinations[at : at + sums] for at in range(0, len(combinations), sums))
        return [result for group in groups for result in self._tiled(level, group, terms)]

    def _tiled(self, level: int, group: Sequence[Combination], terms: int) -> list[Cipher]:
        totals = self._combined(level, [replace(c, terms=c.terms[:terms]) for c in group])
        for at in range(terms, max(len(c.terms) for c in group), terms):
            parts = zip(group, totals, strict=True)
            totals = self._combined(
                level, [Combination([(x, 1), *c.terms[at : at + terms]]) for c, x in parts]
            )
        return totals

    def _combined(self, level: int, combinations: Sequence[Combination]) -> list[Cipher]:
        chain, operands = self.chain, {x: x for c in combinations for x, _ in c.terms}
        extended = any(x.extended for x in operands)
        assert all(x.level == level if x.extended else x.level >= level for x in operands)
        rows = chain.extended_rows(level) if extended else chain.rows(level)
        lift = chain.modulus(chain.special_rows(level)) if extended else 1
        ones, plains = self._ones, dict[Plain, Poly]()
        for c in combinations:
            for x, weight in [*c.terms, *((None, offset) for offset in c.offsets)]:
                if not isinstance(weight, Plain):
                    continue
                if weight not in plains:
                    plains[weight] = self.plaintexts.values(
                        self.tape, weight, rows, x.polys if x and x.extended == extended else ()
                    )
                if extended and x is None and ones is self._ones:
                    ones = self.tape.sum([(ones, lift)], rows)
                elif extended and x and not operands[x].extended:
                    operands[x] = self._lifted(x, level)

        results, sums = [], list[list[Term]]()
        for c in combinations:
            size = 3 if c.products else max(len(x.polys) for x, _ in c.terms)
            assert size == 2 or not extended
            own: list[list[Term]] = [[] for _ in range(size)]
            for x, weight in c.terms:
                x = operands[x]
                by = (
                    plains[weight]
                    if isinstance(weight, Plain)
                    else weight * (1 if x.extended else lift)
                )
                for terms, poly in zip(own, x.polys, strict=False):
                    terms.append((poly, by))
            for x, y in c.products:
                assert not (x.extended or y.extended) and len(x.polys) == len(y.polys) == 2
                for i, j in ((0, 0), (0, 1), (1, 0), (1, 1)):
                    own[i + j].append((x.polys[i], y.polys[j]))
            own[0] += [
                (ones, plains[by]) if isinstance(by, Plain) else (self._ones, by * lift)
                for by in c.offsets
            ]
            sums += own
            results.append(Cipher(tuple(self.tape.new(rows) for _ in own), level, extended))
        targets = [poly for result in results for poly in result.polys]
        self.tape.sums(targets, sums, chain.rows(level))
        if extended:
            # The other terms are multiples of the special primes.
            wide = {poly for x in operands.values() if x.extended for poly in x.polys}
            sums = [[term for term in terms if term[0] in wide] for terms in sums]
            self.tape.sums(targets, sums, chain.special_rows(level))
        return results

    def sum(self, level: int, *terms: tuple[Cipher, int | Plain]) -> Cipher:
        return self.combine(level, [Combination(list(terms))])[0]

    def _lifted(self, x: Cipher, level: int) -> Cipher:
        special = self.chain.special_rows(level)
        polys = tuple(self.tape.new(self.chain.extended_rows(level)) for _ in x.polys)
        sums = [[(poly, self.chain.modulus(special))] for poly in x.polys]
        self.tape.sums(polys, sums, self.chain.rows(level))
        self.tape.sums(polys, [[] for _ in polys], special)
        return Cipher(polys, level, True)

    def relinearized(self, xs: Sequence[Cipher], level: int) -> list[Cipher]:
        """Extended. Ciphertexts that are switched together share one reading of each key."""
        raised = self.switching.raised_digits([x.polys[2] for x in xs], level, RELINEARIZE)
        operands = [
            Operand(x.polys[2], digits, x.polys[:2]) for x, digits in zip(xs, raised, strict=True)
        ]
        return [
            Cipher(pair, level, True)
            for pair in self.switching.key_products(operands, RELINEARIZE, level)
        ]

    def _hoisted(self, xs: Sequence[Cipher], level: int, element: int) -> list[Operand]:
        assert all(len(x.polys) == 2 and (x.level == level or not x.extended) for x in xs)
        lowered = iter(self.lowered([replace(x, polys=x.polys[1:]) for x in xs if x.extended]))
        masks = [(next(lowered) if x.extended else x).polys[-1] for x in xs]
        parts = zip(xs, masks, self.switching.raised_digits(masks, level, element), strict=True)
        return [Operand(mask, raised, x.polys[:1], x.extended) for x, mask, raised in parts]

    def automorphisms(
        self, xs: Sequence[Cipher], level: int, elements: Sequence[int]
    ) -> list[Cipher]:
        """Extended rotations or conjugates: all those of the first of `xs`, then of the next.

        They share the raising of digits (hoisting).
        """
        operands = self._hoisted(xs, level, elements[0])
        by_key = [self.switching.key_products(operands, element, level) for element in elements]
        return [Cipher(pair, level, True) for own in zip(*by_key, strict=True) for pair in own]

    def automorphism_sums(
        self, xs: Sequence[Cipher], level: int, elements: Sequence[int]
    ) -> list[Cipher]:
        """For each of `xs`, the sum of those."""
        operands, totals = self._hoisted(xs, level, elements[0]), list[Pair]()
        for element in elements:
            totals = self.switching.key_products(operands, element, level, totals)
        return [Cipher(pair, level, True) for pair in totals]

    def lowered(self, xs: Sequence[Cipher]) -> list[Cipher]:
        """Extended ciphertexts of one level, divided by the special primes."""
        if not xs:
            return []
        level, polys = xs[0].level, [poly for x in xs for poly in x.polys]
        divided = iter(
            self.switching.divided(polys, [self.chain.special_rows(level)], self.chain.rows(level))
        )
        return [Cipher(tuple(next(divided) for _ in x.polys), level) for x in xs]

    def rescaled(self, x: Cipher, level: int) -> Cipher:
        """Divided by the primes of `level`, and by the special primes in the same step."""
        assert level > 0 and (x.level == level or not x.extended)
        kept = self.chain.rows(level - 1)
        dropped = [range(kept.stop, self.chain.rows(level).stop)]
        dropped += [self.chain.special_rows(level)] * x.extended
        return Cipher(tuple(self.switching.divided(x.polys, dropped, kept)), level - 1)

    def modulus_raised(self, x: Cipher, level: int) -> Cipher:
        """x, read at level 0, plus q0 times a polynomial of small whole numbers.

        They are small because the raising is done under a sparse secret (Bossuat,
        Troncoso-Pastoriza and Hubaux, 2022).
        """
        chain, tape, (first,) = self.chain, self.tape, self.chain.rows(0)

        def raised(poly: Poly, rows: range) -> Poly:
            return tape.to_values(tape.converted([(Row(poly, first), 1)], rows), rows)

        def switched(body: Poly, mask: Poly, element: int, to: int) -> list[Poly]:
            (pair,) = self.switching.key_products([Operand(mask, [mask], [body])], element, to)
            return self.switching.divided(pair, [chain.special_rows(to, element)], chain.rows(to))

        body, mask = x.polys
        mask = raised(tape.to_coefficients(mask, chain.rows(0)), chain.extended_rows(0, TO_SPARSE))
        body, mask = (
            tape.to_coefficients(y, chain.rows(0)) for y in switched(body, mask, TO_SPARSE, 0)
        )
        # The raised mask is below q0, so it needs no digits.
        body, mask = (
            raised(body, chain.rows(level)),
            raised(mask, chain.extended_rows(level, FROM_SPARSE)),
        )
        return Cipher(tuple(switched(body, mask, FROM_SPARSE, level)), level)
