"""A bootstrap's transforms between slots and coefficients, as sparse linear maps.

With w[k] = c[k] + i c[k + n], the slots are the butterflies of a Fourier transform applied to w in
bit-reversed order (Chen, Chillotti and Song, 2019). The order cancels between the two directions.
"""

import numpy as np

from kestrelc.ir.chain import galois_element
from kestrelc.ir.tensor import Array
from kestrelc.runtime.vector.arithmetic import Arithmetic, Cipher, Combination
from kestrelc.runtime.vector.plaintexts import Plain
from kestrelc.runtime.vector.slots import root_exponents
from kestrelc.targets.vector_bootstrap import Stage

# Slot p of the result is the sum over offsets of diagonal[p] * x[p + offset].
Diagonals = dict[int, Array]


def _butterflies(bit: int, period: int, inverse: bool) -> Diagonals:
    """Unitary."""
    half = 1 << bit
    roots, ones = np.exp(1j * np.pi * root_exponents(2 * half)[:half] / (4 * half)), np.ones(half)
    halves: dict[int, tuple[Array, Array]]
    if inverse:
        halves = {0: (ones, -roots.conj()), half: (ones, 0 * ones), -half: (0 * ones, roots.conj())}
    else:
        halves = {0: (ones, -roots), half: (roots, 0 * ones), -half: (0 * ones, ones)}
    return {at: np.resize(np.concatenate(x), period) / np.sqrt(2) for at, x in halves.items()}


def _product(stage: Stage, inverse: bool) -> Diagonals:
    period, bits = 1 << stage.high, range(stage.low, stage.high)
    product: Diagonals = {0: np.ones(period)}
    for bit in reversed(bits) if inverse else bits:
        earlier, product = product, {}
        for step, factor in _butterflies(bit, period, inverse).items():
            for offset, diagonal in earlier.items():
                at = (step + offset) % period if stage.outermost else step + offset
                product[at] = product.get(at, 0) + factor * np.roll(diagonal, -step)
    return product


def diagonals(
    stage: Stage, inverse: bool, scale: float, turn_in: int, turn_out: int
) -> dict[int, Plain]:
    """For an operand that is rotated by `turn_in`, and a result that is to be by `turn_out`.

    Stages choose those so that no offset is negative, which saves each a key. A diagonal is listed
    by its offset in strides, and is rotated back by its giant step.
    """
    found = {}
    for offset, diagonal in _product(stage, inverse).items():
        index = (offset + turn_out - turn_in) // stage.stride
        index = index % stage.diagonals if stage.outermost else index
        assert 0 <= index < stage.diagonals
        giant = index // stage.babies * stage.babies * stage.stride
        found[index] = Plain.of(np.roll(diagonal, giant - turn_out), scale)
    return found


def transformed(he: Arithmetic, x: Cipher, stage: Stage, weights: dict[int, Plain]) -> Cipher:
    """Extended, and not yet rescaled. Nothing but the giant steps' masks is divided on the way
    (double hoisting: Bossuat, Mouchet, Troncoso-Pastoriza and Hubaux, 2021)."""
    level, size = stage.level, he.tape.ring.size
    *small, giant = (galois_element(n * stage.stride, size) for n in range(1, stage.babies + 1))
    babies = [x, *(he.automorphisms([x], level, small) if small else ())]
    groups = [Combination() for _ in range(max(weights) // stage.babies + 1)]
    for index, weight in sorted(weights.items()):
        groups[index // stage.babies].terms.append((babies[index % stage.babies], weight))
    *nearer, total = he.combine(level, groups)
    for group in reversed(nearer):
        (turned,) = he.automorphisms([total], level, [giant])
        total = he.sum(level, (turned, 1), (group, 1))
    return total
