"""What ordinary inputs look like. Each function draws a batch of a shape, within [-1, 1]."""

import numpy as np


def _per_sample(shape):
    return shape[:1] + [1] * (len(shape) - 1)


def uniform(rng, shape):
    return rng.uniform(-1, 1, shape)


def bell(rng, shape):
    return np.clip(rng.normal(0, 0.25, shape), -1, 1)


def heavy_tailed(rng, shape):
    return np.clip(0.08 * rng.standard_t(3, shape), -1, 1)


def of_many_sizes(rng, shape):
    return uniform(rng, shape) * 10 ** rng.uniform(-1, 0, _per_sample(shape))


def with_zero_rows(rng, shape):
    rows = [*shape[:-1], 1] if len(shape) > 1 else shape
    return uniform(rng, shape) * (rng.random(rows) < 0.8)


def seldom_near_zero(rng, shape):
    """Two classes, and a few inputs on the boundary between them."""
    side = rng.choice([-0.7, 0, 0.7], _per_sample(shape), p=[0.47, 0.06, 0.47])
    return side + 0.3 * uniform(rng, shape)


def mask(rng, shape):
    """1 keeps and -1 masks. Some keep nothing."""
    return np.where(rng.random(shape) < rng.choice([0, 0.6, 0.8, 1], _per_sample(shape)), 1.0, -1.0)


def mask_keeping_some(rng, shape):
    kept = mask(rng, shape)
    kept[np.arange(shape[0]), rng.integers(shape[1], size=shape[0])] = 1
    return kept


GENERAL = [uniform, uniform, uniform, bell, bell, heavy_tailed, of_many_sizes, with_zero_rows]
