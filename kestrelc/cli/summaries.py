"""Plans and measurements, as people read them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kestrelc.program.checking import CheckResult, Measurement
from kestrelc.runtime.files.results import INSECURE, SIMULATED
from kestrelc.units import size_text, time_text

Plan = Mapping[str, Any]
Row = Sequence[str]
REFUSALS_SHOWN = 5


def plan_text(title: str, plan: Plan) -> str:
    sections: dict[str, list[Row]] = {
        title: _overview(plan),
        "Approximations": _approximations(plan["approximations"]),
        "Layouts": [[layout] for layout in plan["layouts"]],
        "Stages": _stages(plan["stages"]),
        "Bootstraps": [[s["stage"], s["value"], s["why"]] for s in plan["bootstrap_sites"]],
    }
    return "\n\n".join(f"{name}\n{_table(rows, '  ')}" for name, rows in sections.items() if rows)


def run_text(plan: Plan, measured: Measurement) -> str:
    seconds = time_text(measured.eval_seconds)
    if measured.engine == plan["target"]:
        seconds += f" (predicted {time_text(plan['predicted_seconds'], 2)})"
    outputs = ", ".join(f"{name} {array.shape}" for name, array in measured.outputs.items())
    return _table(
        [
            *_setting(plan, measured.engine),
            ["outputs", outputs],
            ["evaluation", seconds],
            ["error", _error(plan, measured.max_abs_error)],
        ]
    )


def check_text(plan: Plan, result: CheckResult) -> str:
    rows = [
        *_setting(plan, result.engine),
        ["samples", str(result.samples)],
        ["refused", f"{result.refused} ({result.refused / result.samples:.1%})"],
        *(["", f"sample {i}: {why}"] for i, why in [*result.refusals.items()][:REFUSALS_SHOWN]),
    ]
    if result.refused > REFUSALS_SHOWN:
        rows.append(["", f"and {result.refused - REFUSALS_SHOWN} more, which --json lists"])
    if result.max_abs_error is not None:
        rows.append(
            ["error", f"{_error(plan, result.max_abs_error)}, in sample {result.worst_sample}"]
        )
        rows.append(["by source", _by_source(result.error_by_source)])
    return _table(rows)


def _setting(plan: Plan, engine: str) -> list[Row]:
    return [
        ["engine", f"sim ({SIMULATED})" if engine == "sim" else engine],
        ["security", _security(plan)],
    ]


def _security(plan: Plan) -> str:
    level = f"{plan['security_bits']} bits" if plan["security_bits"] else INSECURE
    return f"{level}; ring 2^{plan['ring_dim'].bit_length() - 1}, log QP {plan['log_qp']}"


def _error(plan: Plan, error: float) -> str:
    return f"{error:.2e} (predicted {plan['predicted_error']:.2e}, tolerance {plan['tolerance']:g})"


def _by_source(errors: Mapping[str, float]) -> str:
    return ", ".join(f"{source} {error:.1e}" for source, error in errors.items())


def _count(number: int, noun: str, plural: str = "s") -> str:
    return f"{number:,} {noun}{plural * (number != 1)}"


def _overview(plan: Plan) -> list[Row]:
    def count(key: str, noun: str, plural: str = "s") -> str:
        return _count(plan[key], noun, plural)

    parts = {
        "security": [_security(plan)],
        "modulus": [
            f"{count('levels', 'level')} of {plan['scale_bits']} bits",
            f"a first prime of {plan['first_bits']} bits",
            count("digits", "digit"),
        ],
        "work": [
            count("key_switches", "key switch", "es"),
            count("bootstraps", "bootstrap"),
            f"about {time_text(plan['predicted_seconds'], 2)} a request",
        ],
        "traffic": [
            f"{count('upload_ciphertexts', 'ciphertext')} up",
            f"{plan['reply_ciphertexts']} down",
            f"of {count('slots', 'slot')}",
        ],
        "keys": [size_text(plan["key_bytes"]), f"with {count('rotation_keys', 'rotation')}"],
        "memory": [f"{size_text(plan['memory_bytes'])} on the server"],
        "error": [
            f"{plan['predicted_error']:.2e} predicted",
            f"tolerance {plan['tolerance']:g}",
            *([f"with gains {plan['error_bound']}"] if "error_bound" in plan else []),
        ],
        "by source": [_by_source(plan["error_by_source"])],
        "guard": ["on" if plan["guard"] else "OFF: an input out of range gives a wrong answer"],
        "engines": plan["engines"],
        "calibration": _calibration(plan["calibration"]) if plan["calibration"] else [],
    }
    return [[name, ", ".join(phrases)] for name, phrases in parts.items() if phrases]


def _calibration(calibration: Plan) -> list[str]:
    phrases = [_count(calibration["samples"], "sample")]
    # A plan of format 1 or 2 has an estimate that is no bound.
    if "refused" in calibration and (bound := calibration["estimated_refusal_rate"]):
        phrases.append(
            f"at most {max(bound, 0.001):.1%} refused among inputs drawn as these were"
            " (95% confidence; other kinds may be refused more often)"
        )
    return phrases


def _approximations(approximations: Sequence[Plan]) -> list[Row]:
    def interval(ends: Sequence[float]) -> str:
        return f"[{ends[0]:.4g}, {ends[1]:.4g}]"

    rows = [
        [
            fit["function"],
            fit["of"],
            interval(fit["observed"]),
            interval(fit["fitted"]),
            f"{fit['margin']:.0%}",
            str(fit["degree"]),
            f"{fit['error']:.1e}",
            f"F = {fit['scale']:g}" if fit.get("scale", 1) > 1 else "",
            _count(fit["steps"], "step") if fit.get("steps") else "",
        ]
        for fit in approximations
    ]
    heading = ["function", "of", "observed", "fitted", "margin", "degree", "error", "", ""]
    return [heading, *rows] if rows else []


def _stages(stages: Sequence[Plan]) -> list[Row]:
    rows = [
        [
            stage["name"],
            f"{stage['top_level']} to {stage['bottom_level']}",
            f"{stage['key_switches']:,}",
            f"{stage['predicted_seconds']:,.3f}",
            "" if stage["description"] == stage["name"] else stage["description"],
        ]
        for stage in stages
    ]
    return [["stage", "levels", "key switches", "seconds", ""], *rows]


def _table(rows: Iterable[Row], indent: str = "") -> str:
    """Never wraps or cuts a cell, so that a plan reads the same in a pipe and on a terminal."""
    columns = [column for column in zip(*rows, strict=True) if any(column)]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join(indent + "  ".join(row).rstrip() for row in zip(*padded, strict=True))
