"""Classify a picture or every picture in a folder, or give their labels or quantities."""

import csv
import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

from export.cli import command, console
from export.cli.settings import FlagError, flag
from export.cli.shared import FolderSettings

# What a spreadsheet would run as a formula. A plain number is none.
_FORMULA = re.compile(r"(?![+-][\d.]+\Z)\s*[=+\-@]|[\t\r]")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictSettings(FolderSettings):
    """The predictions"""

    output: str | None = flag(None, "A CSV file to write, instead of printing them.", path=True)
    top: int = flag(1, "How many of the likeliest classes to give.", minimum=1)
    ensemble: bool = flag(False, "Let every head up to the layer vote.")
    early_exit: bool = flag(False, "Answer each picture at the first layer that is sure.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output and not self.output.lower().endswith(".csv"):
            raise FlagError(f"--output={self.output} is no CSV file. End its name in .csv.")


class Prediction(NamedTuple):
    """What was said of one file.

    Attributes:
        path: The file.
        layer: The layer that answered.
        classes: The likeliest classes with their probabilities; or every label with its own; or
            every quantity with its value.
        task: Which of those they are: `classes`, `labels` or `numbers`.
    """

    path: str
    layer: int
    classes: list[tuple[str, float]]
    task: str = "classes"

    def line(self) -> str:
        """Return the answer as it is printed."""
        shown = self._given() if self.task == "labels" else self.classes
        form = "{} {:.6g}" if self.task == "numbers" else "{} {:.1%}"
        return f"{self.path}: {', '.join(form.format(*each) for each in shown) or 'no label'}"

    def cells(self) -> list[tuple[str, object]]:
        """Return the answer as a row of the CSV file: each column's title with its cell."""
        cells: list[tuple[str, object]] = []
        if self.task == "numbers":
            cells += [(_as_text(name), f"{value:.7g}") for name, value in self.classes]
        elif self.task == "labels":
            cells += [("labels", _as_text(";".join(name for name, _ in self._given())))]
            cells += [(f"probability_{name}", f"{share:.6f}") for name, share in self.classes]
        for rank, (name, share) in enumerate(self.classes if self.task == "classes" else (), 1):
            suffix = f"_{rank}" if rank > 1 else ""
            cells += (f"label{suffix}", _as_text(name)), (f"probability{suffix}", f"{share:.6f}")
        path = f"./{self.path}" if _FORMULA.match(self.path) else self.path
        return [("path", path), *cells, ("layer", self.layer)]

    def _given(self) -> list[tuple[str, float]]:
        return [each for each in self.classes if each[1] > 0.5]


def _as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def predictions(settings: PredictSettings) -> Iterator[Prediction]:
    """Yield the answer for each picture that can be read."""
    import zoo
    from export import engines, streaming

    choices = settings.layer, settings.ensemble, settings.early_exit, settings.precision
    engine = engines.for_answers(settings.model, *choices)
    names, task = engine.class_names, engine.task.kind
    if settings.top > 1 and task != "classes":
        raise zoo.InputError(f"--top ranks classes, and the model gives all its {task}. Drop it.")
    for paths, found in streaming.answers(engine, settings):
        layers = found.get("layer", [engine.layer] * len(paths))
        for path, layer, row in zip(paths, layers, found[engine.task.output], strict=True):
            likeliest = (-row).argsort(kind="stable")[: settings.top]
            shown = likeliest if task == "classes" else range(len(names))
            yield Prediction(path, int(layer), [(names[n], float(row[n])) for n in shown], task)


def predict(settings: PredictSettings) -> None:
    """Print the answers, or write them to the `output`."""
    if settings.output:
        _write_csv(settings, settings.output)
        return
    for prediction in predictions(settings):
        console.say(prediction.line())
        if console.reader_has_left():
            return


def _write_csv(settings: PredictSettings, output: str) -> None:
    from zoo import outputs

    outputs.check([output], settings.overwrite, [settings.images, settings.model])
    count = 0
    with (
        outputs.writing(output) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        for count, prediction in enumerate(predictions(settings), 1):
            titles, cells = zip(*prediction.cells(), strict=True)
            writer.writerows([titles, cells] if count == 1 else [cells])
    console.say(f"Wrote {count:,} predictions to {output}")


if __name__ == "__main__":
    command.run(predict, PredictSettings, __doc__)
