"""What programs mean, against numpy."""

import gc
import weakref
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

import kestrelc
from kestrelc.frontend import parse_file, parse_source, statements
from kestrelc.ir.evaluate import evaluate

ROOT = Path(__file__).parents[2]
HEADER = "axis t = 3, s = 3, d = 8\ninput x[t, d]\npublic keep[t]\n"
X = np.random.default_rng(0).uniform(0.5, 2, (3, 8))
KEEP = np.array([1.0, 0, 1])
T, D = np.indices(X.shape)


def run(expression, before="", dims="t, d", **options):
    graph = parse_source(f"{HEADER}{before}\noutput out[{dims}] = {expression}", **options)
    return evaluate(graph, {"x": X, "keep": KEEP})["out"]


def structure(graph):
    return [
        (node.op, [arg.id for arg in node.args], node.info.axes)
        + ((node["value"].array.tolist(),) if node.op == "const" else (node.attrs,))
        for node in graph
    ]


def softmax(score):
    return np.exp(score) / np.exp(score).sum(-1, keepdims=True)


def test_the_example_is_causal_grouped_query_attention():
    rng = np.random.default_rng(1)
    q, k, v = (rng.uniform(-0.5, 0.5, (heads, 4, 128)) for heads in (16, 8, 8))
    graph = parse_file(ROOT / "examples/attn.kdsl")
    out = evaluate(graph, {"q": q, "k": k, "v": v})["out"]
    for head in range(16):
        score = np.where(np.tri(4), q[head] @ k[head % 8].T / 128**0.5, -np.inf)
        assert_allclose(out[head], softmax(score) @ v[head % 8], atol=1e-14)
    assert list(graph.sizes) == ["t", "s", "kv", "g", "d"]


@pytest.mark.parametrize(
    "text",
    [
        *("2 ** 3 ** 2", "-2 ** 2", "2 ** -1", "7 - 2 - 1", "8 / 4 / 2", "2 + 3 * 4", "- + - 3"),
        *("-7 // 2", "-7 % 3", "7 * 5 // 2 % 4", "1 < 2 < 2", "3 > 2 >= 2 != 1", "1 + 1 == 2"),
        *("not 1 > 2", "1 or 0 and 0", "not 0 and 0", ".5 + 5. + 1E-3 + 4_096 + 1_0.2_5e+1"),
    ],
)
def test_arithmetic_on_numbers_is_pythons(text):
    assert_allclose(run(f"x + ({text})"), X + eval(text))


CENTRED = X - X.mean(1, keepdims=True)
MEANINGS = {
    "x * t - d": X * T - D,
    "1 / x + x ** 1.5 + 2 ** x": 1 / X + X**1.5 + 2**X,
    "exp(-x) * sqrt(x) + rsqrt(x) * tanh(x)": np.exp(-X) * X**0.5 + np.tanh(X) / X**0.5,
    "x * sin(pi * t / 4) + cos(d) * log(t + 1)": X * np.sin(np.pi * T / 4)
    + np.cos(D) * np.log(T + 1),
    "where(0 < abs(d - t) <= 2, x, 0)": X * np.isin(D - T, [-2, -1, 1, 2]),
    "where(keep > 0 and not d % 2, x, -1)": np.where((T != 1) & (D % 2 == 0), X, -1),
    "x + sum(x, t, d) + mean(x, d, t) + max(t * d, d)": X + X.sum() + X.mean() + 7 * T,
    "x - mean(x, axis=d)": CENTRED,
    "x + dot(x, x, d, t) / len(t, d)": X + (X * X).mean(),
    "dot(dot(x, rename(x, t, s), d), rename(x, t, s), s)": X @ X.T @ X,
    "take(x, d, (d + 3) % len(d))": np.roll(X, -3, 1),
    "x + at(x, t, 1) * at(x, d, -1)": X + X[1] * X[:, -1:],
    "x + at(at(x, d, len(d) - 2), t, -3)": X + X[0, 6],
    "x + at(log(keep * 2), t, 2) + at(log(t * (d + 1)), t, 1)": X + np.log(2 * (D + 1)),
    "softmax(x, d)": softmax(X),
    "softmax(x + log(d <= t), d)": softmax(np.where(D <= T, X, -np.inf)),
    "softmax(x - where(d <= t, 0, inf), d)": softmax(np.where(D <= T, X, -np.inf)),
    "softmax(where(keep, x, -inf), d)": softmax(X) * KEEP[:, None],
    "rmsnorm(x, d)": X / np.sqrt((X * X).mean(1, keepdims=True) + 1e-6),
    "layernorm(x, d)": CENTRED / np.sqrt(X.var(1, keepdims=True) + 1e-5),
    "layernorm(x, d, eps=0.1)": CENTRED / np.sqrt(X.var(1, keepdims=True) + 0.1),
}


