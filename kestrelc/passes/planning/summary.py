"""The figures of a plan, as `--json` prints them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import betaincinv

from kestrelc.approx.fit import Fit
from kestrelc.approx.inverse import Inverse
from kestrelc.ir.order import key_switches
from kestrelc.ir.security import log_qp
from kestrelc.ir.slot_graph import Cipher, SlotGraph
from kestrelc.ir.spec import Parameters, refreshed_level
from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.passes.approximate.budget import error_by_source, planned
from kestrelc.passes.approximate.budget.functions import FunctionPlan
from kestrelc.passes.approximate.budget.softmax import SoftmaxPlan
from kestrelc.passes.approximate.calibrate.arguments import Argument
from kestrelc.passes.approximate.calibrate.intervals import FOLDS, HeldOut, Range
from kestrelc.passes.options import Options
from kestrelc.passes.planning import Plan
from kestrelc.passes.schedule.noise_budget import noise_error, noise_gains
from kestrelc.targets import TARGETS, target_of
from kestrelc.targets.usage import Usage, overhead
from kestrelc.units import size_text

ENOUGH_SAMPLES = 64
HIGH_REFUSAL_RATE = 0.05
# These only take a value down to where its reader is, so they say nothing of a stage's own work.
LEAVING = ("drop", "rescale", "reply", "upload")


def summary(plan: Plan, graph: SlotGraph, samples: int, options: Options) -> dict[str, Any]:
    budgeted, schedule = plan.graphs[0], plan.schedule
    p, usage = schedule.parameters, Usage.of(graph, schedule.parameters.ring_dim)
    errors = error_by_source(budgeted, options.tolerance) | {
        "noise": noise_error(noise_gains(graph), p)
    }
    seconds, slower = usage.stage_seconds(p, options.max_memory), overhead(graph, p)
    calibration = _calibration(budgeted, samples) if samples else None
    stages: dict[str, list[Cipher]] = {}
    for node in graph:
        stages.setdefault(node.info.stage, []).append(node)
    engines = [p.target, *["seal"] * _suits_seal(p), "sim"]
    warnings = _warnings(calibration, options)
    if "seal" in engines and (needed := _seal_bytes(p, usage)) > options.max_memory:
        engines.remove("seal")
        warnings.append(
            f"only OpenFHE can run this plan: SEAL would need {size_text(needed)} of memory"
        )
    cache_bytes = usage.cache_bytes(p, options.max_memory)
    return {
        **{
            name: getattr(p, name)
            for name in (
                "ring_dim",
                "slots",
                "levels",
                "scale_bits",
                "first_bits",
                "digits",
                "security_bits",
            )
        },
        "log_qp": log_qp(p),
        "bootstraps": len(graph.find("bootstrap")),
        "key_switches": sum(map(key_switches, graph)),
        "rotation_keys": usage.keys.rotations,
        "upload_ciphertexts": len(graph.find("upload")),
        "reply_ciphertexts": len(graph.find("reply")),
        "key_bytes": target_of(p).key_bytes(p, usage.keys).sent,
        "cache_bytes": cache_bytes,
        "memory_bytes": usage.working_bytes(p) + cache_bytes,
        "predicted_seconds": slower * sum(seconds.values()),
        "tolerance": options.tolerance,
        "tolerances": {
            x["name"]: options.tolerance * x.attrs.get("looseness", 1)
            for x in budgeted.find("output")
        },
        "error_bound": plan.error_bound,
        "predicted_error": sum(errors.values()),
        "error_by_source": errors,
        "guard": options.guard,
        "verdict": any(x["sink"].op == "verdict" for x in graph.find("reply")),
        "engines": engines,
        "layouts": graph.layouts,
        "warnings": warnings,
        "calibration": calibration,
        "approximations": [
            entry for site in planned(budgeted).items() for entry in _approximations(*site)
        ],
        "stages": [
            {
                "name": name,
                "description": name,
                "key_switches": sum(map(key_switches, nodes)),
                "top_level": max(node.info.level for node in nodes),
                "bottom_level": min(
                    x.info.level for x in nodes if x.op not in LEAVING or x is nodes[0]
                ),
                "predicted_seconds": slower * seconds[name],
            }
            for name, nodes in stages.items()
        ],
        "bootstrap_sites": [_site(graph, node) for node in graph.find("bootstrap")],
        "bootstrap_placement": schedule.placement_seconds
        and p.bootstrapping
        and {
            "iterations": p.bootstrapping.iterations,
            "levels_after": refreshed_level(p),
            "predicted_seconds": slower * schedule.placement_seconds[0],
            "as_late_as_possible_seconds": slower * schedule.placement_seconds[1],
        },
    }


def _suits_seal(p: Parameters) -> bool:
    return p.target == "openfhe" and not p.bootstrapping


def _seal_bytes(p: Parameters, usage: Usage) -> int:
    """SEAL can take OpenFHE's primes, but its keys are larger."""
    return usage.working_bytes(TARGETS["seal"].typical(replace(p, target="seal")))


