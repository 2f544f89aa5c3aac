"""One page with everything in it: it loads nothing, and runs no script."""

import base64
import io
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from export.cli.settings import spell
from trainers.drawing import tiles
from trainers.loop import summary
from trainers.loop.setup import Setup
from trainers.report import charts, curves, mistakes
from trainers.settings import LayerwiseSettings
from zoo import Stack, storage
from zoo.layers import refinements

_THUMBNAIL, _LARGEST_SHEET, _MOST_FILTERS = 128, 1600, 128


def write_report(
    setup: Setup, stack: Stack, probabilities: np.ndarray | None, pictures: Mapping[str, Path]
) -> None:
    """`probabilities` are the last head's on the test split; `pictures` are files, by caption."""
    metrics, names, test = setup.run.metrics, list(stack.class_names), setup.data.test
    rows, view = metrics["layers"], stack.preprocessing.view
    sheets = {caption: np.asarray(Image.open(path)) for caption, path in pictures.items()}
    if (filters := refinements.pixel_filters(stack.blocks[0])) is not None:
        filters = tiles.signed(filters[:_MOST_FILTERS])
        sheets["Layer 1's filters"] = tiles.sheet(filters, columns=min(len(filters), 14))
    errors: dict[str, Any] = {}
    if probabilities is not None and test:
        errors = mistakes.confusions(test.labels, probabilities.argmax(1), names)
        errors["worst"] = mistakes.worst(test, probabilities, names, view)
    page = _template().render(
        settings=setup.settings,
        dataset=Path(setup.settings.dataset).name,
        machine=setup.machine.summary,
        metrics=metrics,
        last=rows[-1],
        seconds=sum(row["seconds"] for row in rows),
        classes=names if setup.settings.needs_labels else [],
        view=view,
        table=summary.table(metrics, top5=len(names) > 10),
        about_test=summary.describe_test(metrics["test"]) if errors else "",
        failures=summary.failures(metrics),
        by_layer=curves.by_layer(rows),
        learning=curves.learning(rows),
        constraints=curves.constraints(rows),
        sheets=sheets,
        errors=errors,
        command=command_of(setup.settings),
    )
    storage.write_text(setup.run.path / "report.html", page.encode(errors="replace").decode())


def command_of(settings: LayerwiseSettings) -> str:
    """A shell command for the same run, with the flags that are not at their defaults."""
    flags = [
        f"--{name}={shlex.quote(spell(getattr(settings, name)))}"
        for name, each in settings.flags().items()
        if getattr(settings, name) != each.default and name not in ("run_dir", "overwrite")
    ]
    return " ".join([f"python -m {settings.trainer}", *flags])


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
