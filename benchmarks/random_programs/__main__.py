"""Compiles random programs, and looks for the worst input that each one accepts.

    python -m benchmarks.random_programs [--first 0] [--count 2000] [--engine sim] [--processes 2]
    python -m benchmarks.random_programs --show SEED [--engine sim]

The search always uses the simulator. On another engine, a calibration sample, the three worst
inputs found and a wild one are then encrypted. The exit status is 1 if any program fails.
"""

import argparse
import re
from collections import Counter
from functools import partial

from benchmarks.random_programs.generator import generate
from benchmarks.random_programs.trial import CRASH, HANG, KINDS, Verdict, judge_seed
from benchmarks.random_programs.workers import Lost, results
from benchmarks.tables import Table

TARGETS = ["vector", "openfhe", "seal"]


def verdicts(seeds, args):
    judge = partial(judge_seed, engine=args.engine, target=args.target, effort=args.effort)
    seconds = args.timeout or (120 * args.effort if args.engine == "sim" else 900)
    for seed, result in results(judge, seeds, args.processes, seconds):
        if not isinstance(result, Lost):
            yield seed, result
        elif result.status is None:
            yield seed, Verdict(failures={HANG: f"no verdict in {seconds:g} s"})
        else:
            yield seed, Verdict(failures={CRASH: f"the process ended with status {result.status}"})


def cause_of(message):
    """A refusal without its numbers, so that like ones count together."""
    return re.sub(r"-?\d[\d.]*(e[-+]?\d+)?", "N", message)


def summarize(found):
    compiled = [x for x in found.values() if x.compiled]
    refused = {seed: x for seed, x in found.items() if x.refusal}
    bounds = Counter(x.error_bound or "not stated" for x in compiled)
    causes = Counter(cause_of(x.refusal) for x in refused.values())
    table = Table()

    def row(what, figure, seeds=()):
        listed = " ".join(map(str, sorted(seeds)[:8])) + " ..." * (len(seeds) > 8)
        table.row({"Result": what, "Figure": figure, "Seeds": listed})

    row("Programs", len(found))
    row("Compiled", len(compiled))
    for bound, count in bounds.most_common():
        row(f"Error bound {bound}", count)
    row("Inputs tried", sum(x.attempts for x in compiled))
    row("Inputs accepted", sum(x.accepted for x in compiled))
    row("Refused", len(refused))
    for cause, count in causes.most_common():
        row(f"Refused: {cause}", count, [n for n in refused if cause_of(found[n].refusal) == cause])
    for kind in KINDS:
        seeds = [seed for seed, x in found.items() if kind in x.failures]
        row(f"Failed: {kind}", len(seeds), seeds)
    if refused:
        slowest = max(refused, key=lambda seed: found[seed].compile_seconds)
        row("Slowest refusal, in seconds", found[slowest].compile_seconds, [slowest])
    if compiled:
        worst = max(found, key=lambda seed: found[seed].worst)
        row("Worst error over tolerance", found[worst].worst, [worst])


def show(args):
    case = generate(args.show)
    count = len(next(iter(case.samples.values()))) if case.samples else 0
    print(f"{case.source}\n# {case.options}, {count} calibration samples", flush=True)
    [(_, verdict)] = verdicts([args.show], args)
    if verdict.refusal:
        print(f"# Refused after {verdict.compile_seconds:.1f} s: {verdict.refusal}")
    if verdict.compiled:
        print(f"# Accepted {verdict.accepted} of {verdict.attempts} inputs")
        print(f"# Worst error over tolerance: {verdict.worst:.3g}; bound: {verdict.error_bound}")
    for kind, details in verdict.failures.items():
        print(f"\n{kind}: {details}")
    return bool(verdict.failures)


def survey(args):
    found = {}
    try:
        for seed, verdict in verdicts(range(args.first, args.first + args.count), args):
            found[seed] = verdict
            for kind, details in verdict.failures.items():
                print(f"seed {seed}: {kind}: {details.splitlines()[0]}", flush=True)
    finally:
        # An interrupted run still says what it found.
        summarize(found)
    return any(verdict.failures for verdict in found.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--engine", default="sim", choices=["sim", *TARGETS])
    parser.add_argument("--target", default="vector", choices=TARGETS, help="what sim models")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--effort", type=int, default=1, help="multiplies the search's attempts")
    parser.add_argument("--timeout", type=float, help="seconds, after which a program has hung")
    parser.add_argument("--show", type=int, metavar="SEED", help="one program, and how it fares")
    args = parser.parse_args()
    raise SystemExit(int(survey(args) if args.show is None else show(args)))


if __name__ == "__main__":
    main()
