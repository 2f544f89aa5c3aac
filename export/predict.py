"""Classify a picture, or every picture in a folder."""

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
    """The layer that answered for a file, and its likeliest classes with their probabilities."""

    path: str
    layer: int
    classes: list[tuple[str, float]]


def predictions(settings: PredictSettings) -> Iterator[Prediction]:
    import zoo
    from export import streaming

    stack = streaming.prepared(zoo.load(settings.model), settings)
    names = list(stack.class_names)
    classify = stack.classifier(settings.layer, settings.ensemble, settings.early_exit)
    for paths, (probabilities, layers) in streaming.answers(stack, classify, settings):
        likeliest = (-probabilities).argsort(axis=1, kind="stable")[:, : settings.top]
        for path, layer, row, best in zip(paths, layers, probabilities, likeliest, strict=True):
            yield Prediction(path, int(layer), [(names[n], float(row[n])) for n in best])


def predict(settings: PredictSettings) -> None:
    if settings.output:
        _write_csv(settings, settings.output)
        return
    for path, _, classes in predictions(settings):
        console.say(f"{path}: " + ", ".join(f"{name} {share:.1%}" for name, share in classes))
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
        for count, (path, layer, classes) in enumerate(predictions(settings), 1):
            row: dict[str, object] = {"path": f"./{path}" if _FORMULA.match(path) else path}
            for rank, (name, probability) in enumerate(classes, 1):
                suffix = f"_{rank}" if rank > 1 else ""
                row[f"label{suffix}"] = f"'{name}" if _FORMULA.match(name) else name
                row[f"probability{suffix}"] = f"{probability:.6f}"
            row["layer"] = layer
            writer.writerows([row, row.values()] if count == 1 else [row.values()])
    console.say(f"Wrote {count:,} predictions to {output}")


if __name__ == "__main__":
    command.run(predict, PredictSettings, __doc__)
