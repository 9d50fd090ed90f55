"""Separates the argument of exp into finite scores and a mask.

-inf always masks. A finite constant, such as -1e9, masks a key only where it lies far below the
constant of another key in its row. The scores might still bridge that gap, so an `outweighed`
sink asks calibration to prove that they cannot. Failing that, the constant is taken literally.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from kestrelc.ir.tensor import ELEMENTWISE, Array, Tensor
from kestrelc.ir.tensor_graph import TensorGraph, Value, Visibility

# An added constant this low does not count against a promise.
MASKING = -1e4
# The least gap that is taken for a mask.
LEAST_GAP = 1e3
# Past this many distinct constants, a mask that is given at run time is not worked out.
MOST_LEVELS = 64


class Logits(NamedTuple):
    """score + penalty, where live. None stands for zero, and for a mask that hides nothing."""

    score: Value | None
    live: Value | None = None
    # The finite constants that may be masks, placed by cleartext conditions.
    penalty: Value | None = None


def both(graph: TensorGraph, a: Value | None, b: Value | None) -> Value | None:
    return graph.apply("and", a, b) if a and b else a or b


def fingerprint(constant: Value) -> bytes:
    """Names a constant from one graph to the next."""
    return np.ascontiguousarray(constant["value"].array).tobytes()


class Masks:
    """`literal` holds the fingerprints of the constants that proved not to be masks."""

    def __init__(self, graph: TensorGraph, literal: Collection[bytes]) -> None:
        self.graph, self.literal = graph, literal

    def unmasked(self, promised: Value) -> Logits:
        """What a promise about masked scores speaks of."""
        score, live, penalty = _Splitter(self.graph, None, self.literal, False).split(promised)
        kept = penalty and self.graph.apply("gt", penalty, -LEAST_GAP)
        return Logits(score, both(self.graph, live, kept))

    def separate(
        self, terms: list[Value], axis: str | None = None, within: Value | None = None
    ) -> Logits:
        """The sum of `terms`, masked by `within` too, with no penalty.

        With `axis`, it may differ from that sum by what is the same along each row.
        """
        exact = _Splitter(self.graph, axis, self.literal, zeroes=True)
        score, live, penalty = exact.total(terms)
        live = both(self.graph, within, live)
        if penalty is None:
            return Logits(score, live)
        apply = self.graph.apply
        top = self.graph.const(0)
        if axis:
            row = apply("add", penalty, apply("mul", self.graph.position(axis), 0))
            top = apply("max", apply("where", live or 1, row, -1e300), over=(axis,))
        below = apply("sub", penalty, top)
        if below.op == "const":
            kept = apply("gt", below, -LEAST_GAP)
            gap = -below["value"].array[kept["value"].array == 0].max(initial=-np.inf)
            rest = apply("where", both(self.graph, live, kept) or 1, below, 0)
            if rest.op != "const" or rest["value"].array.any():
                score = apply("add", score, rest) if score else rest
            # Scores that a `where` replaces need no zeroing if they are all masked.
            elif not apply("mul", penalty, kept)["value"].array.any():
                score = _Splitter(self.graph, axis, self.literal, zeroes=False).total(terms).score
        else:
            levels = _levels(penalty)
            known = levels is not None and (axis or levels.max() == 0)
            kept = apply("ge", below, 0)
            gap = np.diff(levels).min(initial=np.inf) if known and levels is not None else 0.0
        subject = exact.total(terms).score or self.graph.const(0)
        apply("outweighed", subject, gap=float(gap), constants=frozenset(exact.taken))
        return Logits(score, both(self.graph, live, kept))


def _steps(values: Array, apart: float) -> Array:
    """A table's mask without its bias: each run of nearby values becomes its greatest, or zero."""
    ordered = np.unique(values)
    runs = np.split(ordered, 1 + np.flatnonzero(np.diff(ordered) >= apart))
    levels = np.array([0.0 if np.abs(run).min() < apart else run[-1] for run in runs])
    return np.asarray(levels[np.searchsorted([run[-1] for run in runs], values)])


def _levels(node: Value) -> Array | None:
    """Every value that a penalty can take, in order, if they are few."""
    if node.op == "const":
        found = node["value"].array
    else:
        parts = [_levels(x) for x in node.args[node.op == "where" :]]
        known = [part for part in parts if part is not None]
        if len(known) < len(parts) or node.op not in ("where", "add", "sub", "mul", "div", "neg"):
            return None
        combine = ELEMENTWISE[node.op]
        found = np.concatenate(known) if node.op == "where" else combine(*np.meshgrid(*known))
    levels = np.unique(found)
    return levels if len(levels) <= MOST_LEVELS else None


