"""The values that a `for` runs through."""

from collections.abc import Sequence

from kestrelc.frontend import limits
from kestrelc.frontend.builder import Builder, Term

RANGE_FORMS = "write range(stop), range(start, stop) or range(start, stop, step)"


def loop_values(builder: Builder, arguments: Sequence[Term]) -> range:
    """Python's `range`. Every turn is paid for here, so a huge loop is refused before its first."""
    if not 1 <= len(arguments) <= 3:
        raise builder.error(f"range takes 1 to 3 arguments, not {len(arguments)}", RANGE_FORMS)
    numbers = [builder.whole_number(term, "an argument of range") for term in arguments]
    if numbers[2:] == [0]:
        raise builder.error("the step of a range cannot be 0")
    values = range(*numbers)
    # `len` overflows on a range that is long enough.
    builder.budget.step(len(values[: limits.STEPS + 1]))
    return values
