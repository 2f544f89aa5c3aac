"""Keras optimizers and learning-rate schedules."""

from zoo.optimizers.orthogonal import OrthogonalSGD
from zoo.optimizers.schedules import Triangle

__all__ = ["OrthogonalSGD", "Triangle"]
