"""What the guard costs in layers that `kestrelc import` wrote, under real encryption.

    python -m benchmarks.guard FOLDER... [--rounds 5]

Each program has a process of its own, in turn, since two may not fit in memory together.
"""

import argparse
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import kestrelc
from benchmarks.tables import Table


def timed(folder: Path, guard: bool, rounds: int) -> tuple[float, float, int]:
    """The median and the predicted seconds, and the levels."""
    program = kestrelc.compile(folder / "layer.kdsl", folder / "calibration.npz", guard=guard)
    _, *runs = (program.measure() for _ in range(1 + rounds))
    assert all(run.tolerance_used <= 1 for run in runs)
    seconds = statistics.median(run.eval_seconds for run in runs)
    return seconds, program.plan["predicted_seconds"], program.plan["levels"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    args, table = parser.parse_args(), Table()
    for folder in args.folders:
        found = []
        for guard in (True, False):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                found.append(pool.submit(timed, folder, guard, args.rounds).result())
        (seconds, predicted, levels), (bare, predicted_bare, bare_levels) = found
        table.row(
            {
                "Layer": folder.name,
                "Levels": f"{levels}; {bare_levels}",
                "Seconds": seconds,
                "Without the guard": bare,
                "Cost": f"{seconds / bare - 1:.1%}",
                "Predicted": f"{predicted / predicted_bare - 1:.1%}",
            }
        )


if __name__ == "__main__":
    main()
