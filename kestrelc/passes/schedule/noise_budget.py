"""Bounds the noise in the outputs of a scheduled graph.

Variance is carried forward until it reaches a marked value, whose sensitivity then accounts for
all that follows. The marks' effects are independent.
"""

from collections.abc import Hashable

import numpy as np

from kestrelc.ir.slot_graph import Cipher, SlotGraph, amplifications
from kestrelc.ir.spec import Parameters
from kestrelc.ir.tensor import Array
from kestrelc.targets import target_of

SOURCES = 9
ENCODING, FRESH, RESCALE, KEY_SWITCH, BOOTSTRAP, DRIFT, FAINT, VANISHING, FLOAT = range(SOURCES)
# Encoding and decoding are FFTs in float64, whose error is relative to the largest slot.
FLOAT_ERROR = 2.0**-49
# A vector shorter than this may round away whole.
FAINTEST = 1e-6
# How many standard deviations to allow. A rounding error is multiplied by the secret key, which
# gives it long tails; a key switch's spike is one Gaussian for the life of a key.
LONG_TAIL, UNMIXED_TAIL, SHORT_TAIL, SPIKE_TAIL = 8.0, 16.0, 5.0, 3.5


def noise_gains(graph: SlotGraph) -> Array:
    """For each source of noise, the variance in the outputs per unit of its variance."""
    gains: Array = sum(noise_effects(graph).values(), np.zeros(SOURCES))
    # All rounding in one slot is multiplied by the same slot of the key. Unless rotations mix the
    # slots, its tail stays Laplace's, and one slot in 80,000 would pass LONG_TAIL.
    if all(x.info.stage == "verdict" for x in graph.find("rotate", "sum_rotations")):
        gains[RESCALE] *= (UNMIXED_TAIL / LONG_TAIL) ** 2
    return gains


def noise_effects(graph: SlotGraph) -> dict[Hashable, Array]:
    """The same, for each marked value."""
    variance: dict[Cipher, Array] = {}
    effects: dict[Hashable, Array] = {}
    for node in graph:
        mark, total = node.info.mark, _added(node, graph.slots)
        for arg, gain in zip(node.args, amplifications(node), strict=True):
            accounted = arg.info.mark and not (mark and mark.owner == arg.info.mark.owner)
            total = total if accounted else total + gain**2 * variance[arg]
        variance[node] = total
        if mark:
            effect = total * mark.sensitivity**2
            effects[mark.owner] = np.maximum(effects.get(mark.owner, 0), effect)
    return effects


def _added(node: Cipher, slots: int) -> Array:
    added, unit = np.zeros(SOURCES), node.info.drift**-2
    if node.op == "upload":
        added[FRESH], added[FLOAT] = unit, node.info.bound**2
    elif node.op == "reply":
        added[FLOAT] = node.info.bound**2
    elif node.op == "rescale":
        added[RESCALE], added[DRIFT] = unit, node.info.bound**2
    elif node.op in ("rotate", "sum_rotations", "conjugate") and node.info.degree == 1:
        added[KEY_SWITCH] = unit
    elif node.op == "weighted":
        encoding = faint = vanishing = 0.0
        for x, by in zip(node.args, node["by"], strict=True):
            square, length = x.info.bound**2, abs(by.number) * by.length
            if not (by.vector or by.public):
                encoding += square / slots
                continue
            share = 1.0 if by.public or not by.vector else 2 ** by.vector.mask.bit_length() / slots
            encoding += square
            if length > FAINTEST:
                faint += square * share**3 / length
            else:
                vanishing += square * share**2
        added[[ENCODING, FAINT, VANISHING]] = encoding, faint, vanishing
        added[FLOAT] = node.info.bound**2
    elif node.op == "offset":
        added[ENCODING], added[FLOAT] = unit, node["by"].bound ** 2
    elif node.op == "bootstrap":
        added[BOOTSTRAP] = 4.0 ** node["grow"]
    return added


def noise_error(gains: Array, p: Parameters) -> float:
    target = target_of(p)
    noise, sizes = target.noise(p), np.zeros(SOURCES)
    # If all the rounding of a vector's coefficients meets in one slot, it comes to this. Where they
    # are a > 1 in size, at most 0.8 / sqrt(a) of it can, as the Bessel series of rounding shows.
    step = p.slots * 2.0**-p.scale_bits
    whole = 2 / np.pi * step
    sizes[[FAINT, VANISHING]] = noise.biased * whole * np.array([0.8 * np.sqrt(step), 1])
    sizes[ENCODING], sizes[FLOAT] = SHORT_TAIL * noise.encoding, FLOAT_ERROR
    sizes[FRESH] = max(SHORT_TAIL * noise.fresh, whole)
    sizes[RESCALE] = LONG_TAIL * noise.rescale
    sizes[KEY_SWITCH] = max(LONG_TAIL * noise.key_switch, SPIKE_TAIL * noise.spike)
    if p.bootstrapping:
        sizes[[BOOTSTRAP, DRIFT]] = SHORT_TAIL * target.bootstrap_noise(p), target.rescale_drift(p)
    return float(np.sqrt(gains @ sizes**2))


def slot_sensitivities(graph: SlotGraph) -> dict[Cipher, float]:
    """How far the outputs move per unit of noise in each ciphertext."""
    squares = dict.fromkeys(graph, 0.0)
    for node in reversed(list(graph)):
        if node.info.mark:
            squares[node] = node.info.mark.sensitivity**2
        for arg, gain in zip(node.args, amplifications(node), strict=True):
            squares[arg] += squares[node] * gain**2
    return {node: square**0.5 for node, square in squares.items()}
