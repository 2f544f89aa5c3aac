"""Scores as the cells of tables."""

from collections.abc import Mapping, Sequence
from typing import Any

Table = tuple[list[str], list[list[str]]]
"""A header, and rows."""

_SHARE = "{:.1%}"
_FORMATS = {
    **dict.fromkeys(("precision", "recall", "f1", "average_precision"), _SHARE),
    **dict.fromkeys(("confidence", "accuracy", "probability"), _SHARE),
    **dict.fromkeys(("pictures", "answers"), "{:,}"),
    "rmse": "{:.4g}",
    "mae": "{:.4g}",
    "r2": "{:.3f}",
}
_TITLES = {"f1": "F1", "rmse": "RMSE", "mae": "MAE", "r2": "R2"}


def by_name(rows: Sequence[Mapping[str, Any]]) -> Table:
    """Return a table of rows that have the same keys, as those of an `Assessment` do."""
    keys = list(rows[0])
    cells = [
        ["-" if row[key] is None else _FORMATS.get(key, "{}").format(row[key]) for key in keys]
        for row in rows
    ]
    return [_TITLES.get(key, key.replace("_", " ")) for key in keys], cells
