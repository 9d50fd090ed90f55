"""Sizes and times, as every message, plan and report spells them."""

from decimal import Decimal

_SIZE_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB")


def size_text(count: float) -> str:
    """In powers of 1,024, as `--max-memory` is read, so that the two can be compared."""
    power = sum(count >= 1024**k for k in range(1, len(_SIZE_UNITS)))
    scaled = count / 1024**power
    return f"{_significant(scaled, 3 if scaled < 1000 else 4)} {_SIZE_UNITS[power]}"


def time_text(seconds: float, digits: int = 3) -> str:
    return f"{_significant(seconds, digits)} s"


def _significant(value: float, digits: int) -> str:
    """Rounded, and never with an exponent."""
    return f"{Decimal(f'{value:.{digits}g}'):,f}"
