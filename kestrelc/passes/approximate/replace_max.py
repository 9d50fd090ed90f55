"""Spells softmax out with a calibrated shift where the max was, and divides after P.V.

    p = softmax(score, live)        x = where(live, score - shift, -inf)
    out = dot(p, v, s)         ->   e = exp(x, scale=F) * gain
                                    out = dot(e, v, s) * power(sum(e, s), -1)

exp with scale F is exp(x / F) squared log2(F) times. `gain` puts the denominator where its
inverse wants it. Only the thin denominator then runs through the deep inverse.
"""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from kestrelc.approx.fit import Fit
from kestrelc.approx.inverse import Inverse
from kestrelc.ir.tensor import Tensor, compute, without
from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.passes.approximate.budget.functions import FunctionPlan
from kestrelc.passes.approximate.budget.softmax import SoftmaxPlan
from kestrelc.passes.approximate.calibrate.arguments import Argument
from kestrelc.passes.approximate.calibrate.intervals import Fence, Range
from kestrelc.passes.approximate.calibrate.ranges import hull
from kestrelc.passes.approximate.calibrate.shift import (
    along,
    at_least_one,
    features,
    live_count,
    ranged,
)

# A value can be up to twice its bound away from the average; over a whole row it is less.
SPREAD = 1.5


@dataclass(frozen=True)
class Role:
    """How a function serves a softmax: what its guard is called, and what its noise costs."""

    plan: FunctionPlan
    what: str
    axes: tuple[tuple[str, str], ...]
    # For exp, of the polynomial before each squaring. For an inverse, of a relative error.
    sensitivities: tuple[float, ...]
    zero_masked: bool = False
    linear_shift: bool = False


def replace_max(graph: TensorGraph) -> TensorGraph:
    # A softmax, or a cleartext multiple of one, as its numerator, its inverse and its axis.
    quotients: dict[Value, tuple[Value, Value, str]] = {}

    def rule(new: TensorGraph, node: Value, args: list[Value]) -> Value | None:
        if node.op == "softmax":
            quotient = (*_Speller(new, node, *args).spell(), node["axis"])
        elif node.op == "mul" and args[0] in quotients and not args[1].info.secret:
            numerator, *rest = quotients[args[0]]
            quotient = (new.apply("mul", numerator, args[1]), *rest)  # type: ignore[assignment]
        else:
            for p, v in (args, args[::-1]) if node.op == "dot" else ():
                if p in quotients and node["over"] == (quotients[p][2],):
                    numerator, inverse, _ = quotients[p]
                    total = new.apply("dot", numerator, v, **node.attrs)
                    _know(total, node.info.bound * numerator.info.bound, "weighted_values")
                    total.info.mass = total.info.bound
                    total.info.sensitivity = (node.info.sensitivity or 0) * inverse.info.bound
                    return new.apply("mul", total, inverse)
            return None
        result = new.apply("mul", *quotient[:2])
        quotients[result] = quotient
        return result

    return graph.rewrite(rule)


def _know(node: Value, bound: float, name: str, sensitivity: float | None = None) -> Value:
    if math.isfinite(bound):
        node.info.range = node.info.range or (-bound, bound)
    node.info.name = node.info.name or name
    if sensitivity is not None:
        node.info.sensitivity = max(sensitivity, node.info.sensitivity or 0)
    return node


def _gain(fit: Fit | Inverse, interval: Range) -> float:
    """What to multiply a denominator by, so that its inverse need not scale it."""
    return fit.hi / interval[1] if isinstance(fit, Inverse) else 4 / (interval[1] - interval[0])


