"""Every kernel against exact whole numbers, at the largest primes and with extreme residues."""

import math

import numpy as np
import pytest
from exact import (
    assert_same,
    centre,
    draw,
    least_root,
    played,
    poly,
    primes_below,
    transformed,
    values_of,
    whole,
)

from benchmarks.workbench import VECTOR, outline
from kestrelc.ir.chain import RELINEARIZE, SwitchingKey
from kestrelc.runtime.vector.ring import Ring
from kestrelc.runtime.vector.switching import Operand, Switching
from kestrelc.runtime.vector.tape import Row, Tape

KINDS = ["random", "high", "low", "mixed"]
N = 1024
# The largest prime on each path of the transform, and small ones.
PRIMES = [primes_below(bits, 1, N)[0] for bits in (50, 49, 48, 40, 22)]
ALL = range(len(PRIMES))


def drawn(rng, kind, size=N, primes=PRIMES):
    return [draw(rng, prime, size, kind) for prime in primes]


def test_the_reference_transform_evaluates_the_polynomial():
    prime, x = PRIMES[0], draw(np.random.default_rng(0), PRIMES[0], 64, "random")
    root = least_root(prime, 64)
    for i, value in enumerate(transformed(x, prime, root)):
        point = pow(root, 2 * int(f"{i:06b}"[::-1], 2) + 1, prime)
        assert value == sum(c * point**k for k, c in enumerate(x)) % prime


@pytest.mark.parametrize("bits", range(7, 18))
def test_transforms_of_every_size(bits):
    size, rng = 1 << bits, np.random.default_rng(bits)
    primes = [primes_below(width, 1, size)[0] for width in (50, 48)][bits % 2 * (bits > 14) :]
    rows = range(len(primes))
    for kind in KINDS if bits < 14 else ["mixed"]:
        tape, x = Tape(Ring(size, primes)), drawn(rng, kind, size, primes)
        # Extreme residues go into each direction, and the other is checked by coming back.
        forward, extreme = poly(x, primes), poly(x, primes)
        tape.to_values(forward, rows)
        there_and_back, back_and_there = (
            tape.to_coefficients(y, rows, -7) for y in (forward, extreme)
        )
        tape.to_values(back_and_there, rows)
        found = played(tape, forward, there_and_back, back_and_there)
        assert_same(
            found[0], [values_of(y, [q])[0] for y, q in zip(x, primes, strict=True)], primes
        )
        for each in found[1:]:
            assert_same(each, [-7 * y for y in x], primes)


