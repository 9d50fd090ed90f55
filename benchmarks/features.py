"""Times each feature through each interface, under real encryption, on an idle machine.

    python -m benchmarks.features [CASE...] [--plans] [--rounds N]

A case is an example's name, or that with `+` for its large shape. Weights and inputs are random.
Each run is a process of its own, the interfaces take turns, and each one's best time is shown.
The API, the command and C run on the vector engine. Emitted Python runs on OpenFHE.
"""

import argparse
import math
import re
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from benchmarks.processes import KESTRELC, timed
from benchmarks.tables import Table

EXAMPLES = Path(__file__).parents[1] / "examples"
LARGE = {
    "projections": {"t": 48, "s": 48, "m": 192, "n": 192, "h": 6, "d": 32},
    "rope_half": {"t": 80, "s": 80, "h": 6, "d": 32},
    "qk_norm": {"t": 32, "s": 32, "h": 4, "d": 64},
    "residual_layernorm": {"t": 24, "s": 24, "m": 128, "n": 128, "h": 4, "d": 32},
    "padding_mask": {"t": 96, "s": 96, "h": 8, "d": 32},
    "decode_step": {"s": 1000, "kv": 2, "g": 7, "d": 64},
    "sliding_window": {"t": 1024, "s": 1024, "h": 8, "d": 32},
}
CASES = [*(name + size for name in LARGE for size in ("", "+")), "stacked"]
SAMPLES = 64
API = """import json, sys, kestrelc
result = kestrelc.load(sys.argv[1]).measure(sys.argv[2])
print(json.dumps({"eval_seconds": result.eval_seconds}))"""


def write_case(case: str, folder: Path) -> list:
    """Writes `case.kdsl`, its data and an input `x.npz`. Returns the words that compile it."""
    name, rng = case.rstrip("+"), np.random.default_rng(0)
    text = (EXAMPLES / f"{name}.kdsl").read_text()
    sizes = {axis: int(n) for axis, n in re.findall(r"(?:axis|,) (\w+) = (\d+)", text)}
    for axis, size in LARGE[name].items() if case != name else ():
        text, sizes[axis] = re.sub(rf"\b{axis} = \d+", f"{axis} = {size}", text, count=1), size

    def shape(dims: str) -> list[int]:
        return [math.prod(sizes[axis] for axis in re.findall(r"\w+", x)) for x in dims.split(",")]

    def weight(dims: str) -> np.ndarray:
        *rows, columns = shape(dims)
        return rng.normal(0 if rows else 0.7, columns**-0.5 if rows else 0.1, (*rows, columns))

    (folder / "data").mkdir()
    loads = re.findall(r'const \w+\[(.*)\] = load\(".*", "(.*)"\)', text)
    save_file({key: weight(dims) for dims, key in loads}, folder / "data" / f"{name}.safetensors")
    samples = {
        key: rng.uniform(-1, 1, (SAMPLES + 1, *shape(dims))).astype(np.float32)
        for key, dims in re.findall(r"^input (\w+)\[(.*?)\]", text, re.M)
    }
    for key, axis in re.findall(r"^public (\w+)\[(\w+)\]", text, re.M):
        lengths = rng.integers(1, sizes[axis] + 1, (SAMPLES + 1, 1))
        samples[key] = np.arange(sizes[axis]) < lengths
    np.savez(folder / "x.npz", **{key: x[0] for key, x in samples.items()})
    np.savez(folder / "samples.npz", **{key: x[1:] for key, x in samples.items()})
    options = [] if " in [" in text else ["--calibrate", folder / "samples.npz"]
    if name == "stacked":
        # Two layers in this few levels are the shortest way to a bootstrap.
        text = text[: text.index("x3 =")] + "output out[t, m] = x2\n"
        options += ["--max-levels", 23, "--tolerance", 1e-2]
    (folder / "case.kdsl").write_text(text)
    return [folder / "case.kdsl", *options]


def through_interfaces(source: list, folder: Path, rounds: int) -> dict:
    for target in ("case.py", "case.c"):
        timed(*KESTRELC, *source, "-o", folder / target, "--json")
    timed(*KESTRELC, *source, "--target", "openfhe", "-o", folder / "openfhe.kc")
    given = "--input", folder / "x.npz"
    commands = {
        "API": ["-c", API, folder / "case.kc", folder / "x.npz"],
        "Command": [*KESTRELC, "run", folder / "case.kc", *given, "--json"],
        "C": [*KESTRELC, "run", folder / "case.c", *given, "--json"],
        "API on OpenFHE": ["-c", API, folder / "openfhe.kc", folder / "x.npz"],
        "Python": [folder / "case.py", *given, "--output", folder / "y.npz"],
    }
    runs = [{label: timed(*words) for label, words in commands.items()} for _ in range(rounds)]
    best = {label: min(run[label]["eval_seconds"] for run in runs) for label in commands}
    seconds = best.pop("API")
    return {
        "API, seconds": seconds,
        **{label: found / seconds for label, found in best.items()},
        "Error": runs[0]["Command"]["max_abs_error"],
        "Peak GB": runs[0]["Command"]["GB"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--plans", action="store_true", help="compile, and run nothing")
    parser.add_argument("--rounds", type=int, help="by default, from 1 to 3 by the case's length")
    args, table = parser.parse_args(), Table()
    for case in args.cases:
        with tempfile.TemporaryDirectory() as scratch:
            source = write_case(case, folder := Path(scratch))
            plan = timed(*KESTRELC, *source, "-o", folder / "case.kc", "--json")
            row = {
                "Case": case,
                "Compiling, seconds": plan["wall"],
                "Levels": plan["levels"],
                "Key switches": plan["key_switches"],
                "Predicted": plan["predicted_seconds"],
            }
            rounds = args.rounds or 1 + sum(plan["predicted_seconds"] < x for x in (2, 20))
            table.row(row if args.plans else row | through_interfaces(source, folder, rounds))


if __name__ == "__main__":
    main()
