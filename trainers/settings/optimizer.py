"""Flags that choose an optimizer and its schedule."""

import dataclasses
from collections.abc import Iterator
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
PATH_OPTIMIZERS = ("path_cg", "path_sgd")
# The default rates of the optimizers whose rate means something else for adaptive steps.
_ADAPTIVE_RATES = {"frank_wolfe": 0.002, "path_cg": 0.003, "path_sgd": 0.003}
# The flags that only some optimizers read.
_READERS = {
    **dict.fromkeys(["constraint", "atom_size", "constrain_vectors"], ("frank_wolfe",)),
    **dict.fromkeys(["radius", "expansion"], ("frank_wolfe", "path_cg")),
    "step_rule": ("orthogonal", "sgd", *_ADAPTIVE_RATES),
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
    step_rule: Literal["classic", "adaptive"] | None = flag(
        None,
        "adaptive steps are safe without batch norm: frank_wolfe follows Adam, the path optimizers "
        "take Adam's step in path units, and the others clip the gradient. By default adaptive "
        "for such a network, unless --learning_rate is given.",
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

    def has_batch_norm(self) -> bool:
        """Whether the network is normalised, or has default rates of its own that allow for it."""
        return True

    @property
    def adaptive(self) -> bool:
        """Whether steps are adaptive, by `--step_rule` or by its default."""
        if self.step_rule or self.learning_rate:
            return self.step_rule == "adaptive"
        return self._needs_adaptive_steps(self.optimizer)

    def _needs_adaptive_steps(self, optimizer: Optimizer) -> bool:
        return not self.has_batch_norm() and optimizer in _READERS["step_rule"]

    def default_rate(self) -> float:
        """The optimizer's peak learning rate, where none is given."""
        return (self.default_rates | (_ADAPTIVE_RATES if self.adaptive else {}))[self.optimizer]

    def idle_flags(self) -> dict[str, str]:
        """The flags that the other flags leave without effect, each with the circumstance."""
        sets = set(self.constraint or ["frobenius"])
        idle = {"warmup": "with --rate_drops"}
        if not self.rate_drops:
            idle = {"rate_drop_factor": "without --rate_drops"}
        if not sets & {"group", "k_sparse"}:
            idle["atom_size"] = "without --constraint=group or k_sparse"
        if sets == {"none"}:
            names = ["radius", "expansion", "constrain_vectors"]
            idle |= dict.fromkeys(names, "with --constraint=none")
        return idle

    def unobeyed(self, done: int) -> Iterator[str]:
        """A message for each flag that the layers above the first `done` would not obey.

        These are not errors of the settings, since a run that has begun with them must resume.
        """
        for name, circumstance in {} if done else self.idle_flags().items():
            if getattr(self, name) != (default := self.flags()[name].default):
                yield f"--{name} has no effect {circumstance}. Give --{name}={spell(default)}."

    def check_suits_batch_norm(self) -> None:
        if self.optimizer in PATH_OPTIMIZERS:
            raise FlagError("A path norm cannot bound batch norm. Add --nobatch_norm.")

    def on_schedule(self, optimizer: Optimizer, **flags: Any) -> OptimizerSettings:
        """Another optimizer, whose rate rises and falls with this one's."""
        shared = {
            name: getattr(self, name) for name in ("warmup", "rate_drops", "rate_drop_factor")
        }
        if self._needs_adaptive_steps(optimizer):
            shared["step_rule"] = "adaptive"
        return OptimizerSettings(optimizer=optimizer, **shared | flags)
