"""`{name}` in a string."""

import re

from kestrelc.frontend import limits
from kestrelc.frontend.builder import AxisNames, Builder
from kestrelc.frontend.scope import Scope
from kestrelc.ir.tensor_graph import scalar

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")


def fill(text: str, scope: Scope, builder: Builder) -> str:
    """Braces around anything but a whole number's or a string's name stay: paths may hold them."""

    def spelled(match: re.Match[str]) -> str:
        builder.budget.step()
        term = scope.terms.get(match[1].strip())
        if isinstance(term, str):
            return term
        number = None if term is None or isinstance(term, AxisNames) else scalar(term)
        return str(int(number)) if number is not None and number.is_integer() else match[0]

    filled = _PLACEHOLDER.sub(spelled, text)
    if len(filled) > limits.LITERAL_LENGTH:
        raise builder.error(
            f"this string is over the limit of {limits.LITERAL_LENGTH:,} characters"
        )
    return filled


def unfilled_hint(text: str) -> str:
    if match := _PLACEHOLDER.search(text):
        return (
            f"{match[0]} was not replaced: braces take one name, "
            "which must stand for a whole number or a string"
        )
    return ""
