"""Gives every value a range, and guards each range that is assumed and not proved.

    v = dot(x, w, m)         v = dot(x, w, m)       range [-4.1, 4.4]
    out = dot(p, v, s)  ->   guard(v, -4.1, 4.4)
                             out = dot(p, v, s)     range [-4.1, 4.4]

Ranges come from promises, from samples, and from interval arithmetic on the other two. The
arguments of fitted functions are guarded later, in the form that the polynomial sees.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kestrelc.errors import CompileError
from kestrelc.ir.tensor import Array, Tensor
from kestrelc.ir.tensor_graph import TensorGraph, Value, Visibility
from kestrelc.passes.calibrate.intervals import Range, Widening, folds
from kestrelc.passes.calibrate.observe import Observations, Samples, observe
from kestrelc.passes.calibrate.ranges import averaged, proved_range
from kestrelc.passes.calibrate.shift import SAMPLES_FOR_ROW_CONSTANTS, ScoreRecord
from kestrelc.passes.options import Options

FITTED = ("exp", "tanh", "power")
RECALIBRATE = (
    "add inputs like this one to the --calibrate samples, or raise --margin, and recompile"
)
# A bound on a magnitude costs only a little precision, so it can be generous.
MAGNITUDE_MARGIN = 0.2
# Noise must not make the client refuse a value that is exactly at the end of its promise.
NOISE_ALLOWANCE = 1e-3


@dataclass(frozen=True)
class Argument:
    """The interval that a function must be fitted on."""

    range: Range
    observed: Range
    # Whether a guard is needed, or other guards already prove it.
    assumed: bool
    # Which samples an interval that was chosen without them refuses.
    refused: Array | None = None


@dataclass(frozen=True)
class Scores:
    """What is known of a softmax's scores: a proved range, samples, or both."""

    range: Range | None
    # Whether masked scores lie in that range too.
    covers_masked: bool
    record: ScoreRecord | None
    # The range leaves out an added constant, whose exponential joins the mask instead.
    bias_apart: bool = False


def calibrate(
    graph: TensorGraph, samples: Samples, options: Options, progress: Callable[[str], None]
) -> TensorGraph:
    widening = Widening(options.margin, min(options.tolerance, 0.01))
    return graph.rewrite(
        _Calibrator(graph, observe(graph, samples, widening, progress), widening).rule
    )


