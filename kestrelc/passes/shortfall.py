"""Explains why no plan meets the options, and names the nearest option that one does."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

from kestrelc.errors import CompileError
from kestrelc.passes.budget.functions import UnreachableError
from kestrelc.passes.choose_parameters import NoParametersError
from kestrelc.passes.options import Options
from kestrelc.targets import TARGETS

TOLERANCES = [float(f"{digit}e{power}") for power in range(-13, 1) for digit in (1, 3)]
NO_BOOTSTRAPS = "short of bootstraps, which SEAL cannot do"
CAUSES = {
    "noise": "noise is too large even with the largest primes",
    "ring": "no secure ring is deep enough, and bootstraps are not precise enough",
}


def explained(
    failure: UnreachableError | NoParametersError,
    options: Options,
    search: Callable[[Options], object],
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
            f"no plan fits in {options.max_memory / 2**30:.3g} GiB of memory",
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


def _tolerance(cause: str, options: Options, search: Callable[[Options], object]) -> CompileError:
    def works(tolerance: float) -> bool:
        try:
            search(replace(options, tolerance=tolerance))
        except (UnreachableError, NoParametersError):
            return False
        return True

    looser = [tolerance for tolerance in TOLERANCES if tolerance > options.tolerance]
    nearest = looser[bisect_left(looser, True, key=works) :]
    remedy = "narrow the ranges, with promises or --calibrate"
    if options.exp_degree or options.recip_degree:
        remedy = "raise or drop the degrees that were given"
    return CompileError(
        f"a tolerance of {options.tolerance:g} cannot be met: {cause}",
        hint=f"{remedy}, or use the nearest that works, --tolerance {nearest[0]:g}"
        if nearest
        else remedy,
    )
