"""Numbers, as the page spells them."""

import re
from collections.abc import Sequence


def number(value: float) -> str:
    plain = value == 0 or 0.01 <= abs(value) < 1e5
    text = f"{float(f'{value:.3g}') + 0:g}" if plain else f"{value:.2e}"
    # A browser would break the line at a hyphen.
    return re.sub(r"\.?0*e\+?(-?)0*", r"e\1", text).replace("-", "\N{MINUS SIGN}")


def interval(ends: Sequence[float]) -> str:
    return f"[{number(ends[0])}, {number(ends[1])}]"
