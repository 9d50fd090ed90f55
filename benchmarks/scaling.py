"""Shows how time and memory grow with the number of tokens, and what masks save.

    python -m benchmarks.scaling [--heads 12] [--features 32] [--promise] [--engine vector]

The activations are random. With no engine, only the plans are shown. Calibration gives a masked
program a deeper softmax, as its first rows have few keys. With `--promise`, all have the same one.
"""

import argparse
import re
import tempfile
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.processes import KESTRELC, timed
from benchmarks.tables import Table
from benchmarks.workloads import core_source
from kestrelc.targets import TARGETS

MASKS = {
    "none": ("", lambda t, s: s + t >= 0),
    "causal": ("s <= t", lambda t, s: s <= t),
    "window of 32": ("s <= t and s > t - 32", lambda t, s: (s <= t) & (s > t - 32)),
}
CASES = [("none", 32), *product(("none", "causal"), (128, 512)), ("window of 32", 512)]


def promised(source: str) -> str:
    source = re.sub(r"^input .*", r"\g<0> in [-1, 1]", source, flags=re.M)
    return re.sub(r"^score = .*", r"\g<0> in [-2, 2]", source, flags=re.M)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--heads", type=int, default=4)
    parser.add_argument("--features", type=int, default=32)
    parser.add_argument("--promise", action="store_true")
    parser.add_argument("--engine")
    args, rng, table = parser.parse_args(), np.random.default_rng(0), Table()
    for mask, tokens in CASES:
        shape = 1 if args.promise else 64, args.heads, tokens, args.features
        samples = {key: 0.8 * rng.standard_normal(shape, np.float32) for key in "qkv"}
        with tempfile.TemporaryDirectory() as folder:
            source, data, program = (
                Path(folder, x) for x in ("core.kdsl", "samples.npz", "core.kc")
            )
            text = core_source(samples, MASKS[mask][0])
            source.write_text(promised(text) if args.promise else text)
            np.savez(data, **samples)
            options = [] if args.promise else ["--calibrate", data]
            options += ["--target", args.engine] if args.engine in TARGETS else []
            plan = timed(*KESTRELC, source, *options, "-o", program, "--json")
            run = args.engine and timed(
                *KESTRELC, "run", program, "--engine", args.engine, "--json"
            )
        live = args.heads * int(MASKS[mask][1](*np.ogrid[:tokens, :tokens]).sum())
        measured = {key: run[key] for key in ("eval_seconds", "max_abs_error", "GB")} if run else {}
        planned = {key: plan[key] for key in ("levels", "key_switches", "predicted_seconds")}
        compiled = {"compile seconds": plan["wall"], "compile GB": plan["GB"]}
        table.row(
            {"Mask": mask, "Tokens": tokens, "Live scores": live, **planned, **measured, **compiled}
        )


if __name__ == "__main__":
    main()