@pytest.mark.parametrize("size", [64, 128, 256, 512])
def test_a_short_polynomial_has_the_values_of_its_long_form(size):
    x, tape = draw(np.random.default_rng(size), 2**50, size, "random"), Tape(Ring(N, PRIMES))
    (found,) = played(
        tape, tape.to_values(tape.converted([(Row(poly([x], [2**50]), 0), 1)], ALL), ALL)
    )
    spread = np.zeros(N, object)
    spread[:: N // size] = x
    assert_same(found.repeat(N // size, 1), values_of(spread, PRIMES), PRIMES)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("terms", [0, 1, 7, 8, 9, 16, 17, 70])
def test_sums_of_products(terms, kind):
    """The weights are full rows, rows of every shorter length, and numbers."""
    rng, tape = np.random.default_rng(terms), Tape(Ring(N, PRIMES))
    recorded, exact = [], [np.zeros(N, object) for _ in PRIMES]
    for term in range(terms):
        x, shift = drawn(rng, kind), (term + terms) % 9
        if shift == 8:
            # It is (q - 1) / 2 under every prime.
            weight = math.prod(PRIMES) // 2
            weights = [weight] * len(PRIMES)
        else:
            rows = drawn(rng, "high" if kind == "low" else kind, N >> shift)
            weight, weights = poly(rows, PRIMES), [row.repeat(1 << shift) for row in rows]
        recorded.append((poly(x, PRIMES), weight))
        exact = [total + a * b for total, a, b in zip(exact, x, weights, strict=True)]
    assert_same(*played(tape, tape.sum(recorded, ALL), threads=1 + terms % 3), exact, PRIMES)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [1, 2, 8, 9, 20])
def test_conversions_from_the_largest_primes(count, kind):
    rng, sources = np.random.default_rng(count), primes_below(50, count + 1, N)[1:]
    tape, x = Tape(Ring(N, [*PRIMES, *sources])), drawn(rng, kind, primes=sources)
    given, target = poly(x, sources, len(PRIMES)), tape.new(ALL)
    weights = draw(rng, math.prod(PRIMES), count, "high" if kind == "low" else kind)
    tape.convert(
        target, [(Row(given, j), w) for j, w in zip(given.rows, weights, strict=True)], ALL
    )
    exact = sum(row * weight for row, weight in zip(x, weights, strict=True))
    assert_same(*played(tape, target), [exact] * len(PRIMES), PRIMES)


def substituted(coefficients, element):
    size, result = len(coefficients), np.zeros(len(coefficients), object)
    for k, coefficient in enumerate(coefficients):
        result[k * element % size] = coefficient * (-1) ** (k * element // size % 2)
    return result


@pytest.mark.parametrize("element", [3, 5, 7, 9, 625, N + 1, 2 * N - 3, 2 * N - 1])
def test_automorphisms(element):
    x, tape = draw(np.random.default_rng(element), 2**200, N, "random"), Tape(Ring(N, PRIMES))
    once, twice, terms = tape.new(ALL), tape.new(ALL), [(poly(values_of(x, PRIMES), PRIMES), 1)]
    tape.sums([once, twice], [terms, terms], ALL, element)
    tape.sums([twice], [terms], ALL, element, adds=True)
    for times, found in enumerate(played(tape, once, twice), 1):
        assert_same(found, values_of(times * substituted(x, element), PRIMES), PRIMES)


CHAINS = {
    "largest primes": VECTOR.sized(outline(N, 5, 50, 50), 3),
    "mixed sizes": VECTOR.sized(outline(N, 6, 27, 50), 2),
    "two primes a level": VECTOR.sized(outline(N, 3, 59, 60), 2),
}
EVERY_LEVEL = [(name, level) for name, p in CHAINS.items() for level in range(p.levels + 1)]


@pytest.mark.parametrize(("name", "level"), EVERY_LEVEL)
def test_division_rounds_to_the_nearest_at_every_level(name, level):
    chain, rng = CHAINS[name].chain, np.random.default_rng(level)
    rows, special = chain.extended_rows(level), chain.special_rows(level)
    primes, kept = chain.primes[rows.start : rows.stop], chain.rows(max(level - 1, 0))
    top = range(kept.stop, rows.stop)
    for dropped in [[special], *([[top], [top, special]] if level else [])]:
        divisor = math.prod(map(chain.modulus, dropped))
        # Remainders run to within a billionth of a half, and quotients over the whole modulus.
        remainders = draw(rng, divisor - divisor // 10**9, N, "mixed") // whole(
            rng.integers(1, 4, N)
        )
        quotients = draw(rng, chain.modulus(rows) // divisor, N, "random")
        tape, x = Tape(Ring(N, chain.primes)), quotients * divisor + remainders
        given = poly(values_of(x, primes), primes, rows.start)
        (found,) = played(tape, *Switching(tape, chain, ()).divided([given], dropped, kept))
        own = chain.primes[kept.start : kept.stop]
        assert_same(found, values_of(quotients, own), own)


@pytest.mark.parametrize(("name", "level"), EVERY_LEVEL)
def test_the_product_with_a_key_at_every_level(name, level):
    chain, rng, kind = CHAINS[name].chain, np.random.default_rng(level), KINDS[level % 4]
    tape, rows = Tape(Ring(N, chain.primes)), chain.extended_rows(level)
    primes, modulus = chain.primes[rows.start : rows.stop], chain.modulus(chain.rows(level))
    switching, x = (
        Switching(tape, chain, [SwitchingKey(RELINEARIZE, level)]),
        draw(rng, modulus, N, kind),
    )
    given = poly(values_of(x, primes), primes, rows.start)
    (raised,) = switching.raised_digits([given], level, RELINEARIZE)
    (results,) = switching.key_products([Operand(given, raised, [given])], RELINEARIZE, level)

    special = chain.modulus(chain.special_rows(level))
    exact = [np.array(values_of(x * special, primes)), 0]
    (key,) = switching.key_polys.values()
    for digit, halves in zip(chain.digits(level), key, strict=True):
        factors = [(q, chain.modulus(digit) // q) for q in chain.primes[digit.start : digit.stop]]
        lifted = sum(centre(x * pow(rest, -1, q), q) * rest for q, rest in factors)
        for i, half in enumerate(halves):
            residues = drawn(rng, kind, primes=primes)
            half.memory, half.given = poly(residues, primes).memory, False
            exact[i] = exact[i] + np.array(values_of(lifted, primes)) * np.array(residues)
    for found, wanted in zip(played(tape, *results), exact, strict=True):
        assert_same(found, wanted, primes)


def test_an_operand_without_the_rows_never_reaches_a_kernel():
    tape = Tape(Ring(N, PRIMES))
    total = tape.sum([(poly(drawn(np.random.default_rng(0), "high")[:2], PRIMES[:2]), 1)], ALL)
    with pytest.raises(ValueError, match="primes that its operand lacks"):
        played(tape, total)
