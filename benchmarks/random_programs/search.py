"""Looks for the accepted input with the largest error.

A simulated run costs as much as thousands of inputs to the reference, so the reference proposes
inputs at which errors would grow, and the simulator judges them.
"""

import numpy as np

from benchmarks.random_programs.case import batch_of, pick

POPULATION = 64


class Search:
    def __init__(self, case, error_of, rng):
        """`error_of` gives an input's error, or None if it is refused."""
        self.case, self.error_of, self.rng = case, error_of, rng
        self.ordinary = case.samples or case.draw(rng, POPULATION)
        self.accepted = []

    def attempt(self, inputs):
        error = self.error_of(inputs)
        if error is not None:
            self.accepted.append((error, inputs))
        return error

    def worst(self, count):
        return [inputs for _, inputs in sorted(self.accepted, key=lambda x: -x[0])[:count]]

    def run(self, effort):
        """Makes about 14 attempts for each unit of effort."""
        fresh, corners = self.case.draw(self.rng, effort), self._corners(POPULATION)
        steep_corners = np.argsort(-self.case.gains(corners, self.rng))[:effort]
        for index in range(effort):
            self.attempt(pick(fresh, index))
            self.attempt(pick(corners, steep_corners[index]))
            self.attempt(self._scaled(self._any(), self.rng.choice([-1, 0.01, 0.5, 1.1, 1.3])))
        for inputs in self._steep(effort):
            self.attempt(inputs)
        for name, x in self._any().items():
            self.attempt(self._start() | {name: np.zeros_like(x)})
        self._bisect(self._start(), pick(corners, steep_corners[0]), effort)
        self._climb(5 * effort)
        self._bisect(self._start(), self._scaled(self._start(), 2), effort + 2)
        for _ in range(effort):
            self.attempt(self.wild())

    def wild(self):
        """Far outside, where polynomials explode and ciphertexts wrap round."""
        inputs = self._any()
        name = self.rng.choice(list(inputs))
        x, spec = inputs[name], self.case.inputs[name]
        far = self.rng.choice([-1, 1]) * (spec.hi - spec.lo) * 10 ** self.rng.uniform(0.3, 8)
        one = np.arange(x.size).reshape(x.shape) == self.rng.integers(x.size)
        return inputs | {name: x + far * [one, 1, self.rng.normal(size=x.shape)][self._one_of(3)]}

    def _one_of(self, count):
        return self.rng.integers(count)

    def _any(self):
        return pick(self.ordinary, self._one_of(len(next(iter(self.ordinary.values())))))

    def _start(self):
        return self.worst(1)[0] if self.accepted else self._any()

    def _scaled(self, inputs, factor):
        """Scales some inputs, since all at once would mostly meet the tightest guard."""
        surely = self.rng.choice(list(inputs))
        return {
            name: x * factor if name == surely or self.rng.random() < 0.3 else x
            for name, x in inputs.items()
        }

    def _corners(self, count):
        corners = {}
        for name, spec in self.case.inputs.items():
            shape = self.case.shape(spec.axes)
            share = self.rng.choice([0, 0.5, 0.5, 1], [count] + [1] * len(shape))
            corners[name] = np.where(self.rng.random([count, *shape]) < share, spec.hi, spec.lo)
        return corners

    def _mutated(self, batch, step):
        """Moves some elements, but no further out of an input's range than they already are."""
        moved, share = {}, self.rng.choice([0.3, 1])
        for name, x in batch.items():
            spec, chosen = self.case.inputs[name], self.rng.random(x.shape) < share
            by = step * (spec.hi - spec.lo) * self.rng.normal(size=x.shape) * chosen
            moved[name] = np.clip(x + by, np.minimum(x, spec.lo), np.maximum(x, spec.hi))
        return moved

    def _steep(self, count):
        """Evolves inputs towards high gain, within the ranges that ordinary ones show."""
        seen = self.case.extremes(self.ordinary)
        top, bottom, best = seen[:, 0::2].max(0), seen[:, 1::2].min(0), self.ordinary
        for step in (0.3, 0.2, 0.1, 0.05, 0.02):
            parents = pick(best, np.arange(POPULATION) % len(next(iter(best.values()))))
            young = self._mutated(parents, step)
            pool = {name: np.concatenate([best[name], young[name]]) for name in best}
            ends = self.case.extremes(pool)
            inside = ((ends[:, 0::2] <= top) & (ends[:, 1::2] >= bottom)).all(1)
            best = pick(pool, np.argsort(-self.case.gains(pool, self.rng) * inside)[: 2 * count])
        return [pick(best, index) for index in range(count)]

    def _climb(self, attempts):
        step = 0.1
        for _ in range(attempts):
            record = max((error for error, _ in self.accepted), default=0)
            error = self.attempt(pick(self._mutated(batch_of([self._start()]), step), 0))
            step = min(0.5, step * (1.6 if error is not None and error > record else 0.85))

    def _bisect(self, inside, outside, attempts):
        """Closes in on the edge of refusal, where approximations are at their worst."""
        accepted, refused, share = 0, np.inf, 0.5
        for _ in range(attempts):
            between = {name: x + share * (outside[name] - x) for name, x in inside.items()}
            if self.attempt(between) is None:
                refused = share
            else:
                accepted = share
            share = min(3 * share, (accepted + refused) / 2)
