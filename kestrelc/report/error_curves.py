"""How far each fit is from its function, measured across its interval."""

import math
from dataclasses import replace

import numpy as np
from numpy.polynomial.chebyshev import chebpts2

from kestrelc.approx.fit import Fit
from kestrelc.approx.inverse import Inverse
from kestrelc.ir.tensor import Array
from kestrelc.ir.tensor_graph import TensorGraph
from kestrelc.report.chart import Axis, Chart, Shape, line
from kestrelc.report.numbers import interval, number

COLUMNS = 240
SAMPLES = 8192
FLOAT_PRECISION = 1e-16


def error_curves(fitted: TensorGraph) -> list[Chart]:
    # Only the exp of a softmax knows a key axis.
    uses = ((node["fit"], bool(node.attrs.get("key"))) for node in fitted.find("poly", "inverse"))
    return [_chart(fit, in_softmax) for fit, in_softmax in dict.fromkeys(uses)]


def measured_errors(fit: Fit | Inverse) -> tuple[Array, Array, Array]:
    """Arguments in rising order, with the absolute and the relative error at each."""
    # Chebyshev points follow the ripples, and the rest leave no column of the plot empty.
    if isinstance(fit, Inverse):
        ripples = fit.lo + (chebpts2(SAMPLES) + 1) * (fit.hi - fit.lo) / 2
        xs = unit = np.union1d(ripples, np.geomspace(fit.lo, fit.hi, 4 * COLUMNS))
    else:
        unit = 2 * chebpts2(SAMPLES)
        xs = fit.from_unit(unit)
    exact = replace(fit, exact=True).on_unit(unit)
    absolute = np.abs(fit.on_unit(unit) - exact)
    with np.errstate(all="ignore"):
        return xs, absolute, np.nan_to_num(absolute / np.abs(exact))


def _chart(fit: Fit | Inverse, in_softmax: bool) -> Chart:
    xs, absolute, relative = measured_errors(fit)
    stated = number(fit.error)
    if isinstance(fit, Inverse):
        title = f"inverse in {fit.steps} step{'s' * (fit.steps > 1)}"
        title = f"inverse of degree {fit.degree}" if fit.factored else title
        x = Axis("argument, scaled", fit.lo, fit.hi, log=True)
    else:
        title = f"{fit.source} of degree {fit.degree}"
        title += f", raised to the power {2**fit.squarings}" * bool(fit.squarings)
        x = Axis("argument", fit.lo, fit.hi)
    is_relative = in_softmax or isinstance(fit, Inverse) or fit.exponent < 0
    kind, errors = ("relative", relative) if is_relative else ("absolute", absolute)
    curves = [("curve", f"{kind} error", errors)]
    caption = f"On {interval((fit.lo, fit.hi))}, the {kind} error reaches {number(errors.max())}."
    beyond = xs[relative > fit.error + 100 * FLOAT_PRECISION]
    if in_softmax and beyond.size:
        curves.insert(0, ("curve second", "absolute error", absolute))
        caption += (
            f" The stated {stated} is relative only down to a floor: it holds for arguments above"
            f" {number(beyond.max())}. Below that the terms are tiny, and the plan counts their"
            f" absolute error, at most {number(absolute[xs <= beyond.max()].max())}."
        )
    top = min(max(fit.error, *(ys.max() for *_, ys in curves), FLOAT_PRECISION), 1e100)
    typical = max(min(float(np.quantile(ys, 0.1)) for *_, ys in curves), FLOAT_PRECISION)
    decades = math.floor(math.log10(typical)) - 1, math.ceil(math.log10(1.5 * top))
    y = Axis("error", 10.0 ** decades[0], 10.0 ** decades[1], log=True)
    shapes = [Shape(style, line(x, y, *_peaks(x, xs, ys)), name) for style, name, ys in curves]
    limit = line(x, y, np.array([x.lo, x.hi]), np.full(2, fit.error))
    return Chart(title, caption, x, y, [*shapes, Shape("limit", limit, f"stated, {stated}")])


def _peaks(x: Axis, xs: Array, ys: Array) -> tuple[Array, Array]:
    """The worst error in each column of the plot, so that thinning hides no peak."""
    _, starts = np.unique((x.percent(xs) * COLUMNS / 100).astype(int), return_index=True)
    return xs[starts], np.maximum.reduceat(ys, starts)
