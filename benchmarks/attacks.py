"""Tries to get a wrong answer accepted.

    python -m benchmarks.attacks [--attempts N] [--engine sim] [--target vector]
        [--workload NAME] [--unlike-text] [--witnesses]

Each attack bends a good input by some strength. The strength is doubled until the guard objects,
and then bisected, so that most attempts land just inside or just outside what it accepts.
"""

import argparse
import inspect
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import cycle

import numpy as np

import kestrelc
from benchmarks import workloads
from benchmarks.tables import Table
from benchmarks.workloads import Arrays

Attack = Callable[[Arrays, float, np.random.Generator], None]
STEPS = 14


def _aim(x: Arrays, rng: np.random.Generator, masked: bool = False) -> tuple[int, int, int, int]:
    """A query head, its key head, a row, and a key at or before the row (after it, if masked)."""
    heads, tokens, _ = x["q"].shape
    head, row = rng.integers(heads), rng.integers(tokens - masked)
    key = rng.integers(row + 1, tokens) if masked else rng.integers(row + 1)
    return head, head * len(x["k"]) // heads, row, key


def _move(x: Arrays, by: float, place: tuple[int, int, int, int]) -> None:
    """Moves one score, and as few others of its row as the number of features allows."""
    head, kv, row, key = place
    x["q"][head, row] += by * np.sqrt(x["q"].shape[-1]) * np.linalg.pinv(x["k"][kv])[:, key]


def raise_one_score(x, strength, rng):
    _move(x, strength, _aim(x, rng))


def lower_one_score(x, strength, rng):
    _move(x, -strength, _aim(x, rng))


def move_masked_score(x, strength, rng):
    _move(x, rng.choice([-1, 1]) * strength, _aim(x, rng, masked=True))


def shift_whole_rows(x, strength, rng):
    head, kv, row, _ = _aim(x, rng)
    query = x["q"][head, row]
    x["k"][kv] += rng.choice([-1, 1]) * strength * np.sqrt(len(query)) * query / (query @ query)


def sharpen(x, strength, rng):
    x["q"] *= 1 + strength


def flatten(x, strength, rng):
    x["q"] /= 1 + strength


def scale_values(x, strength, rng):
    x["v"] *= 1 + strength


def extreme_values(x, strength, rng):
    x["v"] = strength * rng.choice([-1.0, 1.0], x["v"].shape)


def trade_q_for_k(x, strength, rng):
    x["q"] *= 1 + strength
    x["k"] /= 1 + strength


def overflow_modulus(x, strength, rng):
    """Equal scores make a constant polynomial, which wraps around the modulus to another."""
    x["q"][:], x["k"][:] = strength, strength * rng.choice([-1, 1])


ATTACKS = [
    raise_one_score,
    lower_one_score,
    move_masked_score,
    shift_whole_rows,
    sharpen,
    flatten,
    scale_values,
    extreme_values,
    trade_q_for_k,
    overflow_modulus,
]


@dataclass
class Campaign:
    program: kestrelc.Program
    engine: str | None
    attempts: Counter = field(default_factory=Counter)
    refused: Counter = field(default_factory=Counter)
    worst: Counter = field(default_factory=Counter)

    def attempt(self, name: str, arrays: Arrays) -> bool:
        """Whether the input was accepted."""
        self.attempts[name] += 1
        try:
            error = self.program.measure(arrays, self.engine).max_abs_error
        except kestrelc.OutOfRangeError:
            self.refused[name] += 1
            return False
        self.worst[name] = max(self.worst[name], error)
        return True

    def sweep(self, attack: Attack, good: Arrays, seed: int) -> None:
        """Half of the sweeps start from values as large as will pass, which magnifies errors."""
        accepted, refused, strength = 0.0, np.inf, 0.25
        for _ in range(STEPS):
            arrays, rng = (
                {key: x.astype(float) for key, x in good.items()},
                np.random.default_rng(seed),
            )
            if seed % 2:
                arrays["v"] = rng.choice([good["v"].min(), good["v"].max()], good["v"].shape)
            attack(arrays, strength, rng)
            if self.attempt(attack.__name__, arrays):
                accepted = strength
            else:
                refused = strength
            strength = min(4 * strength, (accepted + refused) / 2)

    def run(self, samples: Arrays, attempts: int) -> None:
        count = len(samples["q"])
        for seed, attack in zip(range(-(-attempts // STEPS)), cycle(ATTACKS)):
            good = {key: x[seed % count] for key, x in samples.items()}
            self.sweep(attack, good, seed + seed // len(ATTACKS))


def unlike_text(name: str) -> Iterable[tuple[str, Arrays]]:
    model, layer, tokens = workloads.WORKLOADS[name]
    code = inspect.getsource(argparse)
    texts = [("code", code[at : at + 40 * tokens]) for at in range(5000, 65000, 2000)]
    texts += [("one token", f"{word} " * tokens) for word in ("the", "zebra", *".0[aé_!")]
    arrays = list(workloads.activations(model, [text for _, text in texts], tokens))[layer]
    return ((kind, {key: x[i] for key, x in arrays.items()}) for i, (kind, _) in enumerate(texts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--attempts", type=int, default=5000)
    parser.add_argument("--engine", default="sim")
    parser.add_argument("--target", default="vector")
    parser.add_argument("--workload", default="narrow")
    parser.add_argument("--unlike-text", action="store_true", help="needs the import extra")
    parser.add_argument("--witnesses", action="store_true", help="in place of a verdict")
    args = parser.parse_args()

    samples, good = (
        dict(np.load(workloads.path_of(args.workload, x))) for x in ("calibration", "held_out")
    )
    source = workloads.source_of(args.workload, samples)
    calibration = None if args.workload == "narrow" else samples
    program = workloads.compile_core(source, calibration, not args.witnesses, target=args.target)
    campaign, table = Campaign(program, args.engine), Table()
    campaign.run(good, args.attempts)
    for kind, arrays in unlike_text(args.workload) if args.unlike_text else ():
        campaign.attempt(kind, arrays)
    for name, count in campaign.attempts.items():
        worst = float(campaign.worst[name])
        table.row(
            {
                "Attack": name,
                "Attempts": count,
                "Refused": campaign.refused[name],
                "Largest accepted error": worst,
            }
        )
    worst, predicted = max(campaign.worst.values()), program.plan["predicted_error"]
    print(f"\n{campaign.attempts.total()} attempts on {args.engine}")
    print(f"Largest accepted error: {worst:.2g}, of {predicted:.2g} predicted")
    raise SystemExit(worst > program.plan["tolerance"])


if __name__ == "__main__":
    main()
