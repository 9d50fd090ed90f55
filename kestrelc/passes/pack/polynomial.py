"""Evaluates a fit, or an inverse, on one ciphertext."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.polynomial import Polynomial

from kestrelc.approx.fit import Fit
from kestrelc.approx.inverse import Inverse
from kestrelc.ir.slot_graph import Cipher, Clear
from kestrelc.ir.tensor import Array
from kestrelc.ir.tensor_graph import Value
from kestrelc.passes.approximate.fit_polynomials import InnerGains
from kestrelc.passes.pack.builder import Builder, know


@dataclass
class _Sum:
    """Terms that will share one relinearisation and one rescale."""

    constant: Clear
    products: list[tuple[Cipher, Cipher]] = field(default_factory=list)
    weighted: list[tuple[Cipher, Clear]] = field(default_factory=list)


def polynomial(build: Builder, node: Value, y: Cipher, gain: Clear) -> Cipher:
    """(gain * p(y)) squared as often as the fit says. Degree 2^n - 1 takes n levels.

    p is split as q * T_n + r, down to linear pieces. `gain` rides in their coefficients.
    """
    fit: Fit = node["fit"]
    doubled = {1: y}

    def power(n: int) -> Cipher:
        """2 T_n(y / 2), for a power of two."""
        if n not in doubled:
            half = power(n // 2)
            doubled[n] = know(build.offset(build.product([(half, half)]), Clear(-2.0)), 2.0)
        return doubled[n]

    def coefficient(form: Array) -> Clear:
        terms = tuple((int(index), float(form[index])) for index in np.flatnonzero(form))
        return replace(gain, coefficient=(fit, terms))

    # Row k of `forms` gives the coefficient of T_k as a combination of the fit's coefficients.
    def split(forms: Array) -> _Sum:
        degree = _degree(forms @ fit.chebyshev)
        if degree == 0:
            return _Sum(coefficient(forms[0]))
        n = 1 << degree.bit_length() - 1
        quotient, remainder = forms[n : degree + 1].copy(), forms[:n].copy()
        remainder[n - np.arange(1, len(quotient))] -= quotient[1:]
        quotient[0] /= 2
        total = split(remainder)
        if len(quotient) == 1:
            total.weighted.append((power(n), coefficient(quotient[0])))
        else:
            total.products.append((evaluate(quotient), power(n)))
        return total

    def evaluate(forms: Array) -> Cipher:
        total = split(forms)
        terms = [build.product(total.products)] if total.products else []
        if total.weighted or not terms:
            terms.append(build.weighted(total.weighted or [(y, Clear(0.0))]))
        bound = np.abs(forms @ fit.chebyshev).sum() * gain.bound
        return know(build.offset(build.add(terms), total.constant), bound)

    result = evaluate(np.eye(len(fit.chebyshev)))
    # The noise of a rough estimate cancels only if all its readers have the same copy.
    result.info.refreshable = not node["rough"]
    sensitivities: Sequence[float | None] = (
        node.info.notes[InnerGains].values or [None] * fit.squarings
    )
    for squaring, sensitivity in enumerate(sensitivities):
        know(result, math.inf, (node, squaring), sensitivity)
        result = build.product([(result, result)])
    return result


def _degree(coefficients: Array) -> int:
    return int(np.flatnonzero(coefficients).max(initial=0))


def inverse(build: Builder, node: Value, d: Cipher, valid: Clear, gain: Clear) -> Cipher:
    """gain / d, as `approx.inverse` describes. Padding, where `valid` is zero, stays zero."""
    fit: Inverse = node["fit"]
    if fit.factored:
        return _factored_inverse(build, fit, d, valid, gain)
    (relative,) = node.info.notes[InnerGains].values
    g = build.offset(build.graph.apply("negate", d), valid.times(1 + fit.radius**2))
    total, size = d, abs(gain.factor) if gain.vector else gain.bound
    for step, e in enumerate(fit.radii()):
        know(g, 2.002 * e, (node, "term", step), relative / (1 - e) ** 2)
        if step == 0 and gain != valid:
            total = build.offset(build.weighted([(g, gain)]), gain.times(1 + e**2))
        else:
            factor = build.offset(g, valid.times(1 + e**2))
            total = build.product([(total, factor)]) if step else factor
        least, most = (1 - e**2) ** 2 / fit.hi, (1 + e**2) ** 2 / fit.lo
        if total.op != "offset" or total.args[0] is not g:
            know(total, most * gain.bound, (node, "product", step), relative / least / size)
        g = build.offset(build.product([(g, g)]), valid.times(-2 * e**2))
    return total


def _factored_inverse(build: Builder, fit: Inverse, d: Cipher, valid: Clear, gain: Clear) -> Cipher:
    """With y = d + a and a square z = y^2 + b, the factors are z and z^2, each plus a line in y."""
    quadratic, quartic = fit.factors()
    a = quartic.coef[3] / 4
    quadratic, quartic = (factor(Polynomial([-a, 1])) for factor in (quadratic, quartic))
    square, span = Polynomial([quartic.coef[2] / 2, 0, 1]), np.linspace(fit.lo, fit.hi) + a

    def known(x: Cipher, value: Polynomial) -> Cipher:
        return know(x, 1.01 * np.abs(value(span)).max())

    def completed(x: Cipher, line: Polynomial) -> Cipher:
        total = build.add([x, build.weighted([(y, Clear(line.coef[1]))])])
        return build.offset(total, valid.times(line.coef[0]))

    y = known(build.offset(d, valid.times(a)), Polynomial([0, 1]))
    z = build.offset(build.product([(y, y)]), valid.times(square.coef[0]))
    z = build.settled(known(z, square))
    early = known(completed(z, quadratic - square), quadratic)
    late = known(completed(build.product([(z, z)]), quartic - square**2), quartic)
    return build.deferred(early if gain == valid else build.weighted([(early, gain)]), late)
