import re
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

import kestrelc
from kestrelc.approx.fit import fit_exp
from kestrelc.approx.inverse import Inverse
from kestrelc.cli.summaries import plan_text
from kestrelc.ir.executable import Instruction, Stage
from kestrelc.ir.tensor_graph import TensorGraph
from kestrelc.program.example import example_input
from kestrelc.report import render_report
from kestrelc.report.diagram import diagram
from kestrelc.report.error_curves import error_curves, measured_errors
from kestrelc.report.levels import level_chart
from kestrelc.report.numbers import number
from kestrelc.units import size_text, time_text

SOURCE = """
axis h = 2, t = 4, s = 4
input score[h, t, s] {promise}
output p[h, t, s] = softmax(score, s)
"""


@pytest.fixture(scope="module")
def promised():
    return kestrelc.compile_source(SOURCE.format(promise="in [-1, 1]"), insecure=True).executable


def page_of(executable, **changes):
    changed = replace(
        executable, plan=executable.plan | changes, example=example_input(executable.fitted)[0]
    )
    return render_report({"fit_polynomials": executable.fitted}, changed)


def test_page_is_self_contained_and_repeatable(promised):
    page = page_of(promised)
    again = kestrelc.compile_source(SOURCE.format(promise="in [-1, 1]"), insecure=True)
    assert page == page_of(again.executable)
    assert not re.search(r"<script|<link|src=|href=|url\(|@import|\bnan\b", page)
    assert "One made-up input" in page


def test_only_an_insecure_page_says_so(promised):
    assert "INSECURE" in page_of(promised, security_bits=0)
    assert "INSECURE" not in page_of(promised, security_bits=128)


def test_names_stay_text(promised):
    name = '"><script>\u202e\udcff'
    page = page_of(
        promised,
        approximations=[entry | {"of": name} for entry in promised.plan["approximations"]],
        bootstrap_sites=[{"stage": name, "value": name, "why": f"because of {name}"}],
        warnings=[name],
    )
    assert b"<script" not in page.encode()
    assert "\u202e" not in page
    assert "because of &#34;&gt;&lt;script&gt;" in page


def test_calibrated_page_shows_the_samples(tmp_path):
    samples = {"score": np.random.default_rng(0).normal(size=(16, 2, 4, 4))}
    program = kestrelc.compile_source(SOURCE.format(promise=""), samples, insecure=True)
    program.save(report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "128 rows from the calibration samples" in page
    assert "by head" in page
    assert "too few" in page
    assert "One made-up input" not in page


def test_measured_error_is_the_stated_one():
    fit = Inverse.reaching(1000, 1e-3)
    assert measured_errors(fit)[2].max() == pytest.approx(fit.error, rel=0.01)


def test_one_curve_a_fit_and_the_floor_is_admitted():
    graph = TensorGraph({"s": 2})
    floored = fit_exp(-20.0, 0.0, 1e-3, 1e-3, 2, 7)
    for name in "ab":
        graph.apply("poly", graph.leaf("input", name, (("s",),)), fit=floored, key="s")
    (chart,) = error_curves(graph)
    assert "floor" in chart.caption
    assert chart.y.hi > measured_errors(floored)[2].max() > floored.error


def test_every_bootstrap_is_marked():
    steps = [Instruction("rescale" if i % 900 else "bootstrap", i) for i in range(1, 3000)]
    marks = level_chart([Stage("all", "all", tuple(steps))]).shapes[-1]
    assert (marks.legend, marks.path.count("M")) == ("bootstrap", 3)


def test_large_graph_stays_narrow_and_boxes_do_not_overlap():
    graph = TensorGraph({"s": 2})
    x = graph.leaf("input", "x", (("s",),))
    for _ in range(100):
        graph.apply("guard", x, lo=-1.0, hi=1.0, what="x")
        x = graph.apply("add", x, graph.apply("mul", graph.apply("mul", x, x), 0.5))
    drawn = diagram(graph)
    assert len(drawn.boxes) == 401
    assert sum(box.style == "guard" for box in drawn.boxes) == 100
    assert drawn.width < 400
    assert all(
        a.y != b.y or abs(a.x - b.x) > drawn.box_width for a, b in combinations(drawn.boxes, 2)
    )


def test_the_page_and_the_plan_spell_sizes_and_times_alike(promised):
    changes = {"predicted_seconds": 470000.0, "memory_bytes": 4 << 30, "key_bytes": 3 << 19}
    for text in (page_of(promised, **changes), plan_text("Plan", promised.plan | changes)):
        assert [shown for shown in ("470,000 s", "4 GiB", "1.5 MiB") if shown not in text] == []


def test_sizes_and_times():
    sizes = {0: "0 bytes", 1023: "1,023 bytes", 1024: "1 KiB", 1001 << 20: "1,001 MiB"}
    sizes |= {4_290_000_000: "4 GiB", 1 << 52: "4,096 TiB"}
    assert {count: size_text(count) for count in sizes} == sizes
    times = {0: "0 s", 3.2e-5: "0.000032 s", 0.25: "0.25 s", 99.7: "100 s", 468: "470 s"}
    assert {seconds: time_text(seconds, 2) for seconds in times} == times


def test_numbers():
    values = (0, 100, -0.6, 1e-3, 1.5e-10, 12345, 2e10)
    spelled = [number(value).replace("\N{MINUS SIGN}", "-") for value in values]
    assert spelled == ["0", "100", "-0.6", "1e-3", "1.5e-10", "12300", "2e10"]
