"""The interval that each function must be fitted on, and what the function does there."""

from dataclasses import dataclass

import numpy as np

from kestrelc.approx.formula import Formula, Survey, survey
from kestrelc.errors import CompileError
from kestrelc.ir.tensor import Array
from kestrelc.ir.tensor_graph import Value
from kestrelc.passes.calibrate.intervals import VERDICT_ROOM, Fence, Range, overlap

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
    # Which samples an interval that was chosen without them refuses.
    refused: Array | None = None

    @staticmethod
    def calibrated(fence: Fence, proved: Range | None, refused: Array) -> "Argument":
        return Argument(overlap(fence.limits, proved), fence.sure, fence.beside(proved), refused)

    def play(self, relative: bool) -> float:
        """The largest error that leaves it within its guard, its fit and the reach of its slope."""
        lo, hi = widened(self.range, relative)
        beyond = self.range[0] - lo, hi - self.range[1]
        if not self.fence:
            return min(beyond)
        ends = zip(beyond, self.range, self.fence.limits, strict=True)
        shares = [room * (PLAY / OVERREACH if end == limit else 1) for room, end, limit in ends]
        return min(self.fence.play, *shares)


def widened(interval: Range, relative: bool = False, share: float = OVERREACH) -> Range:
    lo, hi = interval
    if relative:
        return lo - share * abs(lo), hi + share * abs(hi)
    pad = share * (max(hi - lo, 1e-3 * abs(hi)) or 1e-3)
    return lo - pad, hi + pad


def is_relative(node: Value) -> bool:
    """Whether it is singular at zero, so that each end of its argument counts by its own size."""
    formula = node.attrs.get("formula")
    return bool(node.attrs.get("exponent", 0) < 0 or (formula and formula.name == "log"))


def surveyed(node: Value) -> Survey:
    """A fitted function, over its argument's range. Its slope holds a little beyond."""
    argument: Argument = node.info.note
    lo, hi = argument.range
    around = np.array(widened(argument.range, is_relative(node), PLAY))
    with np.errstate(all="ignore"):
        if node.op == "exp":
            least, most = np.exp([lo, hi])
            found: Survey | None = Survey(least, most, np.exp(hi + min(around[1] - hi, 0.1)))
        elif node.op == "power":
            found = _power(node, around)
        else:
            found = survey(node["formula"], *widened(argument.range, is_relative(node)))
            beyond = survey(node["formula"], *around)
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


def _power(node: Value, around: Array) -> Survey:
    (lo, hi), exponent = node.info.note.range, node["exponent"]
    if exponent < 0 and lo <= 0 <= hi:
        problem = "divides by a value"
    elif exponent != -1 and lo < -1.2 * VERDICT_ROOM * hi:
        problem = "takes a root of a value"
    else:
        ends = (np.array([lo, hi]) if exponent == -1 else np.clip([lo, hi], 0, None)) ** exponent
        # A root is infinitely steep at zero, but no polynomial that we fit is steeper than this.
        sizes = np.abs(around) if exponent < 0 else around.clip(1e-6 * around[1])
        return Survey(ends.min(), ends.max(), np.abs(exponent * sizes ** (exponent - 1)).max())
    raise CompileError(
        f"this {problem} in [{lo:.4g}, {hi:.4g}],"
        f" which {'includes' if hi >= 0 else 'is below'} zero",
        node.info.span,
        "name the value and promise a range for it that leaves out zero, or add a constant to it",
    )
