"""A program small enough to deploy many times, and its meaning in plain numpy."""

import numpy as np
import pytest

SOURCE = """\
axis t = 2, s = 3, d = 4
input q[t, d] in [-1, 1]
input k[s, d] in [-1, 1]
input v[s, d] in [-1, 1]
public keep[s] in [0, 1]
score = dot(q, k, d) / 2 in [-0.6, 0.6]
output out[t, d] = dot(softmax(where(keep > 0, score, -inf), s), v, s)
"""
TOLERANCE = 1e-3
# What its client must agree to.
ALLOWED = {"public": ["keep"], "insecure": True}
ENGINES = ["vector", pytest.param("openfhe", marks=pytest.mark.needs_openfhe), "seal"]


def sample(seed):
    rng = np.random.default_rng(seed)
    return {
        "q": rng.uniform(-0.5, 0.5, (2, 4)),
        "k": rng.uniform(-0.5, 0.5, (3, 4)),
        "v": rng.uniform(-1, 1, (3, 4)),
        "keep": np.array([1.0, seed % 2, 1.0]),
    }


def high_scores():
    """Every input keeps its promise, so only the server's witness shows what is wrong."""
    return sample(1) | {"q": np.full((2, 4), 0.7), "k": np.full((3, 4), 0.7)}


def stack(samples):
    return {name: np.stack([each[name] for each in samples]) for name in samples[0]}


def error_of(outputs, inputs):
    weights = np.exp(inputs["q"] @ inputs["k"].T / 2) * inputs["keep"]
    exact = weights / weights.sum(1, keepdims=True) @ inputs["v"]
    return np.abs(outputs["out"] - exact).max()


def flip_bit(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 0x10
    path.write_bytes(content)


def tree(folder):
    """Everything under a folder, to show that a failure changed none of it."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
