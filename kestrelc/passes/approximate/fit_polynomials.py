"""Puts a polynomial or an inverse iteration in the place of each function, with a guard before it.

e = exp(x)           ->   y = x * a + b;  guard(y, -2, 2);  e = poly(y)
r = power(d, -1)     ->   guard(d, lo, hi);  r = inverse(d)
"""

import math
from dataclasses import replace
from typing import NamedTuple

from kestrelc.approx.fit import Fit
from kestrelc.approx.inverse import Inverse
from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.passes.approximate.budget.functions import FunctionPlan
from kestrelc.passes.approximate.calibrate.arguments import FITTED
from kestrelc.passes.approximate.calibrate.ranges import proved_range
from kestrelc.passes.approximate.replace_max import Role


class InnerGains(NamedTuple):
    """Of noise inside a fit: before each squaring of exp, or relative to an inverse."""

    values: tuple[float, ...]


def fit_polynomials(graph: TensorGraph) -> TensorGraph:
    def rule(new: TensorGraph, node: Value, args: list[Value]) -> Value | None:
        role, plan = node.info.notes.get(Role), node.info.notes.get(FunctionPlan)
        if plan:
            place = node.info.place
            what = node.args[0].info.name or f"the argument of the {plan.fit.source} at {place}"
            relative = (node.info.sensitivity or 0) * node.info.bound
            role = Role(plan, what, (), (relative,) if isinstance(plan.fit, Inverse) else ())
        if not role or node.op not in FITTED:
            return None
        return (_in_two_steps if role.plan.rough else _fitted)(new, node, args[0], role)

    fitted = graph.rewrite(rule)
    for node in fitted:
        if not node.info.secret:
            node.info.range = node.info.range or proved_range(fitted, node)
    return fitted


def _scaled(graph: TensorGraph, x: Value, factor: float) -> Value:
    return x if abs(factor - 1) < 1e-12 else graph.apply("mul", x, factor)


def _fitted(graph: TensorGraph, node: Value, x: Value, role: Role) -> Value:
    fit, (lo, hi) = role.plan.fit, role.plan.fitted
    # A denominator's own range is the one that is about to be guarded.
    largest = math.inf if role.axes else x.info.bound
    if isinstance(fit, Inverse):
        unit, origin = max(lo, hi, key=abs) / fit.hi, 0.0
        y = _scaled(graph, x, 1 / unit)
        y.info.range = fit.lo, fit.hi
        inverse = graph.apply("inverse", y, fit=fit)
        inverse.info.notes.add(InnerGains(role.sensitivities))
        inverse.info.name = "inverse"
        inverse.info.range = 0.0, (1 + fit.error) / fit.lo
        result = _scaled(graph, inverse, 1 / unit)
    else:
        unit, origin = (hi - lo) / 4, (hi + lo) / 2
        y = graph.apply("add", _scaled(graph, x, 1 / unit), -origin / unit)
        y.info.range, y.info.name = (-2.0, 2.0), y.info.name or f"{fit.source}_argument"
        in_softmax = node.op == "exp" and bool(role.axes)
        sensitivity = role.sensitivities[0] if in_softmax else x.info.sensitivity
        y.info.sensitivity = sensitivity and sensitivity * unit
        axes = {name: axis for axis, name in role.axes if in_softmax}
        axes = {"row": axes.get("row", ""), "key": axes.get("key", "")}
        result = graph.apply("poly", y, fit=_on(fit, lo, hi), rough=bool(role.plan.rough), **axes)
        result.info.notes.add(InnerGains(role.sensitivities[1:]))
        result.info.name = node.info.name or fit.source
    if fence := role.plan.argument.fence:
        y.info.unguarded = y.info.unguarded or (largest + abs(origin)) / abs(unit)
        reading = {"unit": unit, "origin": origin, "roles": role.axes}
        fence.mapped(unit, origin).guard(graph, y, role.what, **reading)
    return result


def _in_two_steps(graph: TensorGraph, node: Value, x: Value, role: Role) -> Value:
    """r / sqrt(x * r * r), for a rough r."""
    plan = role.plan
    exact, (lo, hi) = plan.fit, plan.fitted
    assert plan.rough is not None

    def known(value: Value, bound: float, sensitivity: float) -> Value:
        value.info.range, value.info.sensitivity = (0.0, bound), sensitivity
        return value

    most_r, of_product = math.sqrt(exact.hi / lo), plan.rough.result_gain / (2 * exact.lo)
    r = _fitted(graph, node, x, replace(role, plan=replace(plan, fit=plan.rough.fit)))
    known(r, most_r, plan.rough.own_gain).info.name = "rough_rsqrt"
    root = known(graph.apply("mul", x, r), math.sqrt(exact.hi * hi), of_product * most_r)
    product = known(graph.apply("mul", root, r), exact.hi, of_product)
    narrow = FunctionPlan(exact, replace(plan.argument, fence=None), (exact.lo, exact.hi), {})
    correction = _fitted(graph, node, product, replace(role, plan=narrow))
    known(correction, 1.01 * exact.lo**-0.5, plan.rough.result_gain * math.sqrt(exact.hi))
    return graph.apply("mul", r, correction)


def _on(fit: Fit, lo: float, hi: float) -> Fit:
    """A fit of 1 / d serves any multiple of its interval."""
    if (fit.lo, fit.hi) == (lo, hi):
        return fit
    return replace(fit, lo=lo, hi=hi, chebyshev=tuple(c * fit.hi / hi for c in fit.chebyshev))
