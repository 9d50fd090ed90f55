"""Loops, and the constants that they and functions load, against Python and numpy."""

import numpy as np
import pytest
import safetensors
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

from kestrelc.frontend import parse_file, parse_source
from kestrelc.ir.evaluate import evaluate

X = np.array([1.0, 2.0])


def run(body, **options):
    graph = parse_source(f"axis t = 2\ninput x[t]\n{body}\noutput out[t] = x", **options)
    return evaluate(graph, {"x": X})["out"]


NESTED = """\
for i in range(3):
    x = x * 2
    for j in range(i + 1):
        x = x * 0.75 + j
        x = x - i
    x = x + 5
x = x * 3
"""


@pytest.mark.parametrize(
    "body",
    [
        *(
            f"for i in range({arguments}):\n    x = x * 2 + i"
            for arguments in ["4", "0", "-1", "2, 5", "5, 2", "1, 8, 3", "3, -4, -2", "2 * 2 - 1"]
        ),
        NESTED,
        "for i in range(3): x = x * 2 + i",
        "n = 3\nfor i in range(n):\n  n = n + 1\n  i = i * n\n  x = x * 2 + i",
        "for i in range(2):\n  for j in range(2):\n    y = x + j\n    x = y * 2\nx = x + y",
        "for i in range(2): x = x + i\nfor i in range(3): x = x * 2 + i",
        "def f(y, n):\n  for i in range(n):\n    y = y * 2 + i\n  return y + 1\n"
        "for i in range(3):\n  x = f(x, i) - i",
        "for i in range(2):\n  assert i < 2, 'too far'\n  x = x + i",
    ],
)
def test_a_loop_means_what_it_does_in_python(body):
    names = {"x": X}
    exec(body, names)
    assert_allclose(run(body), names["x"])


