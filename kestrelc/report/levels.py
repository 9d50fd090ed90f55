"""The level of each instruction's result, from the first instruction to the last."""

from collections.abc import Sequence

import numpy as np

from kestrelc.ir.executable import Stage
from kestrelc.report.chart import Axis, Chart, Shape, band, uprights

COLUMNS = 400
# Half the thickness of the band where it holds one level.
HALF_LEVEL = 0.15
# The least distance between two bootstraps' labels, in percent of the width.
FLAG_SPACING = 6


def level_chart(stages: Sequence[Stage]) -> Chart:
    steps = [step for stage in stages for step in stage.instructions]
    levels = np.array([step.level for step in steps] or [0])
    x = Axis("instruction", 0, len(levels), whole=True)
    y = Axis("levels left", -0.5, int(levels.max()) + 0.5, whole=True)
    edges = np.unique(np.linspace(0, len(levels), COLUMNS + 1).astype(int))
    lows, highs = (extreme.reduceat(levels, edges[:-1]) for extreme in (np.minimum, np.maximum))
    area = band(x, y, edges, lows - HALF_LEVEL, highs + HALF_LEVEL)
    shapes = [Shape("area edged", area, "level of the result")]
    bootstraps = np.flatnonzero([step.op == "bootstrap" for step in steps])
    if bootstraps.size:
        shapes.append(Shape("limit", uprights(x, bootstraps + 0.5), "bootstrap"))
    groups: list[list[float]] = []
    for position in x.percent(bootstraps + 0.5).round(2).tolist():
        if not groups or position - groups[-1][0] >= FLAG_SPACING:
            groups.append([])
        groups[-1].append(position)
    flags = tuple(((group[0] + group[-1]) / 2, str(len(group))) for group in groups)
    caption = f"{len(steps):,} instructions, in the order that they run."
    caption += " The level jumps up where work turns to an earlier value, and down where a value"
    caption += " is dropped for the reply, as a guarded one is."
    caption += " The numbers above the plot count the bootstraps there." * bool(flags)
    return Chart("Level of each instruction", caption, x, y, shapes, flags)