class _Splitter:
    """Given the axis of a softmax, it also removes the terms that subtract an encrypted max.

    With `zeroes`, a score is zero wherever a `where` puts a finite constant in its place.
    """

    def __init__(
        self, graph: TensorGraph, axis: str | None, literal: Collection[bytes], zeroes: bool
    ) -> None:
        self.graph, self.axis, self.literal, self.zeroes = graph, axis, literal, zeroes
        self.taken: set[bytes] = set()
        self._done: dict[tuple[Value, float], Logits] = {}
        self._maxima: set[Value] = set()
        for node in graph if axis else ():
            if (node.op == "max" and node.info.secret) or self._maxima.intersection(node.args):
                self._maxima.add(node)

    def total(self, terms: list[Value]) -> Logits:
        result = Logits(None)
        for term in terms:
            result = self._combined("add", result, self.split(term))
        return result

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
            second = self.split(node.args[1], gain if node.op == "add" else -gain)
            return self._combined(node.op, self.split(node.args[0], gain), second)
        if node.op == "where":
            return self._choice(node, gain)
        if node.op == "neg":
            return self._combined("sub", Logits(None), self.split(node.args[0], -gain))
        if node.op in ("mul", "div"):
            return self._scaled(node, gain)
        return Logits(node)

    def _may_mask(self, node: Value, lowest: float) -> bool:
        if lowest > -LEAST_GAP or fingerprint(node) in self.literal:
            return False
        self.taken.add(fingerprint(node))
        return True

    def _constant(self, node: Value, gain: float) -> Logits:
        axes, values = node.info.axes, node["value"].array
        infinite = values * gain == -np.inf
        live = self.graph.const(Tensor.of(axes, ~infinite)) if infinite.any() else None
        finite, penalty = np.where(infinite, 0, values), None
        if self._may_mask(node, -abs(gain) * np.ptp(finite)):
            steps = _steps(finite, LEAST_GAP / abs(gain) / 2)
            finite, penalty = finite - steps, self.graph.const(Tensor.of(axes, steps))
        if (live or penalty) and not finite.any():
            return Logits(None, live, penalty)
        return Logits(self.graph.const(Tensor.of(axes, finite), node["weights"]), live, penalty)

    def _combined(self, op: str, a: Logits, b: Logits) -> Logits:
        def combined(x: Value | None, y: Value | None) -> Value | None:
            if x and y:
                return self.graph.apply(op, x, y)
            return x or (y and op == "sub" and self.graph.apply("neg", y)) or y

        live = both(self.graph, a.live, b.live)
        return Logits(combined(a.score, b.score), live, combined(a.penalty, b.penalty))

    def _choice(self, node: Value, gain: float) -> Logits:
        apply, (condition, *branches) = self.graph.apply, node.args
        for side, hidden in enumerate(branches):
            highest = (hidden["value"].array * gain).max() if hidden.op == "const" else 0.0
            if highest == -np.inf or self._may_mask(hidden, highest):
                score, live, penalty = self.split(branches[1 - side], gain)
                chosen = apply("ne" if side else "eq", condition, 0)
                if highest == -np.inf:
                    return Logits(score, both(self.graph, chosen, live), penalty)
                return Logits(
                    apply("where", chosen, score, 0) if score and self.zeroes else score,
                    live and apply("where", chosen, live, 1),
                    apply("where", chosen, penalty or 0, hidden),
                )
        # Row-constant terms cancel only if every key has them, so a max must stay in each branch.
        inner = _Splitter(self.graph, None, self.literal, self.zeroes) if self.axis else self
        inner.taken = self.taken
        a, b = (inner.split(branch, gain) for branch in branches)

        def either(x: Value | None, y: Value | None, blank: int) -> Value | None:
            return (x or y) and apply("where", condition, x or blank, y or blank)

        return Logits(*(either(*parts) for parts in zip(a, b, (0, 1, 0), strict=True)))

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
        score, live, penalty = self.split(x, gain)
        if live and by.info.visibility is Visibility.PUBLIC:
            # -inf times a factor that is not positive is no mask.
            what = f"the factor of the masked scores at {node.info.place}"
            self.graph.apply("guard", by, lo=1e-300, hi=1e300, what=what, advice="")
        return Logits(
            node if score is x else score and self.graph.apply(node.op, score, by),
            live,
            penalty and self.graph.apply(node.op, penalty, by),
        )