@pytest.mark.parametrize("expression", MEANINGS)
def test_expressions_match_numpy(expression):
    assert_allclose(run(expression), MEANINGS[expression], atol=1e-13)


@pytest.mark.parametrize(
    ("style", "first", "second"),
    [("half", slice(4), slice(4, 8)), ("interleaved", slice(0, 8, 2), slice(1, 8, 2))],
)
@pytest.mark.parametrize(
    ("position", "values"), [("t", [0, 1, 2]), ("t + 17", [17, 18, 19]), ("5", [5]), ("keep", KEEP)]
)
def test_rope_turns_pairs_as_complex_numbers(style, first, second, position, values):
    turn = np.exp(1j * np.outer(values, 500.0 ** (-np.arange(0, 8, 2) / 8)))
    out = run(f"rope(x, {position}, d, base=500, style='{style}')")
    assert_allclose(out[:, first] + 1j * out[:, second], (X[:, first] + 1j * X[:, second]) * turn)


def test_rope_multiplies_only_by_constants():
    graph = parse_source(HEADER + "output out[t, d] = rope(x, t, d)")
    assert [[arg.op for arg in node.args] for node in graph.find("mul")] == [
        ["input", "const"],
        ["take", "const"],
    ]


def test_softmax_is_the_graph_of_its_written_out_form():
    built_in = parse_source(HEADER + "output out[t, d] = softmax(x, d)")
    written = parse_source(HEADER + "e = exp(x - max(x, d))\noutput out[t, d] = e / sum(e, d)")
    assert structure(built_in) == structure(written)


def test_nodes_carry_the_users_names_and_places():
    graph = parse_source(HEADER + "p = 2 * softmax(x, d)\nalias = p\noutput out[t, d] = alias")
    (exp,) = graph.find("exp")
    assert (exp.info.name, str(exp.info.span)) == ("", "<source>:4:9")
    assert graph.find("output")[0].args[0].info.name == "p"


def test_functions_take_defaults_keywords_and_axes_and_keep_their_own_names():
    functions = """
scale = 3
def total(x, *over): return sum(x, over)
def centre(y, t, gain=2, shift=0):
    x = y - total(y, t) / len(t)
    return scale * gain * x + shift
"""
    assert_allclose(run("centre(x, d, shift=t) + x", functions), 6 * CENTRED + T + X)


def test_redefining_a_built_in_leaves_the_others_alone():
    out = run("layernorm(x, d) + mean(x, d)", "def mean(x, a): return 7\nsum = 1\nrsqrt = 2")
    assert_allclose(out, MEANINGS["layernorm(x, d)"] + 7)


def test_promises_become_sinks_wherever_they_are_written():
    graph = parse_source("""
axis t = 2
input x[t] in [-1, 1]
public gain in [0, len(t)]
const half = 0.5 in [0, 1]
def twice(y):
    z = y + y in [-3, 3]
    return z * gain in [-4, 4]
output out[t] = twice(x) * half in [-5, 5]
""")
    found = [(node.args[0].op, node["hi"]) for node in graph.find("promise")]
    assert found == [("input", 1), ("public", 2), ("add", 3), ("mul", 4), ("mul", 5)]


def test_an_output_is_laid_out_as_declared_and_usable_afterwards():
    out = run("first + 1", "output first[t, d] = x * 2", dims="(d t)")
    assert_allclose(out, (2 * X + 1).T.ravel())


@pytest.mark.parametrize(
    "clauses", ["within 0.05 in [0, 9]", "in [0, 9] within 1 / 20", "in [0, 9]\n  within within"]
)
def test_only_an_output_written_with_a_tolerance_has_one(clauses):
    text = f"within = 0.05\noutput a[t, d] = x {clauses}\noutput b[t, d] = x * within"
    graph = parse_source(HEADER + text)
    first, second = graph.find("output")
    assert (first["within"], "within" in second.attrs) == (0.05, False)
    assert [node["hi"] for node in graph.find("promise")] == [9]


def test_a_position_is_picked_under_encryption():
    source = "axis t = 3, d = 8\ninput x[t, d] in [0, 2]\npublic keep[t] in [0, 1]\n"
    source += "output out[d] = at(x * x, t, -2) * at(keep, t, 0) within 0.001"
    program = kestrelc.compile_source(source, insecure=True, target="seal")
    assert_allclose(program.run({"x": X, "keep": KEEP})["out"], X[1] ** 2, atol=1e-3)


