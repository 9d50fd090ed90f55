"""Runs imported layers under real encryption, each on the first of its held-out samples.

    python -m benchmarks.imported FOLDER... [-- OPTION...]

Each folder is one that `kestrelc import` wrote. Options after `--` go to the compiler, and
may include `--target openfhe`.
"""

import sys
import tempfile
from itertools import takewhile
from pathlib import Path

import numpy as np

from benchmarks.processes import KESTRELC, timed
from benchmarks.tables import Table

SHOWN = (
    "engine",
    "ring_dim",
    "levels",
    "bootstraps",
    "eval_seconds",
    "predicted_seconds",
    "max_abs_error",
)


def main() -> None:
    folders = [*map(Path, takewhile("--".__ne__, sys.argv[1:]))]
    options, table = sys.argv[len(folders) + 2 :], Table()
    for folder in folders:
        with tempfile.TemporaryDirectory() as scratch:
            program, first = Path(scratch, "layer.kc"), Path(scratch, "x.npz")
            np.savez(first, **{name: x[0] for name, x in np.load(folder / "held_out.npz").items()})
            source = folder / "layer.kdsl", "--calibrate", folder / "calibration.npz", *options
            compiled = timed(*KESTRELC, *source, "-o", program, "--json")
            run = timed(*KESTRELC, "run", program, "--input", first, "--json")
        figures = {key: run[key] for key in (*SHOWN, "predicted_error", "GB", "wall")}
        figures["key GB"] = run["key_bytes"] / 1e9
        table.row({"Layer": folder.name, **figures, "compile seconds": compiled["wall"]})


if __name__ == "__main__":
    main()
