"""Bad sources: what the message says and where it points. `§` marks the expected place."""

import numpy as np
import pytest

from kestrelc.errors import CompileError
from kestrelc.frontend import limits, parse_file, parse_source

HEADER = "axis t = 3, s = 3, d = 4\ninput x[t, d]\npublic keep[s]\n"
LARGE = "axis a = 2048, b = 2048, c = 1024\n"

SYNTAX = [
    ("y = x §@ x", "dot(a, b, axis)"),
    ("y = exp§\uff08x)", "type '('"),
    ("y = §\u2212x", "use '-'"),
    ("§é = x", "non-ASCII"),
    ("y = load(§'w.npy)", "close the string"),
    ("y = exp§(x\nz = x", "never closed"),
    ("y = x§)", "closes nothing"),
    ("y = exp(x§]", "expected ')'"),
    ("y = 2 §x", "expected an operator, 'in [lo, hi]' or the end of the line, found 'x'"),
    ("y = x *§", "expected a value, found the end of the line"),
    ("y = x +\nz §= x", "line 4 continues"),
    ("y = x§[0]", "no indexing"),
    ("y = x §if t else 0", "where("),
    ("y = where(t + 1 §= s, x, 0)", "compare with '=='"),
    ("inptu §y[t]", "did you mean 'input'?"),
    ("input y[t §d]", "expected ',' or ']'"),
    ("input §or[t]", "cannot be a name"),
    ("output y[t]§", "for example: output"),
    ("§def f(y):\nreturn y", "indent the body"),
    ("def f(y):\n  axis §a = 2\n  return y", "belongs outside"),
    ("def f(y):\n  return y\n  §z = y", "unindent"),
]
NAMES = [
    ("y = §kep", "did you mean 'keep'?"),
    ("y = §softmx(x, d)", "did you mean 'softmax'?"),
    ("y = §exp", "is a function"),
    ("y = §x(2)", "to multiply"),
    ("§d = 2", "is an axis"),
    ("input §x[t]", "already declared, on line 2"),
    ("input y[§T]", "did you mean 't'?"),
    ("input y[t, (d §t)]", "listed twice"),
    ("def f(y): return y\ndef §f(y): return y", "defined twice"),
    ("def f(y, §y): return y", "two parameters"),
    ("def f(*§a, y): return y", "last parameter"),
    ("def f(y): return §z\nw = f(x)", "in f, called on line 5: unknown name 'z'"),
    ("def f(y):\n  z = y\n  return z\nw = f(x) + §z", "unknown name 'z'"),
    ("y = §exp(x, x)", "too many arguments"),
    ("y = §dot(x, x)", "dot(a, b, axis...)"),
    ("y = §rmsnorm(x, d, epsilon=1)", "did you mean 'eps'?"),
    ("y = §exp(x, x=x)", "'x' twice"),
    ("y = rmsnorm(x, axis=d, §1)", "without a name"),
]
SHAPES = [
    ("axis a = §2.5", "whole number"),
    ("axis a = §0", "whole number"),
    ("axis a = §t", "len(t)"),
    ("y = §dot(x, keep, s)", "x[d, t] has no axis 's'"),
    ("y = §softmax(x, s)", "in softmax: the encrypted value x[d, t] has no axis 's'"),
    ("y = §softmax(x, -1)", "expected the name of an axis, found the number -1"),
    ("y = §sum(x, d, d)", "same axis twice"),
    ("y = §rename(x, t, d)", "already has"),
    ("y = §rename(x, d, s)", "same size"),
    ("y = §take(x, d, d + 1)", "from 0 to 3, but holds 4"),
    ("y = §take(x, d, d / 2)", "holds 0.5"),
    ("y = §take(x, d, t)", "exactly [d]"),
    ("y = §rope(x, d, t)", "even size"),
    ("y = §rope(x, t, d, style='neox')", '"half" or "interleaved"'),
    ("output §y[t] = x", "declared over [t], but its value is over [d, t]"),
    ("output §y[t, d, s] = x", "remove [s]"),
    ("output §y[s, d] = x", "rename(..., t, s)"),
    ("const §c[t] = t + s", "its value is over [s, t]"),
]
VALUES = [
    ("y = x §> 0", "a comparison needs cleartext"),
    ("y = t §and x", "needs cleartext"),
    ("y = x §% 2", "needs cleartext"),
    ("y = §not x", "needs cleartext"),
    ("y = §where(x, 1, 0)", "condition must be cleartext"),
    ('y = §rope(x, t, d, style="other")', "in rope:"),
    ("y = x §** t", "without axes"),
    ("y = x §** keep", "without axes"),
    ("y = x §** x", "positive constant"),
    ("y = (-2) §** x", "positive constant"),
    ("y = x §+ 'a'", "found the string"),
    ("y = §sqrt(t - 1)", "NaN"),
    ("y = x §/ t", "division by zero"),
    ("y = 0 §/ 0", "division by zero"),
    ("y = t §// 0", "division by zero"),
    ("y = §1e999", "too large"),
    ("y = (1 - keep) §* -inf", "can only mask"),
    ("y = §where(t < d, x, inf)", "can only mask"),
    ("y = x §- -inf", "can only mask"),
    ("const §c[s] = keep", "compile time"),
    ("output §y[s] = keep", "no encrypted input"),
    ("y = x §in [1, 1]", "lo < hi"),
    ("y = x in [0, §inf]", "finite"),
    ("y = x in [0, §keep]", "finite constant"),
    ("y = 2 * t §in [0, 3]", "spans [0.0, 4.0]"),
    ("assert t §< 2, 'too long'", "too long"),
    ("assert §keep, 'kept'", "compile time"),
]
FILES = [
    ("const w[t, d] = §load('none.npz', 'weight')", "no such file"),
    ("const w[t, d] = §load('w.npz', 'weigth')", "did you mean 'weight'?"),
    ("const w[t, d] = §load('w.npz')", "needs a key"),
    ("const w[d, t] = §load('w.npz', 'weight')", "shape (3, 4), but expected (4, 3)"),
    ("const w[t] = §load('w.npz', 'nan')", "NaN at index [1]"),
    ("const w[t] = §load('w.npz', 'inf')", "holds inf at index [2]"),
    ("w = §load('w.npz', 'weight')", "const w["),
]
LOOPS = [
    ("§for i in range(2):\nx = x + i", "this loop has no body"),
    ("§for i in range(2):", "this loop has no body"),
    ("for i in range(2)§\n  y = x", "for example: for i in range(6):"),
    ("for i §= 0", "expected 'in', found '='"),
    ("for i in §t:\n  y = x", "runs over a range"),
    ("for i in §range():\n  y = x", "1 to 3 arguments, not 0"),
    ("for i in range(§stop=2):\n  y = x", "no named arguments"),
    ("for i in §range(t):\n  y = x", "len(t)"),
    ("for i in §range(keep):\n  y = x", "finite constant"),
    ("for i in §range(2.5):\n  y = x", "whole number, but is 2.5"),
    ("for i in §range(0, 2, 0):\n  y = x", "cannot be 0"),
    ("for i in §range(1e300):\n  y = x", "20,000 operations"),
    ("for §t in range(2):\n  y = x", "is an axis"),
    ("for i in range(2):\n  const §t = 1", "is an axis"),
    ("for i in range(2):\n  output §y[t, d] = x", "belongs outside functions and loops"),
    ("for i in range(2):\n  x §+= 1", "x = x + ..."),
    ("for i in range(2):\n  break§", "repeat with"),
    ("for i in range(2): for §j in range(2): y = x", "a line of its own"),
    ("for i in range(2):\n    y = x\n  §z = y", "less than its body"),
    ("for i in range(2):\n  for j in range(2):\n    y = x\n\t§z = y", "tabs and spaces"),
    ("for i in range(2): y = x\nz = §i", "unknown name 'i'"),
    ("for i in range(3): y = x §/ (2 - i)", "with i = 2: division by zero"),
    ("def f(y):\n  for i in range(2):\n    return §y", "outside any loop"),
    ("def f(a):\n  const c[§a] = 1\n  return c\ny = f(2)", "expected the name of an axis"),
    ("def f(a):\n  const c[t] = 1\n  return a\ny = f(x) * §c", "unknown name 'c'"),
    ("y = §range(2)", "head of a loop"),
    ("const w[t] = §load('w.npz', 'w{i}')", "{i} was not replaced"),
    ("i = 0.5\nconst w[t] = §load('{i}.npy')", "{i} was not replaced"),
    ("for i in range(2): const w[t] = §load('w.npz', '{i + 1}')", "braces take one name"),
    ("for i in range(2): const w[t] = §load('w.npz', 'w{i}')", "has no array 'w0'"),
]
CLAUSES = [
    ("y = §at(x, s, 0)", "has no axis 's'"),
    ("y = §at(x, 0, t)", "expected the name of an axis"),
    ("y = §at(x, t, 3)", "no position 3"),
    ("y = §at(x, t, -4)", "no position -4"),
    ("y = §at(x, t, 0.5)", "whole number"),
    ("y = §at(x, t, keep)", "finite constant"),
    ("y = x §within 1", "only an output has a tolerance"),
    ("output y[t, d] = x within§", "expected a value"),
    ("output y[t, d] = x within §0", "must be positive"),
    ("output y[t, d] = x within §inf", "finite constant"),
    ("output y[t, d] = x within §keep", "finite constant"),
    ("output y[t, d] = x within 1 §within 2", "found 'within'"),
]


