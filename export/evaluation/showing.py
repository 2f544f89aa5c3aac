"""An evaluation, as the command prints it."""

from collections.abc import Mapping, Sequence
from typing import Any

from export import tables
from export.cli import console
from zoo import scoring
from zoo.phrases import counted, some
from zoo.pretrained.origin import Origin

_MOST_CLASSES, _MOST_CONFUSIONS = 30, 10
_SCORES = {
    "balanced_accuracy": "Balanced accuracy: {:.1%}",
    "f1": "F1 over all labels: {:.1%}",
    "macro_f1": "Mean F1 of the labels: {:.1%}",
    "mean_average_precision": "Mean average precision: {:.1%}",
    "r2": "R2: {:.3f}",
    "rmse": "Root mean square error: {:.4g}",
    "mae": "Mean absolute error: {:.4g}",
    "mean_confidence": "Mean confidence: {:.1%}",
    "calibration_error": "Expected calibration error: {:.3f}",
}


def show(found: Mapping[str, Any]) -> None:
    """Print the tables, and beneath them the scores with whatever qualifies them."""
    classes = [row for row in found.get("classes", ()) if row["pictures"]]
    title = "By name"
    if len(classes) > _MOST_CLASSES:
        classes = sorted(classes, key=lambda row: row.get("f1") or 0)[:_MOST_CLASSES]
        title = f"The {_MOST_CLASSES} weakest"
    _section(title, classes)
    _section("Commonest confusions", found.get("confusions", [])[:_MOST_CONFUSIONS])
    _section("Calibration", found.get("calibration", ()))
    _section("Worst mistakes", found.get("worst_mistakes", ()))
    if found["pictures"]:
        console.say(f"Scored on {counted(found['pictures'], 'picture')}.")
    if found["accuracy"] is not None:
        low, high = found["accuracy_interval"]
        name = "Every label right" if found["task"] == "labels" else "Accuracy"
        console.say(f"{name}: {found['accuracy']:.2%} (95% interval {low:.1%} to {high:.1%})")
    for key, line in _SCORES.items():
        if found.get(key) is not None:
            console.say(line.format(found[key]))
    for sentence in (*_left_out(found), *scoring.failures(found, "The model")):
        console.say(sentence)
    if found["pretrained"]:
        console.say(str(Origin(**found["pretrained"])))


def _section(title: str, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        console.say(f"{title}:")
        console.table(*tables.by_name(rows))
        console.say("")


def _left_out(found: Mapping[str, Any]) -> list[str]:
    told, seen = [], found["trained_on"]
    if unknown := found["unknown_classes"]:
        names = [f"{name} ({counted(count, 'picture')})" for name, count in unknown.items()]
        told.append(f"Unknown to the model, and so not scored: {some(names, 20)}.")
    if seen is None:
        told.append("The model has no record of its training pictures, so some may be among these.")
    elif seen["pictures"]:
        told.append(
            f"The model was trained on {counted(seen['pictures'], 'picture')} of this data, such "
            f"as {seen['files'][0]}. They are left out of the scores."
        )
    if not found["pictures"]:
        score = (
            f"accuracy of {seen['accuracy']:.1%}"
            if "accuracy" in seen
            else f"R2 of {seen['r2']:.3f}"
        )
        told.append(
            f"No picture is new to the model, so it has no score. Its {score} on these says "
            "little. Give it other pictures."
        )
    return told
