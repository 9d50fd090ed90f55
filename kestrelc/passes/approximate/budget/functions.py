"""Chooses the cheapest approximation of one function that stays within its share of the error."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from kestrelc.approx.fit import MAX_DEGREE, Fit, checked_densely, fit_exp, fit_function, within
from kestrelc.approx.formula import points
from kestrelc.approx.inverse import Inverse
from kestrelc.ir.tensor_graph import Value
from kestrelc.passes.approximate.calibrate.arguments import (
    Argument,
    UnfittableChainError,
    around,
)
from kestrelc.passes.approximate.calibrate.intervals import Range
from kestrelc.passes.options import Options

MAX_SQUARINGS = 12
# Looser fits would break the first-order reasoning about their errors.
LOOSEST, FINEST = 0.03, 1e-14
# exp is never worth a higher degree than 63: another squaring is cheaper.
EXP_LEVELS = 6
# A rough inverse root has about 1 / ROUGH_SPREAD of the degree sqrt(hi / lo). Noise may move it by
# ROUGH_PLAY of itself.
ROUGH_SPREAD, ROUGH_PLAY = 8, 0.05


class UnreachableError(Exception):
    """No plan of this kind meets the options."""


@dataclass(frozen=True)
class Rough:
    """A first estimate r of an inverse root over a wide range. The exact fit gets x * r * r."""

    fit: Fit
    # The gains of a relative error in the result, and of noise in r, which must only stay small.
    result_gain: float
    own_gain: float


@dataclass(frozen=True)
class FunctionPlan:
    fit: Fit | Inverse
    argument: Argument
    # What the fit is good on: the argument's range, and a little more.
    fitted: Range
    errors: dict[str, float]
    rough: Rough | None = None


def goal_of(share: float, gain: float, size: float = 1.0) -> float:
    """The error that an approximation may have, if the outputs move by `gain` times as much."""
    if not share > gain * FINEST * size:
        raise UnreachableError("float64 itself is not precise enough over these ranges")
    return min(share / max(gain, 1e-300), LOOSEST * max(size, 1))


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


@lru_cache(maxsize=256)
def _lowest(blank: Fit, goal: float) -> Fit | None:
    def make(degree: int) -> Fit:
        return fit_function(blank, degree)

    def make_surely(degree: int) -> Fit:
        return checked_densely(make(degree))

    for levels in range(1, MAX_DEGREE.bit_length() + 1):
        if fit := within(goal, levels, make):
            fit = checked_densely(fit)
            if fit := fit if fit.error <= goal else within(goal, levels, make_surely):
                return fit
    return None


def _rough_then_exact(blank: Fit, goal: float) -> tuple[Fit, Fit | None]:
    """1 / sqrt(x) is r / sqrt(x * r * r) for any r > 0, so an error in r only widens that range."""
    ratio = blank.hi / blank.lo
    levels = math.ceil(math.log2(math.sqrt(ratio) / ROUGH_SPREAD))
    degree = min((1 << max(levels, 2)) - 1, MAX_DEGREE)
    rough = checked_densely(fit_function(blank, degree))
    values = rough.on_unit(y := points(-2.0, 2.0)) * np.sqrt(rough.from_unit(y))
    if values.min() <= 0:
        return rough, None
    least, most = (1 - ROUGH_PLAY) * values.min(), (1 + ROUGH_PLAY) * values.max()
    return rough, _lowest(replace(blank, lo=float(least**2), hi=float(most**2)), goal)


def plan_function(node: Value, share: float, gain: float, options: Options) -> FunctionPlan:
    argument = node.info.notes[Argument]
    exponent, formula = node.attrs.get("exponent", 1.0), node.attrs.get("formula")
    interval = around(node)
    if node.op == "exp" or exponent < 0:
        gain *= node.info.bound
    absolute = node.op != "exp" and exponent > 0
    goal = goal_of(share, gain, max(node.info.bound, 1e-30) if absolute else 1.0)
    fit: Fit | Inverse | None
    rough = None
    if node.op == "exp":
        fits = exp_fits(interval, max(math.exp(interval[1]), 1e-300), goal, options.exp_degree)
        fit = fits[0] if fits else None
    elif exponent == -1:
        fit = inverse_fit(interval, goal, options.recip_degree)
    else:
        name = formula.name if formula else node.op
        blank = Fit(name, *interval, exponent=exponent, formula=formula)
        # The error of a negative power falls by e for each sqrt(hi / lo) / 2 of the degree.
        hopeless = exponent < 0 and math.sqrt(interval[1] / interval[0]) > MAX_DEGREE
        fit = None if hopeless else _lowest(blank, goal)
        if fit is None and exponent == -0.5:
            first, fit = _rough_then_exact(blank, goal)
            bearable = ROUGH_PLAY * math.sqrt(fit.lo / blank.hi) if fit else 1.0
            rough = Rough(first, gain, options.caution * options.tolerance / bearable)
    if fit is None and formula and formula.name == "chain":
        raise UnfittableChainError(formula)
    if fit is None:
        raise UnreachableError(
            f"no polynomial is accurate enough for the {formula.name if formula else node.op}"
            f" at {node.info.span}, on [{interval[0]:.4g}, {interval[1]:.4g}]"
        )
    return FunctionPlan(fit, argument, interval, {fit.source: gain * fit.error}, rough)
