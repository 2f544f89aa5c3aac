"""A run's metrics, as it tells them to its user."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from export.cli import console
from export.data.splits import Data
from trainers.loop.method import Column
from zoo import Stack, balancing, scoring
from zoo.phrases import counted, some
from zoo.tasks import Choice, Classes, Labels

_PERCENT = "{:.2%}"
_HEAD_SCORES = (
    Column("accuracy", "test accuracy", _PERCENT),
    Column("accuracy_interval", "95% interval", "{0[0]:.1%} to {0[1]:.1%}"),
    Column("balanced_accuracy", "balanced", _PERCENT),
    Column("top5_accuracy", "top-5", _PERCENT),
    Column("f1", "F1", _PERCENT),
    Column("mean_average_precision", "mean AP", _PERCENT),
    Column("r2", "test R2", "{:.3f}"),
    Column("rmse", "RMSE", "{:.4g}"),
    Column("mae", "MAE", "{:.4g}"),
    Column("validation_accuracy", "validation", _PERCENT),
    Column("validation_r2", "validation", "{:.3f}"),
    Column("calibration_error", "ECE", "{:.3f}"),
)
_BOUNDS = (
    Column("bound_usage", "bound used", _PERCENT),
    Column("duality_gap", "duality gap", "{:.3g}"),
)
# By key in a layer's metrics: the column's title, and how to write a value.
Writers = dict[str, tuple[str, Callable[[Any], str]]]
_SIZES: Writers = {
    "map_shape": ("map", lambda shape: " x ".join(map(str, shape))),
    "parameters": ("parameters", "{:,}".format),
    "flops": ("MFLOP", lambda flops: f"{flops / 1e6:,.1f}"),
    "seconds": ("seconds", "{:.1f}".format),
}
_MOST_CLASSES_WITHOUT_TOP_5 = 10
_AS_GOOD = 0.01
VALIDATION_SCORES = "validation_accuracy", "validation_r2"
"""The scores by which layers are compared: of classes and labels, and of quantities."""


def announce(row: dict[str, Any], own: Sequence[Column]) -> None:
    """Print a line for a layer that has just finished, and any warning about it.

    `own` has the method's columns, which serve where the layer has no accuracy.
    """
    for key, (title, write) in _scores(own).items():
        if row.get(key) is not None:
            console.say(f"Layer {row['layer']}: {title} {write(row[key])}")
            break
    if row.get("warning"):
        console.say(f"Warning, layer {row['layer']}: {row['warning']}")


def about_test(data: Data) -> dict[str, Any]:
    """Return what a reader has to know of the test split to judge a score on it."""
    labels = data.test.labels if data.test else np.empty(0, int)
    untested, commonest = np.setdiff1d(data.train.labels, labels), None
    if data.test and isinstance(data.task, Choice):
        commonest = float(np.unique(data.test.truth, axis=0, return_counts=True)[1].max())
    if data.test and data.task == Labels():
        untested = np.flatnonzero(~data.test.truth.any(0))
    compared = (labels, data.train.labels) if data.test and data.task == Classes() else ()
    return {
        "task": data.task.kind,
        "pictures": len(labels),
        "distinct_pictures": len(np.unique(data.test.identities)) if data.test else 0,
        "grouped": data.train.groups is not None,
        "guessing_accuracy": commonest and commonest / len(labels),
        "uneven": any(map(balancing.is_uneven, compared)),
        "untested_classes": [data.class_names[label] for label in untested],
    }


def describe_test(test: dict[str, Any]) -> str:
    """Return a sentence on what the scores rest on, from the result of `about_test`."""
    count, distinct = test["pictures"], test["distinct_pictures"]
    copies = f", of which {distinct:,} are distinct" if distinct < count else ""
    copies = f" in {counted(distinct, 'group')}" if test["grouped"] else copies
    guessing = {
        "classes": "Always guessing the commonest class would score {:.1%}.",
        "labels": "A picture is right if all its labels are. The commonest set would score {:.1%}.",
        "numbers": "Always guessing their mean would have an R2 of 0.",
    }[test["task"]]
    baseline = guessing.format(test["guessing_accuracy"])
    return f"Tested on {counted(count, 'picture')}{copies}. {baseline}"


def untested(test: dict[str, Any]) -> list[str]:
    """Return a sentence on the classes that no score speaks for, if there are any."""
    if not test["pictures"]:
        return ["There is no test score, since the base has trained on all of these pictures."]
    names = test["untested_classes"]
    return [f"Not tested, for want of a picture to spare: {some(names, 20)}."] if names else []


def failures(metrics: dict[str, Any]) -> list[str]:
    """Return what the last layer's accuracy could hide, in plain sentences."""
    if "test" not in metrics:
        return []
    last = metrics["layers"][-1]
    return scoring.failures(last, f"Layer {last['layer']}") + untested(metrics["test"])