def refusal(text, **options):
    with pytest.raises(CompileError) as caught:
        parse_source(text, **options)
    return caught.value


@pytest.mark.parametrize(
    ("marked", "words"), SYNTAX + NAMES + SHAPES + VALUES + FILES + LOOPS + CLAUSES
)
def test_an_error_says_what_and_where(tmp_path, marked, words):
    np.savez(
        tmp_path / "w.npz", weight=np.ones((3, 4)), nan=[0, np.nan, 0], inf=[0, -np.inf, np.inf]
    )
    error = refusal(HEADER + marked.replace("§", ""), directory=tmp_path)
    assert words in str(error)
    before = (HEADER + marked.partition("§")[0]).split("\n")
    assert (error.span.line, error.span.column) == (len(before), len(before[-1]) + 1)


def test_a_whole_message():
    assert str(refusal(HEADER + "y = x * kepp\r\n", file="a.kdsl")).splitlines() == [
        "a.kdsl:4:9: unknown name 'kepp'",
        "    y = x * kepp",
        "            ^^^^",
        "hint: did you mean 'keep'?",
    ]


@pytest.mark.parametrize("text", ["", "# nothing\n", HEADER])
def test_a_program_needs_an_output(text):
    assert "no output" in refusal(text).message


def test_unreadable_sources(tmp_path):
    (tmp_path / "wide.kdsl").write_text(HEADER, encoding="utf-16")
    for name, words in [("none.kdsl", "cannot read"), (".", "cannot read"), ("wide.kdsl", "UTF-8")]:
        with pytest.raises(CompileError, match=words):
            parse_file(tmp_path / name)


