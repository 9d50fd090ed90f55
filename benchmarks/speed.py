"""Times kestrelc beside the hand-written programs, under real encryption, on an idle machine.

    python -m benchmarks.speed [WORKLOAD...] [--interfaces] [--without RIVAL...]

It runs on the vector engine and on OpenFHE. `--interfaces` also times the emitted Python and C,
the program without its guard, and the program beside a busy core.
Each run is a process of its own.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.processes import KESTRELC, timed
from benchmarks.tables import Table
from benchmarks.workloads import WORKLOADS, mask_of, path_of, source_of

HANDWRITTEN = Path(__file__).parent / "handwritten"
# Short runs are repeated, and every program then takes its turn in each round.
ROUNDS = {"narrow": 9, "minilm": 3}


def beside_a_busy_core(*command: object) -> dict:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            return timed(*command)
        finally:
            spinner.kill()


def rivals(name: str) -> dict[str, list]:
    inputs = path_of(name, "input")
    causal = name == "narrow" or mask_of(WORKLOADS[name][0])
    baseline = [
        HANDWRITTEN / "baseline.py",
        path_of(name, "calibration"),
        inputs,
        *["--causal"] * bool(causal),
    ]
    if name == "narrow":
        return {"tuned.py": [HANDWRITTEN / "tuned.py", inputs], "baseline.py": baseline}
    # The baseline refuses the other workloads, whose scores are too wide for it.
    return {"baseline.py": baseline} if name in ("minilm", "bert") else {}


def measure(name: str, folder: Path, args: argparse.Namespace) -> dict[str, dict]:
    source, inputs = folder / "core.kdsl", ["--input", path_of(name, "input")]
    source.write_text(source_of(name, dict(np.load(inputs[1]))))
    options = [] if name == "narrow" else ["--calibrate", path_of(name, "calibration")]
    compiled = timed(*KESTRELC, source, *options, "-o", folder / "core.kc", "--json")
    runs = {"kestrelc": (timed, [*KESTRELC, "run", folder / "core.kc", *inputs, "--json"])}
    timed(*KESTRELC, source, *options, "--target", "openfhe", "-o", folder / "openfhe.kc")
    runs["on OpenFHE"] = timed, [*KESTRELC, "run", folder / "openfhe.kc", *inputs, "--json"]
    if args.interfaces:
        for target, extra in (("core.py", []), ("core.c", []), ("bare.kc", ["--no-guard"])):
            timed(*KESTRELC, source, *options, *extra, "-o", folder / target, "--json")
        runs |= {
            "emitted Python": (timed, [folder / "core.py", *inputs, "--output", folder / "y.npz"]),
            "emitted C": (timed, [*KESTRELC, "run", folder / "core.c", *inputs, "--json"]),
            "no guard": (timed, [*KESTRELC, "run", folder / "bare.kc", *inputs, "--json"]),
            "busy core": (beside_a_busy_core, runs["kestrelc"][1]),
        }
    runs |= {x: (timed, words) for x, words in rivals(name).items() if x not in args.without}
    results: dict[str, list[dict]] = {label: [] for label in runs}
    for _ in range(ROUNDS.get(name, 1)):
        for label, (run, words) in runs.items():
            if label != "baseline.py" or not results[label]:
                results[label].append(run(*words))
    medians = {
        label: found[0] | {"eval_seconds": statistics.median(x["eval_seconds"] for x in found)}
        for label, found in results.items()
    }
    medians["kestrelc"]["compiled"] = compiled
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=["narrow", "minilm", "bert"])
    parser.add_argument("--interfaces", action="store_true")
    parser.add_argument("--without", nargs="*", default=[], help="baseline.py, tuned.py")
    args = parser.parse_args()
    # Elsewhere, because a child's peak memory starts from its parent's.
    subprocess.run([sys.executable, *KESTRELC, "tune"], check=True)
    for name in args.workloads:
        with tempfile.TemporaryDirectory() as folder:
            results = measure(name, Path(folder), args)
        own, table = results["kestrelc"], Table()
        in_products = (
            x["key_switches"] for x in own["stages"] if x["name"] in ("score", "weighted_values")
        )
        Table().row(
            {
                "Workload": name,
                **{key: own[key] for key in ("engine", "ring_dim", "levels", "key_switches")},
                "in the products": sum(in_products),
                **{
                    key: own[key]
                    for key in ("upload_ciphertexts", "predicted_seconds", "predicted_error")
                },
                "key GB": own["key_bytes"] / 1e9,
                "compile seconds": own["compiled"]["wall"],
                "compile GB": own["compiled"]["GB"],
            }
        )
        for label, x in results.items():
            table.row(
                {
                    "Program": label,
                    "Seconds": x["eval_seconds"],
                    "Times kestrelc's": x["eval_seconds"] / own["eval_seconds"],
                    "Error": x.get("max_abs_error", ""),
                    "Peak GB": x["GB"],
                    "Whole process, seconds": x["wall"],
                }
            )


if __name__ == "__main__":
    main()
