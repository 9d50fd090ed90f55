"""Shares the tolerance among the approximations, and chooses each one.

    p = softmax(score, live)   ->   the same, noted: linear shift, exp of degree 15 with F = 4,
                                    an inverse of 7 steps; every value has its sensitivity

The result is a short list of alternatives. The search packs each, and keeps the fastest.
"""

import math
from collections import Counter
from collections.abc import Mapping

from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.passes.approximate.budget.functions import (
    FunctionPlan,
    UnreachableError,
    plan_function,
)
from kestrelc.passes.approximate.budget.gains import Gain, approximated, chain_length
from kestrelc.passes.approximate.budget.softmax import SoftmaxPlan, plan_softmax
from kestrelc.passes.options import Options

# The rest, and whatever the approximations leave of this, is for noise and rounding.
APPROXIMATION_SHARE = 0.8
# Past this gain, the fault lies with what follows an approximation.
BLAMELESS_GAIN = 10


def rounding_step(tolerance: float) -> float:
    return 2.0 ** math.floor(math.log2(tolerance / 16))


def budget_error(
    graph: TensorGraph, gains: Mapping[Value, Gain], options: Options
) -> list[TensorGraph]:
    sites = [node for node in graph if approximated(node)]
    share = APPROXIMATION_SHARE * options.tolerance / max(len(sites), 1)
    choices = {node: _choices(graph, node, share, gains[node], options) for node in sites}

    def alternative(rank: int) -> TensorGraph:
        copy = graph.rewrite()
        for old, new in zip(graph, copy, strict=True):
            new.info.sensitivity = gains[old].independent
            if old in choices:
                new.info.notes.add(choices[old][min(rank, len(choices[old]) - 1)])
        return copy

    return [alternative(rank) for rank in range(max(map(len, choices.values()), default=1))]


def _choices(
    graph: TensorGraph, node: Value, share: float, gain: Gain, options: Options
) -> list[SoftmaxPlan] | list[FunctionPlan]:
    try:
        if node.op == "softmax":
            return plan_softmax(node, graph.sizes[node["axis"]], share, gain, options)
        return [plan_function(node, share, gain.aligned, options)]
    except UnreachableError as failure:
        if gain.aligned < BLAMELESS_GAIN or (chain := chain_length(graph)) == 1:
            raise
        raise UnreachableError(
            f"in a chain of {chain} approximations, an error at {node.info.place} grows up to"
            f" {gain.aligned:.0e} times, and so {failure}"
        ) from None


def planned(graph: TensorGraph) -> dict[Value, SoftmaxPlan | FunctionPlan]:
    plans = {x: x.info.notes.get(SoftmaxPlan) or x.info.notes.get(FunctionPlan) for x in graph}
    return {node: plan for node, plan in plans.items() if plan}


def error_by_source(graph: TensorGraph, tolerance: float) -> dict[str, float]:
    """Everything but noise."""
    errors: Counter[str] = Counter()
    for plan in planned(graph).values():
        errors.update(plan.errors)
    return {**errors, "rounding": rounding_step(tolerance) / 2}
