"""The flags of `trainers.generate`."""

import dataclasses
from typing import Literal

from export.cli.settings import flag
from export.cli.shared import ModelSettings, OutputSettings

Part = Literal["left", "right", "top", "bottom", "centre"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class GenerateSettings(ModelSettings, OutputSettings):
    """Completion and sampling"""

    images: str | None = flag(
        None,
        "A picture, or a folder of them, to complete. Without it, samples are drawn.",
        path=True,
    )
    output: str = flag(
        "generated", "The folder for the results, and for a sheet of the first few.", path=True
    )
    hide: Part = flag("left", "The part of each picture to fill in.")
    mask: str | None = flag(
        None, "Instead, a picture that is white over the part to fill in.", path=True
    )
    inference: Literal["mean_field", "gibbs"] = flag(
        "mean_field", "How a belief network completes."
    )
    sweeps: int = flag(20, "Updates of every layer; 0 for a bottom-up pass alone.", minimum=0)
    search_steps: int = flag(100, "The length of a GAN's search of its latent space.", minimum=0)
    samples: int = flag(32, "How many pictures to draw.", minimum=1, maximum=100_000)
    gibbs_steps: int = flag(500, "The length of each sample's chain.", minimum=0)
    seed: int = flag(0, "Seeds the samples, and Gibbs sampling.", minimum=0, maximum=2**30)
