"""A run's metrics, as it tells them to its user."""

from collections.abc import Callable
from typing import Any

import numpy as np

from export.cli import console
from trainers.data.splits import Data
from zoo import scoring
from zoo.phrases import some

# Key in a layer's metrics: its title, and how to write it.
_SCORES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "accuracy": ("test accuracy", console.percent),
    "accuracy_interval": ("95% interval", lambda ends: "{:.1%} to {:.1%}".format(*ends)),
    "balanced_accuracy": ("balanced", console.percent),
    "top5_accuracy": ("top-5", console.percent),
    "validation_accuracy": ("validation", console.percent),
    "reconstruction_error": ("reconstruction error", "{:.4f}".format),
    "mean_activation": ("mean activation", "{:.4f}".format),
    "dead_filters": ("dead filters", str),
    "psnr": ("test PSNR", "{:.2f}".format),
    "ssim": ("SSIM", "{:.3f}".format),
    "mean_fill_psnr": ("mean picture's PSNR", "{:.2f}".format),
    "bound_usage": ("bound used", console.percent),
    "duality_gap": ("duality gap", "{:.3g}".format),
}
_SIZES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "map_shape": ("map", lambda shape: " x ".join(map(str, shape))),
    "parameters": ("parameters", "{:,}".format),
    "flops": ("MFLOP", lambda flops: f"{flops / 1e6:,.1f}"),
    "seconds": ("seconds", "{:.1f}".format),
}


def announce(row: dict[str, Any]) -> None:
    """One line for a layer that has just finished, and any warning about it."""
    for key, (title, write) in _SCORES.items():
        if row.get(key) is not None:
            console.say(f"Layer {row['layer']}: {title} {write(row[key])}")
            break
    if row.get("warning"):
        console.say(f"Warning, layer {row['layer']}: {row['warning']}")


def about_test(data: Data) -> dict[str, Any]:
    """What a reader has to know of the test split to judge a score on it."""
    labels = data.test.labels if data.test else np.empty(0, int)
    untested = np.setdiff1d(data.train.labels, labels)
    return {
        "pictures": len(labels),
        "distinct_pictures": len(np.unique(data.test.identities)) if data.test else 0,
        "guessing_accuracy": float(np.bincount(labels).max() / len(labels)) if data.test else None,
        "uneven": bool(data.test) and any(map(scoring.is_uneven, (labels, data.train.labels))),
        "untested_classes": [data.class_names[label] for label in untested],
    }


def describe_test(test: dict[str, Any]) -> str:
    """A sentence on what the scores rest on, from the result of `about_test`."""
    count, distinct = test["pictures"], test["distinct_pictures"]
    copies = f", of which {distinct:,} are distinct" if distinct < count else ""
    return (
        f"Tested on {count:,} picture{'s' * (count > 1)}{copies}. Always guessing the commonest "
        f"class would score {test['guessing_accuracy']:.1%}."
    )


def untested(test: dict[str, Any]) -> list[str]:
    """A sentence on the classes that no score speaks for, if there are any."""
    if not test["pictures"]:
        return ["There is no test score, since the base has trained on all of these pictures."]
    names = test["untested_classes"]
    return [f"Not tested, for want of a picture to spare: {some(names, 20)}."] if names else []


def failures(metrics: dict[str, Any]) -> list[str]:
    """What the last layer's accuracy could hide, in plain sentences."""
    if "test" not in metrics:
        return []
    last = metrics["layers"][-1]
    return scoring.failures(last, f"Layer {last['layer']}") + untested(metrics["test"])


def show(metrics: dict[str, Any], top5: bool) -> None:
    """Print the closing table, and what has to be said beside it."""
    console.table(*table(metrics, top5))
    if metrics.get("test", {}).get("pictures"):
        console.say(describe_test(metrics["test"]))
    for failure in failures(metrics):
        console.say(f"Warning: {failure}")
    if (early := metrics.get("early_exit")) and len(early["exits"]) > 1:
        console.say(f"Early exit needs {early['arithmetic']:.0%} of the last layer's arithmetic.")


def table(metrics: dict[str, Any], top5: bool) -> tuple[list[str], list[list[str]]]:
    """The header and rows, with the columns that some layer has a value for."""
    rows = list(metrics["layers"])
    if sum(row["accuracy"] is not None for row in rows) > 1:
        rows += [{"layer": "ensemble"} | metrics["ensemble"]] if "ensemble" in metrics else []
    if len(metrics.get("early_exit", {}).get("exits", ())) > 1:
        rows += [{"layer": "early exit"} | metrics["early_exit"]]
    wanted = {"top5_accuracy": top5, "balanced_accuracy": metrics.get("test", {}).get("uneven")}
    columns = {
        key: column
        for key, column in ({"layer": ("layer", str)} | _SCORES | _SIZES).items()
        if any(row.get(key) is not None for row in rows) and wanted.get(key, True)
    }
    cells = [
        ["-" if row.get(key) is None else write(row[key]) for key, (_, write) in columns.items()]
        for row in rows
    ]
    return [title for title, _ in columns.values()], cells
