"""The flags of `trainers.cdbn`."""

import dataclasses
from typing import ClassVar, Literal

from export.cli.settings import FlagError, flag
from trainers.settings.common import LayerwiseSettings
from trainers.settings.optimizer import Optimizer

_inherited = LayerwiseSettings.with_default


@dataclasses.dataclass(frozen=True, kw_only=True)
class BeliefSettings(LayerwiseSettings):
    """The belief network. A list has one value per layer, and its last value repeats."""

    trainer: ClassVar = "trainers.cdbn"
    needs_labels: ClassVar = False
    default_length: ClassVar = (32_000, 1, 1000)
    default_grid: ClassVar = 4
    default_rates: ClassVar = {"orthogonal": 0.02, "sgd": 0.05, "adam": 0.002}

    kinds: tuple[Literal["conv", "dense"], ...] = flag(
        ("conv",), "Each RBM's kind.", per_layer=True
    )
    kernel_sizes: tuple[int, ...] = flag(
        (8, 4), "Each filter's side, or less where the maps are smaller.", minimum=1, per_layer=True
    )
    pool_sizes: tuple[int, ...] = flag(
        (2,), "The side of each layer's pooling blocks.", minimum=1, maximum=16, per_layer=True
    )
    padding: tuple[Literal["valid", "same"], ...] = flag(
        ("valid",), "same puts a hidden unit at every position.", per_layer=True
    )
    visible: Literal["gaussian", "binary"] = flag(
        "gaussian", "What the pixels are. The units between layers are binary."
    )
    whiten: bool = flag(True, "Band-pass Gaussian pixels, and even out their contrast.")
    sigma: tuple[float, ...] = flag(
        (0.2,), "Its square divides a layer's energy.", minimum=1e-3, per_layer=True
    )
    final_sigma: tuple[float, ...] | None = flag(
        None, "Anneal sigma to this, over the first half of training.", minimum=1e-3, per_layer=True
    )
    sparsity: tuple[float, ...] = flag(
        (0.01,),
        "The target for each filter's mean activation, before pooling; 0 for none.",
        minimum=0,
        maximum=0.9,
        per_layer=True,
    )
    sparsity_weight: float = flag(5.0, "How hard the hidden biases are pushed to it.", minimum=0)
    kernel_decay: tuple[float, ...] = flag(
        (0.02, 0.003), "Adds this times the kernel to its gradient.", minimum=0, per_layer=True
    )
    cd_steps: int = flag(1, "The k of CD-k: Gibbs steps for each update.", minimum=1, maximum=1000)
    persistent: tuple[bool, ...] = flag(
        (False,), "Keep the chains between updates: persistent CD.", per_layer=True
    )
    patch_sizes: tuple[int, ...] | None = flag(
        None,
        "Train each layer on random crops of its input with this side; by default 6 filters wide.",
        minimum=1,
        per_layer=True,
    )

    widths: tuple[int, ...] = _inherited("widths", (32, 64))
    experiment: str = _inherited("experiment", "cdbn")
    batch_size: int = _inherited("batch_size", 16)
    optimizer: Optimizer = _inherited("optimizer", "sgd")
    shift: int = _inherited("shift", 0)
    validation_fraction: float = _inherited("validation_fraction", 0.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.patience or self.placement == "layers":
            raise FlagError("--patience and --placement=layers need heads. Use trainers.greedy.")
