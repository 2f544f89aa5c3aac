"""The flags of `trainers.constrained`."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from export.cli.settings import FlagError, flag
from trainers.per_layer import at_layer
from trainers.settings.common import MAX_LAYERS, LayerwiseSettings
from trainers.settings.optimizer import Optimizer

_inherited, _withheld = LayerwiseSettings.with_default, LayerwiseSettings.withheld


@dataclasses.dataclass(frozen=True, kw_only=True)
class WholeNetworkSettings(LayerwiseSettings):
    """A network that trains all at once"""

    optimizer: Optimizer = _inherited("optimizer", "frank_wolfe")
    max_layers: int | None = _withheld("max_layers")
    patience: int | None = _withheld("patience")
    placement: Literal["batch", "layers"] = _withheld("placement")
    base: str | None = _withheld("base")
    base_layers: int | None = _withheld("base_layers")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("epochs", "learning_rate"):
            if len(getattr(self, name) or ()) > 1:
                raise FlagError(f"--{name} is a list, but all layers train at once. Give a number.")

    def unobeyed(self, done: int) -> Iterator[str]:
        yield from super().unobeyed(done)
        for name in ("constraint", "radius"):
            count = len(getattr(self, name) or ())
            most = 1 if self.optimizer == "path_cg" else self.depth
            if count > most:
                yield f"--{name} has {count} values, and only {most} can be used. Give no more."

    def first_epoch(self) -> int:
        """Return the number of epochs, from which stored runs of these trainers count theirs."""
        return math.ceil(at_layer(self.epochs, 0))

    def value_for_layers(self, name: str, layers: int) -> Any:
        """Return the whole value, since all layers train together."""
        return getattr(self, name)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConstrainedSettings(WholeNetworkSettings):
    """The network"""

    trainer: ClassVar = "trainers.constrained"

    network: Literal["resnet", "dense"] = flag(
        "resnet",
        "A resnet has a group of units for each of --widths, and a dense network a layer.",
    )
    units: int = flag(
        1, "The units in each group. Three groups make a ResNet of depth 6 units + 2.", minimum=1
    )
    batch_norm: bool = flag(True, "Normalise a ResNet's convolutions.")
    label_smoothing: float = flag(0.0, "The probability spread evenly.", minimum=0, maximum=0.9)
    unbalanced: float = flag(
        0.0,
        "Start with this share of a dense network's units rescaled by 10 exp(N(0, 1)), which "
        "does not change its function.",
        minimum=0,
        maximum=1,
    )

    widths: tuple[int, ...] = _inherited("widths", (16, 32, 64))
    experiment: str = _inherited("experiment", "constrained")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.network == "dense":
            return
        if self.depth > MAX_LAYERS:
            raise FlagError(f"--units gives over {MAX_LAYERS:,} layers. Lower it.")
        if list(self.widths) != sorted(self.widths):
            raise FlagError("--widths fall, and a ResNet's shortcuts cannot. Let them rise.")
        if self.unbalanced:
            raise FlagError("--unbalanced rescales dense units. Add --network=dense.")
        if self.batch_norm:
            self.check_suits_batch_norm()

    def has_batch_norm(self) -> bool:
        return self.batch_norm and self.network == "resnet"

    def idle_flags(self) -> dict[str, str]:
        dense = {"units": "on --network=dense, whose depth is the number of --widths"}
        return super().idle_flags() | (dense if self.network == "dense" else {})

    @property
    def depth(self) -> int:
        return len(self.widths) if self.network == "dense" else 1 + self.units * len(self.widths)
