"""The flags of `trainers.cdbn`."""

import dataclasses
from typing import ClassVar, Literal

from export.cli.settings import FlagError, flag
from trainers.per_layer import at_layer
from trainers.settings.common import LayerwiseSettings
from trainers.settings.optimizer import PATH_OPTIMIZERS, Optimizer

_inherited = LayerwiseSettings.with_default


@dataclasses.dataclass(frozen=True, kw_only=True)
class BeliefSettings(LayerwiseSettings):
    """The belief network. A list has one value per layer, and its last value repeats."""

    trainer: ClassVar = "trainers.cdbn"
    needs_labels: ClassVar = False
    default_length: ClassVar = (32_000, 1, 1000)
    default_grid: ClassVar = 4
    default_rates: ClassVar = LayerwiseSettings.default_rates | {
        "orthogonal": 0.02,
        "sgd": 0.05,
        "frank_wolfe": 0.003,
    }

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
    sigma: tuple[float, ...] | None = flag(
        None,
        "Its square divides a layer's energy. By default 0.2, or 1 for a dense layer.",
        minimum=1e-3,
        per_layer=True,
    )
    final_sigma: tuple[float, ...] | None = flag(
        None, "Anneal sigma to this, over the first half of training.", minimum=1e-3, per_layer=True
    )
    sparsity: tuple[float, ...] | None = flag(
        None,
        "The target for each filter's mean activation, before pooling; 0 for none. By default "
        "0.01, or 0 for a dense layer.",
        minimum=0,
        maximum=0.9,
        per_layer=True,
    )
    sparsity_weight: float = flag(5.0, "How hard the hidden biases are pushed to it.", minimum=0)
    kernel_decay: tuple[float, ...] | None = flag(
        None,
        "Adds this times the kernel to its gradient. By default 0.02 in the first layer and 0.003 "
        "above, or 0.0001 for a dense layer.",
        minimum=0,
        per_layer=True,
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
        if self.optimizer in PATH_OPTIMIZERS:
            raise FlagError(f"--optimizer={self.optimizer} needs ReLU layers. Use frank_wolfe.")
        defaults = [self._defaults(index) for index in range(max(len(self.kinds), 2))]
        for name in defaults[0]:
            if getattr(self, name) is None:
                object.__setattr__(self, name, tuple(layer[name] for layer in defaults))

    def idle_flags(self) -> dict[str, str]:
        idle = super().idle_flags()
        if "conv" not in self.kinds:
            names = ["kernel_sizes", "pool_sizes", "padding", "patch_sizes"]
            idle |= dict.fromkeys(names, "on --kinds=dense")
        if not any(self.sparsity or ()):
            idle["sparsity_weight"] = "without --sparsity"
        return idle

    def _defaults(self, index: int) -> dict[str, float]:
        """What suits a layer's kind. Under a convolution's values, most dense units die."""
        rate = self.default_rate()
        if at_layer(self.kinds, index) == "dense":
            return {"sigma": 1.0, "sparsity": 0.0, "kernel_decay": 1e-4, "learning_rate": rate / 5}
        decay = 0.003 if index else 0.02
        return {"sigma": 0.2, "sparsity": 0.01, "kernel_decay": decay, "learning_rate": rate}
