"""A run's metrics, as it tells them to its user."""

from collections.abc import Callable
from typing import Any

from export.cli import console

# Key in a layer's metrics: its title, and how to write it.
_SCORES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "accuracy": ("test accuracy", console.percent),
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


def show(metrics: dict[str, Any], top5: bool) -> None:
    console.table(*table(metrics, top5))
    if (early := metrics.get("early_exit")) and len(early["exits"]) > 1:
        console.say(f"Early exit needs {early['arithmetic']:.0%} of the last layer's arithmetic.")


def table(metrics: dict[str, Any], top5: bool) -> tuple[list[str], list[list[str]]]:
    """The header and rows, with the columns that some layer has a value for."""
    rows = list(metrics["layers"])
    if sum(row["accuracy"] is not None for row in rows) > 1:
        rows += [{"layer": "ensemble"} | metrics["ensemble"]] if "ensemble" in metrics else []
    if len(metrics.get("early_exit", {}).get("exits", ())) > 1:
        rows += [{"layer": "early exit"} | metrics["early_exit"]]
    columns = {
        key: column
        for key, column in ({"layer": ("layer", str)} | _SCORES | _SIZES).items()
        if any(row.get(key) is not None for row in rows) and (top5 or key != "top5_accuracy")
    }
    cells = [
        ["-" if row.get(key) is None else write(row[key]) for key, (_, write) in columns.items()]
        for row in rows
    ]
    return [title for title, _ in columns.values()], cells
