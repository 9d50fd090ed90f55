"""Explains why no plan meets the options, and names the nearest option that one does."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from kestrelc.errors import CompileError
from kestrelc.passes.approximate.budget.functions import UnreachableError
from kestrelc.passes.approximate.calibrate.arguments import UnfittableChainError
from kestrelc.passes.options import Options
from kestrelc.passes.schedule.choose_parameters import NoParametersError
from kestrelc.targets import TARGETS
from kestrelc.units import size_text

TOLERANCES = [float(f"{digit}e{power}") for power in range(-13, 1) for digit in (1, 3)]
# Seconds after which no further tolerance is tried, so that a refusal is never long in coming.
PATIENCE = 10
# Whether there is a plan. The second argument hears of each step of the search.
Works = Callable[[Options, Callable[[str], None]], bool]
NO_BOOTSTRAPS = "short of bootstraps, which SEAL cannot do"
CAUSES = {
    "noise": "noise is too large even with the largest primes",
    "ring": "no secure ring is deep enough, and bootstraps are not precise enough",
}


def explained(
    failure: UnreachableError | NoParametersError,
    options: Options,
    search: Works,
) -> CompileError:
    if isinstance(failure, UnreachableError):
        return _tolerance(str(failure), options, search)
    if failure.limit == "ring" and not TARGETS[options.target].least_bootstrap_levels:
        return _tolerance(f"no secure ring is deep enough, {NO_BOOTSTRAPS}", options, search)
    if failure.limit in CAUSES:
        return _tolerance(CAUSES[failure.limit], options, search)
    if failure.limit == "upload":
        return CompileError(
            f"a request does not fit in {options.max_upload} ciphertexts",
            hint=f"the nearest that works is --max-upload {failure.needed}",
        )
    if failure.limit == "memory":
        return CompileError(
            f"no plan fits in {size_text(options.max_memory)} of memory",
            hint=f"the nearest that works is --max-memory {int(failure.needed / 2**20) + 1}M",
        )
    if failure.limit == "levels":
        least = TARGETS[options.target].least_bootstrap_levels
        why = (
            f"even with bootstraps, which themselves take {least - 3} or more"
            if least
            else NO_BOOTSTRAPS
        )
        return CompileError(
            f"no plan within the tolerance fits in {options.max_levels} levels, {why}",
            hint=f"the nearest that works without them is --max-levels {failure.needed}",
        )
    return CompileError(
        "no layout suits this program: a projection or a transposition in it is too large",
        hint="use fewer tokens, heads or features",
    )


def _tolerance(cause: str, options: Options, works: Works) -> CompileError:
    untried = [tolerance for tolerance in TOLERANCES if tolerance > options.tolerance]
    working, deadline = None, time.monotonic() + PATIENCE

    def interrupt(_: str) -> None:
        if time.monotonic() > deadline:
            raise TimeoutError

    with suppress(TimeoutError):
        while untried:
            middle, found = len(untried) // 2, False
            with suppress(UnfittableChainError):
                found = works(replace(options, tolerance=untried[middle]), interrupt)
            working = untried[middle] if found else working
            untried = untried[:middle] if found else untried[middle + 1 :]
    which = "one" if untried else "the nearest"
    remedy = "narrow the ranges, with promises or --calibrate"
    if options.exp_degree or options.recip_degree:
        remedy = "raise or drop the degrees that were given"
    return CompileError(
        f"a tolerance of {options.tolerance:g} cannot be met: {cause}",
        hint=f"{remedy}, or use {which} that works, --tolerance {working:g}" if working else remedy,
    )
