"""Flags that choose an optimizer and its schedule."""

import dataclasses
from typing import Any, ClassVar, Literal

from export.cli.settings import FlagError, Settings, flag, spell

Optimizer = Literal["orthogonal", "sgd", "adam", "frank_wolfe", "path_cg", "path_sgd"]
Constraint = Literal[
    "frobenius",
    "nuclear",
    "l1",
    "linf",
    "group",
    "k_sparse",
    "spectral",
    "grid_tv",
    "network_tv",
    "none",
]
# The flags that only some optimizers read.
_READERS = {
    **dict.fromkeys(["constraint", "atom_size", "constrain_vectors"], ("frank_wolfe",)),
    **dict.fromkeys(["radius", "expansion"], ("frank_wolfe", "path_cg")),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerSettings(Settings):
    """Optimizer"""

    default_rates: ClassVar = {
        "orthogonal": 0.1,
        "sgd": 0.1,
        "adam": 0.002,
        "frank_wolfe": 0.01,
        "path_cg": 0.005,
        "path_sgd": 0.1,
    }

    optimizer: Optimizer = flag(
        "orthogonal",
        "orthogonal is SGD with orthogonalised steps on conv kernels. frank_wolfe keeps each "
        "kernel within a --constraint, and path_cg bounds the path norm of all that trains.",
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
    constraint: tuple[Constraint, ...] | None = flag(
        None,
        "The set for each layer's kernels, its head's included; by default frobenius.",
        per_layer=True,
    )
    radius: tuple[float, ...] | None = flag(
        None,
        "The bound, or one per layer. By default it is derived from the initial weights.",
        minimum=1e-12,
        per_layer=True,
    )
    expansion: float | None = flag(
        None,
        "How many times as long as the initial weights a derived radius makes an atom. Its "
        "default depends on the set.",
        minimum=1e-6,
    )
    atom_size: float | None = flag(
        None,
        "How many entries a k_sparse atom has, or filters a group atom; below 1, a fraction.",
        minimum=1e-9,
    )
    constrain_vectors: bool = flag(False, "Bound biases and batch norm's weights too.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, readers in _READERS.items():
            if getattr(self, name) and self.optimizer not in readers:
                raise FlagError(
                    f"--{name} has no effect on --optimizer={self.optimizer}. Give --{name}="
                    f"{spell(self.flags()[name].default)}, or choose {' or '.join(readers)}."
                )
        if self.optimizer in _READERS["radius"] and max(self.learning_rate or [0]) > 1:
            raise FlagError("--learning_rate is a share of the way to the atom. Give at most 1.")
        if self.atom_size and self.atom_size > 1 and self.atom_size % 1:
            raise FlagError("--atom_size is no count. Give a whole number, or a fraction below 1.")
        if self.rate_drops and list(self.rate_drops) != sorted(set(self.rate_drops)):
            raise FlagError("--rate_drops is out of order. List epochs that rise.")

    def check_suits_batch_norm(self) -> None:
        if self.optimizer in ("path_cg", "path_sgd"):
            raise FlagError("A path norm cannot bound batch norm. Add --nobatch_norm.")

    def on_schedule(self, **flags: Any) -> "OptimizerSettings":
        """Another optimizer, whose rate rises and falls with this one's."""
        shared = {
            name: getattr(self, name) for name in ("warmup", "rate_drops", "rate_drop_factor")
        }
        return OptimizerSettings(**shared | flags)
