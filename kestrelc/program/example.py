"""Makes up an input that a program accepts, for a run that is given none.

It is found from the compiled program alone, so it tells nothing of the calibration samples.
"""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import Bounds, minimize

from kestrelc.ir.evaluate import trace, with_exact_fits
from kestrelc.ir.gradients import gradients
from kestrelc.ir.tensor import LOGICAL, Array, outside_shape
from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.passes.approximate.calibrate.intervals import Fence, Range, overlap

DRAWS, DESCENTS, STEPS = 8, 4, 200
Arrays = dict[str, Array]


def example_input(fitted: TensorGraph) -> tuple[Arrays, bool]:
    """Also whether it is accepted."""
    search = _Search(with_exact_fits(fitted))
    with np.errstate(all="ignore"):
        for arrays in search.attempts():
            if search.accepts(arrays):
                return arrays, True
    return arrays, False


class _Search:
    def __init__(self, graph: TensorGraph) -> None:
        self.graph, self.rng = graph, np.random.default_rng(0)
        self.safe: dict[Value, Range] = {}
        for guard in graph.find("guard"):
            self.safe[guard.args[0]] = overlap(Fence.of(guard).safe, self.safe.get(guard.args[0]))

    def attempts(self) -> Iterator[Arrays]:
        for attempt in range(DRAWS):
            yield self._draw(0.7**attempt)
        for attempt in range(DESCENTS):
            yield self._descend(self._draw(0.2 * 2**attempt % 1))

    def accepts(self, arrays: Arrays) -> bool:
        found = (
            (x.array, *self.safe[at]) for at, _, x in trace(self.graph, arrays) if at in self.safe
        )
        return all(lo <= x.min() and x.max() <= hi for x, lo, hi in found)

    def _range(self, leaf: Value) -> Range:
        return overlap(self.safe.get(leaf, (0, 1)), (-1e30, 1e30))

    def _draw(self, spread: float) -> Arrays:
        arrays = {}
        for leaf in self.graph.find("input", "public"):
            shape, (lo, hi) = outside_shape(leaf["dims"], self.graph.sizes), self._range(leaf)
            if leaf.op == "public" and all(
                x.op in (*LOGICAL, "guard") for x in self.graph.users(leaf)
            ):
                drawn = np.where(self.rng.random(shape) < max(0.75, 1 - spread), hi, lo)
            else:
                drawn = (lo + hi) / 2 + spread * (hi - lo) * self.rng.uniform(-0.5, 0.5, shape)
            arrays[leaf["name"]] = np.asarray(drawn, float)
        return arrays

    def _descend(self, start: Arrays) -> Arrays:
        """Moves the encrypted inputs, each as a share of its range, until nothing is outside."""
        inputs = {x: self._range(x) for x in self.graph.find("input") if x in self.safe}
        if not inputs:
            return start
        cuts = np.cumsum([start[x["name"]].size for x in inputs])

        def arrays(shares: Array) -> Arrays:
            return start | {
                x["name"]: (lo + (hi - lo) * part).clip(lo, hi).reshape(start[x["name"]].shape)
                for (x, (lo, hi)), part in zip(inputs.items(), np.split(shares, cuts), strict=False)
            }

        def loss(shares: Array) -> tuple[float, Array]:
            values = {node: x for node, _, x in trace(self.graph, arrays(shares))}
            computed = (node for node in self.safe if node.info.secret and node.args)
            excesses = {node: _excess(values[node].array, self.safe[node]) for node in computed}
            seeds = {node: 2 * excess * slope for node, (excess, slope) in excesses.items()}
            found = {x: g for x, g in gradients(self.graph, values, seeds) if x in inputs}
            parts = [
                (hi - lo) * found[x].to_outside(x["dims"], self.graph.sizes)
                if x in found
                else 0 * start[x["name"]]
                for x, (lo, hi) in inputs.items()
            ]
            total = sum(float(np.sum(excess**2)) for excess, _ in excesses.values())
            return total, np.nan_to_num(np.concatenate(parts, axis=None))

        def stop_if_accepted(xk: Array) -> None:
            if self.accepts(arrays(xk)):
                raise StopIteration

        first = [(start[x["name"]] - lo) / (hi - lo) for x, (lo, hi) in inputs.items()]
        found = minimize(
            loss,
            np.concatenate(first, axis=None),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds(0, 1),
            callback=stop_if_accepted,
            options={"maxiter": STEPS},
        )
        return arrays(found.x)


def _excess(x: Array, safe: Range) -> tuple[Array, Array]:
    """How far x is from the middle four fifths of its range, and the slope of that."""
    # A denominator's range spans decades, so it counts by its logarithm.
    logs = safe[0] > 0 and x.min() > 0
    position, (lo, hi) = (np.log(x), np.log(safe)) if logs else (x, safe)
    share = (position - lo) / (hi - lo)
    return share - share.clip(0.1, 0.9), np.asarray(1 / (hi - lo) / (x if logs else 1))
