"""From a parsed graph to an executable."""

import gc
import hashlib
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from kestrelc.approx.formula import Formula
from kestrelc.backend.client_spec import client_spec
from kestrelc.backend.linearize import Linearized
from kestrelc.errors import CompileError, KestrelError
from kestrelc.ir.executable import Executable
from kestrelc.ir.graph import Graph
from kestrelc.ir.slot_graph import SlotGraph
from kestrelc.ir.tensor import outside_shape
from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.passes.approximate.budget import rounding_step
from kestrelc.passes.approximate.calibrate import NotMasksError, calibrate
from kestrelc.passes.approximate.calibrate.arguments import UnfittableChainError
from kestrelc.passes.approximate.calibrate.observe import Samples, check_promises
from kestrelc.passes.approximate.fuse_chains import fuse_chains
from kestrelc.passes.approximate.recognize_softmax import recognize_softmax
from kestrelc.passes.approximate.simplify import simplify
from kestrelc.passes.checks.limits import check_limits
from kestrelc.passes.checks.trial import trial
from kestrelc.passes.checks.verify import verify
from kestrelc.passes.options import Options
from kestrelc.passes.planning import Planner
from kestrelc.passes.planning.summary import summary
from kestrelc.passes.schedule import finish
from kestrelc.runtime.files import arrays

PASSES = (
    "parse",
    "recognize_softmax",
    "simplify",
    "fuse_chains",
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
TRIALS = 4
Progress = Callable[[str], None]


@dataclass(frozen=True)
class Compilation:
    executable: Executable
    graphs: dict[str, Graph[Any]]
    first_sample: Mapping[str, Any] | None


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
    check_promises(source, samples)
    working, options = _with_tolerances(source, options)
    options = replace(options, hides_weights=_has_weights(source))
    for _ in range(TRIALS):
        compiled = _through_passes(source, working, samples, options, progress)
        if not (failure := trial(compiled.executable, samples, progress)):
            return compiled
        margin = min(1.5 * options.margin + 0.05, 10) if failure.refused else options.margin
        options = replace(options, margin=margin, caution=8 * options.caution)
    raise CompileError(
        f"no plan passes its own calibration samples: {failure.text if failure else ''}",
        hint="the source may lose precision in float64 itself; else please report this",
    )


def _has_weights(source: TensorGraph) -> bool:
    """Anything loaded from a file, or the matrix of a projection however it was written."""
    projections = (x for node in source.find("dot") if node.info.secret for x in node.args)
    matrices = (x for x in projections if x.op == "const" and len(x.info.axes) > 1)
    return any(node["weights"] for node in source.find("const")) or any(matrices)


def _with_tolerances(source: TensorGraph, options: Options) -> tuple[TensorGraph, Options]:
    """The passes work to the tightest, and each output says how many times looser it is."""
    default = options.tolerance
    within = {
        node: default if options.overrides else node.attrs.get("within", default)
        for node in source.find("output")
    }
    tightest = min(within.values())

    def rule(graph: TensorGraph, node: Value, args: list[Value]) -> Value | None:
        if within.get(node, tightest) == tightest:
            return None
        return graph.apply("output", *args, **node.attrs, looseness=within[node] / tightest)

    return source.rewrite(rule), replace(options, tolerance=tightest)


def _through_passes(
    source: TensorGraph,
    working: TensorGraph,
    samples: Samples,
    options: Options,
    progress: Progress,
) -> Compilation:
    """The first rewrites are made before ranges are known, so some must be taken back."""
    literal: set[bytes] = set()
    apart: set[Formula] = set()
    while True:
        recognized = recognize_softmax(working, literal)
        simple = simplify(recognized, literal)
        check_limits(simple)
        fused = fuse_chains(simple, apart)
        try:
            calibrated = calibrate(fused, samples, options, progress)
            plan = Planner(calibrated, samples, options, progress).best()
            break
        except NotMasksError as failure:
            literal |= failure.constants
        except UnfittableChainError as failure:
            apart.add(failure.formula)
    schedule = plan.schedule
    final = verify(finish(schedule))
    chosen, bootstrapped = schedule.packed.pruned(), schedule.bootstrapped.pruned()
    chosen.parameters = bootstrapped.parameters = final.parameters
    stages = [source, recognized, simple, fused, calibrated, *plan.graphs]
    graphs: list[Graph[Any]] = [*stages, schedule.packed, chosen, bootstrapped, final, final]
    figures = summary(plan, final, len(samples), options)
    executable = _assemble(final, source.rewrite(), plan.graphs[-1], figures)
    return Compilation(
        executable, dict(zip(PASSES, graphs, strict=True)), next(iter(samples), None)
    )


def _assemble(
    final: SlotGraph,
    reference: TensorGraph,
    fitted: TensorGraph,
    plan: dict[str, Any],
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
    )
