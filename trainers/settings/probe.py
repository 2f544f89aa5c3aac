"""The flags of `trainers.probe`."""

import dataclasses
from typing import Literal

from export.cli.settings import flag
from export.cli.shared import ModelSettings, OutputSettings
from trainers.settings.common import DataSettings

Probe = Literal["linear", "nearest_neighbour", "svm"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProbeSettings(DataSettings, ModelSettings, OutputSettings):
    """The probes"""

    dataset: str = flag(
        "",
        "sample (bundled), a TFDS name, a folder of pictures, a CSV manifest or an .npz; by "
        "default, the data of the run that --model names.",
        path=True,
    )
    output: str | None = flag(
        None,
        "The folder for probe.csv and probe.png; by default runs/probe-MODEL-DATASET.",
        path=True,
    )
    probes: tuple[Probe, ...] = flag(
        ("linear", "nearest_neighbour", "svm"),
        "Logistic regression, the nearest training picture, and a Gaussian-kernel SVM.",
    )
    labels: tuple[int, ...] = flag(
        (10_000,),
        "Fit the probes on at most this many training pictures, or on each of several numbers. "
        "An SVM's time grows with its square.",
        minimum=2,
    )
    draws: int = flag(1, "Average over this many random choices of those pictures.", minimum=1)
    concatenate: bool = flag(False, "Give each layer's probes the features of those below too.")
    batch_size: int = flag(64, "Pictures per forward pass.", minimum=1)
