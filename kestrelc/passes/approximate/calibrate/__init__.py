"""Gives every value a range, and guards each range that is assumed and not proved.

    v = dot(x, w, m)         v = dot(x, w, m)       range [-4.1, 4.4]
    out = dot(p, v, s)  ->   guard(v, -4.1, 4.4)
                             out = dot(p, v, s)     range [-4.1, 4.4]

Ranges come from promises, from samples, and from interval arithmetic on the other two. The
arguments of fitted functions are guarded later, in the form that the polynomial sees.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kestrelc.errors import CompileError
from kestrelc.ir.tensor import Array, Tensor
from kestrelc.ir.tensor_graph import TensorGraph, Value, Visibility
from kestrelc.passes.approximate.calibrate.arguments import FITTED, Argument, is_relative, surveyed
from kestrelc.passes.approximate.calibrate.intervals import (
    SCORE_ROOM,
    VERDICT_ROOM,
    WITNESS_ROOM,
    Fence,
    HeldOut,
    Range,
    Widening,
    coarsened,
    folds,
    overlap,
)
from kestrelc.passes.approximate.calibrate.norms import norm_of
from kestrelc.passes.approximate.calibrate.observe import Observations, Samples, observe
from kestrelc.passes.approximate.calibrate.publics import bound_public
from kestrelc.passes.approximate.calibrate.ranges import averaged, proved_range
from kestrelc.passes.approximate.calibrate.shift import SAMPLES_FOR_ROW_CONSTANTS, ScoreRecord
from kestrelc.passes.options import Options

# A bound on a magnitude costs only a little precision, so it can be generous.
MAGNITUDE_MARGIN = 0.2
# A key this far below another has no weight, whatever multiplies it afterwards.
VANISHING = 200.0
LARGEST = 1e40
# The partial sums beside a sum are masked, with an error that grows with their size.
LONG_SUM = 64


class NotMasksError(Exception):
    """The scores may be large enough to outweigh these constants."""

    def __init__(self, constants: frozenset[bytes]) -> None:
        super().__init__()
        self.constants = constants


@dataclass(frozen=True)
class Scores:
    """What is known of a softmax's scores: a proved range, samples, or both."""

    range: Range | None
    # Set if the range is a promise about the live scores alone, which nothing has guarded yet.
    fence: Fence | None
    record: ScoreRecord | None
    # The range leaves out an added constant, whose exponential joins the mask instead.
    bias_apart: bool = False


def calibrate(
    graph: TensorGraph, samples: Samples, options: Options, progress: Callable[[str], None]
) -> TensorGraph:
    widening = Widening(options.margin, VERDICT_ROOM if options.hides_weights else WITNESS_ROOM)
    return graph.rewrite(
        _Calibrator(graph, observe(graph, samples, widening, progress), widening).rule
    )


