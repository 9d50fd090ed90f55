"""Steps with a softmax, in each way that the language lets one be written and masked."""

from dataclasses import replace

import numpy as np

from benchmarks.random_programs import draws, terms
from benchmarks.random_programs.exact import shaped, with_axis
from benchmarks.random_programs.terms import call, dot, reduced, rename, where


def masked(w, score, key):
    at, row = w.position(key), w.position(w.pick(score.axes.replace(key, "") or key))
    if w.chance(0.3):
        return score
    if w.chance(0.12):
        return score - w.pick([0.5, 1000]) * at
    fill = w.pick([-np.inf, -np.inf, -np.inf, -1e9, -1e4])
    if w.chance(0.35):
        return where(w.public(key, 0, 1, draws.mask) > 0, score, fill)
    # The strict triangle masks the whole of its first row, and the last form every other row.
    forms = [at <= row, at <= row, call("abs", at - row) < 2, at % 3 < 2]
    if row.axes != key:
        forms += [at < row, (row + 0 * at) % 2 < 1]
    keep = w.pick(forms)
    return where(keep, score, fill) if w.chance(0.5) else score + w.constant(where(keep, 0, fill))


def weights(w, score, key):
    score = w.let(masked(w, w.argument(w.scaled(score, w.between(0.5, 4))), key))
    meaning = terms.softmax(score, key)
    if w.chance(0.75):
        return meaning
    # Only the text changes: taken literally in float64, it overflows, or gives NaN on masked rows.
    e = call("exp", score - reduced("max", score, key))
    written = e / reduced("sum", e, key)
    return replace(written, value=meaning.value)


def softmax(w, x):
    return weights(w, *with_axis(w, x))


def offset_softmax(w, x):
    """A constant that is as low as a mask, but only undoes an offset in the input."""
    slope = w.pick([10, 1000]) * w.position("s")
    score = w.input("s", -1, 1, offset=slope) - slope
    return terms.softmax(score, "s") * w.scaled(shaped(w, x, x.axes[-1:]), 1)


def attention(w, x):
    heads = "h" if "h" in x.axes else ""
    x, form = w.scaled(shaped(w, x, heads + "td"), 1), w.rng.integers(3)
    if form == 0:
        q, k, v = x, w.input(heads + "sd", -1, 1), w.input(heads + "sd", -1, 1)
        return dot(weights(w, dot(q, k, "d"), "s"), v, "s")
    keys = w.let(rename(x, "t", "s"))
    if form == 1:
        return dot(weights(w, dot(x, keys, "d"), "s"), keys, "s")
    q, k, v = (w.let(dot(y, w.weights("nd", 0.5), "d")) for y in (x, keys, keys))
    mixed = w.let(dot(weights(w, dot(q, k, "n"), "s"), v, "s"))
    return x + dot(mixed, w.weights("nd", 0.5), "n")


def stacked(w, x):
    return attention(w, w.let(attention(w, x)))
