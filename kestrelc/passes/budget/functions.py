"""Chooses the cheapest approximation of one function that stays within its share of the error."""

import math
from dataclasses import dataclass
from functools import partial

from kestrelc.approx.fit import MAX_DEGREE, Fit, fit_exp, fit_function, within
from kestrelc.approx.inverse import Inverse
from kestrelc.ir.tensor_graph import Value
from kestrelc.passes.calibrate import Argument
from kestrelc.passes.calibrate.intervals import Range
from kestrelc.passes.options import Options

# A fit reaches this much past what its guard accepts, so that noise cannot carry a value out.
OVERREACH = 1e-3
MAX_SQUARINGS = 12
# Looser fits would break the first-order reasoning about their errors.
LOOSEST, FINEST = 0.03, 1e-14
# exp is never worth a higher degree than 63: another squaring is cheaper.
EXP_LEVELS = 6


class UnreachableError(Exception):
    """No plan of this kind meets the options."""


@dataclass(frozen=True)
class FunctionPlan:
    fit: Fit | Inverse
    argument: Argument
    # What the fit is good on: the argument's range, and a little more.
    fitted: Range
    errors: dict[str, float]


def goal_of(share: float, gain: float) -> float:
    """The error that an approximation may have, if the outputs move by `gain` times as much."""
    if not share > gain * FINEST:
        raise UnreachableError("float64 itself is not precise enough over these ranges")
    return min(share / max(gain, 1e-300), LOOSEST)


def widened(interval: Range, relative: bool = False) -> Range:
    lo, hi = interval
    pad = OVERREACH * max(hi - lo, 1e-3)
    return (
        (lo - OVERREACH * abs(lo), hi + OVERREACH * abs(hi)) if relative else (lo - pad, hi + pad)
    )


def relinearisations(fit: Fit) -> int:
    levels = fit.depth - fit.squarings
    return levels - 1 + (fit.degree + 2) // 4 + fit.squarings


def exp_fits(interval: Range, floor: float, goal: float, degree: int | None) -> list[Fit]:
    """The fit of fewest levels, then one a level deeper if it takes far fewer multiplications."""
    make = partial(fit_exp, *interval, floor, goal)
    if degree:
        forced = (make(squarings, degree) for squarings in range(MAX_SQUARINGS))
        return [fit for fit in [next((f for f in forced if f.error <= goal), None)] if fit]
    found: list[Fit] = []
    for depth in range(1, EXP_LEVELS + MAX_SQUARINGS):
        splits = range(max(1, depth - MAX_SQUARINGS), min(depth, EXP_LEVELS) + 1)
        fits = (within(goal, levels, partial(make, depth - levels)) for levels in splits)
        fit = next(filter(None, fits), None)
        if found:
            cheaper = fit and relinearisations(fit) <= relinearisations(found[0]) - 3
            return [*found, fit] if fit and cheaper else found
        found += [fit] if fit else []
    return found


def inverse_fit(interval: Range, goal: float, degree: int | None) -> Fit | Inverse:
    if degree:
        return fit_function(Fit("power", *interval, exponent=-1.0), degree)
    ends = sorted(map(abs, interval))
    return Inverse.reaching(ends[1] / ends[0], goal)


def plan_function(node: Value, share: float, gain: float, options: Options) -> FunctionPlan:
    argument: Argument = node.info.note
    exponent = node.attrs.get("exponent", 1.0)
    interval = widened(argument.range, relative=exponent < 0)
    if node.op == "exp" or exponent < 0:
        gain *= node.info.bound
    goal = goal_of(share, gain)
    fit: Fit | Inverse | None
    if node.op == "exp":
        fits = exp_fits(interval, max(math.exp(interval[1]), 1e-300), goal, options.exp_degree)
        fit = fits[0] if fits else None
    elif exponent == -1:
        fit = inverse_fit(interval, goal, options.recip_degree)
    else:
        make = partial(fit_function, Fit(node.op, *interval, exponent=exponent))
        depths = range(1, MAX_DEGREE.bit_length() + 1)
        fit = next(filter(None, (within(goal, levels, make) for levels in depths)), None)
    if fit is None:
        raise UnreachableError(
            f"no polynomial is accurate enough for the {node.op} at {node.info.span},"
            f" on [{interval[0]:.4g}, {interval[1]:.4g}]"
        )
    return FunctionPlan(fit, argument, interval, {fit.source: gain * fit.error})
