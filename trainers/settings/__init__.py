"""The trainers' flags, as frozen dataclasses. Importing them does not import TensorFlow."""

from trainers.settings.belief import BeliefSettings
from trainers.settings.common import DataSettings, LayerwiseSettings, at_layer
from trainers.settings.generate import GenerateSettings
from trainers.settings.greedy import GreedySettings
from trainers.settings.optimizer import OptimizerSettings
from trainers.settings.probe import ProbeSettings

__all__ = [
    "BeliefSettings",
    "DataSettings",
    "GenerateSettings",
    "GreedySettings",
    "LayerwiseSettings",
    "OptimizerSettings",
    "ProbeSettings",
    "at_layer",
]
