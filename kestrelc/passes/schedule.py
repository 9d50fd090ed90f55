"""Takes one packed graph through parameters, bootstraps and rescales."""

from dataclasses import dataclass, replace

from kestrelc.ir.chain import (
    MAX_FIRST_BITS,
    MAX_SCALE_BITS,
    digit_counts,
    is_secure,
    least_scale_bits,
    with_digits,
    with_primes,
)
from kestrelc.ir.noise import bootstrap_bits
from kestrelc.ir.slot_graph import SlotGraph
from kestrelc.ir.spec import Bootstrapping, Parameters, refreshed_level
from kestrelc.passes.choose_parameters import NoParametersError, choose_parameters
from kestrelc.passes.levels import headroom_bits
from kestrelc.passes.match_scales import match_scales, unmatched_sums, with_corrections
from kestrelc.passes.noise_budget import noise_error, noise_gains
from kestrelc.passes.options import Options
from kestrelc.passes.place_bootstraps import place_bootstraps, placement_problem, tolerated_sizes
from kestrelc.passes.place_bootstraps.placement import as_late_as_possible, cheapest
from kestrelc.passes.place_rescales import place_rescales

# Past this, a larger output is cheaper to hold in one more prime.
MAX_HEADROOM = 20
# The shortest chain that leaves two levels between bootstraps.
MIN_BOOTSTRAP_LEVELS = 19


@dataclass(frozen=True)
class Schedule:
    packed: SlotGraph
    bootstrapped: SlotGraph
    # Its scales are not matched yet, and `parameters` has no primes: `finish` does both.
    scheduled: SlotGraph
    parameters: Parameters
    seconds: float
    # With bootstraps: the predicted seconds as placed, and if placed as late as possible.
    placement_seconds: tuple[float, float] | None = None


def outline(ring_dim: int, slots: int, levels: int, bits: int, options: Options) -> Parameters:
    p = Parameters(
        ring_dim,
        slots,
        levels,
        bits,
        min(bits + 5, MAX_FIRST_BITS),
        1,
        1,
        (),
        0 if options.insecure else 128,
    )
    choices = [with_digits(p, digits) for digits in digit_counts(levels)[levels > 1 :]]
    return next((x for x in choices if options.insecure or is_secure(x)), choices[-1])


def _rescaled(graph: SlotGraph, headroom: int, eager: bool) -> tuple[SlotGraph, SlotGraph]:
    while True:
        scheduled, origin = place_rescales(graph, headroom, eager)
        if not (stuck := unmatched_sums(scheduled)):
            return graph, scheduled
        graph = with_corrections(graph, {origin[node] for node in stuck})


def without_bootstraps(
    packed: SlotGraph, ring_dim: int, eager: bool, budget: float, options: Options
) -> Schedule:
    outputs = [x for x in packed.find("reply") if x["sink"].op == "output"]
    wanted = max(2, *map(headroom_bits, outputs))
    failures = []
    # A scale that leaves the first prime no headroom costs a level instead.
    for headroom in (wanted, 1) if wanted <= MAX_HEADROOM else (1,):
        graph, scheduled = _rescaled(packed, headroom, eager)
        levels = max(1, *(node.info.level for node in scheduled))
        if options.max_levels and levels > options.max_levels:
            failures.append(NoParametersError("levels", levels))
            break
        sketch = outline(
            ring_dim, packed.slots, levels, least_scale_bits(ring_dim, levels), options
        )
        try:
            while True:
                choice = choose_parameters(scheduled, sketch, headroom, budget, options)
                schedule = Schedule(packed, graph, scheduled, choice.parameters, choice.seconds)
                if _drift_is_harmless(schedule, budget):
                    return schedule
                sketch = replace(sketch, scale_bits=choice.parameters.scale_bits + 1)
        except NoParametersError as failure:
            failures.append(failure)
            if failure.limit != "noise":
                break
    raise failures[-1]


def _drift_is_harmless(schedule: Schedule, budget: float) -> bool:
    """Each squaring doubles the drift, which small primes have most of."""
    final = finish(schedule)
    if not all(0.5 < node.info.drift < (1.25 if node.op == "reply" else 2) for node in final):
        return False
    return noise_error(noise_gains(final), schedule.parameters) <= budget


def finish(schedule: Schedule) -> SlotGraph:
    schedule.scheduled.parameters = with_primes(schedule.parameters)
    return match_scales(schedule.scheduled)


def bootstrap_outlines(ring_dim: int, slots: int, options: Options) -> list[Parameters]:
    """Chains worth trying: the longest allowed, and shorter ones whose keys are smaller."""
    found: list[Parameters] = []
    precision = int(bootstrap_bits(ring_dim, slots)) - 6
    for levels in range(min(options.max_levels or 36, 36), MIN_BOOTSTRAP_LEVELS - 1, -1):
        p = outline(ring_dim, slots, levels, MAX_SCALE_BITS, options)
        if (
            (options.insecure or is_secure(p))
            and p.digits <= 9
            and (len(found) < 2 or levels % 4 == 0)
        ):
            found.append(p)
    settings = [
        Bootstrapping(transform, iterations, precision)
        for transform in (1, 2, 3)
        if 2**transform <= slots <= 2 ** (7 * transform)
        for iterations in (1, 2)
    ]
    chains = [replace(p, bootstrapping=setting) for p in found[:4] for setting in settings]
    return [p for p in chains if refreshed_level(p) >= 3]


def with_bootstraps(
    packed: SlotGraph, p: Parameters, optimal: bool, budget: float, options: Options
) -> Schedule:
    failure = NoParametersError("noise")
    # How little of the budget one bootstrap may have depends on how many there are.
    for share in (1 / 2, 1 / 5, 1 / 15):
        tolerated = tolerated_sizes(packed, p, share * budget)
        problem = placement_problem(packed, p, tolerated)
        late = as_late_as_possible(problem)
        if not late or problem.seconds(late) == float("inf"):
            break
        schedules = []
        for chosen in [late, cheapest(problem)] if optimal else [late]:
            graph = place_bootstraps(problem, chosen, tolerated)
            scheduled, _ = place_rescales(graph, problem.headroom, False, problem.refreshed)
            try:
                choice = choose_parameters(scheduled, p, problem.headroom, budget, options)
                schedules.append(
                    Schedule(packed, graph, scheduled, choice.parameters, choice.seconds)
                )
            except NoParametersError as error:
                failure = error
        if schedules:
            best = min(schedules, key=lambda schedule: schedule.seconds)
            return replace(best, placement_seconds=(best.seconds, schedules[0].seconds))
        if failure.limit != "noise":
            break
    raise failure
