"""Writes the random weights and samples that some examples need, into data/ beside them.

Usage: python make_data.py [FOLDER], where FOLDER holds the examples or a copy of them.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

EXAMPLES = Path(__file__).parent
SAMPLES = {"calibration": 128, "held_out": 100}
PROJECTIONS = ("query", "key", "value", "output")


def make_data(folder: Path = EXAMPLES) -> None:
    """Write NAME.safetensors, NAME.calibration.npz and NAME.held_out.npz into `folder`/data."""
    data = folder / "data"
    data.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)

    def normal(*shape: int, spread: float, mean: float = 0) -> Any:
        return random.normal(mean, spread, shape).astype(np.float32)

    def matrices(size: int) -> dict[str, Any]:
        # These keep the variance of their input, so scores stay within a few units.
        return {f"{name}.weight": normal(size, size, spread=size**-0.5) for name in PROJECTIONS}

    def write(
        name: str, weights: dict[str, Any], inputs: str, shape: tuple[int, ...], spread: float
    ) -> None:
        if weights:
            save_file(weights, data / f"{name}.safetensors")
        for kind, count in SAMPLES.items():
            arrays = {key: normal(count, *shape, spread=spread) for key in inputs.split()}
            np.savez(data / f"{name}.{kind}.npz", **arrays)

    biases = {f"{name}.bias": normal(16, spread=0.2) for name in PROJECTIONS}
    write("projections", matrices(16) | biases, "x", (8, 16), spread=0.8)

    norm = {"norm.weight": normal(32, spread=0.1, mean=1), "norm.bias": normal(32, spread=0.1)}
    write("residual_layernorm", matrices(32) | norm, "x", (8, 32), spread=0.8)

    gains = {f"{name}_norm.weight": normal(16, spread=0.1, mean=1) for name in ("query", "key")}
    write("qk_norm", gains, "q k v", (2, 4, 16), spread=1)

    table = {"relative_attention_bias.weight": normal(16, 2, spread=1)}
    write("t5_bias", table, "q k v", (2, 16, 8), spread=0.5)

    write("stacked", {}, "x", (4, 8), spread=0.5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=EXAMPLES)
    make_data(parser.parse_args().folder)
