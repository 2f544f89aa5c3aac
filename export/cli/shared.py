"""Flags that several commands have."""

import dataclasses
from typing import Literal

from export.cli.settings import FlagError, Settings, flag
from export.data.choices import Kind, ManifestSpec

SERVING_ROOT = (
    "Where TF Serving will find the exported folder, such as /models in a container. "
    "models.config names it; by default, the folder's own path."
)


def check_serving_root(root: str | None) -> None:
    if root and not root.startswith("/") and "://" not in root:
        raise FlagError(f"--serving_root={root} is relative, which TF Serving refuses. Add a /.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class OutputSettings(Settings):
    """Files that are in the way"""

    overwrite: bool = flag(
        False, "Replace files that are not Layerwise's own earlier output.", affects_weights=False
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings):
    """The model"""

    model: str = flag(
        "",
        "A run directory, a preset, a .keras file, or a pretrained model as hf://OWNER/NAME or "
        "a folder. export.features, export.predict and export.evaluate take an exported .tflite or "
        ".onnx file too.",
        path=True,
        hub=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model:
            raise FlagError("--model is needed. Name a run directory or a preset.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ManifestSettings(Settings):
    """The columns of a CSV manifest"""

    # A run compares the data itself when it resumes, so the titles of its columns may change.
    target: tuple[str, ...] | None = flag(
        None,
        "The column to learn, or several. It is needed where there is doubt.",
        affects_weights=False,
    )
    task: Kind | None = flag(
        None,
        "Whether that holds one class for each picture, any number of labels, or a quantity. It is "
        "needed where there is doubt, as with whole numbers.",
        affects_weights=False,
    )
    path_column: str | None = flag(
        None, "The column of the pictures' paths.", affects_weights=False
    )
    split_column: str | None = flag(
        None,
        "The column that says train, validation or test, or none. By default one called split, set "
        "or the like.",
        affects_weights=False,
    )
    group_column: str | None = flag(
        None,
        "The column whose pictures stay in one split, or none. By default one called group, "
        "patient, video or the like.",
        affects_weights=False,
    )

    def manifest_spec(self) -> ManifestSpec:
        """Return how these flags read a manifest."""
        return ManifestSpec(**{name: getattr(self, name) for name in ManifestSettings.flags()})


@dataclasses.dataclass(frozen=True, kw_only=True)
class FolderSettings(ModelSettings, OutputSettings):
    """The pictures"""

    images: str = flag("", "A picture, or a folder that is searched to any depth.", path=True)
    layer: int | None = flag(None, "The layer to use, from 1; by default the last.", minimum=1)
    batch_size: int | None = flag(
        None, "Pictures per forward pass; by default fewer for larger ones.", minimum=1
    )
    precision: Literal["float32", "bfloat16", "int8"] = flag(
        "float32",
        "float32 gives what the SavedModels give. bfloat16 keeps about 2 digits, and is faster "
        "where the processor has it. int8 is calibrated on these pictures, and needs the litert or "
        "the onnx extra.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.images:
            raise FlagError("--images is needed. Name a picture or a folder.")
