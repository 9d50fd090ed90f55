"""From a parsed graph to an executable."""

import gc
import hashlib
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kestrelc.backend.client_spec import client_spec
from kestrelc.backend.linearize import Linearized
from kestrelc.errors import CompileError, KestrelError
from kestrelc.ir.executable import Executable
from kestrelc.ir.graph import Graph
from kestrelc.ir.slot_graph import SlotGraph
from kestrelc.ir.tensor import outside_shape
from kestrelc.ir.tensor_graph import TensorGraph
from kestrelc.passes.budget import budget_error, error_by_source, rounding_step
from kestrelc.passes.budget.functions import UnreachableError
from kestrelc.passes.calibrate import calibrate
from kestrelc.passes.calibrate.observe import Samples, check_promises
from kestrelc.passes.choose_parameters import NoParametersError
from kestrelc.passes.example import example_input
from kestrelc.passes.fit_polynomials import fit_polynomials
from kestrelc.passes.limits import check_limits
from kestrelc.passes.mask_after_exp import mask_after_exp
from kestrelc.passes.options import Options
from kestrelc.passes.recognize_softmax import recognize_softmax
from kestrelc.passes.replace_max import replace_max
from kestrelc.passes.schedule import Schedule, finish
from kestrelc.passes.search import Search, Variant
from kestrelc.passes.shortfall import explained
from kestrelc.passes.simplify import simplify
from kestrelc.passes.summary import summary
from kestrelc.passes.verify import verify
from kestrelc.runtime import arrays

PASSES = (
    "parse",
    "recognize_softmax",
    "simplify",
    "calibrate",
    "budget_error",
    "replace_max",
    "mask_after_exp",
    "fit_polynomials",
    "pack",
    "choose_parameters",
    "place_bootstraps",
    "place_rescales",
    "verify",
)
# Packing recurses through the program, a few calls for each value.
RECURSION_LIMIT = 8000
Progress = Callable[[str], None]


@dataclass(frozen=True)
class Compilation:
    executable: Executable
    graphs: dict[str, Graph[Any]]


def compile_graph(
    source: TensorGraph,
    calibration: Mapping[str, Any] | None,
    options: Options,
    progress: Progress | None = None,
) -> Compilation:
    limit, thresholds = sys.getrecursionlimit(), gc.get_threshold()
    # The search makes many small objects, and would spend a third of its time collecting none.
    gc.set_threshold(200_000)
    sys.setrecursionlimit(max(limit, RECURSION_LIMIT))
    try:
        return _compile(
            source, _samples(source, calibration), options, progress or (lambda _: None)
        )
    except RecursionError:
        raise CompileError("the program chains too many operations one after another") from None
    finally:
        sys.setrecursionlimit(limit)
        gc.set_threshold(*thresholds)


def _samples(source: TensorGraph, calibration: Mapping[str, Any] | None) -> Samples:
    leaves = source.find("input", "public")
    shapes = {node["name"]: outside_shape(node["dims"], source.sizes) for node in leaves}
    try:
        return [] if calibration is None else arrays.samples(calibration, shapes)
    except KestrelError as error:
        raise CompileError(f"in the calibration data, {error.message}", hint=error.hint) from None


def _compile(
    source: TensorGraph, samples: Samples, options: Options, progress: Progress
) -> Compilation:
    recognized = recognize_softmax(source)
    simple = simplify(recognized)
    check_limits(simple)
    check_promises(source, samples)
    calibrated = calibrate(simple, samples, options, progress)
    try:
        approximated, schedule = _search(calibrated, samples, options, progress)
    except (UnreachableError, NoParametersError) as failure:
        retry = partial(_search, calibrated, samples, progress=progress)
        raise explained(failure, options, retry) from None
    final = verify(finish(schedule))
    chosen, bootstrapped = schedule.packed.pruned(), schedule.bootstrapped.pruned()
    chosen.parameters = bootstrapped.parameters = final.parameters
    stages = [source, recognized, simple, calibrated, *approximated]
    graphs: list[Graph[Any]] = [*stages, schedule.packed, chosen, bootstrapped, final, final]
    plan = summary(approximated[0], schedule, final, len(samples), options)
    executable = _assemble(
        final, recognized, approximated[-1], plan, example_input(calibrated, samples)
    )
    return Compilation(executable, dict(zip(PASSES, graphs, strict=True)))


def _search(
    calibrated: TensorGraph, samples: Samples, options: Options, progress: Progress
) -> tuple[list[TensorGraph], Schedule]:
    """The best plan, with its graph after each pass from `budget_error` to `fit_polynomials`."""
    progress("fitting polynomials")
    variants: dict[Variant, list[TensorGraph]] = {}
    for budgeted in budget_error(calibrated, samples, options):
        left = options.tolerance - sum(error_by_source(budgeted, options.tolerance).values())
        if left > 0:
            graphs = [budgeted]
            for rewrite in (replace_max, mask_after_exp, fit_polynomials):
                graphs.append(rewrite(graphs[-1]))
            variants[Variant(graphs[-1], 0.999 * left, options)] = graphs
    if not variants:
        raise UnreachableError("the polynomials are not accurate enough")
    best = Search(list(variants), options, progress).best()
    return variants[best.variant], best.schedule


def _assemble(
    final: SlotGraph,
    reference: TensorGraph,
    fitted: TensorGraph,
    plan: dict[str, Any],
    example: dict[str, Any],
) -> Executable:
    code, tolerance = Linearized(final), plan["tolerance"]
    client = client_spec(
        final,
        reference,
        list(code.publics),
        tuple(plan["engines"]),
        tolerance,
        rounding_step(tolerance),
    )
    polynomials = code.polynomials()
    digest = hashlib.sha256(
        repr((client, code.stages, polynomials, list(code.coefficients))).encode()
    )
    vectors = tuple(pending.made() for pending in code.vectors)
    for vector in vectors:
        digest.update(f"{vector.mask} {vector.turn}".encode() + vector.values.tobytes())
    return Executable(
        client=replace(client, program_id=digest.hexdigest()[:32]),
        stages=code.stages,
        vectors=vectors,
        polynomials=polynomials,
        coefficients=tuple(code.coefficients),
        cache_bytes=plan["cache_bytes"],
        plan=plan,
        reference=reference,
        fitted=fitted,
        example=example,
    )
