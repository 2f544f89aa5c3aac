"""The flags of `trainers.generate`."""

import dataclasses
from typing import Literal

from export.cli.settings import FlagError, Settings, flag


@dataclasses.dataclass(frozen=True, kw_only=True)
class GenerateSettings(Settings):
    """Completion and sampling"""

    model: str = flag("", "A belief network's run directory, preset or .keras file.", path=True)
    images: str | None = flag(
        None,
        "A picture, or a folder of them, to complete. Without it, samples are drawn.",
        path=True,
    )
    output: str = flag(
        "generated", "The folder for the results, and for a sheet of the first few.", path=True
    )
    hide: Literal["left", "right", "top", "bottom", "centre"] = flag(
        "left", "The part of each picture to fill in."
    )
    mask: str | None = flag(
        None, "Instead, a picture that is white over the part to fill in.", path=True
    )
    inference: Literal["mean_field", "gibbs"] = flag("mean_field", "How to complete.")
    sweeps: int = flag(20, "Updates of every layer; 0 for a bottom-up pass alone.", minimum=0)
    samples: int = flag(32, "How many pictures to draw.", minimum=1, maximum=100_000)
    gibbs_steps: int = flag(500, "The length of each sample's chain.", minimum=0)
    seed: int = flag(0, "Seeds Gibbs sampling.", minimum=0, maximum=2**30)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model:
            raise FlagError("--model is needed. Name a run of trainers.cdbn, or a preset.")
