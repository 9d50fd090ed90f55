"""Compiles the attention core of every layer of four models, and counts what each refuses.

    python -m benchmarks.layers [MODEL...] [--target openfhe] [--witnesses]

64 tokens, default options, 128 calibration samples and 100 held-out ones, on the simulator.
"""

import argparse
import multiprocessing
import os

from benchmarks.tables import Table
from benchmarks.workloads import (
    MODELS,
    Arrays,
    activations,
    compile_core,
    core_source,
    english,
    mask_of,
    split,
)

TOKENS = 64


def measure(job: tuple[argparse.Namespace, str, int, Arrays]) -> dict[str, object]:
    args, model, layer, arrays = job
    parts = split(arrays)
    source = core_source(arrays, mask_of(model))
    program = compile_core(source, parts["calibration"], not args.witnesses, target=args.target)
    plan, checked = program.plan, program.check(parts["held_out"])
    return {
        "Model": model,
        "Layer": layer,
        **{key: plan[key] for key in ("ring_dim", "levels", "bootstraps", "predicted_error")},
        "samples": checked.samples,
        "refused": checked.refused,
        "error": checked.max_abs_error,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--target", default="vector")
    parser.add_argument("--witnesses", action="store_true", help="in place of a verdict")
    args = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    every_layer, results = Table(), {}
    with multiprocessing.get_context("spawn").Pool() as pool:
        for model in args.models:
            layers = enumerate(activations(model, english(TOKENS), TOKENS))
            for row in pool.imap(measure, [(args, model, *layer) for layer in layers]):
                every_layer.row(row)
                results.setdefault(model, []).append(row)
    by_model = Table()
    for model, rows in results.items():
        column = {key: [row[key] for row in rows] for key in rows[0]}
        by_model.row(
            {
                "Model": model,
                "Layers": len(rows),
                "Levels": f"{min(column['levels'])} to {max(column['levels'])}",
                "Bootstraps": sum(column["bootstraps"]),
                "Refused": f"{sum(column['refused'])} of {sum(column['samples'])}",
                "Most in a layer": max(column["refused"]),
                "Largest accepted error": max(column["error"]),
            }
        )


if __name__ == "__main__":
    main()
