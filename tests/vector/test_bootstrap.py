"""Bootstraps under real encryption."""

import numpy as np
import pytest

from benchmarks.workbench import VECTOR, Workbench, outline
from kestrelc.ir.chain import TO_SPARSE
from kestrelc.ir.security import SECURE_BITS, log_qp
from kestrelc.ir.spec import refreshed_level
from kestrelc.runtime.vector.bootstrap import Bootstrap
from kestrelc.targets.target import KeyDemand
from kestrelc.targets.vector import bootstrap_outline


def inputs(slots):
    uniform = np.random.default_rng(slots).uniform(-1, 1, 2 * slots).view(complex)
    return [uniform, np.full(slots, 1 - 1j), np.eye(1, slots, 3)[0] * 1j]


def errors(bench, cases, shrink=0, grow=0, real=False):
    p = bench.p
    bootstrap, level = Bootstrap(bench.he, p, p.slots), p.bootstrapping.input_level
    results = [bootstrap(bench.encrypt(x * 2.0**shrink, level), shrink, grow, real) for x in cases]
    assert {x.level for x in results} == {refreshed_level(p)}
    found = zip(bench.run(*results), cases, strict=True)
    return [np.abs((y / 2.0**grow - (x.real if real else x)).view(float)).max() for y, x in found]


@pytest.mark.parametrize(
    ("slots", "scale_bits", "input_level"),
    [(1024, 40, 2), (1024, 45, 3), (128, 36, 2), (16, 45, 2)],
)
def test_every_form_keeps_to_the_model(slots, scale_bits, input_level):
    p = bootstrap_outline(outline(2048, slots=slots), scale_bits, 3, input_level)
    bench, bound, most = Workbench(p), 5 * VECTOR.bootstrap_noise(p), VECTOR.largest_shrink(p)
    assert most >= 12
    for shrink, grow, real in ((0, 0, False), (1, 0, True), (most, most - 1, False)):
        found = errors(bench, inputs(slots), shrink, grow, real)
        assert bound / 8 < max(found) < bound


def test_the_simulator_knows_what_happens_out_of_range():
    bench = Workbench(p := bootstrap_outline(outline(1024), 40, 3))
    x = np.linspace(-100, 100, 1024).view(complex)
    (found,) = bench.run(Bootstrap(bench.he, p, p.slots)(bench.encrypt(x, 2), 0, 0, False))
    assert np.abs(found - VECTOR.bootstrapped(p, x)).max() < 1e-4 < np.abs(found - x).max()


def test_a_bootstrap_of_all_the_slots_at_128_bits():
    p = bootstrap_outline(outline(1 << 16), 40, 2)
    assert (p.security_bits, p.slots) == (128, 32768) and log_qp(p) <= SECURE_BITS[1 << 16]
    assert max(errors(Workbench(p), inputs(p.slots)[:2])) < 5 * VECTOR.bootstrap_noise(p) < 2.0**-20


def test_the_longest_secure_chain():
    p = bootstrap_outline(outline(1 << 16), 40, 18)
    assert refreshed_level(p) - p.bootstrapping.input_level == 18
    assert np.log2(np.array(p.chain.primes, float)).sum() <= 1747
    nothing = KeyDemand(0, frozenset())
    assert VECTOR.key_bytes(p, nothing).sent < 2e9
    (sparse,) = (key for key in VECTOR.keys(p, nothing) if key.element == TO_SPARSE)
    assert p.chain.modulus(p.chain.extended_rows(sparse.level, TO_SPARSE)) < 2**100
