"""The charts that a run's metrics give."""

from collections.abc import Iterator, Sequence
from typing import Any

from trainers.loop.method import Curve
from trainers.report.charts import Chart, Points

Rows = list[dict[str, Any]]

_USUAL = (
    Curve("loss", "Training loss", "Loss"),
    Curve(
        "accuracy",
        "Accuracy in training, and dashed on validation pictures",
        "Accuracy",
        dashed="validation_accuracy",
        percent=True,
    ),
    Curve("validation_r2", "R² on validation pictures", "R²"),
)
_CONSTRAINTS = (
    Curve("bound_usage", "The fullest bound's use", "Bound usage", percent=True),
    Curve("duality_gap", "Duality gap", "Duality gap"),
)


def by_layer(rows: Rows) -> dict[str, Chart]:
    """Return the chart of the main score by layer, by caption, if several layers have one."""
    for key, label in (("accuracy", "Accuracy"), ("r2", "R²")):
        keys = {"test": key, "validation": f"validation_{key}"}
        lines = {
            name: found for name, each in keys.items() if (found := _points(rows, "layer", each))
        }
        if any(points[1:] for points in lines.values()):
            return {f"{label} by layer": Chart("Layer", label, lines, percent=key == "accuracy")}
    return {}


def learning(rows: Rows, own: Sequence[Curve]) -> dict[str, Chart]:
    """Return a chart of every metric by epoch, by caption. `own` has the method's curves."""
    curves = [*_USUAL, *own]
    drawn = {"epoch"} | {
        key for each in (*curves, *_CONSTRAINTS) for key in (each.key, each.dashed)
    }
    for key in sorted({key for row in rows for point in row["curve"] for key in point} - drawn):
        name = key.replace("_", " ").capitalize()
        curves.append(Curve(key, name, name))
    return dict(_by_epoch(rows, curves))


def constraints(rows: Rows) -> dict[str, Chart]:
    """Return the charts of the bounds' use and of the duality gap, by caption."""
    return dict(_by_epoch(rows, _CONSTRAINTS))


def _by_epoch(rows: Rows, curves: Sequence[Curve]) -> Iterator[tuple[str, Chart]]:
    def lines(key: str) -> dict[str, Points]:
        found = {f"layer {row['layer']}": _points(row["curve"], "epoch", key) for row in rows}
        return {name: points for name, points in found.items() if points}

    for curve in curves:
        if solid := lines(curve.key):
            chart = Chart("Epoch", curve.label, solid, lines(curve.dashed), curve.percent)
            yield curve.caption, chart


def _points(rows: Rows, x: str, y: str) -> Points:
    return [(row[x], row[y]) for row in rows if row.get(y) is not None]
