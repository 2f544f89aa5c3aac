"""Flags that do not depend on how a layer is trained."""

import dataclasses
from typing import Any, ClassVar, Literal

from export.cli.settings import FlagError, Settings, flag
from export.cli.shared import SERVING_ROOT, ManifestSettings, OutputSettings, check_serving_root
from trainers.data.options import Augmentation, DataSpec, Framing
from trainers.per_layer import at_layer
from trainers.settings.optimizer import OptimizerSettings

MAX_LAYERS, MAX_WIDTH = 1000, 2**15


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataSettings(ManifestSettings):
    """Data"""

    needs_labels: ClassVar[bool] = True

    # A run compares the data itself when it resumes, so the flags that locate it may change.
    dataset: str = flag(
        "sample",
        "sample (bundled), a TFDS name, a folder of pictures, a CSV manifest, or an .npz with "
        "x_train, y_train, x_test and y_test.",
        path=True,
        affects_weights=False,
    )
    data_dir: str | None = flag(
        None, "Where TFDS keeps data sets.", path=True, affects_weights=False
    )
    manual_dir: str | None = flag(
        None, "Where TFDS finds files that you download yourself.", path=True, affects_weights=False
    )
    classes: tuple[str, ...] | None = flag(None, "Use only the classes with these names.")
    validation_fraction: float = flag(
        0.05,
        "The seeded slice of the training set that is kept out of training.",
        minimum=0,
        maximum=0.9,
    )
    max_examples: int | None = flag(
        None, "Use at most this many examples of each split, from all classes.", minimum=2
    )
    seed: int = flag(0, "Seeds weights, order and augmentation.", minimum=0, maximum=2**32 - 1)
    cache_gb: float = flag(
        16.0,
        "Decoded pictures are kept in a temporary file if they fit in this many gigabytes. "
        "It changes speed only.",
        minimum=0,
        affects_weights=False,
    )

    def data_spec(self) -> DataSpec:
        """Return which pictures these flags choose, and how they divide them."""
        return DataSpec(
            **{each.name: getattr(self, each.name) for each in dataclasses.fields(DataSpec)}
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PictureSettings(Settings):
    """Pictures"""

    image_size: tuple[int, ...] | None = flag(
        None,
        "A side, or height,width. By default the data's own if its pictures are alike and no "
        "larger than 96 x 96, and otherwise their shape with the area of 64 x 64.",
        minimum=1,
        maximum=4096,
    )
    fit: Literal["crop", "stretch"] | None = flag(
        None,
        "How a picture of another shape is made to fit. By default it is stretched if a crop "
        "would lose over a third of it, unless --image_size or --random_crop is given.",
    )
    crop_fraction: float | None = flag(
        None,
        "The share of a side that evaluation's centre crop keeps; by default all.",
        minimum=0.1,
        maximum=1,
    )
    random_crop: bool = flag(False, "Train on random resized crops, as for ImageNet.")
    shift: int = flag(1, "Shift training pictures by up to this many pixels, on black.", minimum=0)
    flip: bool = flag(False, "Mirror each training picture in every other epoch.")
    balance: bool | None = flag(
        None,
        "Let small classes count as much as large ones, so that they are learned. By default on.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_size and len(self.image_size) > 2:
            raise FlagError("--image_size has more than two numbers. Give a side or height,width.")
        if self.image_size:
            object.__setattr__(self, "image_size", (self.image_size[0], self.image_size[-1]))

    def framing(self) -> Framing:
        """Return how these flags bring pictures to one size."""
        return Framing(self.image_size, self.fit, self.crop_fraction)

    def augmentation(self) -> Augmentation:
        """Return how these flags vary the training pictures."""
        return Augmentation(self.shift, self.flip, self.random_crop, bool(self.balance))


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings(OutputSettings):
    """The run"""

    run_dir: str | None = flag(
        None,
        "Where everything is written; by default runs/EXPERIMENT-DATASET, with -seedN added if "
        "another seed's run is there. The same command again resumes.",
        path=True,
        affects_weights=False,
    )
    experiment: str = flag(
        "greedy",
        "Names the default --run_dir; a flagfile sets it to its own name.",
        affects_weights=False,
    )
    epochs: tuple[float, ...] | None = flag(
        None,
        "Epochs per layer: one number, or one per layer. By default more for smaller data sets.",
        minimum=0.001,
        per_layer=True,
    )
    batch_size: int = flag(128, "The global batch, over all replicas.", minimum=2)
    precision: Literal["auto", "float32", "bfloat16", "float16"] = flag(
        "auto", "What training computes in. Weights, test scores and exports are float32."
    )
    replicas: int | None = flag(
        None,
        "How many GPUs to use (by default all) or, without any, logical CPU devices. "
        "TF_CONFIG adds workers.",
        minimum=1,
        maximum=256,
        affects_weights=False,
    )
    serving_root: str | None = flag(None, SERVING_ROOT, affects_weights=False)
    checkpoint_seconds: float = flag(
        120.0, "The time between checkpoints.", minimum=0, affects_weights=False
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class LayerwiseSettings(DataSettings, PictureSettings, RunSettings, OptimizerSettings):
    """Growing a stack"""

    trainer: ClassVar[str]
    # Without --epochs, a layer sees this many pictures, in at least and at most this many epochs.
    default_length: ClassVar[tuple[int, int, int]] = (30_000, 3, 60)
    default_grid: ClassVar[int] = 2

    widths: tuple[int, ...] = flag(
        (32, 64, 96),
        "Each layer's filters or units. Their number is the default depth.",
        minimum=1,
        maximum=MAX_WIDTH,
        per_layer=True,
    )
    max_layers: int | None = flag(
        None,
        "Stop after training this many layers. Run again with more, and the stack grows.",
        minimum=1,
        maximum=MAX_LAYERS,
        affects_weights=False,
    )
    base: str | None = flag(
        None,
        "Build on the frozen blocks of this run, preset or .keras file, or of a pretrained model: "
        "hf://OWNER/NAME, or a folder with a copy of one.",
        path=True,
        hub=True,
        affects_weights=False,
    )
    base_layers: int | None = flag(None, "Use only this many of the base's layers.", minimum=1)
    feature_grid: int | None = flag(
        None,
        "The side that exported `features` are averaged to. By default the base's, or else 2 for "
        "greedy networks and 4 for belief networks.",
        minimum=1,
        maximum=256,
    )
    patience: int | None = flag(
        None,
        "Stop once this many layers in a row have not raised the best validation accuracy.",
        minimum=1,
        affects_weights=False,
    )
    placement: Literal["batch", "layers"] = flag(
        "batch",
        "What each device gets: a share of the batch or, where layers train side by side, "
        "layers of its own.",
        affects_weights=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_serving_root(self.serving_root)
        if self.base_layers and not self.base:
            raise FlagError("--base_layers has no --base to choose from. Give one.")
        described = self.described_layers()
        if self.epochs and len(self.epochs) > described:
            raise FlagError(
                f"--epochs has {len(self.epochs)} values for {described} layers. "
                "Give one number, or one per layer."
            )

    @property
    def depth(self) -> int:
        """The number of layers to train."""
        return len(self.widths) if self.max_layers is None else self.max_layers

    def base_options(self) -> dict[str, Any]:
        """Return the arguments with which `zoo.load` makes a stack of a pretrained base."""
        return {}

    def described_layers(self) -> int:
        """Return how many layers the flags describe, including those that are not trained yet."""
        return max(len(self.widths), self.depth)

    def length_without_epochs(self) -> tuple[int, int, int]:
        """Return how many pictures a layer sees by default, and its fewest and most epochs."""
        return self.default_length

    def first_epoch(self) -> int:
        """Return the number that the first epoch has when its batches are drawn."""
        return 0

    def value_for_layers(self, name: str, layers: int) -> Any:
        """Return the part of a flag's value that affects the first `layers` layers."""
        value = getattr(self, name)
        if value is None or not self.flags()[name].about.per_layer:
            return value
        return tuple(at_layer(value, index) for index in range(layers))
