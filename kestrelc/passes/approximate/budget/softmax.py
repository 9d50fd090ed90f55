"""Lists the promising ways to compute one softmax within its share of the error.

With rounds, exp sees score / 2^rounds, and each round normalises roughly and squares. After the
first, the denominator lies in about [1 / keys, 1] whatever the scores were.
"""

import math
from dataclasses import dataclass, replace

from kestrelc.approx.fit import Fit
from kestrelc.approx.inverse import Inverse
from kestrelc.ir.tensor_graph import Value
from kestrelc.passes.approximate.budget.functions import (
    UnreachableError,
    exp_fits,
    goal_of,
    inverse_fit,
    relinearisations,
)
from kestrelc.passes.approximate.budget.gains import Gain
from kestrelc.passes.approximate.calibrate import Scores
from kestrelc.passes.approximate.calibrate.arguments import widened
from kestrelc.passes.approximate.calibrate.intervals import Range
from kestrelc.passes.approximate.calibrate.shift import CALIBRATED_ROUNDS, Shift
from kestrelc.passes.options import Options

PROMISED_ROUNDS = 9
# The relative error of every inverse but the last. It cancels, and only widens the next interval.
ROUGH = 0.35
# Of the 59 bits that a prime can have, what the ring's noise and its tails leave.
USABLE_BITS = 42
Inverses = tuple[Fit | Inverse, ...]


@dataclass(frozen=True, eq=False)
class SoftmaxPlan:
    scores: Scores
    shift: Shift
    exp: Fit
    # One for each round, and one for the end.
    inverses: Inverses
    denominators: tuple[Range, ...]
    errors: dict[str, float]
    # An estimate that serves to rank plans.
    effort: float


def plan_softmax(
    node: Value, keys: int, share: float, gains: Gain, options: Options
) -> list[SoftmaxPlan]:
    scores = node.info.notes[Scores]
    gain = gains.aligned
    goal = goal_of(share, gain)
    shifts = [Shift.promised(scores.range, r) for r in range(PROMISED_ROUNDS) if scores.range]
    for linear in (False, True) if scores.record else ():
        for rounds in range(CALIBRATED_ROUNDS):
            assert scores.record is not None
            shifts.append(scores.record.shift(rounds, linear))
            # A round costs as many levels as halving a width of 14 saves.
            if shifts[-1].width < 9 + math.log(goal / 1e-5):
                break

    def bits(shift: Shift) -> float:
        amplified = math.sqrt(keys) * max(gains.independent / share, 1)
        return (shift.width + math.log(amplified)) / math.log(2)

    def effort(shift: Shift, inverses: Inverses, exp_levels: float, exp_work: float) -> float:
        levels = 3 + 1.5 * bool(shift.weights) + exp_levels + sum(x.depth + 2 for x in inverses)
        return (
            math.pow(levels, 1.5) * math.sqrt(16 + bits(shift)) * (25 + exp_work + 3 * shift.rounds)
        )

    def rough_effort(shift: Shift) -> float:
        exp_levels = 2 + math.log2(1 + shift.exp_range[1] - shift.exp_range[0]) * 0.7
        return effort(shift, _inverses(shift, keys, goal / 2, goal, None)[0], exp_levels, 8)

    ranked = sorted((x for x in shifts if bits(x) < USABLE_BITS + 3), key=rough_effort)
    close = [x for x in ranked[:3] if rough_effort(x) < 1.3 * rough_effort(ranked[0])]
    # Should noise rule those out, one that needs clearly less precision remains.
    sure = [x for x in ranked if bits(x) < USABLE_BITS - 6][:1]
    shortlist = dict.fromkeys([*close, *sure, *sorted(ranked, key=bits)[: not sure]])
    # The inverse may take most of the error if that saves it a step, or else half.
    splits = dict.fromkeys(
        (shift, _inverses(shift, keys, part * goal, goal, options.recip_degree))
        for shift in shortlist
        for part in (0.9, 0.5)
    )
    for shift, (inverses, denominators) in list(splits):
        if isinstance(last := inverses[-1], Inverse) and last.steps == 3:
            factored = replace(last, factored=True)
            if factored.error <= 0.9 * goal:
                splits[shift, ((*inverses[:-1], factored), denominators)] = None
    plans = []
    for shift, (inverses, denominators) in splits:
        # Terms under the floor each get an absolute error, which adds half as much again.
        floor = 0.0 if shift.constant is None else denominators[0][0] / (4 * keys)
        weight = 2**shift.rounds * (1.5 if floor else 1.0)
        left = max(goal - inverses[-1].error, goal / 10) / weight
        for fit in exp_fits(widened(shift.exp_range), floor, left, options.exp_degree):
            errors = {"exp": gain * weight * fit.error, "inverse": gain * inverses[-1].error}
            cost = effort(shift, inverses, fit.depth, relinearisations(fit))
            plans.append(SoftmaxPlan(scores, shift, fit, inverses, denominators, errors, cost))
    if not plans:
        raise UnreachableError(f"the softmax at {node.info.span} cannot be made accurate enough")
    plans.sort(key=lambda plan: plan.effort)
    least_precise = min(plans, key=lambda plan: bits(plan.shift))
    return plans[:3] + [least_precise] * (least_precise not in plans[:3])


def _inverses(
    shift: Shift, keys: int, goal: float, exp_error: float, degree: int | None
) -> tuple[Inverses, tuple[Range, ...]]:
    lo, hi = (math.exp(end - shift.log_range[1]) for end in shift.log_range)
    intervals = [widened((lo * (1 - exp_error), hi * (1 + exp_error)), relative=True)]
    fits: list[Fit | Inverse] = []
    for _ in range(shift.rounds):
        fits.append(inverse_fit(intervals[-1], ROUGH, None))
        off = fits[-1].error + exp_error
        intervals.append(widened(((1 - off) ** 2 / keys, (1 + off) ** 2), relative=True))
    return (*fits, inverse_fit(intervals[-1], goal, degree)), tuple(intervals)