def nested_calls(body, count):
    lines = [f"def f{i + 1}(y): return {body.replace('f', f'f{i}')}" for i in range(count)]
    return "\n".join(["def f0(y): return y + 1", *lines, f"y = f{count}(x)"])


TOO_MUCH = {
    "1,000,000 characters": "#" * 1_000_000,
    "40,000 tokens": "y = 1" + "+1" * 20_000,
    "name is over the limit": "y" * 101 + " = 1",
    "number is over the limit": "y = " + "1" * 5_000,
    "64 parameters": f"def f({', '.join(f'p{i}' for i in range(65))}): return 1",
    "brackets nest": "y = " + "(" * 101 + "x" + ")" * 101,
    "expressions and calls nest": "y = " + "-" * 5_000 + "x",
    "in f200, called on line 205: expressions and calls nest": nested_calls("f(y)", 200),
    "nest deeper": "".join(f"for i in range(1):\n{' ' * n}" for n in range(1, 1200)) + "y = x",
    "its loops unrolled": "for i in range(999):\n for j in range(999):\n  x = x + j",
    "string is over the limit": "a = 'a'\nfor i in range(99): a = '{a}{a}'",
    "calls itself": "def f(y): return g(y)\ndef g(y): return f(y)\ny = f(x)",
    "20,000 operations": nested_calls("f(f(y))", 40),
    "1,048,576": "axis a = 2 ** 20 + 1",
    "17 axes": "".join(f"axis a{i} = 1\nx = x + a{i}\n" for i in range(15)),
    "elements, over the limit": LARGE + "y = x + a + b + c",
    "1.5 GiB": LARGE + "y = a + c + b",
    "arithmetic on constants": "axis a = 8192, b = 8192, c = 8192\ny = a ** b",
    "2**53": "y = 1e300 % 7",
}


@pytest.mark.parametrize("words", TOO_MUCH)
def test_limits(words):
    assert words in refusal(HEADER + TOO_MUCH[words]).message


@pytest.mark.parametrize("limit", ["CONSTANT_BYTES", "CONSTANT_WORK"])
def test_small_constants_add_up_to_the_limit(monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1_000)
    assert "limit" in refusal(HEADER + "y = t + d\n" + "y = y + 1\n" * 100).message


def test_real_sizes_are_within_the_limits():
    graph = parse_source(
        "axis h = 32, t = 2048, s = 2048, d = 128\ninput q[h, t, d]\ninput k[h, s, d]\n"
        "p = softmax(where(s <= t, dot(rope(q, t, d), k, d), -inf), s)\n"
        "output out[h, t, d] = dot(p, k, s)" + " + q" * 500
    )
    assert len(graph.find("add")) > 500
