"""Wording that several messages share."""

from collections.abc import Iterable
from difflib import get_close_matches
from heapq import nlargest
from operator import eq


def did_you_mean(name: str, known: Iterable[str], otherwise: str = "") -> str:
    # difflib is slow on long names, so it sees only those that share the most letters in place.
    likely = nlargest(200, known, key=lambda other: sum(map(eq, name, other)))
    by_lower_case = {candidate.lower(): candidate for candidate in likely}
    close = get_close_matches(name.lower(), by_lower_case, n=1)
    return f"did you mean '{by_lower_case[close[0]]}'?" if close else otherwise


def bracketed(axes: Iterable[str]) -> str:
    return f"[{', '.join(axes)}]"
