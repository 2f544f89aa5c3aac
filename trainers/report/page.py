"""One page with everything in it: it loads nothing, and runs no script."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from trainers.drawing import tiles
from trainers.loop.listener import RunState
from trainers.report import charts, curves, mistakes, summary
from zoo import storage
from zoo.assessment import assess
from zoo.layers import refinements

_THUMBNAIL, _LARGEST_SHEET, _MOST_FILTERS = 128, 1600, 128


class Heading(NamedTuple):
    """What a report says about a run as a whole.

    Attributes:
        title: The name of the experiment and of its data.
        uses_labels: Whether the method learns from the pictures' classes.
        command: A shell command that repeats the run, if there is one.
    """

    title: str
    uses_labels: bool
    command: str = ""


def write_report(
    state: RunState,
    heading: Heading,
    outputs: np.ndarray | None,
    pictures: Mapping[str, Path],
) -> None:
    """Write a finished run's `report.html`.

    Args:
        state: The run.
        heading: What to say about it as a whole.
        outputs: The last head's answers to the test split, if there are both.
        pictures: Files to show, by their captions.
    """
    setup, stack, method = state.setup, state.stack, state.method
    metrics, names, test = state.metrics, list(stack.class_names), setup.data.test
    rows, view = metrics["layers"], stack.preprocessing.view
    sheets = {caption: np.asarray(Image.open(path)) for caption, path in pictures.items()}
    if (filters := refinements.pixel_filters(stack.blocks[0])) is not None:
        filters = tiles.signed(filters[:_MOST_FILTERS])
        sheets["Layer 1's filters"] = tiles.sheet(filters, columns=min(len(filters), 14))
    errors: dict[str, Any] = {}
    if outputs is not None and test:
        errors = mistakes.errors(assess(stack.task, outputs, test.truth, names), test, view)
    page = _template().render(
        title=heading.title,
        seed=setup.options.seed,
        machine=setup.machine.summary,
        metrics=metrics,
        last=rows[-1],
        seconds=sum(row["seconds"] for row in rows),
        classes=names if heading.uses_labels else [],
        task=stack.task,
        notes=summary.notes(stack),
        advice=summary.cheapest_good_layer(metrics),
        view=view,
        table=summary.table(metrics, method.columns, len(names)),
        about_test=summary.describe_test(metrics["test"]) if errors else "",
        failures=summary.failures(metrics),
        by_layer=curves.by_layer(rows),
        learning=curves.learning(rows, method.curves),
        constraints=curves.constraints(rows),
        sheets=sheets,
        errors=errors,
        command=heading.command,
    )
    storage.write_text(setup.run.path / "report.html", page.encode(errors="replace").decode())


def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("trainers.report", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters |= {
        "chart": lambda chart: _data_url("svg+xml", charts.svg(chart)),
        "sheet": lambda pixels: _picture(pixels, _LARGEST_SHEET),
        "thumbnail": lambda pixels: _picture(pixels, _THUMBNAIL),
        "percent": "{:.1%}".format,
        "count": "{:,}".format,
    }
    return environment.get_template("page.html")


def _picture(pixels: np.ndarray, largest_side: int) -> str:
    picture = tiles.image(pixels)
    picture.thumbnail((largest_side, largest_side))
    picture.save(file := io.BytesIO(), "PNG")
    return _data_url("png", file.getvalue())


def _data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