def test_a_constant_expression_is_broadcast_to_its_declared_axes():
    assert_allclose(run("x * sum(c, d)", "const c[t, d] = t + 1"), X * 8 * (T + 1))


@pytest.mark.parametrize("arguments", ['"w.safetensors", "w"', '"w.npz", key="w"', '"é w.npy"'])
def test_weights_load_beside_the_source(tmp_path, arguments):
    w = np.arange(24.0).reshape(8, 3)
    save_file({"w": w.astype(ml_dtypes.bfloat16)}, tmp_path / "w.safetensors")
    np.savez(tmp_path / "w.npz", w=w.astype(np.int8))
    np.save(tmp_path / "é w.npy", np.asfortranarray(w))
    source = tmp_path / "my layer.kdsl"
    body = f"const w[d, s] = load({arguments}) / 2\noutput out[t, s] = dot(x, w, d)"
    source.write_text(HEADER + body, encoding="utf-8")
    graph = parse_file(source)
    assert_allclose(evaluate(graph, {"x": X, "keep": KEEP})["out"], X @ w / 2)
    assert [node["weights"] for node in graph.find("const")] == [True]


def test_a_loaded_constant_may_mask(tmp_path):
    mask = np.where(D <= T, 0, -np.inf)
    np.save(tmp_path / "mask.npy", mask)
    out = run("softmax(x + m, d)", 'const m[t, d] = load("mask.npy")', directory=tmp_path)
    assert_allclose(out, softmax(X + mask))


def test_intermediate_constants_are_freed_without_the_cycle_collector(monkeypatch):
    tables = []
    rewrite = statements.TensorGraph.rewrite

    def record(graph):
        tables.extend(weakref.ref(n["value"]) for n in graph if n.info.name == "table")
        return rewrite(graph)

    monkeypatch.setattr(statements.TensorGraph, "rewrite", record)
    gc.disable()
    try:
        parse_source(HEADER + "table = t + d\noutput out[t, d] = x * (table + 1)")
        assert [table() for table in tables] == [None]
    finally:
        gc.enable()


CLEAN = """\
axis t = 3, d = 4
input x[t, d] in [-1, 1]
def f(y):
    z = y * 0.5 + 0.001
    return z
output out[t, d] = f(x) - 4096 in [-5000, 0]
"""
SAVED_FORMS = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace("    ", "\t").replace(" ", "\t"),
    "no-break spaces": CLEAN.replace(" ", "\xa0"),
    "no final newline": CLEAN.rstrip(),
    "comments": CLEAN.replace("\n", " # 注意 (\\\n\n# 力\n  \n") + "# end",
    "indented": "\n" + CLEAN.replace("\n", "\n  ").replace("axis", "  axis"),
    "brackets": CLEAN.replace("[", "[\n").replace("(", "( # c\n").replace("d]", "d,\n]"),
    "backslash": CLEAN.replace(" + ", " \\\n+ ").replace(" in ", " \\ \n  in "),
    "trailing operator": CLEAN.replace("+ ", "+ # c\n").replace("= ", "=\n").replace(", ", ",\n"),
    "leading operator": CLEAN.replace(" + ", "\n+ ").replace(" - ", "\n - ").replace(" in", "\nin"),
    "numbers": CLEAN.replace("0.5", ".5").replace("0.001", "1E-3").replace("4096", "4_096"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_sources_as_people_save_them(tmp_path, form):
    (tmp_path / "a.kdsl").write_bytes(SAVED_FORMS[form].encode())
    expected = structure(parse_source(CLEAN))
    assert structure(parse_file(tmp_path / "a.kdsl")) == expected
    assert structure(parse_source(SAVED_FORMS[form])) == expected


@pytest.mark.parametrize(
    "name",
    [
        *("int", "for", "lambda", "None", "_", "inf", "exp", "order", "note", "android"),
        *("axis", "input", "public", "const", "output", "def", "return", "assert", "in"),
        *("within", "range", "at"),
    ],
)
def test_keywords_are_names(name):
    as_value = """axis t = 2
input N[t] in [0, 9]
N = N + 1 in [0, 9]
def f(N):
    N = N * 2
    return N
output out[t] = f(N=N)"""
    as_axis = "axis N = 2\ninput x[N]\ndef N(y): return y\noutput out[N] = N(x) + N + 3"
    for source, key in [(as_value, name), (as_axis, "x")]:
        graph = parse_source(source.replace("N", name))
        assert evaluate(graph, {key: np.array([1.0, 2])})["out"].tolist() == [4, 6]
