"""Random and damaged sources give a sound graph or a CompileError, and nothing else."""

import random
import re

import numpy as np
import pytest

from kestrelc.errors import CompileError
from kestrelc.frontend import parse_source
from kestrelc.ir.evaluate import trace
from kestrelc.ir.tensor import outside_shape

TEMPLATE = """\
axis t = 3, s = len(t), d = 4, n = 2
input x[t, d] in [-1, 1]
public keep[s]
const w[(n d)] = load("w.npz", "w")
const c = {constant}
def f(x, a, k=2):  # 注释
    assert len(a) > 1, "too short"
    y = x * k + a in [-9, 9]
    for i in range(2):
        const u[(n d)] = load("w.npz", "w")
        y = y + i
    return y
y = {value}
output out[t, d] = x + \\
    x within 0.1
"""
AXES = ["t", "s", "d", "n"]
NUMBERS = ["0", "1", "2", ".5", "-1", "1e308", "1E-320", "4_096", "inf", "-inf", "pi"]
OPERATORS = ["+", "-", "*", "/", "**", "//", "%", "<", ">=", "==", "!=", "and", "or"]
# E stands for an expression, and A for an axis.
FORMS = [
    *(f"{name}(E)" for name in ["exp", "log", "sqrt", "rsqrt", "tanh", "abs", "sin", "-", "not "]),
    *(f"{name}(E, A)" for name in ["sum", "max", "mean", "softmax", "rmsnorm", "layernorm"]),
    *("dot(E, E, A)", "sum(E, A, A)", "where(E, E, E)", "rename(E, A, A)", "take(E, A, E)"),
    *("rope(E, E, A)", "rope(E, A, A, E, style='interleaved')", "f(E, A, k=E)", "len(A)"),
    *("at(E, A, E)", "at(E, A, -1)"),
]
FRAGMENTS = [
    *AXES, *NUMBERS, *OPERATORS, *"()[],:=#\\\"'\n\t\r\0.@\ufeff\ud800\u2028\uff08\xe9",
    *("axis ", "input ", "public ", "const ", "output ", "def ", "return ", "assert ", " in "),
    *("load", "f", "x", "''", "\n    ", "in [0, 1]", "1048576", "/", ".."),
    *("for ", "range", " within ", "{i}", "\nfor j in range(2):", "\n\t"),
]  # fmt: skip


def expression(rng, depth, names):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(rng.choice([names, names, AXES, NUMBERS]))
    form = rng.choice(FORMS) if rng.random() < 0.6 else f"(E {rng.choice(OPERATORS)} E)"
    return re.sub(
        "[EA]",
        lambda hole: rng.choice(AXES) if hole[0] == "A" else expression(rng, depth - 1, names),
        form,
    )


def random_source(rng):
    value = expression(rng, rng.randint(1, 4), ["x", "x", "keep", "w", "c"])
    text = TEMPLATE.format(constant=expression(rng, 1, ["w"]), value=f"{value} in [-1e9, 1e9]")
    pieces = re.findall(r"\w+|.", text, re.DOTALL)
    for _ in range(rng.choice([0, 0, 1, 1, 2, 5])):
        at, other = rng.randrange(len(pieces)), rng.randrange(len(pieces))
        replacement = rng.choice([[], [rng.choice(FRAGMENTS)], pieces[other : other + 3]])
        pieces[at : at + rng.choice([0, 1, 1, 4])] = replacement
    return "".join(pieces)


def is_accepted(text, directory):
    try:
        graph = parse_source(text, directory=directory)
    except CompileError as error:
        assert error.span or "no output" in error.message
        assert "prelude" not in str(error)
        return False
    if max(graph.sizes.values()) < 20:
        arrays = {
            leaf["name"]: np.ones(outside_shape(leaf["dims"], graph.sizes))
            for leaf in graph.find("input", "public")
        }
        for node, _, value in trace(graph, arrays):
            assert value.array.shape == tuple(graph.sizes[axis] for axis in node.info.axes)
            assert node.op != "const" or not np.isnan(value.array).any()
            assert node.info.span.file == "<source>" if node.info.span else node.op == "const"
    return True


@pytest.mark.filterwarnings("error")
def test_random_sources_compile_or_are_refused(tmp_path):
    np.savez(tmp_path / "w.npz", w=np.arange(8.0))
    rng = random.Random(0)
    accepted = sum(is_accepted(random_source(rng), tmp_path) for _ in range(500))
    assert 30 < accepted < 470
