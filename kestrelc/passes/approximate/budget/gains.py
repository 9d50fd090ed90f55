"""How far an error in each value can move the outputs, for any input that the guard accepts.

Each rule bounds a difference, and not a derivative, so nothing here is only true to first order.
Errors whose effects add up to the tolerance leave each value within tolerance / gain of the truth.
A guard or a fit that bears less than that raises the gain of its operand, as if it were an output.

For a softmax the error is relative: the sum of the errors in a row's weights.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kestrelc.ir.tensor import Array, Tensor, compute
from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.passes.approximate.calibrate import Scores
from kestrelc.passes.approximate.calibrate.arguments import (
    FITTED,
    OVERREACH,
    PLAY,
    Argument,
    play,
    surveyed,
)
from kestrelc.passes.approximate.calibrate.intervals import SCORE_ROOM, Fence
from kestrelc.passes.approximate.calibrate.norms import Norm, norm_of
from kestrelc.passes.approximate.calibrate.ranges import averaged, normalised
from kestrelc.passes.options import Options


class Gain(NamedTuple):
    """For errors that all line up, as an approximation's may, and for independent ones."""

    aligned: float
    independent: float


def approximated(node: Value) -> bool:
    return node.info.secret and node.op in (*FITTED, "softmax")


def chain_length(graph: TensorGraph) -> int:
    """The most approximations that feed each other."""
    length: dict[Value, int] = {}
    for node in graph:
        length[node] = approximated(node) + max((length[x] for x in node.args), default=0)
    return max(length.values())


def weight_of(output: Value, options: Options) -> float:
    """Errors are counted in the tightest tolerance, so a looser output weighs less."""
    return options.caution / float(output.attrs.get("looseness", 1))


def gains_of(
    graph: TensorGraph, options: Options, measured: Mapping[Value, Gain] | None = None
) -> dict[Value, Gain]:
    """They are proved, unless `measured` caps some of them."""
    floors = _floors(graph, options)
    gains: dict[Value, Array] = {node: np.zeros(2) for node in graph}
    # What a norm's own rules give for its root, and for the operand of that.
    known: dict[Value, Array] = {}
    sums_of_squares = set()
    for node in reversed(list(graph)):
        gain = gains[node] + (weight_of(node, options) if node.op == "output" else 0)
        gain = np.minimum(gain, known.get(node, np.inf))
        gain = np.minimum(gain, (measured or {}).get(node, np.inf))
        gain = gains[node] = np.maximum(gain, floors[node]).clip(None, 1e100)
        if not gain.any() or node in sums_of_squares:
            continue
        if (norm := norm_of(node)) and _serves_alone(graph, norm):
            gains[norm.x] += gain * _through_norm(graph, norm)
            # The root's error is relative, and so is what an error in its operand does.
            relative, (least, _) = gain[0] * norm.reach, norm.root.info.notes[Argument].range
            known[norm.root] = np.array([relative / norm.root.info.bound, np.inf])
            gains[norm.root.args[0]] += (1 + 2 * PLAY) * relative / (2 * least)
            known[norm.root.args[0]] = gains[norm.root.args[0]].copy()
            sums_of_squares.add(norm.steps[-1])
        for position, arg in enumerate(node.args):
            if arg.info.secret:
                gains[arg] += _passed_back(graph, node, position, gain, options.tolerance)
    return {node: Gain(*gain.tolist()) for node, gain in gains.items()}


def _floors(graph: TensorGraph, options: Options) -> dict[Value, Array]:
    """The least gains that keep each value within its guard, and each argument within its fit."""
    floors: dict[Value, Array] = {node: np.zeros(2) for node in graph}
    # Nothing would notice an argument leaving a range that is only proved. So these hold back to
    # the approximations that bound it, whatever is measured on the way.
    unguarded: dict[Value, Array] = {node: np.zeros(2) for node in graph}
    for node in reversed(list(graph)):
        floors[node] = np.maximum(floors[node], unguarded[node])
        if bearable := _bearable(node):
            table = (
                unguarded if node.op in FITTED and not node.info.notes[Argument].fence else floors
            )
            floor = options.caution * options.tolerance / bearable
            table[node.args[0]] = np.maximum(table[node.args[0]], floor)
        if approximated(node):
            # Its own steps must not drown in noise, however little it counts.
            size = node.info.bound if node.op in FITTED else 1.0
            floors[node][1] = max(floors[node][1], options.tolerance / PLAY / (size or np.inf))
        elif unguarded[node].any():
            for position, arg in enumerate(node.args):
                if arg.info.secret:
                    back = _passed_back(graph, node, position, unguarded[node], options.tolerance)
                    unguarded[arg] += back
    return floors


def _serves_alone(graph: TensorGraph, norm: Norm) -> bool:
    return all(sum(x.op != "guard" for x in graph.users(step)) == 1 for step in norm.steps)


def _through_norm(graph: TensorGraph, norm: Norm) -> Array:
    """By way of the sum of squares. The Jacobian is r * (1 - u u'), for a u no longer than 1."""
    terms = graph.terms(norm.steps[-1])
    return np.multiply((1 + PLAY) * norm.steps[0].info.bound, [math.sqrt(terms), 1])


def _bearable(node: Value) -> float | None:
    """The largest error that `node` can bear in its first operand."""
    if not node.info.secret:
        return None
    if node.op == "guard" and node.args[0].op != "input":
        return Fence.of(node).play
    if node.op == "softmax":
        scores = node.info.notes[Scores]
        lo, hi = scores.range or (0, np.inf)
        return min(SCORE_ROOM / 8 if scores.record else np.inf, OVERREACH * max(hi - lo, 1e-3))
    return play(node) if node.op in FITTED else None


def _passed_back(
    graph: TensorGraph, node: Value, position: int, gain: Array, tolerance: float
) -> Array:
    arg, terms = node.args[position], graph.terms(node)
    other = node.args[1 - position] if len(node.args) == 2 else node
    if values := averaged(node):
        return gain * (1.0 if arg is values else values.info.bound)
    if node.op in FITTED:
        return gain * surveyed(node).steepest
    if node.op == "dot" and other.op == "const":
        size = np.abs(other["value"].array)
        norms = [compute("sum", [Tensor(other.info.axes, size**p)], node.attrs) for p in (1, 2)]
        return np.multiply(gain, [norms[0].array.max(), math.sqrt(norms[1].array.max())])
    if node.op == "sum" and arg.op == "mul" and normalised(arg.args[1]) == node["over"]:
        # Errors in x are averaged, but noise that comes after the weights is summed.
        return np.multiply(gain, [1, math.sqrt(terms)])
    if node.op in ("add", "mul") and arg.info.axes != node.info.axes:
        # Its one error reaches many elements, in which it then lines up.
        gain = gain[[0, 0]]
    gain = gain * [terms, math.sqrt(terms)]
    if node.op not in ("mul", "dot"):
        return gain
    # The other factor has an error too, which its own gain keeps under both of these.
    off = np.minimum(np.sqrt(tolerance / gain), tolerance / (gain * arg.info.bound).clip(1e-300))
    return np.asarray(gain * (other.info.bound + off * other.info.secret))