SAVED_FORMS = {
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace("    ", "\t"),
    "spaces, then tabs": lambda text: text.replace("        ", "    \t"),
    "a no-break space": lambda text: text.replace("    x = x - i", "\xa0   x = x - i"),
    "comments and blank lines": lambda text: text.replace("\n", " # c\n\n# c\n\t \n      # c\n"),
    "continued at the margin": lambda text: text.replace(" + j", "\n+ j").replace("(i", "(\ni"),
    "indented": lambda text: "  " + text.replace("\n", "\n  "),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_loops_as_people_save_them(tmp_path, form):
    names = {"x": X}
    exec(NESTED, names)
    text = SAVED_FORMS[form](f"axis t = 2\ninput x[t]\n{NESTED}output out[t] = x")
    (tmp_path / "a.kdsl").write_bytes(text.encode())
    assert_allclose(evaluate(parse_file(tmp_path / "a.kdsl"), {"x": X})["out"], names["x"])


def test_a_loop_may_end_the_text_and_leaves_its_variable_as_it_was():
    text = "axis t = 2\ninput x[t]\ni = 7\nfor i in range(2): x = x + i\noutput out[t] = x * i"
    graph = parse_source(text + "\nfor i in range(2):\n  x = x + i in [0, 9]")
    assert_allclose(evaluate(graph, {"x": X})["out"], (X + 1) * 7)
    assert len(graph.find("promise")) == 2


def test_a_function_named_range_is_not_the_loops():
    body = "def range(y): return y * 10\nfor i in range(2): x = x + range(i)"
    assert_allclose(run(body), X + 10)


SCALE = "def scale(y, key, a):\n  const w[a] = load('w.npz', key)\n  return y * w\n"
LOADS = [
    "for i in range(3):\n  const w[t] = load('w.npz', 'layer.{i}')\n  x = x * w",
    "for n in range(3):\n  const w[t] = load('{ n }.npy')\n  x = x * w",
    "key = 'layer.{i}'\nfor i in range(3):\n  const w[t] = load('w.npz', key)\n  x = x * w",
    SCALE + "def f(y, i): return scale(y, 'layer.{i}', t)\nfor i in range(3): x = f(x, 2 - i)",
    SCALE + "name = 'layer'\nfor i in range(3):\n  j = 2 * i / 2\n  x = scale(x, '{name}.{j}', t)",
    "def one():\n  const c = 1\n  return c\n"
    "for i in range(3):\n  const w[t] = one() * load('{i}.npy')\n  x = x * w",
    "const w[t] = load('w.npz', '{all}')\nx = x * w",
]


@pytest.mark.parametrize("body", LOADS)
def test_names_in_braces_choose_the_array(tmp_path, body):
    rows = np.array([[2.0, 3], [5, 7], [11, 13]])
    layers = {f"layer.{i}": row for i, row in enumerate(rows)}
    np.savez(tmp_path / "w.npz", **layers, **{"{all}": rows.prod(0)})
    for i, row in enumerate(rows):
        np.save(tmp_path / f"{i}.npy", row)
    assert_allclose(run(body, directory=tmp_path), X * [110, 273])


ENCODER = """\
axis t = 3, s = 3, m = 8, n = 8, f = 16, h = 2, d = 4, c = 2
input x[t, m]
public keep[s]

def linear(x, key, source, *target):
    const w[target, source] = load("bert.safetensors", "{key}.weight")
    const b[target] = load("bert.safetensors", "{key}.bias")
    return dot(x, w, source) + b

def norm(x, key):
    const gain[m] = load("bert.safetensors", "{key}.weight")
    const bias[m] = load("bert.safetensors", "{key}.bias")
    return layernorm(x, m, eps=1e-12) * gain + bias

def block(x, i):
    y = rename(x, t, s)
    q = linear(x, "layer.{i}.query", m, h, d)
    k = linear(y, "layer.{i}.key", m, h, d)
    v = linear(y, "layer.{i}.value", m, h, d)
    p = softmax(where(keep > 0, dot(q, k, d) / sqrt(len(d)), -inf), s)
    const wo[m, (h d)] = load("bert.safetensors", "layer.{i}.output.weight")
    const bo[m] = load("bert.safetensors", "layer.{i}.output.bias")
    x = norm(x + dot(dot(p, v, s), wo, h, d) + bo, "layer.{i}.first")
    inner = tanh(linear(x, "layer.{i}.up", m, f))
    return norm(x + linear(inner, "layer.{i}.down", f, m), "layer.{i}.second")

for i in range(12):
    x = block(x, i)
output logits[c] = linear(at(x, t, 0), "head", m, c) within 0.05
"""


def test_twelve_encoder_blocks_from_a_file_that_is_opened_once(tmp_path, monkeypatch):
    shapes = dict.fromkeys(["query", "key", "value", "output"], (8, 8))
    shapes |= {"up": (16, 8), "down": (8, 16), "first": (8,), "second": (8,)}
    shapes = {f"layer.{i}.{name}": shapes[name] for i in range(12) for name in shapes}
    rng, stored = np.random.default_rng(0), {"unreadable": np.full(2, np.nan)}
    for name, shape in (shapes | {"head": (2, 8)}).items():
        stored[f"{name}.weight"] = rng.normal(len(shape) == 1, 0.2, shape)
        stored[f"{name}.bias"] = rng.normal(0, 0.2, shape[0])
    save_file(stored, tmp_path / "bert.safetensors")
    opened, safe_open = [], safetensors.safe_open
    monkeypatch.setattr(
        safetensors, "safe_open", lambda path, **k: opened.append(path) or safe_open(path, **k)
    )
    inputs = {"x": rng.normal(size=(3, 8)), "keep": np.array([1.0, 1, 0])}
    found = evaluate(parse_source(ENCODER, directory=tmp_path), inputs)["logits"]

    def linear(x, name):
        return x @ stored[f"{name}.weight"].T + stored[f"{name}.bias"]

    def norm(x, name):
        unit = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return unit * stored[f"{name}.weight"] + stored[f"{name}.bias"]

    x = inputs["x"]
    for layer in (f"layer.{i}." for i in range(12)):
        q, k, v = (linear(x, layer + name).reshape(3, 2, 4) for name in ("query", "key", "value"))
        e = np.exp(np.einsum("thd,shd->hts", q, k) / 2) * inputs["keep"]
        context = np.einsum("hts,shd->thd", e / e.sum(2, keepdims=True), v).reshape(3, 8)
        x = norm(x + linear(context, layer + "output"), layer + "first")
        x = norm(x + linear(np.tanh(linear(x, layer + "up")), layer + "down"), layer + "second")
    assert_allclose(found, linear(x[0], "head"))
    assert len(opened) == 1
