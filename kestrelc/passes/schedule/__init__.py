"""Takes one packed graph through parameters, bootstraps and rescales."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from kestrelc.ir.slot_graph import Cipher, SlotGraph
from kestrelc.ir.spec import Parameters
from kestrelc.passes.options import Options
from kestrelc.passes.schedule.choose_parameters import NoParametersError, choose_parameters
from kestrelc.passes.schedule.levels import encoded_bits, headroom_bits, needed_levels, spends
from kestrelc.passes.schedule.match_scales import match_scales, unmatched_sums, with_corrections
from kestrelc.passes.schedule.noise_budget import noise_error, noise_gains
from kestrelc.passes.schedule.place_bootstraps import (
    place_bootstraps,
    placement_problem,
    tolerated_sizes,
)
from kestrelc.passes.schedule.place_bootstraps.placement import (
    Problem,
    as_late_as_possible,
    cheapest,
)
from kestrelc.passes.schedule.place_rescales import place_rescales
from kestrelc.targets import TARGETS, target_of
from kestrelc.targets.primes import MAX_FIRST_BITS, least_scale_bits

# Past this, a larger output is cheaper to hold in one more prime.
MAX_HEADROOM = 20
# How far a value may have grown by drift. A reply must fit its modulus, and a bootstrap its fit.
MOST_DRIFT = {"reply": 1.25, "bootstrap": 1.02}


@dataclass(frozen=True)
class Schedule:
    packed: SlotGraph
    bootstrapped: SlotGraph
    # Its scales are not matched yet, and `parameters` may have no primes: `finish` does both.
    scheduled: SlotGraph
    parameters: Parameters
    seconds: float
    # With bootstraps: the predicted seconds as placed, and if placed as late as possible.
    placement_seconds: tuple[float, float] | None = None


def outline(ring_dim: int, slots: int, levels: int, bits: int, options: Options) -> Parameters:
    """With no digits or primes yet."""
    first_bits, security = min(bits + 5, MAX_FIRST_BITS), 0 if options.insecure else 128
    return Parameters(
        ring_dim, slots, levels, bits, first_bits, 1, 1, (), security, target=options.target
    )


def _rescaled(
    graph: SlotGraph, headroom: int, eager: bool, refreshed: int = 0
) -> tuple[SlotGraph, SlotGraph]:
    while True:
        scheduled, origin = place_rescales(graph, headroom, eager, refreshed)
        if not (stuck := unmatched_sums(scheduled)):
            return graph, scheduled
        graph = with_corrections(graph, {origin[node] for node in stuck})
        need = needed_levels(graph, headroom)
        if any(need[node] > refreshed for node in graph.find("bootstrap")):
            raise NoParametersError("noise")


def _parameterised(sketch: Schedule, headroom: int, budget: float, options: Options) -> Schedule:
    p = sketch.parameters
    while True:
        choice = choose_parameters(sketch.scheduled, p, headroom, budget, options)
        schedule = replace(sketch, parameters=choice.parameters, seconds=choice.seconds)
        if _drift_is_harmless(schedule, budget):
            return schedule
        p = replace(p, scale_bits=choice.parameters.scale_bits + 1)


def without_bootstraps(
    packed: SlotGraph, ring_dim: int, eager: bool, budget: float, options: Options
) -> Schedule:
    outputs = [x for x in packed.find("reply") if x["sink"].op == "output"]
    last = (x.args[0] for x in outputs if not spends(x.args[0]))
    wanted = max(2, *map(headroom_bits, outputs), *map(encoded_bits, last))
    failures = []
    # A scale that leaves the first prime no headroom costs a level instead.
    for headroom in (wanted, 1) if wanted <= MAX_HEADROOM else (1,):
        graph, scheduled = _rescaled(packed, headroom, eager)
        levels = max(1, *(node.info.level for node in scheduled))
        if options.max_levels and levels > options.max_levels:
            failures.append(NoParametersError("levels", levels))
            break
        p = outline(ring_dim, packed.slots, levels, least_scale_bits(ring_dim, levels), options)
        try:
            return _parameterised(
                Schedule(packed, graph, scheduled, p, 0), headroom, budget, options
            )
        except NoParametersError as failure:
            failures.append(failure)
            if failure.limit != "noise":
                break
    raise failures[-1]


def _drift_is_harmless(schedule: Schedule, budget: float) -> bool:
    """Each squaring doubles the drift, which small primes have most of."""
    final = finish(schedule)
    if not all(0.5 < node.info.drift < MOST_DRIFT.get(node.op, 2) for node in final):
        return False
    return noise_error(noise_gains(final), schedule.parameters) <= budget


def finish(schedule: Schedule) -> SlotGraph:
    schedule.scheduled.parameters = target_of(schedule.parameters).with_primes(schedule.parameters)
    return match_scales(schedule.scheduled)


def bootstrap_outlines(ring_dim: int, slots: int, options: Options) -> list[Parameters]:
    p = outline(ring_dim, slots, 1, 1, options)
    return TARGETS[options.target].bootstrap_outlines(p, options.max_levels)


def _placed(
    problem: Problem, chosen: Collection[Cipher], tolerated: dict[Cipher, float], matched: bool
) -> tuple[SlotGraph, SlotGraph]:
    """If scales must be `matched`, two ciphertexts may be unable to share a bootstrap."""
    graph = place_bootstraps(problem, chosen, tolerated, share=True)
    scheduled, _ = place_rescales(graph, problem.headroom, False, problem.refreshed)
    if matched and unmatched_sums(scheduled):
        graph = place_bootstraps(problem, chosen, tolerated, share=False)
        graph, scheduled = _rescaled(graph, problem.headroom, False, problem.refreshed)
        if any(node.info.level > problem.top for node in scheduled):
            raise NoParametersError("noise")
    return graph, scheduled


def with_drift_freed(packed: SlotGraph, headroom: int) -> SlotGraph:
    return _rescaled(packed, headroom, False)[0]


def with_bootstraps(
    packed: SlotGraph,
    p: Parameters,
    optimal: bool,
    budget: float,
    options: Options,
    freed: Callable[[SlotGraph, int], SlotGraph] = with_drift_freed,
) -> Schedule:
    failure, headroom = NoParametersError("noise"), p.first_bits - p.scale_bits
    # Where the primes are known, most corrections can be made before they would upset a placement.
    corrected = freed(packed, headroom) if p.primes else packed
    # How little of the budget one bootstrap may have depends on how many there are.
    for share in (1 / 2, 1 / 5, 1 / 15):
        tolerated = tolerated_sizes(corrected, p, share * budget)
        problem = placement_problem(corrected, p, tolerated)
        late = as_late_as_possible(problem)
        if not late or problem.seconds(late) == float("inf"):
            break
        schedules = []
        for chosen in [late, cheapest(problem)] if optimal else [late]:
            try:
                sketch = Schedule(
                    packed, *_placed(problem, chosen, tolerated, bool(p.primes)), p, 0
                )
                schedules.append(_parameterised(sketch, headroom, budget, options))
            except NoParametersError as error:
                failure = error
        if schedules:
            best = min(schedules, key=lambda schedule: schedule.seconds)
            return replace(best, placement_seconds=(best.seconds, schedules[0].seconds))
        if failure.limit != "noise":
            break
    raise failure
