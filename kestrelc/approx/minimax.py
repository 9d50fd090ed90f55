"""Weighted minimax polynomials in the Chebyshev basis."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray

Array = NDArray[Any]
Function = Callable[[Array], Array]


def grid(degree: int) -> Array:
    """Points of [-1, 1] between which an error curve of this degree rises by under 1%."""
    return chebyshev.chebpts2(16 * degree + 200)


def minimax(target: Function, allowed: Function, degree: int) -> tuple[Array, float]:
    """The coefficients on [-1, 1] that minimise |error| / allowed, and that largest ratio.

    This is Remez's exchange on a grid. It starts from least squares, and keeps the best fit seen,
    so a degree at which rounding takes over does no harm.
    """
    u = grid(degree)
    values, slack = target(u) / allowed(u), allowed(u)
    basis = chebyshev.chebvander(u, degree) / slack[:, None]
    best = np.linalg.lstsq(basis, values)[0]
    residual = basis @ best - values
    lowest = np.abs(residual).max()
    signs = (-1.0) ** np.arange(degree + 2)
    for _ in range(12):
        peaks = _alternating_peaks(residual, degree + 2)
        if len(peaks) < degree + 2 or np.abs(residual[peaks]).min() > 0.99 * lowest:
            break
        fit = np.linalg.solve(np.column_stack([basis[peaks], signs]), values[peaks])[:-1]
        residual = basis @ fit - values
        if np.abs(residual).max() < lowest:
            best, lowest = fit, np.abs(residual).max()
    # Odd and even functions then skip half of their terms.
    best[np.abs(best) < 1e-15 * np.abs(best).max()] = 0
    return best, 1.01 * float(np.abs(basis @ best - values).max())


def _alternating_peaks(residual: Array, count: int) -> list[int]:
    runs = np.split(np.arange(len(residual)), np.flatnonzero(np.diff(residual > 0)) + 1)
    peaks = [int(run[np.abs(residual[run]).argmax()]) for run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(residual[peaks[0]]) < abs(residual[peaks[-1]]) else -1)
    return peaks