class _Calibrator:
    def __init__(self, graph: TensorGraph, seen: Observations, widening: Widening) -> None:
        self.graph, self.seen, self.widening = graph, seen, widening

    def rule(self, graph: TensorGraph, node: Value, args: list[Value]) -> Value | None:
        if node.op == "promise":
            return args[0]
        if node.op == "power" and node in self.seen.bases:
            new = self.power(graph, node, args[0])
        else:
            new = graph.copy_node(node, args)
            if node.op in FITTED and node.info.secret:
                new.info.note = self.argument(node, args[0])
                new.info.range = _image(new)
        if node.op == "softmax":
            new.info.note = self.scores(node, args)
        new.info.range = new.info.range or proved_range(graph, new)
        for promise in self.promises(node):
            self.promise(graph, new, promise)
        if self.matters(node) and node in self.seen.extremes and not self.promises(node):
            self.magnitude(graph, node, new)
        if not new.info.range and node.op == "input" and self.graph.users(node):
            raise _unknown(node, f"input {node.info.name}")
        if not new.info.range and any(user.info.secret for user in self.graph.users(node)):
            raise _unknown(node, node.info.name or "this value")
        return new

    def promises(self, node: Value, live: Value | None = None) -> list[Value]:
        operands = (node, live) if live else (node,)
        return [x for x in self.graph.users(node) if x.op == "promise" and x.args == operands]

    def matters(self, node: Value) -> bool:
        """Whether errors or overflow downstream depend on how large `node` is."""
        users = [user for user in self.graph.users(node) if user.info.secret]
        if not node.info.secret or node.op == "input":
            return bool(users)
        return any(
            user.op == "dot" or (user.op == "mul" and user.args[1].info.secret) for user in users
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
        if new.info.secret and new.op != "input":
            lo -= NOISE_ALLOWANCE * min(hi - lo, abs(lo) or np.inf)
            hi += NOISE_ALLOWANCE * min(hi - lo, abs(hi) or np.inf)
        new.info.range = max(lo, proved[0]), min(hi, proved[1])
        advice = f"widen the range promised at {promise.info.place}, or recalibrate without it"
        graph.apply("guard", new, lo=lo, hi=hi, what=name, advice=advice)

    def magnitude(self, graph: TensorGraph, node: Value, new: Value) -> None:
        extremes = np.array(self.seen.extremes[node])
        # Allowing for zero keeps a value that never varied from having a range of no width.
        extremes = np.column_stack([extremes[:, 0].clip(None, 0), extremes[:, 1].clip(0)])
        (lo, hi), refused = self.interval(extremes, MAGNITUDE_MARGIN)
        is_values = any(averaged(user) is node for user in self.graph.users(node))
        if node.op == "softmax" or new.info.bound <= max(-lo, hi) * (1 if is_values else 2):
            return
        new.info.range = lo, hi
        what = node.info.name or f"the value at {node.info.place}"
        guard = graph.apply("guard", new, lo=lo, hi=hi, what=what, advice=RECALIBRATE)
        guard.info.note = refused

    def interval(self, extremes: Array, extra: float = 0.0) -> tuple[Range, Array]:
        """An interval, and which samples fall outside one that was chosen without them."""
        refused = np.zeros(len(extremes), bool)
        for held in folds(len(extremes)):
            lo, hi = self.widening(extremes[~held, 0], extremes[~held, 1], extra)
            refused[held] = (extremes[held, 0] < lo) | (extremes[held, 1] > hi)
        lo, hi = self.widening(extremes[:, 0], extremes[:, 1], extra)
        return (float(lo), float(hi)), refused

    def argument(self, node: Value, x: Value) -> Argument:
        proved = x.info.range
        if node.args[0] not in self.seen.extremes:
            assert proved is not None
            return Argument(proved, proved, assumed=False)
        extremes = np.array(self.seen.extremes[node.args[0]])
        return _narrowed(*self.interval(extremes), extremes, proved)

    def power(self, graph: TensorGraph, node: Value, x: Value) -> Value:
        """x^p is (x / c)^p * c^p, so each element can be centred on its own typical size c."""
        bases, exponent = np.array(self.seen.bases[node]), node["exponent"]
        sign = -1.0 if exponent == -1 and bases.max() < 0 else 1.0
        if (bases * sign).min() <= 0:
            new = graph.copy_node(node, [x])
            new.info.note = self.argument(node, x)
            new.info.range = _image(new)
            return new
        logs = np.log(bases * sign)
        centre = logs.mean(0)
        if len(logs) < SAMPLES_FOR_ROW_CONSTANTS or np.ptp(logs - centre) > np.ptp(logs) - 0.5:
            centre = np.zeros(())
        centred = (logs - centre).reshape(len(logs), -1)
        extremes = np.column_stack([centred.min(1), centred.max(1)])
        (lo, hi), refused = self.interval(extremes)
        typical = sign * np.exp(centre)

        def times(value: Value, factor: Array) -> Value:
            constant = graph.const(Tensor.of(x.info.axes if centre.ndim else (), factor))
            constant.info.range = proved_range(graph, constant)
            return graph.apply("mul", value, constant)

        base = times(x, 1 / typical)
        base.info.range, base.info.name = proved_range(graph, base), node.args[0].info.name
        power, interval = graph.copy_node(node, [base]), (math.exp(lo), math.exp(hi))
        power.info.note = _narrowed(interval, refused, np.exp(extremes), base.info.range)
        power.info.range = _image(power)
        return times(power, typical**exponent)

    def scores(self, node: Value, args: list[Value]) -> Scores:
        record = self.seen.scores.get(node) if self.seen.extremes else None
        for promise in self.promises(*node.args):
            slack = NOISE_ALLOWANCE * (promise["hi"] - promise["lo"])
            return Scores((promise["lo"] - slack, promise["hi"] + slack), False, record)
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
                return Scores(unbiased.info.range, True, record, bias_apart=True)
        return Scores(score.info.range, True, record)


def _narrowed(calibrated: Range, refused: Array, extremes: Array, proved: Range | None) -> Argument:
    lo, hi = proved or (-np.inf, np.inf)
    interval = max(lo, calibrated[0]), min(hi, calibrated[1])
    return Argument(
        interval, (float(extremes.min()), float(extremes.max())), interval != proved, refused
    )


def _image(node: Value) -> Range:
    """The range of a fitted function, whose interval must lie in its domain."""
    lo, hi = node.info.note.range
    exponent = node.attrs.get("exponent")
    if exponent is not None and exponent < 0 and lo <= 0 <= hi:
        problem = "divides by a value"
    elif exponent not in (None, -1) and lo < -NOISE_ALLOWANCE * 2 * hi:
        problem = "takes a root of a value"
    else:
        with np.errstate(over="ignore"):
            ends = getattr(np, node.op)([lo, hi]) if exponent is None else np.array([lo, hi])
        if exponent is not None:
            ends = (ends if exponent == -1 else ends.clip(0)) ** exponent
        return float(ends.min()), float(ends.max())
    raise CompileError(
        f"this {problem} in [{lo:.4g}, {hi:.4g}],"
        f" which {'includes' if hi >= 0 else 'is below'} zero",
        node.info.span,
        "name the value and promise a range for it that leaves out zero, or add a constant to it",
    )


def _unknown(node: Value, what: str) -> CompileError:
    return CompileError(
        f"the range of {what} is not known",
        node.info.span,
        "promise one with `in [lo, hi]`, or give samples with --calibrate",
    )
