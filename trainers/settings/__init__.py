"""The trainers' flags, as frozen dataclasses. Importing them does not import TensorFlow."""

from trainers.settings.belief import BeliefSettings
from trainers.settings.common import DataSettings, LayerwiseSettings
from trainers.settings.constrained import ConstrainedSettings
from trainers.settings.generate import GenerateSettings
from trainers.settings.greedy import GreedySettings
from trainers.settings.inpaint import InpaintSettings
from trainers.settings.optimizer import OptimizerSettings
from trainers.settings.probe import ProbeSettings

__all__ = [
    "BeliefSettings",
    "ConstrainedSettings",
    "DataSettings",
    "GenerateSettings",
    "GreedySettings",
    "InpaintSettings",
    "LayerwiseSettings",
    "OptimizerSettings",
    "ProbeSettings",
]
