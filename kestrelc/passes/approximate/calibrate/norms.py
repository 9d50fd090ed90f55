"""Finds x * c / sqrt(a * sum(x * x) + b), of which far more is known than of its parts.

No element of x is large unless the sum is too. So the result is at most c / sqrt(a), whatever x is,
and the steep end of the inverse root only ever meets a small x.
"""

from typing import NamedTuple

from kestrelc.ir.tensor import Tensor, compute
from kestrelc.ir.tensor_graph import Value


class Norm(NamedTuple):
    x: Value
    # From the factor that multiplies x down to the sum of squares.
    steps: list[Value]
    root: Value
    # A bound on the result.
    reach: float
    # The least that the sum of squares is multiplied by on its way to the root.
    least_weight: float


def norm_of(node: Value) -> Norm | None:
    for x, factor in (node.args, node.args[::-1]) if node.op == "mul" else ():
        steps = [factor]
        roots: list[Value] = []
        # c and a.
        weights = [Tensor.of((), 1)] * 2
        while (step := steps[-1]).info.secret and step.args:
            if step.op == "dot" and step.args == (x, x) and len(roots) == 1:
                reach = compute("div", [weights[0], compute("sqrt", weights[1:], {})], {})
                ends = float(reach.array.max()), float(weights[1].array.min())
                return Norm(x, steps, roots[0], *ends)
            if step.op == "power" and step["exponent"] == -0.5:
                roots.append(step)
            elif step.op == "mul" and _is_positive(step.args[1]):
                side = bool(roots)
                weights[side] = compute("mul", [weights[side], step.args[1]["value"]], {})
            elif not (step.op == "add" and roots and _is_positive(step.args[1])):
                break
            steps.append(step.args[0])
    return None


def _is_positive(node: Value) -> bool:
    return node.op == "const" and bool((node["value"].array > 0).all())
