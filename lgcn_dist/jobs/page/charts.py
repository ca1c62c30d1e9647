"""Charts as SVG. They hold only our own words: legends, which name users' classes, are left to the page."""

import base64
import io
from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lgcn_dist.jobs.page.layout import Chart

COLOURS = ["#2f6dd0", "#e8833a", "#2a9d76", "#d1495b", "#8a63c9", "#c9a81c", "#35b1cf", "#dd7fbd", "#8a6248"]
BLUE, ORANGE, GREY = *COLOURS[:2], "#aab2bf"
_SOFT, _LINE = "#5f6b7c", "#e9ecf1"


def new_axes(x: str, y: str, *, whole_x: bool = False) -> Axes:
    axes = Figure(figsize=(4, 2.8), layout="constrained").subplots()
    axes.spines[:].set_visible(False)
    axes.set_axisbelow(True)
    axes.grid(color=_LINE)
    axes.locator_params(nbins=5)
    if whole_x:
        axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.tick_params(which="both", length=0, labelsize=9, labelcolor=_SOFT)
    axes.set_xlabel(x, color=_SOFT, size=9)
    axes.set_ylabel(y, color=_SOFT, size=9)
    return axes


def chart_of(axes: Axes, legend: Sequence[tuple[object, str]] = ()) -> Chart:
    figure, svg = axes.get_figure(root=True), io.BytesIO()
    assert figure is not None
    with matplotlib.rc_context({"svg.hashsalt": "lgcn_dist"}):  # the same run then gives the same page
        figure.savefig(svg, format="svg", dpi=160, transparent=True, metadata={"Date": None})
    return Chart(base64.b64encode(svg.getvalue()).decode(), legend)
