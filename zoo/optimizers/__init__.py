"""Keras optimizers and learning-rate schedules."""

from zoo.optimizers.addons import ConditionalGradient
from zoo.optimizers.frank_wolfe import FrankWolfe
from zoo.optimizers.orthogonal import OrthogonalSGD
from zoo.optimizers.path import PathCG, PathSGD
from zoo.optimizers.schedules import Triangle

__all__ = ["ConditionalGradient", "FrankWolfe", "OrthogonalSGD", "PathCG", "PathSGD", "Triangle"]
