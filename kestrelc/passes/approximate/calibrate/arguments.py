"""The interval that each function must be fitted on, and what the function does there."""

from dataclasses import dataclass

import numpy as np

from kestrelc.approx.formula import Formula, Survey, survey
from kestrelc.errors import CompileError
from kestrelc.ir.tensor import Array
from kestrelc.ir.tensor_graph import Value
from kestrelc.passes.approximate.calibrate.intervals import (
    VERDICT_ROOM,
    Fence,
    HeldOut,
    Range,
    overlap,
)

FITTED = ("exp", "power", "function")
# A fit reaches this much past its argument's range, so that errors cannot carry a value out.
OVERREACH = 1e-3
# The error that a guarded argument may have, as a share of its range. Slopes allow for it.
PLAY = 0.02


class UnfittableChainError(Exception):
    """The steps of this formula must be fitted one by one."""

    def __init__(self, formula: Formula) -> None:
        super().__init__(formula)
        self.formula = formula


@dataclass(frozen=True)
class Argument:
    # Holds for every input that the guard accepts.
    range: Range
    observed: Range
    # None where other guards already prove the range.
    fence: Fence | None = None
    held_out: HeldOut | None = None

    @staticmethod
    def calibrated(fence: Fence, proved: Range | None, held_out: HeldOut) -> "Argument":
        return Argument(overlap(fence.limits, proved), fence.sure, fence.beside(proved), held_out)


def widened(interval: Range, relative: bool = False, share: float = OVERREACH) -> Range:
    lo, hi = interval
    if relative:
        return lo - share * abs(lo), hi + share * abs(hi)
    pad = share * (max(hi - lo, 1e-3 * abs(hi)) or 1e-3)
    return lo - pad, hi + pad


def around(node: Value, share: float = OVERREACH) -> Range:
    """The range of a fitted function's argument, and `share` more."""
    argument = node.info.notes[Argument]
    lo, hi = widened(argument.range, is_relative(node), share)
    # However wide its range, exp grows by a factor of e with each unit.
    return lo, min(hi, argument.range[1] + 10 * share) if node.op == "exp" else hi


def play(node: Value) -> float:
    """The largest error that leaves its argument where the guard, the fit and the slope hold."""
    argument = node.info.notes[Argument]
    fence, rooms = argument.fence, []
    for side, end in enumerate(argument.range):
        guarded = fence and fence.limits[side] == end
        rooms.append(abs(around(node, PLAY if guarded else OVERREACH)[side] - end))
    return min(*rooms, fence.play if fence else np.inf)


def is_relative(node: Value) -> bool:
    """Whether it is singular at zero, so that each end of its argument counts by its own size."""
    formula = node.attrs.get("formula")
    return bool(node.attrs.get("exponent", 0) < 0 or (formula and formula.name == "log"))


def surveyed(node: Value) -> Survey:
    """A fitted function, over its argument's range. Its slope holds a little beyond."""
    argument = node.info.notes[Argument]
    lo, hi = argument.range
    wider = np.array(around(node, PLAY))
    with np.errstate(all="ignore"):
        if node.op == "exp":
            least, most = np.exp([lo, hi])
            found: Survey | None = Survey(least, most, np.exp(wider[1]))
        elif node.op == "power":
            found = _power(node, wider)
        else:
            found = survey(node["formula"], *around(node))
            beyond = survey(node["formula"], *wider)
            found = found and beyond and found._replace(steepest=beyond.steepest)
    if found and np.isfinite(found).all():
        return found
    if node.op == "function" and node["formula"].name == "chain":
        raise UnfittableChainError(node["formula"])
    raise CompileError(
        f"this function is not finite and smooth on [{lo:.4g}, {hi:.4g}], where its argument lies",
        node.info.span,
        "name the argument and promise a narrower range for it, or calibrate",
    )


def _power(node: Value, wider: Array) -> Survey:
    (lo, hi), exponent = node.info.notes[Argument].range, node["exponent"]
    if exponent < 0 and lo <= 0 <= hi:
        problem = "divides by a value"
    elif exponent != -1 and lo < -1.2 * VERDICT_ROOM * hi:
        problem = "takes a root of a value"
    else:
        ends = (np.array([lo, hi]) if exponent == -1 else np.clip([lo, hi], 0, None)) ** exponent
        # A root is infinitely steep at zero, but no polynomial that we fit is steeper than this.
        sizes = np.abs(wider) if exponent < 0 else wider.clip(1e-6 * wider[1])
        return Survey(ends.min(), ends.max(), np.abs(exponent * sizes ** (exponent - 1)).max())
    raise CompileError(
        f"this {problem} in [{lo:.4g}, {hi:.4g}],"
        f" which {'includes' if hi >= 0 else 'is below'} zero",
        node.info.span,
        "name the value and promise a range for it that leaves out zero, or add a constant to it",
    )
