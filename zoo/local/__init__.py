"""Local learning for any Keras model: heads, objectives, and a `fit` that trains part by part."""

from zoo.local.cuts import Cut
from zoo.local.heads import DefaultHead
from zoo.local.objectives import Step, supervised

__all__ = ["Cut", "DefaultHead", "Step", "supervised"]
