"""Line charts, for the report and for the docs."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

Points = Sequence[tuple[float, float]]

_MOST_IN_LEGEND = 15
# Okabe and Ito's colours, which the colour-blind can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")


class Chart(NamedTuple):
    """Lines by their names. A line of `dashed` takes the colour of its namesake in `lines`."""

    x_label: str
    y_label: str
    lines: Mapping[str, Points]
    dashed: Mapping[str, Points] = {}
    percent: bool = False
    log: str = ""


def figure(*charts: Chart) -> Figure:
    """The charts, side by side."""
    drawing = Figure(figsize=(4.6 * len(charts), 3.1), layout="constrained")
    for axes, chart in zip(drawing.subplots(1, len(charts), squeeze=False)[0], charts, strict=True):
        _draw(axes, chart)
    return drawing


def svg(chart: Chart) -> bytes:
    with rc_context({"svg.hashsalt": "layerwise"}):  # The same chart then has the same bytes.
        figure(chart).savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    return file.getvalue()


def _draw(axes: Any, chart: Chart) -> None:
    count = len(chart.lines)
    for number, (name, points) in enumerate(chart.lines.items()):
        few = count <= len(_COLOURS)
        colour = _COLOURS[number] if few else colormaps["viridis"](number / count)
        style = {"color": colour, "marker": "o" if len(points) <= 30 else "", "markersize": 3.5}
        label = name if count <= _MOST_IN_LEGEND or number in (0, count - 1) else None
        axes.plot(*zip(*points, strict=True), label=label, **style)
        if others := chart.dashed.get(name):
            axes.plot(*zip(*others, strict=True), linestyle="--", fillstyle="none", **style)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label, **{f"{a}scale": "log" for a in chart.log})
    if "x" not in chart.log:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if chart.percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    if count > 1:
        axes.legend(frameon=False)
