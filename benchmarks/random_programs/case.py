"""One generated program: what the compiler is given, and what its answers must be."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from benchmarks.random_programs.terms import AXES

NUDGE = 1e-7


@dataclass(frozen=True)
class Input:
    axes: str
    draw: Callable  # (rng, count) gives a batch of ordinary values
    lo: float
    hi: float


@dataclass
class Case:
    """Inputs and outputs are batches: mappings from names to arrays with a leading sample axis."""

    sizes: dict
    options: dict
    lines: list = field(default_factory=list)
    inputs: dict = field(default_factory=dict)
    weights: dict = field(default_factory=dict)
    constants: dict = field(default_factory=dict)
    values: dict = field(default_factory=dict)
    outputs: dict = field(default_factory=dict)
    samples: dict | None = None

    @property
    def source(self):
        return "\n".join(self.lines) + "\n"

    def shape(self, axes):
        return [self.sizes[axis] for axis in axes]

    def spread(self, batch, axes):
        """The batch in the layout that terms use."""
        return batch.reshape(-1, *(self.sizes[axis] if axis in axes else 1 for axis in AXES))

    def draw(self, rng, count):
        return {name: x.draw(rng, count) for name, x in self.inputs.items()}

    def trace(self, batch, disturb=lambda x: x):
        """Every named value."""
        known = self.constants | {n: self.spread(batch[n], x.axes) for n, x in self.inputs.items()}
        with np.errstate(all="ignore"):
            for name, x in self.values.items():
                known[name] = disturb(x.value(known))
        return known

    def reference(self, batch):
        known = self.trace(batch)
        return {n: known[n].reshape(-1, *self.shape(axes)) for n, axes in self.outputs.items()}

    def gains(self, batch, rng):
        """How far small errors in the named values move each input's outputs."""

        def disturb(x):
            size = np.abs(x[np.isfinite(x)]).max(initial=0)
            return x + NUDGE * size * rng.choice([-1, 1], x.shape[1:])

        exact, moved = self.trace(batch), self.trace(batch, disturb)
        with np.errstate(invalid="ignore"):
            shifts = [rows(np.abs(moved[name] - exact[name])).max(1) for name in self.outputs]
        return np.nan_to_num(np.max(shifts, 0)) / NUDGE

    def extremes(self, batch):
        """For each input and named value, a column of its greatest element and one of its least."""
        known = self.trace(batch)
        each = [rows(known[name]) for name in (*self.inputs, *self.values)]
        return np.stack([end(x, 1) for x in each for end in (np.max, np.min)], 1)


def rows(array):
    return array.reshape(len(array), -1)


def pick(batch, index):
    """One input for a number, and a batch for several."""
    return {name: x[index] for name, x in batch.items()}


def batch_of(inputs):
    return {name: np.stack([each[name] for each in inputs]) for name in inputs[0]}
