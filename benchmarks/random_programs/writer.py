"""Writes a program a statement at a time, and follows its values on a batch of trial inputs.

The trial values say how to scale each argument, and what can truthfully be promised.
"""

from functools import partial

import numpy as np

from benchmarks.random_programs import draws
from benchmarks.random_programs.case import Case, Input
from benchmarks.random_programs.terms import AXES, Term, call, named, ordered, term, where

TRIALS = 256
WEIGHTS_FILE = "weights.npz"
# By where the ranges come from: the share of inputs, and of fitted arguments, with a promise.
PROMISED = {"samples": (0, 0), "both": (0.7, 0.3), "promises": (1, 0.7)}


def rounded(x):
    return float(f"{x:.2g}")


class Writer:
    def __init__(self, rng, sizes, options, ranges, loads):
        self.rng, self.ranges, self.loads = rng, ranges, loads
        self.case, self.trials, self.known = Case(sizes, options), {}, {}
        self.earlier = []  # the results of past steps, which later ones may use again
        self.case.lines.append("axis " + ", ".join(f"{a} = {sizes[a]}" for a in AXES))

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def between(self, lo, hi):
        """A short number, uniform in its logarithm."""
        return rounded(lo * (hi / lo) ** self.rng.random())

    def position(self, axis):
        array = self.case.spread(np.arange(float(self.case.sizes[axis])), axis)
        return Term(axis, axis, lambda _: array)

    def input(self, axes, lo=None, hi=None, kind=None, keyword="input", offset=None):
        """`offset` is a constant around which the input lies."""
        if lo is None:
            hi = self.between(1e-6, 1e6) if self.chance(0.15) else self.between(0.5, 8)
            lo = -hi
        axes, kind = ordered(axes), kind or self.pick(draws.GENERAL)
        shape = self.case.shape(axes)
        centre = offset.value(self.known).reshape(shape) if offset else np.zeros(shape)
        draw = partial(_draw, kind, shape, lo + centre, hi + centre)
        lo, hi = float(lo + centre.min()), float(hi + centre.max())
        name = self._name("x" if keyword == "input" else "p")
        self.trials[name] = draw(self.rng, TRIALS)
        if self.ranges == "promises":
            # With no samples to say otherwise, anything within the promise is ordinary.
            anywhere = self.rng.uniform(lo, hi, (TRIALS // 2, *shape))
            self.trials[name][TRIALS // 2 :] = anywhere
        self.case.inputs[name] = Input(axes, draw, lo, hi)
        self.known[name] = self.case.spread(self.trials[name], axes)
        promise = f" in [{lo!r}, {hi!r}]" if self.chance(PROMISED[self.ranges][0]) else ""
        self.case.lines.append(f"{keyword} {name}{_brackets(axes)}{promise}")
        return named(name, axes)

    def public(self, axes, lo, hi, kind=draws.uniform):
        return self.input(axes, lo, hi, kind, "public")

    def constant(self, x):
        """Names a constant expression. A program that loads reads its value from the file."""
        name, array = self._name("w"), x.value(self.known)
        self.known[name] = self.case.constants[name] = array
        if self.loads:
            self.case.weights[name] = array.reshape(self.case.shape(x.axes))
        text = f'load("{WEIGHTS_FILE}", "{name}")' if self.loads else x.text
        self.case.lines.append(f"const {name}{_brackets(x.axes)} = {text}")
        return named(name, x.axes)

    def weights(self, axes, scale=1.0, density=1.0):
        x = self._scattered(axes) if scale == 1 else scale * self._scattered(axes)
        if density < 1:
            x = where(call("abs", self._scattered(axes)) < density, x, 0)
        return self.constant(x)

    def let(self, x, promise=""):
        if x.text in self.known and not promise:
            return x
        return self._define(self._name("v"), x, "{} = " + x.text + promise)

    def output(self, x):
        name = self._name("y")
        self.case.outputs[name] = x.axes
        return self._define(name, x, f"output {{}}{_brackets(x.axes)} = {x.text}")

    def peak(self, x):
        return np.abs(x.value(self.known)).max()

    def scaled(self, x, reach):
        """`x`, brought to about that magnitude."""
        peak = self.peak(x)
        # A value that is zero but for rounding must not be blown up into a signal.
        if peak < 1e-13 or 0.7 < reach / peak < 1.4:
            return self.let(x)
        return self.let(rounded(np.clip(reach / peak, 1e-6, 1e6)) * x)

    def argument(self, x):
        """Names what a function is about to be fitted on, perhaps with a promise that holds."""
        if not self.chance(PROMISED[self.ranges][1]):
            return self.let(x)
        seen = x.value(self.known)
        lo, hi = seen.min(), seen.max()
        # Rounding to two digits moves a bound by up to 5%, which the room must exceed.
        room = 0.25 * (hi - lo) + 0.1 * max(-lo, hi) or 1
        least = max(lo - room, lo / 2) if lo > 0 else lo - room
        return self.let(x, f" in [{rounded(least)!r}, {rounded(hi + room)!r}]")

    def _scattered(self, axes):
        phase = term(self.between(1, 9))
        for axis in ordered(axes):
            at = self.position(axis)
            phase = phase * (at + self.between(1, 9))
        return call("sin", phase)

    def _define(self, name, x, statement):
        self.case.values[name], self.known[name] = x, x.value(self.known)
        self.case.lines.append(statement.format(name))
        return named(name, x.axes)

    def _name(self, prefix):
        return f"{prefix}{len(self.known)}"


def _draw(kind, shape, lo, hi, rng, count):
    return np.clip((lo + hi) / 2 + (hi - lo) / 2 * kind(rng, [count, *shape]), lo, hi)


def _brackets(axes):
    return f"[{', '.join(axes)}]" if axes else ""
