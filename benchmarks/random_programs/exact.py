"""Steps that need no approximation. A step takes the writer and a value, and gives the next."""

from benchmarks.random_programs import draws
from benchmarks.random_programs.terms import call, dot, ordered, reduced, rename, roll, where


def with_axis(w, x):
    """`x`, given an axis if it has none, and one of its axes."""
    if not x.axes:
        x = w.let(x * w.weights("d"))
    return x, x.axes[-1] if w.chance(0.7) else w.pick(x.axes)


def shaped(w, x, axes):
    """`x`, averaged over the axes that it must lose and mixed with an input for those it lacks."""
    for axis in ordered(x.axes, without=axes):
        x = reduced("mean", x, axis)
    return w.let(x if x.axes == ordered(axes) else w.scaled(x, 1) + w.input(axes, -1, 1))


def companion(w, x):
    """A second encrypted value of about unit size: an earlier one, or a new input."""
    earlier = [value for value in w.earlier if set(value.axes) <= set(x.axes)]
    if earlier and w.chance(0.5):
        return w.scaled(w.pick(earlier), 1)
    return w.scaled(w.input([axis for axis in x.axes if w.chance(0.7)]), 1)


def project(w, x):
    x, axis = with_axis(w, x)
    free = ordered("nd", without=x.axes)
    scale = w.between(1e-3, 1e3) if w.chance(0.2) else 1
    y = dot(x, w.weights(axis + free[:1], scale, w.pick([1, 1, 1, 0.4])), axis)
    return y + w.weights(y.axes[-1], w.between(0.1, 1) * scale) if y.axes and w.chance(0.3) else y


def gain_and_bias(w, x):
    x, axis = with_axis(w, x)
    return w.scaled(x, 1) * w.weights(axis) + w.weights(axis, 0.5)


def sparse(w, x):
    """A large value by a tiny constant that is nearly all zero."""
    x, _ = with_axis(w, x)
    size = w.between(1, 1e5)
    return w.scaled(x, size) * w.weights(x.axes, w.between(0.1 / size, 1 / size), 0.25)


def magnify(w, x):
    return w.between(1e-6, 1e6) * w.scaled(x, 1)


def add(w, x):
    x = w.scaled(x, 1)
    return x + companion(w, x) if w.chance(0.5) else x - companion(w, x)


def multiply(w, x):
    x = w.scaled(x, w.between(0.5, 3))
    return x * (x if w.chance(0.3) else companion(w, x))


def reduce(w, x):
    return reduced(w.pick(["sum", "mean"]), *with_axis(w, x))


def move(w, x):
    if "t" in x.axes and "s" not in x.axes and w.chance(0.5):
        return rename(x, "t", "s")
    x, axis = with_axis(w, x)
    return x + roll(x, axis)


def use_public(w, x):
    x, axis = with_axis(w, w.scaled(x, 1))
    form = w.rng.integers(4)
    if form == 0:
        return where(w.public(axis, 0, 1, draws.mask) > 0, x, companion(w, x))
    if form == 1:
        return x + w.public(axis, -1, 1)
    if form == 2:
        return x * w.public(w.pick([axis, ""]), 0.5, 2)
    # The search will try a p of zero, for which this has no value.
    return x * call("sin", 1 / w.public("", 0.1, 2))


def masked_mean(w, x):
    x, axis = with_axis(w, x)
    keep = w.public(axis, 0, 1, draws.mask_keeping_some)
    return dot(x, keep, axis) / reduced("sum", keep, axis)


def cancel(w, x):
    """An encrypted zero, which engines treat specially and whose noise has no size to follow."""
    y = w.let(w.scaled(x, 1) ** 2 if w.chance(0.5) else x)
    zero = w.let(y - y if w.chance(0.5) else y * 0)
    if w.chance(0.2):
        return call("tanh", zero * zero * w.between(1, 1e6)) + w.pick([0, 1])
    return zero if w.chance(0.2) else zero + w.scaled(x, 1)


STEPS = [project, project, project, gain_and_bias, sparse, magnify, magnify, add, add, multiply]
STEPS += [reduce, move, use_public, use_public, masked_mean, cancel]
