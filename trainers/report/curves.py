"""The charts that a run's metrics give."""

from collections.abc import Iterator
from typing import Any

from trainers.report.charts import Chart, Points

Rows = list[dict[str, Any]]

# A key of a curve's points: its caption, and the key of a dashed line beside it.
_LEARNING = {
    "loss": ("Training loss", ""),
    "accuracy": ("Accuracy in training, and dashed on validation pictures", "validation_accuracy"),
    "generator_loss": ("The generator's loss", ""),
    "validation_psnr": (
        "Inpainting's PSNR, and dashed the mean picture's",
        "validation_mean_fill_psnr",
    ),
    "validation_ssim": (
        "Inpainting's SSIM, and dashed the mean picture's",
        "validation_mean_fill_ssim",
    ),
    "mean_activation": ("The hidden units' mean activation", ""),
    "dead_filters": ("Dead filters", ""),
}
_CONSTRAINTS = {"bound_usage": ("The fullest bound's use", ""), "duality_gap": ("Duality gap", "")}
_SHARES = ("accuracy", "bound_usage")


def by_layer(rows: Rows) -> Chart | None:
    keys = {"test": "accuracy", "validation": "validation_accuracy"}
    lines = {name: points for name, key in keys.items() if (points := _points(rows, "layer", key))}
    return (
        Chart("Layer", "Accuracy", lines, percent=True)
        if any(p[1:] for p in lines.values())
        else None
    )


def learning(rows: Rows) -> dict[str, Chart]:
    return dict(_by_epoch(rows, _LEARNING))


def constraints(rows: Rows) -> dict[str, Chart]:
    return dict(_by_epoch(rows, _CONSTRAINTS))


def _by_epoch(rows: Rows, keys: dict[str, tuple[str, str]]) -> Iterator[tuple[str, Chart]]:
    def lines(key: str) -> dict[str, Points]:
        found = {f"layer {row['layer']}": _points(row["curve"], "epoch", key) for row in rows}
        return {name: points for name, points in found.items() if points}

    for key, (caption, dashed) in keys.items():
        if solid := lines(key):
            name = key.removeprefix("validation_").replace("_", " ")
            label = name.upper() if name in ("psnr", "ssim") else name.capitalize()
            yield caption, Chart("Epoch", label, solid, lines(dashed), key in _SHARES)


def _points(rows: Rows, x: str, y: str) -> Points:
    return [(row[x], row[y]) for row in rows if row.get(y) is not None]
