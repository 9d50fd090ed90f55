"""Where the arguments of the approximations fell, against their intervals."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from kestrelc.ir.evaluate import trace
from kestrelc.ir.executable import Executable
from kestrelc.report.chart import Axis, Chart, Shape, band, uprights
from kestrelc.report.numbers import interval

BINS = 40
# For each histogram that calibration records: its title, its axis, and what it counts.
RECORDED = {
    "exp": ("exp of {}", "score, less its row's shift", "live scores"),
    "log_denominator": ("denominator of {}", "log of the denominator", "rows"),
}


def histograms(executable: Executable) -> list[Chart]:
    recorded = [entry for entry in executable.plan["approximations"] if "histograms" in entry]
    charts = [chart for entry in recorded for chart in _calibrated(entry)]
    return [*charts, *_drawn(executable, {tuple(entry["fitted"]) for entry in recorded})]


def _calibrated(entry: Mapping[str, Any]) -> Iterator[Chart]:
    for key, (title, label, things) in RECORDED.items():
        made = entry["histograms"][key]
        caption = f"{sum(made['counts']):,} {things} from the calibration samples."
        bins = made["edges"], made["counts"], made["interval"]
        yield _chart(title.format(entry["of"]), caption, label, *bins)


def _drawn(executable: Executable, covered: set[tuple[float, ...]]) -> Iterator[Chart]:
    """From the example input, for each polynomial whose interval is not among `covered`."""
    wanted = {
        node
        for node in executable.fitted.find("poly")
        if (node["fit"].lo, node["fit"].hi) not in covered
    }
    subjects = {tuple(entry["fitted"]): entry["of"] for entry in executable.plan["approximations"]}
    steps = (step for step in trace(executable.fitted, executable.example) if step[0] in wanted)
    for node, operands, _ in islice(steps, len(wanted)):
        fit = node["fit"]
        ends, values = (fit.lo, fit.hi), fit.from_unit(operands[0].array)
        values = values[np.isfinite(values)]
        reach = values.min(initial=fit.lo), values.max(initial=fit.hi)
        counts, edges = np.histogram(values, BINS, reach)
        masked = ", masked positions included" * bool(node.attrs.get("key"))
        caption = f"One made-up input that the program accepts: {values.size:,} values{masked}."
        title = f"{fit.source} of {subjects[ends]}" if ends in subjects else fit.source
        label = "argument of the polynomial"
        yield _chart(title, caption, label, edges.tolist(), counts.tolist(), ends)


def _chart(
    title: str,
    caption: str,
    label: str,
    edges: Sequence[float],
    counts: Sequence[int],
    ends: Sequence[float],
) -> Chart:
    lo, hi = min(edges[0], ends[0]), max(edges[-1], ends[1])
    x = Axis(label, lo - (hi - lo) / 25, hi + (hi - lo) / 25)
    # The tails decide what is refused, and a linear scale would hide them.
    y = Axis("count, log scale", 0.5, max(2 * max(counts), 100), log=True)
    bars = band(x, y, np.array(edges), np.zeros(len(counts)), np.array(counts))
    limits = Shape("limit", uprights(x, np.array(ends)), f"interval {interval(ends)}")
    return Chart(title, caption, x, y, [Shape("area", bars, "values"), limits])
