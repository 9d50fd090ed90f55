"""Records bootstraps. `targets.vector_bootstrap` gives their shape and the reasons for it."""

import math
from functools import cache

import numpy as np

from kestrelc.ir.chain import galois_element
from kestrelc.ir.spec import Parameters, refreshed_level
from kestrelc.runtime.vector import fourier
from kestrelc.runtime.vector.arithmetic import TIMES_I, Arithmetic, Cipher, Combination
from kestrelc.runtime.vector.plaintexts import Plain
from kestrelc.runtime.vector.reduction import Scaled, harmonic_sum
from kestrelc.targets import vector_bootstrap as shape

_TIMES_MINUS_I = Plain.of(np.array([-1j]), 1)


class Bootstrap:
    """For ciphertexts whose slots repeat with the period `slots`."""

    def __init__(self, he: Arithmetic, p: Parameters, slots: int) -> None:
        assert p.bootstrapping is not None
        self._he, self._p, self._settings, self._slots = he, p, p.bootstrapping, slots
        self._diagonals = cache(fourier.diagonals)

    def __call__(self, x: Cipher, shrink: int, grow: int, real: bool) -> Cipher:
        """x * 2 ** (grow - shrink), or its real part, which takes one reduction and not two."""
        he, p = self._he, self._p
        x = he.modulus_raised(self._to_coefficients(x, shrink), p.levels)
        for step in shape.trace_steps(p.ring_dim, self._slots):
            (turned,) = he.automorphisms([x], p.levels, [galois_element(step, p.ring_dim)])
            x = he.sum(p.levels, (x, 1), (turned, 1))
        x = self._to_slots(he.lowered([x])[0] if x.extended else x)
        mirrored = self._conjugate(x)
        parts: list[list[tuple[Cipher, int | Plain]]] = [
            [(x, 1), (mirrored, 1)],
            [(x, _TIMES_MINUS_I), (mirrored, TIMES_I)],
        ]
        halves = he.combine(x.level, [Combination([*terms]) for terms in parts[: 2 - real]])
        halves = [he.rescaled(half, x.level) for half in halves]

        level = refreshed_level(p) + 1
        scale = 2.0 ** (p.scale_bits + grow - 1) * p.primes[level]
        s, *others = (
            harmonic_sum(he, Scaled(half, 2.0**shape.REDUCTION_BITS), scale) for half in halves
        )
        # With t for the other half: -2 Im s - 2i Im t = (i s - t) + conj(i s + t).
        sums = [Combination([(s, TIMES_I), *((t, sign) for t in others)]) for sign in (-1, 1)]
        pair = he.relinearized(he.combine(level, sums[: 2 - real]), level)
        return he.rescaled(he.sum(level, (pair[0], 1), (self._conjugate(pair[-1]), 1)), level)

    def _conjugate(self, x: Cipher) -> Cipher:
        return self._he.automorphisms([x], x.level, [2 * self._p.ring_dim - 1])[0]

    def _to_coefficients(self, x: Cipher, shrink: int) -> Cipher:
        """A slot of 2 ** shrink becomes a coefficient of q0 / RATIO."""
        p, stages = self._p, shape.to_coefficients(self._settings, self._slots)
        later = [2.0 ** shape.encoding_bits(self._settings, stage) for stage in stages[1:]]
        gain = math.prod(p.primes[: len(stages) + 1]) * math.sqrt(self._slots) / shape.RATIO
        first, turn = gain / 2.0 ** (p.scale_bits + shrink) / math.prod(later), 0
        for stage, scale in zip(stages, [first, *later], strict=True):
            before, turn = turn, 0 if stage.outermost else 1 << stage.high
            weights = self._diagonals(stage, False, scale, before, turn)
            x = self._he.rescaled(fourier.transformed(self._he, x, stage, weights), stage.level)
        return x

    def _to_slots(self, x: Cipher) -> Cipher:
        """A coefficient of q0 * OVERFLOW becomes a slot of 2 ** REDUCTION_BITS, once rescaled."""
        p, stages = self._p, shape.to_slots(self._settings, self._slots, self._p.levels)
        surplus = 2.0 ** shape.surplus_bits(p, self._slots) * p.primes[0] / 2**p.first_bits
        turns = [0, *(-1 << stage.high for stage in stages[1:]), 0]
        for i, stage in enumerate(stages):
            x = self._he.rescaled(x, x.level) if i else x
            scale = p.primes[stage.level] / surplus ** (1 / len(stages))
            weights = self._diagonals(stage, True, scale, turns[i], turns[i + 1])
            x = fourier.transformed(self._he, x, stage, weights)
        return x
