"""Steps with one fitted function, or now and then two."""

from benchmarks.random_programs import draws, terms
from benchmarks.random_programs.exact import companion, with_axis
from benchmarks.random_programs.terms import call, dot, reduced
from benchmarks.random_programs.writer import rounded


def positive(w, x):
    """A value that stays clear of zero, made from `x` and perhaps from a second value."""
    x, form = w.scaled(x, w.between(0.7, 3)), w.rng.integers(4)
    if form == 0:
        return w.argument(x + rounded(w.between(1.8, 4) * w.peak(x) + 0.1))
    if form == 1:
        other = companion(w, x)
        return w.argument(x * x + other * other + w.between(0.1, 2))
    return w.argument(x * x + w.between(0.1, 2))


def tanh(w, x):
    return call("tanh", w.argument(w.scaled(x, w.between(0.5, 8))))


def exp(w, x):
    x = w.argument(w.scaled(x, w.between(0.3, 3)))
    return w.pick([call("exp", x), call("exp", x), call("exp", -0.5 * x * x), 2**x])


def root(w, x):
    return call(w.pick(["sqrt", "rsqrt"]), positive(w, x))


def power(w, x):
    return positive(w, x) ** w.pick([0.25, 0.5, 0.7, 1.5, 2.5, -0.5, -1, -1.5, -2])


def gelu(w, x):
    x = w.argument(w.scaled(x, w.between(1, 25 if w.chance(0.2) else 5)))
    return 0.5 * x * (1 + call("tanh", 0.7978845608 * (x + 0.044715 * x * x * x)))


def sigmoid(w, x):
    x = w.argument(w.scaled(x, w.between(1, 5)))
    gate = 1 / (1 + call("exp", -1 * x))
    return gate if w.chance(0.5) else gate * (x if w.chance(0.5) else companion(w, x))


def divide(w, x):
    if w.chance(0.4):
        return companion(w, x) / positive(w, x)
    x = w.scaled(x, w.between(0.5, 5))
    return x / w.argument(1 + x * x)


def norm(w, x):
    x, axis = with_axis(w, x)
    if w.chance(0.3):
        # Padding: whole rows are zero, where eps alone keeps the divisor from zero.
        x = x * w.public(x.axes.replace(axis, "")[-1:], 0, 1, draws.mask)
    x = w.scaled(x, w.between(0.5, 4))
    # A tiny eps leaves a range that no polynomial spans unless rows are never small, so it is rare.
    eps = w.pick([1e-6, 1e-5, 1e-3] if w.chance(0.2) else [0.01, 0.01, 0.1, 1])
    if w.chance(0.2):
        return x / call("sqrt", w.argument(reduced("sum", x * x, axis) + eps))
    return terms.norm(w.pick(["rmsnorm", "layernorm"]), x, axis, eps)


def classifier(w, x):
    """Flat for most inputs, and steep for the few that lie near the boundary."""
    x, axis = with_axis(w, x)
    value = w.input(axis, -1, 1, draws.seldom_near_zero)
    if w.chance(0.6):
        pooled = dot(terms.softmax(w.argument(w.scaled(x, 1)), axis), value, axis)
    else:
        pooled = reduced("mean", value + 0.2 * call("tanh", w.argument(w.scaled(x, 2))), axis)
    return call("tanh", w.argument(w.between(4, 16) * pooled))


STEPS = [tanh, tanh, tanh, exp, exp, root, root, power, gelu, sigmoid, divide, divide, norm, norm]
