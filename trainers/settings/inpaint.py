"""The flags of `trainers.inpaint`."""

import dataclasses
from typing import ClassVar

from export.cli.settings import FlagError, flag
from trainers.settings.constrained import WholeNetworkSettings
from trainers.settings.generate import Part

_inherited = WholeNetworkSettings.with_default


@dataclasses.dataclass(frozen=True, kw_only=True)
class InpaintSettings(WholeNetworkSettings):
    """The GAN. The optimizer is the discriminator's, and its default --constraint is spectral."""

    trainer: ClassVar = "trainers.inpaint"
    needs_labels: ClassVar = False
    default_length: ClassVar = (60_000, 2, 1000)
    default_rates: ClassVar = WholeNetworkSettings.default_rates | {
        "adam": 0.001,
        "frank_wolfe": 0.002,
    }

    latent_size: int = flag(
        100, "The numbers that a picture is made from.", minimum=1, maximum=4096
    )
    generator_rate: float = flag(0.001, "The peak rate of the generator's Adam.", minimum=0)
    hide: Part = flag("centre", "The part of unseen pictures that is inpainted, to score the GAN.")
    scored_pictures: int = flag(
        128,
        "How many are inpainted after each epoch, and at the end.",
        minimum=1,
        affects_weights=False,
    )

    widths: tuple[int, ...] = _inherited("widths", (32,))
    experiment: str = _inherited("experiment", "inpaint")
    batch_size: int = _inherited("batch_size", 64)
    momentum: float | None = _inherited("momentum", 0.5)
    shift: int = _inherited("shift", 0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.widths) > 1:
            raise FlagError("--widths is a list. Give the first layer's, which the others double.")
        if self.optimizer == "frank_wolfe" and not self.constraint:
            object.__setattr__(self, "constraint", ("spectral",))
            object.__setattr__(self, "expansion", self.expansion or 40.0)
