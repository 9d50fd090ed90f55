"""The README and the manual: their snippets run, and what they point to exists."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import kestrelc
from kestrelc.cli import main
from kestrelc.cli.group import kestrelc_command
from kestrelc.pipeline import PASSES
from tests.conftest import EXAMPLES, ROOT

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
# The others need a model, a C++ build or minutes, so only their usage is checked.
RUNNABLE = ["README", "accuracy", "passes", "reference", "tutorial"]
# Small stand-ins for the reader's own source, and for what `import` writes.
ATTENTION = """\
axis t = 2, s = 2, d = 2
input q[t, d] in [-0.5, 0.5]
input k[s, d] in [-0.5, 0.5]
input v[s, d] in [-1, 1]
output out[t, d] = dot(softmax(dot(q, k, d), s), v, s)
"""
LAYER = """\
axis t = 2, s = 2, m = 2
input x[t, m]
y = rename(x, t, s)
output out[t, m] = dot(softmax(dot(x, y, m), s), y, s)
"""


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


def snippets(language):
    return [
        pytest.param(code, id=f"{page}-{number}")
        for page in PAGES
        for number, (kind, code) in enumerate(blocks(page))
        if kind == language
    ]


def commands(script):
    """The arguments of each call of kestrelc."""
    lines = (shlex.split(line, comments=True) for line in re.split(r"&&|(?<!\\)\n", script))
    return [words[1:] for words in lines if words and Path(words[0]).name == "kestrelc"]


@pytest.fixture
def variables(tmp_path, monkeypatch):
    """Enters a folder with the files that the pages assume, and gives the arrays they assume."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(EXAMPLES, "examples", ignore=shutil.ignore_patterns("data"))
    random = np.random.default_rng(0)
    arrays = {name: random.uniform(-0.5, 0.5, (2, 2)) for name in "qkv"}
    Path("attn.kdsl").write_text(ATTENTION)
    np.savez("x.npz", **arrays)
    Path("minilm").mkdir()
    Path("minilm/layer.kdsl").write_text(LAYER)
    for name, count in (("calibration", 64), ("held_out", 4)):
        np.savez(f"minilm/{name}.npz", x=random.uniform(-0.5, 0.5, (count, 2, 2)))
    return arrays


@pytest.fixture(scope="module")
def attn():
    return kestrelc.compile(EXAMPLES / "attn.kdsl")


@pytest.mark.parametrize("page", RUNNABLE)
def test_a_page_can_be_followed_from_top_to_bottom(page, variables):
    steps = [(kind, code) for kind, code in blocks(page) if kind in ("sh", "python")]
    assert steps
    for kind, code in steps:
        if kind == "python":
            exec(code, variables)
        else:
            for arguments in commands(code):
                assert arguments[0] == "import" or main(arguments) == 0, arguments


def test_every_command_is_used_rightly():
    scripts = [snippet.values[0] for snippet in snippets("sh")]
    calls = [arguments for script in scripts for arguments in commands(script)]
    assert any(arguments[0] == "import" for arguments in calls)
    for arguments in calls:
        name, *rest = arguments if arguments[0].isalpha() else ["compile", *arguments]
        kestrelc_command.commands[name].make_context(name, rest)


@pytest.mark.parametrize("source", snippets("kdsl"))
def test_a_source_meets_the_tolerance(source):
    assert kestrelc.compile_source(source).measure(engine="sim").max_abs_error <= 1e-3


@pytest.mark.parametrize("excerpt", snippets("ir"))
def test_an_excerpt_has_the_real_ops_and_attributes(excerpt, attn):
    def vocabulary(ir):
        return {*re.findall(r"^%\d+ = (\w+)", ir, re.MULTILINE), *re.findall(r"\w+=", ir)}

    name = re.match(r"# after (\w+)", excerpt)[1]
    assert set() < vocabulary(excerpt) <= vocabulary(attn.dump_ir(name))


def test_every_pass_has_a_section():
    assert re.findall(r"^## ([a-z_]+)$", text_of("passes"), re.MULTILINE) == list(PASSES)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text_of(page)):
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


def test_the_architecture_names_real_files():
    names = re.findall(r"`(\w+/[\w/]+\.[\w.]+)`", text_of("architecture"))
    assert names and [name for name in names if not (ROOT / "kestrelc" / name).exists()] == []
