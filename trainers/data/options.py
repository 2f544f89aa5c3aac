"""What a caller chooses about the data. Importing this module imports no numerical library."""

import dataclasses
from typing import Literal

from export.data.choices import SourceSpec


@dataclasses.dataclass(frozen=True)
class DataSpec(SourceSpec):
    """Which pictures to read, and how to divide them.

    Attributes:
        validation_fraction: The fraction of the training pictures that is kept for validation.
        max_examples: The most pictures to use of each split.
        seed: Chooses those pictures, and the validation pictures.
        cache_gb: The most gigabytes of decoded pictures to keep in a temporary file.
    """

    validation_fraction: float = 0.05
    max_examples: int | None = None
    seed: int = 0
    cache_gb: float = 16.0


@dataclasses.dataclass(frozen=True)
class Framing:
    """How pictures are brought to one size. What is None comes from the base or from the data.

    Attributes:
        image_size: The height and width.
        fit: How a picture of another shape is made to fit.
        crop_fraction: The fraction of each side that the centre crop keeps in evaluation.
        channels: 1 for grey, or 3 for colour.
    """

    image_size: tuple[int, ...] | None = None
    fit: Literal["crop", "stretch"] | None = None
    crop_fraction: float | None = None
    channels: int | None = None


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """How training pictures are varied.

    Attributes:
        shift: The most pixels by which a picture is shifted, onto black.
        flip: Whether each picture is mirrored in every other epoch.
        random_crop: Whether to take random resized crops, in place of shifts.
        balance: Whether the pictures of small classes are drawn more often than the others.
    """

    shift: int = 0
    flip: bool = False
    random_crop: bool = False
    balance: bool = False
