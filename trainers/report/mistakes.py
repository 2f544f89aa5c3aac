"""What a model got wrong on the test split."""

from pathlib import PurePath
from typing import Any

import numpy as np

from export.data.splits import Split
from export.data.views import views_of
from export.tables import by_name
from zoo.assessment import Assessment
from zoo.pictures.view import View

_LARGEST_MATRIX, _CONFUSIONS, _WORST = 20, 15, 16


def errors(found: Assessment, test: Split, view: View) -> dict[str, Any]:
    """Return the `worst` mistakes, and a `matrix`, the commonest `pairs` or a table `by_name`."""
    names = found.names
    if test.targets is not None:
        tables: dict[str, Any] = {"by_name": by_name(found.by_name())}
    elif len(names) <= _LARGEST_MATRIX:
        matrix = np.zeros((len(names), len(names)), int)
        np.add.at(matrix, (found.truth, found.outputs.argmax(1)), 1)
        tables = {"matrix": list(zip(names, matrix.tolist(), matrix.sum(1).tolist(), strict=True))}
    else:
        totals = {row["name"]: row["pictures"] for row in found.by_name()}
        commonest = found.confusions()[:_CONFUSIONS]
        tables = {"pairs": [(*pair.values(), totals[pair["truth"]]) for pair in commonest]}
    worst = found.worst(_WORST)
    pictures: Any = views_of(test, view, np.array(list(worst))) if worst else []
    for (position, mistake), pixels in zip(worst.items(), pictures, strict=True):
        # The report is for passing on, so it names no folder above a picture's own.
        name = "/".join(PurePath(test.reader.name(test.rows[position])).parts[-2:])
        mistake |= {"pixels": pixels, "name": name}
    return tables | {"worst": list(worst.values())}
