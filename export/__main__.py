"""Export each layer of a stack: as a SavedModel for TF Serving, or as a LiteRT or ONNX file."""

import dataclasses
import warnings
from typing import Literal

from export.cli import command, console
from export.cli.settings import FlagError, flag
from export.cli.shared import SERVING_ROOT, ModelSettings, OutputSettings, check_serving_root


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportSettings(ModelSettings, OutputSettings):
    """Export"""

    output: str = flag(
        "", "The folder to fill. A changed SavedModel gets a new version.", path=True
    )
    format: Literal["savedmodel", "litert", "onnx"] = flag(
        "savedmodel", "litert and onnx need the extras of those names, and write a file a layer."
    )
    serving_root: str | None = flag(None, SERVING_ROOT)
    precision: Literal["float32", "int8"] = flag(
        "float32", "That of the files. int8 keeps in float32 whatever would cost accuracy."
    )
    images: str | None = flag(
        None,
        "A folder, manifest or .npz of pictures that calibrate int8 and check the files. By "
        "default int8 takes the run's own data.",
        path=True,
    )
    layer: int | None = flag(None, "The one layer to write as a file; by default all.", minimum=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_serving_root(self.serving_root)
        if not self.output:
            raise FlagError("--output is needed. Name the folder to fill.")
        if self.output.lower().endswith((".tflite", ".onnx")):
            raise FlagError(f"--output={self.output} is named like a file. Name a folder to fill.")
        for_files = {
            "precision": self.precision == "int8",
            "images": self.images,
            "layer": self.layer,
        }
        for name in filter(for_files.get, for_files) if self.format == "savedmodel" else ():
            raise FlagError(f"--{name} is not for SavedModels. Give --format=litert or onnx.")
        if self.serving_root and self.format != "savedmodel":
            raise FlagError(f"TF Serving does not take {self.format} files. Drop --serving_root.")


def export(settings: ExportSettings) -> None:
    """Write the models, and say where they are."""
    import zoo
    from export.portable import samples
    from export.saving import save_layers

    stack, images = zoo.load(settings.model), settings.images
    needs_data = settings.precision == "int8" and not images
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        warnings.showwarning = lambda message, *_, **__: console.warn(str(message))
        written = save_layers(
            stack,
            settings.output,
            settings.serving_root,
            settings.overwrite,
            format=settings.format,
            precision=settings.precision,
            images=samples.of_run(settings.model, stack) if needs_data else images,
            layer=settings.layer,
        )
    for version in written if settings.format == "savedmodel" else ():
        console.say(str(version))


if __name__ == "__main__":
    command.run(export, ExportSettings, __doc__)