class _Speller:
    def __init__(self, graph: TensorGraph, softmax: Value, score: Value, live: Value) -> None:
        self.graph, self.apply, self.score, self.live = graph, graph.apply, score, live
        self.plan = softmax.info.notes[SoftmaxPlan]
        self.axis, self.row = softmax["axis"], softmax["row"]
        self.sensitivity = softmax.info.sensitivity or 0.0
        heads = without(softmax.info.axes, [self.axis, self.row])
        roles = {**dict.fromkeys(heads, "head"), self.row: "row", self.axis: "key"}
        self.roles = tuple(item for item in roles.items() if item[0])
        self.subject = score.info.name or f"the score at {softmax.info.place}"
        self.count = live_count(graph, live, self.axis)
        pairs = list(zip(self.plan.inverses, self.plan.denominators, strict=True))
        self.gains = [_gain(fit, interval) for fit, interval in pairs]
        self.lows = [gain * lo for gain, (_, (lo, _)) in zip(self.gains, pairs, strict=True)]

    def spell(self) -> tuple[Value, Value]:
        """The numerator, and the inverse of its sum."""
        rounds = self.plan.shift.rounds
        # What an error in one term costs, relative to the denominator, in each round.
        weights = [SPREAD * self.sensitivity]
        for later in range(rounds, 0, -1):
            weights.insert(0, 2 * weights[0] * math.sqrt(self.gains[later] / self.lows[later]))
        e = self.exponential(weights[0])
        for now in range(rounds + 1):
            terms = math.sqrt(self.graph.sizes[self.axis]) if now == rounds else 1
            top = self.gains[now] * self.plan.denominators[now][1]
            _know(e, top, "weights", terms * weights[now] / self.lows[now])
            inverse = self.inverse(e, now)
            if now < rounds:
                root = math.sqrt(self.gains[now + 1])
                p = self.apply("mul", e, self.apply("mul", inverse, root))
                _know(p, 2 * root, "rough_softmax", weights[now] / root)
                e = self.apply("mul", p, p)
        return e, inverse

    def exponential(self, weight: float) -> Value:
        apply, shift, fit = self.apply, self.plan.shift, self.plan.exp
        root = 0.5**shift.rounds
        gain = self.graph.const(self.gains[0] * math.exp(-shift.log_range[1]))
        if shift.constant is None:
            score, prior = self.score, along(self.graph, self.live, self.axis)
            if self.plan.scores.bias_apart:
                score, bias = score.args
                top = compute("max", [bias["value"]], {"over": (self.axis,)})
                prior = apply(
                    "mul", prior, apply("exp", apply("mul", apply("sub", bias, top), root))
                )
            total = at_least_one(self.graph, apply("sum", prior, over=(self.axis,)))
            score = apply("add", score, -shift.origin) if shift.origin else score
            x, gain = (
                apply("mul", score, root),
                apply("mul", gain, ranged(apply("div", prior, total), 0, 1)),
            )
        else:
            assert shift.per_log_count is not None
            log_count = apply("log", at_least_one(self.graph, self.count))
            ranged(log_count, 0, math.log(self.graph.sizes[self.axis]))
            offset = apply("sub", shift.constant, apply("mul", log_count, shift.per_log_count))
            x = apply("add", apply("mul", self.score, root), offset)
        if shift.weights:
            x = apply("add", x, self.linear_part())
        e = apply("exp", apply("where", self.live, x, -np.inf), scale=2**fit.squarings)
        fence = self.plan.scores.fence and self.plan.scores.fence.mapped(1 / root, shift.origin)
        if shift.constant:
            # Masked scores are held at the middle, and shifted with their row.
            held = sum(shift.exp_range) / 2 + np.array([-1, 1]) * shift.observed_reach
            fence = Fence(shift.exp_range, hull([*shift.observed_exp, *held]))
        argument = Argument(shift.exp_range, shift.observed_exp, fence)
        powers = [2**k for k in range(fit.squarings, 0, -1)]
        role = Role(
            FunctionPlan(fit, argument, (fit.lo, fit.hi), {}),
            f"{self.subject}{f' / {2**shift.rounds}' * bool(shift.rounds)}, less its row's shift,",
            self.roles,
            (self.sensitivity / root, *(m * weight / self.lows[0] ** (1 / m) for m in powers)),
            zero_masked=bool(fence),
            linear_shift=bool(shift.weights),
        )
        e.info.notes.add(role)
        return apply("mul", e, gain)

    def linear_part(self) -> Value:
        """What the row's own scores add to the shift, negated and centred on zero."""
        apply, shift = self.apply, self.plan.shift
        picks = features(self.graph, self.live, self.axis, self.row)
        terms = [
            apply("mul", pick, Tensor(weight.axes, -weight.array))
            for pick, weight in zip(picks, shift.weights, strict=True)
        ]
        weighted = apply("mul", self.score, reduce(lambda a, b: apply("add", a, b), terms))
        assert shift.centre is not None
        # Until it is copied along its row, noise in the shift is only another shift.
        weighted.info.sensitivity = 0.0
        total = apply("sum", weighted, over=(self.axis,))
        total.info.mass = (
            self.score.info.bound * np.abs([w.array for w in shift.weights]).sum(0).max()
        )
        part = apply("add", total, shift.centre)
        reach = (shift.exp_range[1] - shift.exp_range[0]) / 2
        fence = Fence((-reach, reach), (-shift.observed_reach, shift.observed_reach))
        fence.guard(self.graph, part, f"the shift of {self.subject}", roles=self.roles)
        return _know(part, reach, "shift")

    def inverse(self, e: Value, now: int) -> Value:
        apply, shift, gain = self.apply, self.plan.shift, self.gains[now]
        fit, (lo, hi) = self.plan.inverses[now], self.plan.denominators[now]
        total = apply("sum", e, over=(self.axis,))
        total.info.mass = gain * hi
        if now == 0 and shift.constant:
            total.info.unguarded = e.info.bound * self.graph.sizes[self.axis]
        # A row with no live key must still have a denominator in range. Its numerator is zero.
        middle = gain * math.sqrt(lo * hi)
        empty = apply("mul", apply("eq", self.count, 0), middle)
        if empty.op != "const" or empty["value"].array.any():
            total = apply("add", total, empty)
        relative = self.sensitivity * 2 ** (shift.rounds - now)
        _know(total, gain * hi, "denominator", relative / self.lows[now])
        accepted = (gain * lo * 1.0005, gain * hi / 1.0005)
        least, most = gain * np.exp(np.subtract(shift.observed_log, shift.log_range[1]))
        # The interval allows for the error of exp, and so must what is sure to be accepted.
        error = 1.5 * self.plan.exp.error
        fence = Fence(accepted, hull([least * (1 - error), most * (1 + error), middle]))
        argument = Argument(accepted, accepted, fence if now == 0 and shift.constant else None)
        inverse = apply("power", total, exponent=-1.0)
        role = Role(
            FunctionPlan(fit, argument, (gain * lo, gain * hi), {}),
            f"the denominator of the softmax over {self.subject}",
            self.roles,
            (relative,),
        )
        inverse.info.notes.add(role)
        return _know(inverse, (1 + fit.error) / self.lows[now], "inverse", relative * gain * hi)
