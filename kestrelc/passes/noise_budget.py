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

ENCODING, FRESH, RESCALE, KEY_SWITCH, BOOTSTRAP, DRIFT = range(6)
# How many standard deviations to allow. A rounding error is multiplied by the secret key, which
# gives it long tails; a key switch's spike is one Gaussian for the life of a key.
LONG_TAIL, SHORT_TAIL, SPIKE_TAIL = 8.0, 5.0, 3.5


def noise_gains(graph: SlotGraph) -> Array:
    """For each source of noise, the variance in the outputs per unit of its variance."""
    return sum(noise_effects(graph).values(), np.zeros(6))


def noise_effects(graph: SlotGraph) -> dict[Hashable, Array]:
    """The same, for each marked value."""
    variance: dict[Cipher, Array] = {}
    effects: dict[Hashable, Array] = {}
    for node in graph:
        mark, total = node.info.mark, _added(node)
        for arg, gain in zip(node.args, amplifications(node), strict=True):
            accounted = arg.info.mark and not (mark and mark.owner == arg.info.mark.owner)
            total = total if accounted else total + gain**2 * variance[arg]
        variance[node] = total
        if mark:
            effect = total * mark.sensitivity**2
            effects[mark.owner] = np.maximum(effects.get(mark.owner, 0), effect)
    return effects


def _added(node: Cipher) -> Array:
    added, unit = np.zeros(6), node.info.drift**-2
    if node.op == "upload":
        added[FRESH] = unit
    elif node.op == "rescale":
        added[RESCALE], added[DRIFT] = unit, node.info.bound**2
    elif node.op in ("rotate", "sum_rotations", "conjugate") and node.info.degree == 1:
        added[KEY_SWITCH] = unit
    elif node.op == "weighted":
        added[ENCODING] = sum(
            x.info.bound**2
            for x, by in zip(node.args, node["by"], strict=True)
            if by.vector or by.public
        )
    elif node.op == "offset":
        added[ENCODING] = unit
    elif node.op == "bootstrap":
        added[BOOTSTRAP] = 4.0 ** node["grow"]
    return added


def noise_error(gains: Array, p: Parameters) -> float:
    target = target_of(p)
    noise, sizes = target.noise(p), np.zeros(6)
    sizes[[ENCODING, FRESH]] = SHORT_TAIL * noise.encoding, SHORT_TAIL * noise.fresh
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