class _Calibrator:
    def __init__(self, graph: TensorGraph, seen: Observations, widening: Widening) -> None:
        self.graph, self.seen, self.widening = graph, seen, widening

    def rule(self, graph: TensorGraph, node: Value, args: list[Value]) -> Value | None:
        if node.op == "promise":
            return args[0]
        if node.op == "outweighed":
            return self.outweighed(graph, node, args[0])
        if node.op == "power" and node in self.seen.bases:
            new = self.power(graph, node, args[0])
        else:
            new = graph.copy_node(node, args)
            if node.op in FITTED and node.info.secret:
                _fit_on(new, self.argument(node, args[0]))
        if node.op == "softmax":
            new.info.notes.add(self.scores(node, args))
        new.info.range = new.info.range or proved_range(graph, new)
        if new.op == "sum":
            new.info.mass = graph.terms(new) * args[0].info.bound
        if norm := norm_of(new):
            # No part of a sum of squares is more than the whole, which the root's guard bounds.
            most = norm.root.info.notes[Argument].range[1] / norm.least_weight
            squares = norm.steps[-1].info
            squares.mass, squares.unguarded = most, squares.unguarded or squares.bound
        for promise in self.promises(node):
            self.promise(graph, new, promise)
        if self.matters(node) and node in self.seen.extremes and not self.promises(node):
            self.magnitude(graph, node, new)
        if new.info.visibility is Visibility.PUBLIC and self.matters(node) and new.args:
            bound_public(graph, new)
        if node.info.secret and new.info.range and new.info.bound > LARGEST:
            raise CompileError(
                f"this value can reach {new.info.bound:.3g}, which is too large to encrypt",
                node.info.span,
                "scale it down, or narrow its range with a promise or --calibrate",
            )
        if not new.info.range and node.op == "input" and self.graph.users(node):
            raise _unknown(node, f"input {node.info.name}")
        if not new.info.range and any(user.info.secret for user in self.graph.users(node)):
            raise _unknown(node, node.info.name or "this value")
        return new

    def outweighed(self, graph: TensorGraph, node: Value, score: Value) -> Value:
        lo, hi = score.info.range or (-np.inf, np.inf)
        axes = set(score.info.axes)
        terms = (x for x in graph.needed_by([score]) if x.args and axes <= set(x.info.axes))
        # Masked scores may be skipped, and so need not keep a promise.
        reach = max(hi, 0) - min(lo, 0) + 2 * sum(x.info.unguarded or 0 for x in terms)
        if reach + VANISHING > node["gap"]:
            raise NotMasksError(node["constants"])
        return score

    def promises(self, node: Value, live: Value | None = None) -> list[Value]:
        operands = (node, live) if live else (node,)
        return [x for x in self.graph.users(node) if x.op == "promise" and x.args == operands]

    def matters(self, node: Value) -> bool:
        """Whether errors or overflow downstream depend on how large `node` is."""
        users = [user for user in self.graph.users(node) if user.info.secret]
        if not node.info.secret or node.op == "input":
            return bool(users)
        return any(
            user.op == "dot"
            or (user.op == "mul" and user.args[1].info.secret)
            or (user.op == "sum" and self.graph.terms(user) >= LONG_SUM)
            for user in users
        )

    def promise(self, graph: TensorGraph, new: Value, promise: Value) -> None:
        lo, hi, name = promise["lo"], promise["hi"], promise.args[0].info.name or "a value"
        proved = new.info.range or (-np.inf, np.inf)
        if proved[0] > hi or proved[1] < lo:
            raise CompileError(
                f"{name} always lies in [{proved[0]:.4g}, {proved[1]:.4g}], outside its promise",
                promise.info.span,
            )
        if new.info.visibility is Visibility.CONST or (lo <= proved[0] and proved[1] <= hi):
            return
        computed = new.info.secret and new.op != "input"
        fence = self.widening.promised(lo, hi) if computed else Fence((lo, hi), (lo, hi))
        new.info.unguarded = new.info.unguarded or new.info.bound
        new.info.range = overlap(fence.limits, proved)
        advice = f"widen the range promised at {promise.info.place}, or recalibrate without it"
        fence = (fence.beside(proved) or fence) if computed else fence
        fence.guard(graph, new, name, advice=advice)

    def magnitude(self, graph: TensorGraph, node: Value, new: Value) -> None:
        extremes = np.array(self.seen.extremes[node])
        # Allowing for zero keeps a value that never varied from having a range of no width.
        extremes = np.column_stack([extremes[:, 0].clip(None, 0), extremes[:, 1].clip(0)])
        fence, held_out = self.interval(extremes, MAGNITUDE_MARGIN)
        is_values = any(averaged(user) is node for user in self.graph.users(node))
        bound = max(map(abs, fence.limits))
        if node.op == "softmax" or new.info.bound <= bound * (1 if is_values else 2):
            return
        new.info.unguarded = new.info.bound
        new.info.range = overlap(fence.limits, new.info.range)
        what = node.info.name or f"the value at {node.info.place}"
        fence.guard(graph, new, what).info.notes.add(held_out)

    def interval(
        self, extremes: Array, extra: float = 0.0, logs: bool = False
    ) -> tuple[Fence, HeldOut]:
        extremes = coarsened(np.log(extremes) if logs else extremes)
        # A value that never varied still needs some room.
        least = SCORE_ROOM if logs else 1e-3 * (np.abs(extremes).max() or 1)
        refused = np.zeros(len(extremes), bool)
        for held in folds(len(extremes)):
            lo, hi = self.widening(extremes[~held, 0], extremes[~held, 1], extra, least)
            refused[held] = (extremes[held, 0] < lo) | (extremes[held, 1] > hi)
        limits = self.widening(extremes[:, 0], extremes[:, 1], extra, least)
        ends = np.array([limits, (extremes.min(), extremes.max())])
        return Fence(*map(tuple, (np.exp(ends) if logs else ends).tolist())), HeldOut(refused)

    def argument(self, node: Value, x: Value) -> Argument:
        proved = x.info.range
        if node.args[0] not in self.seen.extremes:
            assert proved is not None
            return Argument(proved, proved)
        extremes = np.array(self.seen.extremes[node.args[0]])
        fence, held_out = self.interval(extremes, logs=is_relative(node) and extremes.min() > 0)
        return Argument.calibrated(fence, proved, held_out)

    def power(self, graph: TensorGraph, node: Value, x: Value) -> Value:
        """x^p is (x / c)^p * c^p, so each element can be centred on its own typical size c."""
        bases, exponent = np.array(self.seen.bases[node]), node["exponent"]
        sign = -1.0 if exponent == -1 and bases.max() < 0 else 1.0
        if (bases * sign).min() <= 0:
            return _fit_on(graph.copy_node(node, [x]), self.argument(node, x))
        logs = np.log(bases * sign)
        centre = logs.mean(0)
        if len(logs) < SAMPLES_FOR_ROW_CONSTANTS or np.ptp(logs - centre) > np.ptp(logs) - 0.5:
            centre = np.zeros(())
        centred = (logs - centre).reshape(len(logs), -1)
        extremes = np.exp(np.column_stack([centred.min(1), centred.max(1)]))
        fence, held_out = self.interval(extremes, logs=True)
        typical = sign * np.exp(centre)

        def times(value: Value, factor: Array) -> Value:
            constant = graph.const(Tensor.of(x.info.axes if centre.ndim else (), factor))
            constant.info.range = proved_range(graph, constant)
            return graph.apply("mul", value, constant)

        base = times(x, 1 / typical)
        base.info.range, base.info.name = proved_range(graph, base), node.args[0].info.name
        argument = Argument.calibrated(fence, base.info.range, held_out)
        power = _fit_on(graph.copy_node(node, [base]), argument)
        return times(power, typical**exponent)

    def scores(self, node: Value, args: list[Value]) -> Scores:
        record = self.seen.scores.get(node) if self.seen.extremes else None
        for promise in self.promises(*node.args):
            fence = self.widening.promised(promise["lo"], promise["hi"])
            return Scores(fence.limits, fence, record)
        score, live = args
        if score.op == "add" and score.args[1].op == "const" and score.info.range:
            unbiased, bias = score.args
            # With a run-time mask the client works out the product, and must not get weights.
            private = live.op == "const" or not bias["weights"]
            narrower = np.ptp(unbiased.info.range or 0) < np.ptp(score.info.range)
            if (
                private
                and narrower
                and node["axis"] in set(bias.info.axes) & set(unbiased.info.axes)
            ):
                return Scores(unbiased.info.range, None, record, bias_apart=True)
        return Scores(score.info.range, None, record)


def _fit_on(function: Value, argument: Argument) -> Value:
    function.info.notes.add(argument)
    lo, hi, _ = surveyed(function)
    function.info.range = float(lo), float(hi)
    return function


def _unknown(node: Value, what: str) -> CompileError:
    return CompileError(
        f"the range of {what} is not known",
        node.info.span,
        "promise one with `in [lo, hi]`, or give samples with --calibrate",
    )
