"""Separates the argument of exp into finite scores and a mask."""

from typing import NamedTuple

import numpy as np

from kestrelc.ir.tensor import Tensor
from kestrelc.ir.tensor_graph import TensorGraph, Value, Visibility

# An added constant this low is a mask, even where it covers a whole row.
MASKING = -1e4
# A score this far below another in its row has no weight in float64.
VANISHING = -1e3


class Logits(NamedTuple):
    """None stands for a score of zero, and for a mask that hides nothing."""

    score: Value | None
    live: Value | None = None


def both(graph: TensorGraph, a: Value | None, b: Value | None) -> Value | None:
    return graph.apply("and", a, b) if a and b else a or b


class Splitter:
    """Given the axis of a softmax, it also removes the terms that subtract an encrypted max."""

    def __init__(self, graph: TensorGraph, axis: str | None = None) -> None:
        self.graph, self.axis = graph, axis
        self._done: dict[tuple[Value, float], Logits] = {}
        self._maxima: set[Value] = set()
        for node in graph if axis else ():
            if (node.op == "max" and node.info.secret) or self._maxima.intersection(node.args):
                self._maxima.add(node)

    def split(self, node: Value, gain: float = 1.0) -> Logits:
        """`gain` is what the scores are multiplied by on their way to exp."""
        if (node, gain) not in self._done:
            self._done[node, gain] = self._split(node, gain)
        return self._done[node, gain]

    def _split(self, node: Value, gain: float) -> Logits:
        if node in self._maxima and self.axis not in node.info.axes:
            return Logits(None)
        if node.op == "const":
            return self._constant(node, gain)
        if node.op in ("add", "sub"):
            return self._sum(node, gain)
        if node.op == "where":
            return self._choice(node, gain)
        if node.op == "neg":
            score, live = self.split(node.args[0], -gain)
            return Logits(score and self.graph.apply("neg", score), live)
        if node.op in ("mul", "div"):
            return self._scaled(node, gain)
        return Logits(node)

    def _constant(self, node: Value, gain: float) -> Logits:
        axes, values = node.info.axes, node["value"].array * np.sign(gain)
        along = self.axis in axes
        top = values.max(axes.index(self.axis), keepdims=True) if along and self.axis else 0
        with np.errstate(invalid="ignore"):
            dead = (values * abs(gain) <= VANISHING) & (values <= MASKING)
            dead |= along & ((values - top) * abs(gain) <= VANISHING)
        if not dead.any():
            return Logits(node)
        finite = Tensor.of(axes, np.where(dead, 0, node["value"].array))
        score = self.graph.const(finite, node["weights"]) if finite.array.any() else None
        return Logits(score, self.graph.const(Tensor.of(axes, ~dead)))

    def _sum(self, node: Value, gain: float) -> Logits:
        a = self.split(node.args[0], gain)
        b = self.split(node.args[1], gain if node.op == "add" else -gain)
        if a.score and b.score:
            score: Value | None = self.graph.apply(node.op, a.score, b.score)
        else:
            negated = b.score and node.op == "sub" and self.graph.apply("neg", b.score)
            score = a.score or negated or b.score
        return Logits(score, both(self.graph, a.live, b.live))

    def _choice(self, node: Value, gain: float) -> Logits:
        condition, *branches = node.args
        hidden = [
            x.op == "const" and bool((x["value"].array * gain <= VANISHING).all()) for x in branches
        ]
        if any(hidden):
            score, live = self.split(branches[hidden[0]], gain)
            chosen = self.graph.apply("eq" if hidden[0] else "ne", condition, 0)
            return Logits(score, both(self.graph, chosen, live))
        # Row-constant terms cancel only if every key has them, so a max must stay in each branch.
        inner = Splitter(self.graph) if self.axis else self
        a, b = (inner.split(branch, gain) for branch in branches)
        score = self.graph.apply("where", condition, a.score or 0, b.score or 0)
        if not (a.live or b.live):
            return Logits(score)
        return Logits(score, self.graph.apply("where", condition, a.live or 1, b.live or 1))

    def _scaled(self, node: Value, gain: float) -> Logits:
        x, by = node.args
        if node.op == "mul" and x.info.visibility < by.info.visibility:
            x, by = by, x
        if by.info.secret or self.axis in by.info.axes:
            return Logits(node)
        if by.info.visibility is Visibility.CONST:
            values = by["value"].array
            if not ((values > 0).all() or (values < 0).all()):
                return Logits(node)
            factors = np.ravel(values if node.op == "mul" else 1 / values)
            gain *= factors[np.abs(factors).argmin()]
        score, live = self.split(x, gain)
        return Logits(node if score is x else score and self.graph.apply(node.op, score, by), live)
