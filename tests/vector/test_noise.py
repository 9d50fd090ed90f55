"""The noise that the target states, against the engine under real encryption."""

import numpy as np
import pytest

from benchmarks.workbench import VECTOR, Workbench, outline
from kestrelc.ir.chain import RELINEARIZE, SwitchingKey, galois_element
from kestrelc.passes.schedule.noise_budget import LONG_TAIL, SHORT_TAIL, UNMIXED_TAIL
from kestrelc.runtime.vector.arithmetic import Combination
from kestrelc.runtime.vector.plaintexts import Plain

N, LEVEL, BITS = 4096, 5, 36
SCALE, STEPS = 2.0**BITS, (1, 2, 3)
RANDOM = np.random.default_rng(0).uniform(-1, 1, N).view(complex)
INPUTS = {
    "random": RANDOM,
    "constant": np.full(N // 2, 0.75 + 0j),
    "sparse": np.eye(1, N // 2, 7)[0] + 0j,
    # Every coefficient of its polynomial is below half a unit.
    "tiny and sparse": np.eye(1, N // 2, 7)[0] * 0.24 * N / SCALE + 0j,
}


@pytest.fixture(scope="module", params=[(1, N // 2), (2, N // 2), (5, N // 2), (2, 512)], ids=str)
def bench(request):
    special, slots = request.param
    elements = [RELINEARIZE, 2 * N - 1, *(galois_element(step, N) for step in STEPS)]
    p = VECTOR.sized(outline(N, LEVEL, BITS, BITS + 4, slots), special)
    return Workbench(p, [SwitchingKey(x, level) for x in elements for level in (1, LEVEL)])


@pytest.fixture(params=INPUTS)
def values(request, bench):
    return INPUTS[request.param][: bench.p.slots]


def assert_modelled(error, deviation, tail, least=0.7):
    """The model is neither exceeded nor much too large, and no slot stands out."""
    assert least < error.view(float).std() / deviation < 1.15
    # A long tail is Laplace's, so among all the slots of this file one or two do pass it.
    sizes = np.sort(np.abs(error.view(float))) / deviation
    assert sizes[-3 if tail == LONG_TAIL else -1] < 1.25 * tail
    assert sizes[-1] < UNMIXED_TAIL


def test_encryption(bench, values):
    (found,) = bench.run(bench.encrypt(values, LEVEL))
    assert_modelled(found - values, VECTOR.noise(bench.p).fresh, SHORT_TAIL)


def test_a_cleartext_operand(bench, values):
    """A sum with it shows its rounding alone."""
    x, plain = bench.encrypt(RANDOM[: len(values)], LEVEL), Plain.of(values, SCALE)
    before, after = bench.run(x, *bench.he.combine(LEVEL, [Combination([(x, 1)], [], [plain])]))
    assert_modelled(after - before - values, VECTOR.noise(bench.p).encoding, SHORT_TAIL, least=-1)


@pytest.mark.parametrize("level", [1, LEVEL])
def test_rotations_and_conjugates(bench, values, level):
    x, elements = bench.encrypt(values, level), [galois_element(step, N) for step in STEPS]
    *turned, mirrored = bench.he.automorphisms([x], level, [*elements, 2 * N - 1])
    total = bench.he.sum(level, (x, 1), (bench.he.automorphism_sums([x], level, elements)[0], 1))
    before, *found = bench.run(x, turned[0], mirrored, total)
    exact = np.roll(before, -1), before.conj(), sum(np.roll(before, -step) for step in (0, *STEPS))
    # The planner charges a sum of rotations once for each of them.
    for slots, wanted, count in zip(found, exact, (1, 1, len(STEPS)), strict=True):
        deviation = VECTOR.noise(bench.p).key_switch * count**0.5
        assert_modelled(slots - wanted, deviation, LONG_TAIL, least=0.7 / count**0.5)


@pytest.mark.parametrize("level", [1, LEVEL])
def test_rescales_alone_and_with_a_key_switch(bench, values, level):
    he, x, p = bench.he, bench.encrypt(values, level), bench.p
    weighted = he.rescaled(he.sum(level, (x, p.primes[level])), level)
    halved = he.rescaled(he.sum(level, (x, p.primes[level] // 2 + 12345678)), level)
    (square,) = he.combine(level, [Combination(products=[(x, x)])])
    before, same, *found = bench.run(
        x, weighted, halved, he.rescaled(he.relinearized([square], level)[0], level)
    )
    assert np.abs(same - before).max() < 1e-14
    exact = before * (p.primes[level] // 2 + 12345678), before**2 * SCALE
    for slots, wanted in zip(found, exact, strict=True):
        assert_modelled(slots - wanted / p.primes[level], VECTOR.noise(p).rescale, LONG_TAIL)
