"""What a classifier got wrong on the test split."""

import collections
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from trainers.data.batches import views_of
from trainers.data.splits import Split
from zoo.pictures.view import View

_LARGEST_MATRIX, _CONFUSIONS, _WORST = 20, 15, 16


def confusions(labels: np.ndarray, guesses: np.ndarray, names: Sequence[str]) -> dict[str, Any]:
    """The whole matrix for a few classes, and otherwise the commonest pairs."""
    pairs = collections.Counter(zip(labels.tolist(), guesses.tolist(), strict=True))
    totals, classes = np.bincount(labels, minlength=len(names)), range(len(names))
    if len(names) <= _LARGEST_MATRIX:
        rows = [[pairs[truth, guess] for guess in classes] for truth in classes]
        return {"matrix": list(zip(names, rows, totals.tolist(), strict=True))}
    wrong = [(pair, count) for pair, count in pairs.most_common() if pair[0] != pair[1]]
    return {"pairs": [(names[a], names[b], n, totals[a]) for (a, b), n in wrong[:_CONFUSIONS]]}


def worst(
    test: Split, probabilities: np.ndarray, names: Sequence[str], view: View
) -> list[dict[str, Any]]:
    """The mistakes of which it was surest."""
    guesses, sureness = probabilities.argmax(1), probabilities.max(1)
    wrong = np.flatnonzero(guesses != test.labels)
    chosen = wrong[np.argsort(-sureness[wrong], kind="stable")][:_WORST]
    if not len(chosen):
        return []
    return [
        {
            "pixels": pixels,
            # The report is for passing on, so it names no folder above a picture's own.
            "name": "/".join(PurePath(test.reader.name(test.rows[each])).parts[-2:]),
            "truth": names[test.labels[each]],
            "guess": names[guesses[each]],
            "probability": sureness[each],
        }
        for each, pixels in zip(chosen, views_of(test, view, chosen), strict=True)
    ]
