"""One self-contained HTML page about a compilation."""

from collections.abc import Mapping
from typing import Any

import jinja2

from kestrelc.backend.rendering import printable
from kestrelc.ir.executable import Executable
from kestrelc.ir.graph import Graph
from kestrelc.report.diagram import diagram
from kestrelc.report.error_curves import error_curves
from kestrelc.report.histograms import histograms
from kestrelc.report.levels import level_chart
from kestrelc.report.numbers import interval, number
from kestrelc.units import size_text, time_text
from kestrelc.version import __version__


def render_report(graphs: Mapping[str, Graph[Any]], executable: Executable) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kestrelc.report"),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(interval=interval, number=number, size=size_text, time=time_text)
    return environment.get_template("page.html.jinja").render(
        version=__version__,
        program_id=executable.client.program_id,
        plan=executable.plan,
        diagram=diagram(graphs["fit_polynomials"]),
        histograms=histograms(executable),
        error_curves=error_curves(executable.fitted),
        levels=level_chart(executable.stages),
    )


def _visible(value: object) -> object:
    """A file name may hold characters that reorder the page's text, or that UTF-8 cannot."""
    return printable(value) if type(value) is str else value