def _site(graph: SlotGraph, node: Cipher) -> dict[str, str]:
    assert graph.parameters is not None
    pending, readers = [node], set()
    while pending:
        for user in graph.users(pending.pop()):
            if user.info.stage == node.info.stage:
                pending.append(user)
            else:
                readers.add(user.info.stage)
    why = f"it is at the end of the chain, and {' and '.join(sorted(readers))} must still multiply"
    why += f"; scaled down by {2 ** node['shrink']}, it comes back at level {node.info.level}"
    return {"stage": node.info.stage, "value": node.info.stage.removeprefix("refresh_"), "why": why}


def _entry(
    fit: Fit | Inverse, of: str, observed: Range, fitted: Range, log: bool = False
) -> dict[str, Any]:
    ends = np.log(np.abs([observed, fitted])) if log else np.array([observed, fitted])
    seen, covered = np.abs(np.diff(ends)).ravel().tolist()
    if isinstance(fit, Inverse):
        extra = {} if fit.factored else {"steps": fit.steps}
    else:
        extra = {"scale": 2**fit.squarings}
    return {
        "function": fit.source,
        "of": of,
        "observed": list(observed),
        "fitted": list(fitted),
        "margin": covered / seen - 1 if seen else 0.0,
        "degree": fit.degree,
        "error": fit.error,
        **extra,
    }


def _approximations(node: Value, plan: SoftmaxPlan | FunctionPlan) -> list[dict[str, Any]]:
    of = node.args[0].info.name or f"the value at {node.info.place}"
    if isinstance(plan, FunctionPlan):
        seen, rest = (of, plan.argument.observed, plan.fitted), (plan.fit.lo, plan.fit.hi)
        if plan.rough:
            return [
                _entry(plan.rough.fit, *seen),
                _entry(plan.fit, f"what is left of {of}", rest, rest),
            ]
        return [_entry(plan.fit, *seen)]
    shift = plan.shift
    kind = "linear" if shift.weights else "constant" if shift.constant else "none"
    exp = _entry(plan.exp, of, shift.observed_exp, (plan.exp.lo, plan.exp.hi))
    exp |= {"shift": kind, "rounds": shift.rounds}
    if plan.scores.record and shift.constant:
        exp["by_head"] = plan.scores.record.by_head(shift)
        exp["histograms"] = plan.scores.record.histograms(shift)
    top = math.exp(shift.log_range[1])
    first = (math.exp(shift.observed_log[0]), math.exp(shift.observed_log[1]))
    fitted = [
        (plan.denominators[0][0] * top, plan.denominators[0][1] * top),
        *plan.denominators[1:],
    ]
    triples = zip(plan.inverses, [first, *fitted[1:]], fitted, strict=True)
    inverses = [
        _entry(x, f"the denominator of {of}", seen, on, log=True) for x, seen, on in triples
    ]
    for number, entry in enumerate(inverses[1:], 1):
        entry["of"] += f" after round {number}, whose interval is proved and not observed"
    return [exp, *inverses]


def _calibration(graph: TensorGraph, samples: int) -> dict[str, Any]:
    refused = np.zeros(samples, bool)
    for node in graph:
        notes = node.info.notes
        argument, softmax = notes.get(Argument), notes.get(SoftmaxPlan)
        if held_out := argument.held_out if argument else notes.get(HeldOut):
            refused |= held_out.refused
        elif softmax and softmax.scores.record and softmax.shift.constant:
            refused |= softmax.scores.record.refusals(softmax.shift)
    tested = samples >= FOLDS
    return {
        "samples": samples,
        "held_out": samples * tested,
        "refused": int(refused.sum()),
        "estimated_refusal_rate": _upper_bound(int(refused.sum()), samples) if tested else None,
    }


def _upper_bound(refused: int, samples: int) -> float:
    """Clopper and Pearson's, at 95% confidence. It is never zero."""
    return float(betaincinv(refused + 1, samples - refused, 0.95)) if refused < samples else 1.0


def _warnings(calibration: dict[str, Any] | None, options: Options) -> list[str]:
    warnings = []
    if calibration and calibration["samples"] < ENOUGH_SAMPLES:
        warnings.append(
            f"{calibration['samples']} calibration samples are too few to trust the intervals,"
            f" so good inputs may be refused; give at least {ENOUGH_SAMPLES}"
        )
    if (
        calibration
        and (rate := calibration["refused"] / calibration["samples"]) > HIGH_REFUSAL_RATE
    ):
        warnings.append(
            f"about {rate:.0%} of such inputs will be refused; add samples or raise --margin"
        )
    if not options.guard:
        warnings.append(
            "the guard is off, so an input outside its range gives nonsense with no error"
        )
    return warnings
