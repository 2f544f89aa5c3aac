"""Flags that several commands have."""

import dataclasses
from typing import Literal

from export.cli.settings import FlagError, Settings, flag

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

    model: str = flag("", "A run directory, a preset or a .keras file.", path=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model:
            raise FlagError("--model is needed. Name a run directory or a preset.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class FolderSettings(ModelSettings, OutputSettings):
    """The pictures"""

    images: str = flag("", "A picture, or a folder that is searched to any depth.", path=True)
    layer: int | None = flag(None, "The layer to use, from 1; by default the last.", minimum=1)
    batch_size: int | None = flag(
        None, "Pictures per forward pass; by default fewer for larger ones.", minimum=1
    )
    precision: Literal["float32", "bfloat16"] = flag(
        "float32",
        "float32 gives what the SavedModels give. bfloat16 keeps about 2 digits, and is faster "
        "where the processor has it.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.images:
            raise FlagError("--images is needed. Name a picture or a folder.")
