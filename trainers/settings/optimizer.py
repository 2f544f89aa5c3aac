"""Flags that choose an optimizer and its schedule."""

import dataclasses
from typing import ClassVar, Literal

from export.cli.settings import FlagError, Settings, flag

Optimizer = Literal["orthogonal", "sgd", "adam"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerSettings(Settings):
    """Optimizer"""

    default_rates: ClassVar = {"orthogonal": 0.1, "sgd": 0.1, "adam": 0.002}

    optimizer: Optimizer = flag(
        "orthogonal", "orthogonal is SGD with orthogonalised steps on conv kernels."
    )
    learning_rate: tuple[float, ...] | None = flag(
        None,
        "The peak rate, or one per layer. Its default depends on the optimizer.",
        minimum=0,
        per_layer=True,
    )
    momentum: float | None = flag(
        None, "By default 0.6 for orthogonal, and otherwise 0.9.", minimum=0, maximum=0.9999
    )
    weight_decay: float = flag(
        0.0, "Adds this times each weight to its gradient, biases included.", minimum=0
    )
    warmup: float = flag(
        0.05,
        "The share of a layer's steps over which the rate rises, before it falls linearly to 0.",
        minimum=0,
        maximum=0.99,
    )
    rate_drops: tuple[int, ...] | None = flag(
        None,
        "Instead, hold the rate, and cut it and clear SGD's momentum after these epochs.",
        minimum=1,
    )
    rate_drop_factor: float = flag(0.1, "What a drop multiplies the rate by.", minimum=0, maximum=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rate_drops and list(self.rate_drops) != sorted(set(self.rate_drops)):
            raise FlagError("--rate_drops is out of order. List epochs that rise.")