def notes(stack: Stack) -> list[str]:
    """Return what a reader has to know of a stack's origin and of its probabilities."""
    told = [str(stack.origin)] if stack.origin else []
    if stack.headed_layers and isinstance(stack.task, Choice) and not stack.calibrations:
        told.append("Its probabilities are not calibrated on validation pictures.")
    return told


def cheapest_good_layer(metrics: dict[str, Any]) -> str:
    """Return a sentence on the lowest layer that validates about best, unless it is the last."""
    rows = [row for row in metrics["layers"] if any(row.get(key) for key in VALIDATION_SCORES)]
    scores = [next(filter(None, map(row.get, VALIDATION_SCORES))) for row in rows]
    good = [row for row, score in zip(rows, scores, strict=True) if score >= max(scores) - _AS_GOOD]
    # The first runs of format 1 have no record of their arithmetic.
    if not good or good[0] is metrics["layers"][-1] or not good[0].get("flops"):
        return ""
    layer, share = good[0]["layer"], good[0]["flops"] / metrics["layers"][-1]["flops"]
    return (
        f"On validation, layer {layer} is within a point of the best, for {share:.0%} of the last "
        f"layer's arithmetic. To use it, serve layer_{layer} or give --layer={layer}."
    )


def show(metrics: dict[str, Any], own: Sequence[Column], classes: int) -> None:
    """Print the closing table, and what has to be said beside it."""
    console.table(*table(metrics, own, classes))
    if metrics.get("test", {}).get("pictures"):
        console.say(describe_test(metrics["test"]))
    for failure in failures(metrics):
        console.say(f"Warning: {failure}")
    if advice := cheapest_good_layer(metrics):
        console.say(advice)
    if (early := metrics.get("early_exit")) and len(early["exits"]) > 1:
        console.say(f"Early exit needs {early['arithmetic']:.0%} of the last layer's arithmetic.")


def table(
    metrics: dict[str, Any], own: Sequence[Column], classes: int
) -> tuple[list[str], list[list[str]]]:
    """Return the closing table's header and rows, with the columns that have any value.

    Args:
        metrics: The contents of `metrics.json`.
        own: The method's columns.
        classes: The number of classes.
    """
    top5 = classes > _MOST_CLASSES_WITHOUT_TOP_5
    rows = list(metrics["layers"])
    if sum("no_better_than_guessing" in row for row in rows) > 1:
        rows += [{"layer": "ensemble"} | metrics["ensemble"]] if "ensemble" in metrics else []
    if len(metrics.get("early_exit", {}).get("exits", ())) > 1:
        rows += [{"layer": "early exit"} | metrics["early_exit"]]
    wanted = {"top5_accuracy": top5, "balanced_accuracy": metrics.get("test", {}).get("uneven")}
    columns = {
        key: column
        for key, column in ({"layer": ("layer", str)} | _scores(own) | _SIZES).items()
        if any(row.get(key) is not None for row in rows) and wanted.get(key, True)
    }
    cells = [
        ["-" if row.get(key) is None else write(row[key]) for key, (_, write) in columns.items()]
        for row in rows
    ]
    return [title for title, _ in columns.values()], cells


def _scores(own: Sequence[Column]) -> Writers:
    return {
        each.key: (each.title, each.template.format) for each in (*_HEAD_SCORES, *own, *_BOUNDS)
    }
