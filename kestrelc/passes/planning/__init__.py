"""From a calibrated graph to the fastest plan whose error is bounded well enough."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.passes.approximate.budget import budget_error, error_by_source
from kestrelc.passes.approximate.budget.functions import UnreachableError
from kestrelc.passes.approximate.budget.gains import Gain, chain_length, gains_of
from kestrelc.passes.approximate.budget.measured_gains import measured_gains
from kestrelc.passes.approximate.calibrate.observe import Samples
from kestrelc.passes.approximate.fit_polynomials import fit_polynomials
from kestrelc.passes.approximate.mask_after_exp import mask_after_exp
from kestrelc.passes.approximate.replace_max import replace_max
from kestrelc.passes.options import Options
from kestrelc.passes.planning.search import Search, Variant
from kestrelc.passes.planning.shortfall import explained
from kestrelc.passes.schedule import Schedule
from kestrelc.passes.schedule.choose_parameters import NoParametersError

# A proved bound is taken at any price for a chain of so few approximations, and else at this one.
FEW, PRICE_OF_PROOF = 3, 2.0
NO_PLAN = (UnreachableError, NoParametersError)


@dataclass(frozen=True)
class Plan:
    # After each pass from `budget_error` to `fit_polynomials`.
    graphs: list[TensorGraph]
    schedule: Schedule
    # "proved" or "measured".
    error_bound: str


class Planner:
    def __init__(
        self,
        graph: TensorGraph,
        samples: Samples,
        options: Options,
        progress: Callable[[str], None],
    ) -> None:
        self.graph, self.samples, self.options, self.progress = graph, samples, options, progress
        self.chain = chain_length(graph)
        self.measurable = bool(samples) and self.chain > 1

    def best(self) -> Plan:
        proved = None
        try:
            try:
                proved = self._plan(None)
            except NO_PLAN:
                if not self.measurable:
                    raise
            if proved and (self.chain <= FEW or not self.measurable):
                return proved
            measured = self._plan(self._measured)
        except NO_PLAN as failure:
            if proved:
                return proved
            raise explained(failure, self.options, self._exists) from None
        cheap = proved and proved.schedule.seconds <= PRICE_OF_PROOF * measured.schedule.seconds
        return proved if proved and cheap else measured

    @cached_property
    def _measured(self) -> dict[Value, Gain]:
        return measured_gains(self.graph, self.samples, self.options, self.progress)

    def _plan(self, measured: Mapping[Value, Gain] | None) -> Plan:
        variants = self._variants(self.options, measured)
        best = Search(list(variants), self.options, self.progress).best()
        return Plan(variants[best.variant], best.schedule, "measured" if measured else "proved")

    def _exists(self, options: Options, progress: Callable[[str], None]) -> bool:
        progress("looking for a tolerance that works")
        try:
            variants = self._variants(options, self._measured if self.measurable else None)
        except UnreachableError:
            return False
        return Search(list(variants), options, progress).exists()

    def _variants(
        self, options: Options, measured: Mapping[Value, Gain] | None
    ) -> dict[Variant, list[TensorGraph]]:
        self.progress("fitting polynomials")
        variants = {}
        for budgeted in budget_error(self.graph, gains_of(self.graph, options, measured), options):
            left = options.tolerance - sum(error_by_source(budgeted, options.tolerance).values())
            if left > 0:
                graphs = [budgeted]
                for rewrite in (replace_max, mask_after_exp, fit_polynomials):
                    graphs.append(rewrite(graphs[-1]))
                variants[Variant(graphs[-1], 0.999 * left, options)] = graphs
        if not variants:
            raise UnreachableError("the polynomials are not accurate enough")
        return variants
